"""Converts the arrays of a format-1 file to format 2."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ..._online.forecasters.base import AbstractForecaster

# Parts of format 2's array names, with their spelling in format 1.
_FORMAT_1_NAMES = {
    "state.learner_state": "state.memory",
    "state.history.learner_state": "state.snapshots.memory",
    "state.history.newest_index": "state.snapshots.newest",
    "state.history.": "state.snapshots.",
    "state.is_bounded": "state.bounded",
    ".penalty_index": ".turn",
    ".is_always_awake": ".always_awake",
}


def migrate_dtypes(arrays: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Format 1 wrote bfloat16 as two untyped bytes, which no other numeric dtype becomes."""
    return {name: x.view(jnp.bfloat16) if x.dtype == "V2" else x for name, x in arrays.items()}


def get_format_1_delay(arrays: dict[str, np.ndarray]) -> int:
    """A ring of one entry, which `blocks` left behind, is never read again."""
    rounds = arrays.get("state.snapshots.rounds")
    return 0 if rounds is None else rounds.shape[-1] - 1


def migrate_state(
    forecaster: AbstractForecaster, arrays: dict[str, np.ndarray], names: list[str]
) -> dict[str, Any]:
    """The arrays with these format-2 `names`, assuming that `forecaster` made the state."""
    total, rounds = arrays["state.loss.high"], arrays["state.rounds"]
    with jax.enable_x64(True):
        initial = forecaster.init(arrays["state.charges.high"].shape[-1], total.dtype)
    error = forecaster.rounding_ulps * np.finfo(total.dtype).eps
    errors = np.stack([np.nan_to_num(2 * error * abs(total), posinf=0), error * rounds], -1)
    added = {"state.rounding_errors": errors.astype(total.dtype)} | {
        f"state.{name}": np.tile(np.asarray(getattr(initial, name)), (*total.shape, 1))
        for name in ("log_prior", "digest")
    }
    return {name: added[name] if name in added else arrays[_get_old_name(name)] for name in names}


def _get_old_name(name: str) -> str:
    for new, old in _FORMAT_1_NAMES.items():
        name = name.replace(new, old)
    return name
