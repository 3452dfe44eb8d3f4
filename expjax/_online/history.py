"""Delays and blocks: the learner is updated at once, and predicts from an earlier copy of itself.

Outcomes are learned in order whenever they arrive, so the results equal those of waiting.
"""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array

from .records import History, State


def resize_history(state: State, length: int) -> State:
    """Keeps a history that exists, starts one of `length` entries, or for 0 removes it."""
    if length and state.history is not None:
        return state
    entry = _get_entry(state)
    learner_states, rounds = jax.tree.map(lambda x: jnp.broadcast_to(x, (length, *x.shape)), entry)
    history = History(learner_states, rounds, jnp.zeros_like(state.rounds)) if length else None
    return dataclasses.replace(state, history=history)


def start_block(state: State, is_block_start: Array | bool) -> State:
    if state.history is None:
        return state
    *entries, index = state.history
    index = jnp.where(is_block_start, (index + 1) % len(state.history.rounds), index)

    def write_entry(ring: Array, entry: Array) -> Array:
        entry = jnp.where(is_block_start, entry, ring[index])
        return jax.lax.dynamic_update_index_in_dim(ring, entry, index, 0)

    learner_states, rounds = jax.tree.map(write_entry, tuple(entries), _get_entry(state))
    return dataclasses.replace(state, history=History(learner_states, rounds, index))


def get_visible_state(state: State, blocks_ahead: int = 0) -> tuple[Any, Array]:
    """The learner's state and `rounds` from which the current block, or a later one, predicts."""
    if state.history is None:
        return _get_entry(state)
    *entries, newest_index = state.history
    index = (newest_index + 1 + blocks_ahead) % len(state.history.rounds)
    return jax.tree.map(lambda ring: ring[index], tuple(entries))


def _get_entry(state: State) -> tuple[Any, Array]:
    return state.learner_state, state.rounds
