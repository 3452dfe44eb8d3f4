"""Entering a file's rounds into a ledger: new ones, outcomes that were awaited, and corrections."""

import dataclasses
import zlib
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from ..._online.forecasters.base import AbstractForecaster
from ..errors import FileError
from ..layout.groups import find_rows, take_or_nan
from ..layout.labels import find_indices, match_labels
from ..layout.outcomes import convert_class_indices
from ..layout.panel import Panel
from ..layout.parsing import ParsedTable
from ..read.cells import normalize_name
from .ledger import Ledger
from .replay import build_empty_snapshots

_MAX_LISTED_CHANGES = 5


class Merge(NamedTuple):
    # In sorted order.
    ledger: Ledger
    # For each round of the file, its index in the ledger.
    positions: np.ndarray
    learned_count: int
    notes: list[str]


def align_axes(
    ledger: Ledger, panel: Panel, build_forecaster: Callable[[list[str]], AbstractForecaster]
) -> tuple[Ledger, Panel, list[str]]:
    """Both with the same experts, levels, classes, series and keys, and notes on what changed."""
    old = ledger.panel
    known_keys = list(map(normalize_name, old.experts))
    keys = match_labels(list(map(normalize_name, panel.experts)), known_keys)
    added = {
        key: name for key, name in zip(keys, panel.experts, strict=True) if key not in known_keys
    }
    absent = [
        name for name, key in zip(old.experts, known_keys, strict=True) if keys and key not in keys
    ]
    experts, classes = [*old.experts, *added.values()], panel.classes or old.classes
    if keys and (
        bool(old.classes) != bool(panel.classes)
        or not set(panel.levels) <= set(old.levels)
        or bool(old.levels) != bool(panel.levels)
    ):
        raise FileError(
            f"The state is for the levels or classes {old.levels or old.classes}, but the table "
            f"has {panel.levels or panel.classes}."
        )
    changes = {"New experts": added.values(), "Experts absent, so asleep": absent}
    changes["New classes"] = [name for name in classes if name not in old.classes]
    notes = [f"{subject}: {', '.join(names)}." for subject, names in changes.items() if names]

    panel = dataclasses.replace(
        panel,
        series_names=match_labels(panel.series_names, old.series_names),
        key_names=match_labels(panel.key_names, old.key_names),
    )
    series_names = sorted({*old.series_names, *panel.series_names})
    key_names = sorted({*old.key_names, *panel.key_names})
    shape = len(panel), len(experts), max(len(classes or old.levels), 1)
    advice, expert_indices = np.full(shape, np.nan), find_indices(keys, [*known_keys, *added])
    if panel.advice.size:
        entries = find_indices(panel.classes or panel.levels or [0], classes or old.levels or [0])
        advice[:, expert_indices[:, None], entries] = panel.advice.reshape(
            len(panel), len(keys), -1
        )
    advice = advice if shape[2] > 1 else advice[:, :, 0]
    panel = dataclasses.replace(panel, experts=experts, levels=old.levels, advice=advice)

    if classes != old.classes:
        ledger = _extend_classes(ledger, classes)
    if added:
        ledger = _add_experts(ledger, experts, build_forecaster(experts))
    series_indices = find_indices(old.series_names, series_names)
    archived_counts = np.full(len(series_names), -1)
    archived_counts[series_indices] = ledger.archived_counts
    ledger = dataclasses.replace(
        ledger,
        panel=ledger.panel.extend_labels(series_names, key_names),
        snapshots=ledger.snapshots._replace(series=series_indices[ledger.snapshots.series]),
        archived_counts=archived_counts,
    )
    return ledger, panel.extend_labels(series_names, key_names), notes


def merge_rounds(ledger: Ledger, panel: Panel, parsed: ParsedTable, rows: np.ndarray) -> Merge:
    """`panel` is aligned with the ledger, and `rows` has the table's row for each of its rounds.

    A blank cell leaves the recorded value as it is.
    """
    old, has_time = ledger.panel, bool(parsed.roles.time or parsed.roles.cutoff)
    if not has_time:
        times = old.times.max(initial=-1) + 1 + np.arange(len(panel))
        panel = dataclasses.replace(panel, times=times)
    matches = find_rows(*(each.get_identity()[: None if has_time else 2] for each in (panel, old)))
    is_matched, matched = matches >= 0, matches[matches >= 0]

    advice, outcomes, given = old.advice.copy(), old.outcomes.copy(), panel.take(is_matched)
    advice[matched] = np.where(np.isnan(given.advice), advice[matched], given.advice)
    for observations in parsed.observations:
        if len(observations.times):
            observed = observations.look_up_rounds(old)
            outcomes = np.where(np.isnan(observed), outcomes, observed)
    # A corrected outcome is also that of the rounds that forecast it at other cutoffs.
    corrected = given.take(is_different(old.outcomes[matched], given.outcomes))
    outcomes = _overwrite_outcomes(old, outcomes, corrected) if len(corrected) else outcomes
    outcomes[matched] = np.where(np.isnan(given.outcomes), outcomes[matched], given.outcomes)

    is_revised = is_different(old.advice[matched], given.advice)
    is_corrected = is_different(old.outcomes, outcomes)
    digests = _compute_text_digests(parsed)[rows]
    has_other_text = abs(ledger.records.text_digests[matched] - digests[is_matched]) > 0
    changes = is_revised, is_corrected[matched], has_other_text
    _check_identity(parsed, given, rows[is_matched], *changes)
    axes, table_rows = tuple(range(1, advice.ndim)), np.full(len(old), -1)
    table_rows[matched] = rows[is_matched]
    notes = _describe_outcomes(parsed, old, outcomes, np.flatnonzero(is_corrected), table_rows)
    revised_rows = rows[is_matched][is_revised.any(axes)]
    notes += parsed.table.format_count("Rows with corrected forecasts", revised_rows)
    if notes:
        notes.append("Later forecasts use the corrections. Those that were issued stand.")

    merged = dataclasses.replace(old, advice=advice, outcomes=outcomes)
    merged = merged.concatenate(panel.take(~is_matched))
    if np.isfinite(np.fmax(merged.cutoffs, merged.horizons)).any():
        is_blank = np.isnan(merged.outcomes)
        shared = _overwrite_outcomes(merged.take(is_blank), merged.outcomes[is_blank], merged)
        merged.outcomes[is_blank] = shared
    records = ledger.records.take(np.r_[: len(old), np.full((~is_matched).sum(), -1)].astype(int))
    is_changed = is_corrected | (np.isnan(old.outcomes) != np.isnan(merged.outcomes[: len(old)]))
    is_filled = np.isnan(old.advice[matched]) & ~np.isnan(given.advice)
    is_changed[matched] |= (is_revised | is_filled).any(axes)
    records.text_digests[len(old) :] = digests[~is_matched]
    records.known_counts[np.flatnonzero(is_changed)] = np.nan

    order = merged.compute_order()
    matches[~is_matched] = np.arange(len(old), len(merged))
    learned_count = int(np.isfinite(merged.outcomes).sum() - np.isfinite(old.outcomes).sum())
    ledger = dataclasses.replace(ledger, panel=merged.take(order), records=records.take(order))
    return Merge(ledger, order.argsort()[matches], learned_count, notes)


def is_different(old: np.ndarray, new: np.ndarray) -> np.ndarray:
    """Beyond the 15 digits that a spreadsheet keeps. False where either is NaN."""
    return np.abs(new - old) > 1e-12 * np.abs(old)


def _overwrite_outcomes(panel: Panel, outcomes: np.ndarray, source: Panel) -> np.ndarray:
    """`outcomes`, but with those that `source` has for the same series, key and time."""
    source = source.take(~np.isnan(source.outcomes))
    rows = find_rows(*([each.series, each.keys, each.times] for each in (panel, source)))
    return np.where(rows < 0, outcomes, take_or_nan(source.outcomes, rows))


def _compute_text_digests(parsed: ParsedTable) -> np.ndarray:
    digests = np.zeros(len(parsed.table.lines))
    columns = [c for c in parsed.roles.others if c.is_text and c not in parsed.non_experts]
    for codes, labels in (column.cells for column in columns):
        digests += np.array([zlib.crc32(normalize_name(x).encode()) for x in labels])[codes]
    return np.where(digests > 0, digests, np.nan)


def _check_identity(
    parsed: ParsedTable,
    given: Panel,
    rows: np.ndarray,
    is_revised: np.ndarray,
    is_corrected: np.ndarray,
    has_other_text: np.ndarray,
) -> None:
    """Refuses rows that match recorded ones but differ throughout, if they may be new rows."""
    axes = tuple(range(1, is_revised.ndim))
    is_replaced = 2 * is_revised.sum(axes) >= np.maximum(np.isfinite(given.advice).sum(axes), 1)
    is_replaced &= is_corrected | np.isnan(given.outcomes) | is_revised.all(axes)
    is_dated = np.isfinite(parsed.panels[0].days).any()
    if not is_dated and 2 * is_replaced.sum() > len(rows):
        remedy = (
            "so they may be new rows whose times start again. Give times that do not repeat, such "
            "as dates. If they are corrections, give the full file"
        )
    elif (is_replaced := is_replaced & has_other_text).any():
        remedy = (
            "and other text, so they may be new rows. If so, start a state with --key. If they are "
            "corrections, leave the text out with --ignore"
        )
    else:
        return
    names = ", ".join(repr(column.name) for column in parsed.roles.get_identifier_columns())
    raise FileError(
        f"{parsed.table.name}: {is_replaced.sum():,} rows (from "
        f"{parsed.table.locate_row(rows[is_replaced][0])}) have the same {names} as earlier ones "
        f"but other forecasts, {remedy}."
    )


def _describe_outcomes(
    parsed: ParsedTable, old: Panel, outcomes: np.ndarray, rounds: np.ndarray, rows: np.ndarray
) -> list[str]:
    def format_outcome(outcome: Any) -> str:
        return old.classes[int(outcome)] if old.classes else f"{outcome:.12g}"

    changes = [
        (f"{parsed.table.locate_row(rows[index])} " if rows[index] >= 0 else "")
        + f"from {format_outcome(old.outcomes[index])} to {format_outcome(outcomes[index])}"
        for index in rounds[:_MAX_LISTED_CHANGES]
    ]
    return [f"Corrected outcomes: {len(rounds):,} ({'; '.join(changes)})."] * bool(changes)


def _add_experts(ledger: Ledger, experts: list[str], forecaster: AbstractForecaster) -> Ledger:
    """They sleep in the recorded rounds, which are run again."""
    count, records = len(experts) - len(ledger.panel.experts), ledger.records
    if not forecaster.allows_sleepers:
        raise FileError(
            f"A linear rule takes no new expert, such as {experts[-1]}: start a new state."
        )

    def pad_experts(array: np.ndarray, value: float) -> np.ndarray:
        widths = [(0, count * (axis == 1)) for axis in range(array.ndim)]
        return np.pad(array, widths, constant_values=value)

    snapshots = ledger.get_archived_snapshots()
    if len(snapshots.series):
        states = jax.vmap(lambda state: forecaster.add_experts(state, count))(snapshots.states)
        snapshots = snapshots._replace(states=jax.device_get(states))
    else:
        snapshots = build_empty_snapshots(forecaster, len(experts))
    advice = pad_experts(ledger.panel.advice, np.nan)
    return dataclasses.replace(
        ledger,
        forecaster=forecaster,
        panel=dataclasses.replace(ledger.panel, experts=experts, advice=advice),
        records=records._replace(weights=pad_experts(records.weights, 0)),
        snapshots=snapshots,
    )


def _extend_classes(ledger: Ledger, classes: Sequence[str]) -> Ledger:
    """The recorded forecasts gave the new classes no probability. Their rounds are run again."""
    panel, archive, classes = ledger.panel, ledger.archive, list(classes)

    def extend_probabilities(array: np.ndarray) -> np.ndarray:
        extended = np.repeat(0 * array[..., :1], len(classes), -1)
        extended[..., find_indices(panel.classes, classes)] = array
        return extended

    def convert_outcomes(outcomes: np.ndarray) -> np.ndarray:
        return convert_class_indices(outcomes, panel.classes, classes)

    advice, outcomes = extend_probabilities(panel.advice), convert_outcomes(panel.outcomes)
    if archive:
        predictions = extend_probabilities(archive.predictions)
        archive = archive._replace(
            outcomes=convert_outcomes(archive.outcomes), predictions=predictions
        )
    return dataclasses.replace(
        ledger,
        panel=dataclasses.replace(panel, classes=classes, advice=advice, outcomes=outcomes),
        records=ledger.records._replace(
            predictions=extend_probabilities(ledger.records.predictions)
        ),
        snapshots=ledger.get_archived_snapshots(),
        archive=archive,
    )
