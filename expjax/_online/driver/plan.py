"""Static choices for the loop: its code path, and how much it processes at a time."""

import dataclasses
import enum
import math
from typing import Any, NamedTuple

import numpy as np
from jax.sharding import Mesh
from jaxtyping import Array

from ..._core.arrays import get_working_dtype, is_traced
from ..._core.batching import count_per_device, get_vmap_size, list_abstract_meshes
from ..._core.devices import is_on_host
from ..fusion.kernel import BLOCK_SIZE
from ..learner import AbstractLearner
from ..numerics.summation import TILE, CompensatedSum
from ..numerics.threads import compute_range
from ..records import Rounds, State
from ..rules.running_sum import AbstractRunningSumRule

# The advice of one chunk should stay in a CPU's cache, and should fill an accelerator.
_CPU_ELEMENTS, _ACCELERATOR_ELEMENTS = 2**19, 2**26
_MAX_CAPACITY_FACTOR = 4
# A gradient stores the state before each chunk, so a `vmap` may not make chunks shorter than this.
_MIN_CHUNK_STEPS = 15 * TILE
# Fewer rounds than this are not worth compiling a second code path for.
_MIN_DENSE_ROUNDS = 3 * TILE
# Series that are processed together if the chunk then stays long enough; and grid points, which
# share the work on the experts' losses.
_MIN_SERIES_WIDTH, _MIN_GRID_WIDTH = 4, 32
# From this many series or points of at most this size, a step is vectorised over them. It then
# takes enough of them to outweigh the dispatch of each operation.
_MIN_LANES, _MAX_LANE_ELEMENTS, _STEP_ELEMENTS = 16, 64, 2304


class LoopCarry(NamedTuple):
    """The state, and the totals of the present call."""

    state: State
    total_loss: CompensatedSum
    max_regret: Array


class LoopInputs(NamedTuple):
    """`row_count`, if not None, is a traced count of the rounds that are not padding."""

    forecaster: Any = None
    carry: Any = None
    rounds: Any = None
    row_count: Any = None
    settings: dict[str, Array] | None = None


class Path(enum.Enum):
    """A chunk is dense if every expert is awake in it, with valid advice and a finite loss."""

    DENSE = enum.auto()
    GENERAL = enum.auto()
    # Both are compiled, and each chunk selects one.
    EITHER = enum.auto()


class Plan(NamedTuple):
    save: tuple[str, ...]
    # None until `select_path` has seen the data.
    path: Path | None = None
    # Rounds for each step of the loop: above 1 only under `reduction="mean"`.
    batch_size: int = 1
    # Steps for each chunk, or None for a single chunk.
    max_steps: int | None = None
    # Series or grid points for each `vmap` call on each device.
    max_width: int = 1
    mesh: Mesh | None = None
    # Whether the advice arrives with rounds last, as an open loop needs it.
    is_transposed: bool = False
    # Whether a chunk's sequential loop is a `fused_scan`, and whether that may be a GPU kernel.
    has_lanes: bool = False
    is_fused: bool = False
    # None under a trace, where only lowering reveals it.
    platform: str | None = None

    def split_rounds(self, round_count: Any) -> tuple[int, int]:
        """The number and length of equal chunks that cover `round_count` rounds."""
        if self.max_steps is None or not isinstance(round_count, int):
            return 1, round_count
        steps = round_count // self.batch_size
        # Only whole tiles are fast, so a last partial tile gets a second, overlapping chunk.
        has_partial_tile = steps > _MIN_DENSE_ROUNDS and steps % TILE
        count = max(math.ceil(steps / self.max_steps), 2 if has_partial_tile else 1)
        unit = math.gcd(self.max_steps, _get_chunk_unit(steps / count))
        return count, min(steps, unit * math.ceil(steps / count / unit)) * self.batch_size


def get_chunk_capacity(platform: str | None) -> int:
    return _CPU_ELEMENTS if platform == "cpu" else _ACCELERATOR_ELEMENTS


def plan_for_platform(plan: Plan, inputs: LoopInputs, platform: str) -> Plan:
    """`copy_count` learners always run together, while `width` series or points may be split."""
    forecaster, carry, rounds, _, settings = inputs
    width = count_per_device(carry.max_regret.size, plan.mesh)
    copy_count = forecaster.copy_count * get_vmap_size(inputs)
    length, *row_shape = rounds.advice.shape[rounds.has_series_axis :]
    row_size = math.prod(row_shape) * plan.batch_size
    capacity = max(get_chunk_capacity(platform) // row_size, 1)
    plan = _select_loop(plan._replace(platform=platform), inputs, width, row_size)
    if platform != "cpu":
        # Every step of the loop has a fixed cost there, so only memory limits the width.
        min_width = _MAX_CAPACITY_FACTOR * capacity // (_MIN_CHUNK_STEPS * copy_count)
        if plan.is_fused:  # A kernel pads its outputs to a whole block of lanes.
            capacity = math.ceil(capacity / math.ceil(BLOCK_SIZE / (copy_count * width)))
    elif plan.has_lanes:
        min_width = _STEP_ELEMENTS // (row_size * copy_count)
    else:
        min_width = _MIN_GRID_WIDTH if settings else _MIN_SERIES_WIDTH
    min_width = min(width, max(min_width, 1))
    steps = max(capacity // (copy_count * min_width), min(capacity, _MIN_CHUNK_STEPS))
    steps = round_chunk_steps(steps)
    used_steps = min(steps, max(length // plan.batch_size, 1)) if isinstance(length, int) else steps
    max_width = capacity // (copy_count * used_steps)
    if platform == "cpu" and plan.has_lanes:
        max_width = min_width
        # Without a gradient, chunks can be so short that their transposed copy stays in the cache.
        steps = steps if is_traced(inputs) or settings else TILE
    elif settings or platform != "cpu":
        max_width = max(max_width, min_width)
    return plan._replace(max_steps=steps, max_width=min(width, max(max_width, 1)))


def _select_loop(plan: Plan, inputs: LoopInputs, width: int, row_size: int) -> Plan:
    forecaster, _, rounds, *_ = inputs
    is_open = is_open_loop(forecaster, rounds)
    # `fused_scan` needs static shapes and steps of one round, and its types carry no sharding.
    is_static = all(isinstance(size, int) for size in rounds.advice.shape)
    is_possible = is_static and plan.batch_size == 1 and not list_abstract_meshes(inputs)
    is_wide = width >= _MIN_LANES and row_size * forecaster.copy_count <= _MAX_LANE_ELEMENTS
    is_fused = is_possible and plan.is_fused
    has_lanes = is_fused or (is_possible and is_wide and not is_open)
    # On an accelerator a sequential loop costs about the same on either path, and one with no
    # branch never waits for the host.
    is_parallel = (is_open and is_fused) or has_running_sums(forecaster, rounds)
    path = plan.path if is_parallel or plan.platform == "cpu" else Path.GENERAL
    return plan._replace(path=path, has_lanes=has_lanes, is_fused=is_fused)


def drop_full_awake(rounds: Rounds) -> Rounds:
    """A concrete `awake` of ones changes nothing. A traced one may be differentiated."""
    is_full = rounds.awake is not None and is_on_host(rounds.awake)
    is_full = is_full and bool((np.asarray(rounds.awake) == 1).all())
    return dataclasses.replace(rounds, awake=None) if is_full else rounds


def select_path(
    plan: Plan, forecaster: AbstractLearner, rounds: Rounds, may_search: bool = True
) -> Plan:
    """Concrete data on the host are searched, so that only one path has to be compiled."""
    length = rounds.advice.shape[rounds.has_series_axis]
    is_weighted = rounds.awake is not None or rounds.importance is not None
    if plan.path or is_weighted or not isinstance(length, int):
        return plan._replace(path=plan.path or Path.GENERAL)
    is_host_data = may_search and is_on_host((rounds.advice, rounds.outcomes))
    if is_host_data and not forecaster.needs_warmup and _is_dense(forecaster, rounds):
        return plan._replace(path=Path.DENSE)
    gains_from_dense = (not is_host_data and plan.batch_size == 1) or is_open_loop(
        forecaster, rounds
    )
    is_either = gains_from_dense and length >= _MIN_DENSE_ROUNDS
    return plan._replace(path=Path.EITHER if is_either else Path.GENERAL)


def is_open_loop(forecaster: AbstractLearner, rounds: Rounds) -> bool:
    """Whether a dense chunk's weights can be computed before its predictions."""
    return forecaster.is_open_loop and rounds.is_block_start is None


def has_running_sums(forecaster: AbstractLearner, rounds: Rounds) -> bool:
    """Whether a dense chunk needs no sequential loop at all."""
    return is_open_loop(forecaster, rounds) and isinstance(forecaster.rule, AbstractRunningSumRule)


def _is_dense(forecaster: AbstractLearner, rounds: Rounds) -> bool:
    """Whether every round is dense or else invalid. NaN fails each comparison."""
    advice, outcomes = np.asarray(rounds.advice), np.asarray(rounds.outcomes, float)
    if not advice.size:
        return False
    floor = max(forecaster.loss.finite_above, forecaster.scoring_loss.finite_above)
    if not forecaster.loss.has_units:
        return float(advice.min()) > floor
    # Below this limit no sum of squares overflows.
    limit = float(np.finfo(get_working_dtype(advice)).max) ** 0.25
    minimum, maximum = compute_range(advice)
    is_in_range = minimum > floor and max(-minimum, maximum) < limit
    return is_in_range and not (abs(outcomes) >= limit).any()


def round_chunk_steps(steps: int) -> int:
    """To an odd multiple, since rows a power of two apart compete for the same cache sets."""
    unit = _get_chunk_unit(steps)
    return unit * (steps // unit | 1) if steps >= TILE else steps


def _get_chunk_unit(steps: float) -> int:
    """Long chunks are multiples of many tiles, so that `scan_in_tiles` finds a large divisor."""
    return _MIN_CHUNK_STEPS if steps >= 8 * _MIN_CHUNK_STEPS else TILE
