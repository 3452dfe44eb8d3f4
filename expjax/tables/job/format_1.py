"""Jobs of format 1, which identified a round by a digest of its series, time and key.

Such a job has the advice only of its last rounds, and an `Archive` of the earlier ones. The archive
is replaced by whole rounds once a file brings all of them.
"""

import dataclasses
import hashlib
import re
from typing import Any

import jax
import numpy as np

from ..._online.records import State
from ..errors import FileError
from ..layout.labels import find_indices
from ..layout.panel import Panel
from ..layout.parsing import ParsedTable
from ..layout.schedule import Timing
from ..storage.archive import Saved
from .ledger import Archive, Ledger, Records, build_ledger, issue_forecasts
from .merge import is_different
from .replay import Snapshots, build_empty_snapshots
from .scores import Totals

_INTEGER = re.compile(r"(?:^|(?<= / ))-?\d+(?=$| / )")
_TOTAL_NAMES = "rounds counted total_loss plain_loss expert_losses expert_rounds max_regret"
# A delayed state also stands for the last blocks that it learned. Each gets a blank round this
# early, so that the schedule counts them.
_PLACEHOLDER_TIME, _PLACEHOLDER_STEP = -1e18, 1e3
_MAX_LEADING_ZEROS = 12


def migrate_job(saved: Saved) -> Ledger:
    forecaster, states, info, arrays = saved
    delay, has_key = info["settings"]["delay"], bool(info["settings"]["key"])
    labels, times = arrays["tail.series"].tolist(), arrays["tail.times"]
    series_names = sorted({*labels, *info["series"]})
    # The keys themselves were not stored.
    keys = [_format_digest(digest) if has_key else "" for digest in arrays["tail.names"].tolist()]
    key_names, missing = sorted({*keys, ""}), np.full(len(times), np.nan)
    panel = Panel(
        *(info["experts"], info["levels"], info["classes"], series_names, key_names),
        *(arrays["tail.advice"], arrays["tail.outcomes"]),
        *(find_indices(labels, series_names), find_indices(keys, key_names)),
        *(np.where(np.isnan(times), np.arange(len(times)), times), missing, missing, missing),
    )
    archived_series = find_indices(info["series"], series_names)
    count = len(archived_series) * delay
    placeholders = dataclasses.replace(
        panel,
        advice=np.full((count, *panel.advice.shape[1:]), np.nan),
        series=np.repeat(archived_series, delay),
        keys=np.zeros(count, int),
        times=_PLACEHOLDER_TIME + _PLACEHOLDER_STEP * np.arange(count),
        **dict.fromkeys(("outcomes", "cutoffs", "horizons", "days"), np.full(count, np.nan)),
    )
    panel = placeholders.concatenate(panel)
    ledger = build_ledger(forecaster, panel.take(panel.compute_order()))
    if len(archived_series):
        ledger.archived_counts[archived_series] = delay
        totals = Totals(*(_read_total(arrays[f"tally.{name}"]) for name in _TOTAL_NAMES.split()))
        entries = (arrays[f"ledger.{name}"] for name in ("names", "outcomes", "predictions"))
        snapshots = _unroll_history(states, archived_series, delay)
        ledger = dataclasses.replace(ledger, snapshots=snapshots, archive=Archive(*entries, totals))  # pyright: ignore
    # This gives the last rounds the forecasts that the job last wrote for them.
    return issue_forecasts(ledger, Timing(delay=delay), progress=False)[0]


def match_digests(ledger: Ledger, panel: Panel, parsed: ParsedTable) -> tuple[Panel, np.ndarray]:
    """`panel` with the ledger's keys, and each round's index in the archive or −1."""
    known = ledger.archive.digests.tolist() if ledger.archive else []
    indices = {digest: index for index, digest in enumerate(known)}
    stored_keys = set(ledger.panel.key_names)
    times = panel.times.tolist() if parsed.roles.time else [None] * len(panel)
    keys, archive_indices = [panel.key_names[code] for code in panel.keys], np.full(len(panel), -1)
    for position, (code, time) in enumerate(zip(panel.series.tolist(), times, strict=True)):
        for key in _list_spellings(keys[position]):
            text = repr((panel.series_names[code], time, key))
            # NumPy drops the trailing null bytes of a stored digest.
            digest = hashlib.blake2b(text.encode(), digest_size=16).digest().rstrip(b"\0")
            if digest in indices or _format_digest(digest) in stored_keys:
                archive_indices[position] = indices.get(digest, -1)
                keys[position] = keys[position] if digest in indices else _format_digest(digest)
                break
    return dataclasses.replace(panel, keys=find_indices(keys, panel.key_names)), archive_indices


def restore_archive(
    ledger: Ledger, panel: Panel, archive_indices: np.ndarray, parsed: ParsedTable
) -> Ledger:
    """With whole rounds in place of the archive, if `panel` has all of them."""
    archive, is_archived = ledger.archive, archive_indices >= 0
    assert archive is not None
    rounds, indices = panel.take(is_archived), archive_indices[is_archived]
    predictions, outcomes = archive.predictions[indices], archive.outcomes[indices]
    is_scored = rounds.find_awake_experts() & ~np.isnan(outcomes)[:, None]
    expected_counts = archive.totals.expert_round_counts
    has_advice = (is_scored.sum(0)[: len(expected_counts)] >= expected_counts).all()
    is_corrected = is_different(outcomes, rounds.outcomes)
    if not np.isfinite(parsed.panels[0].days).any() and 2 * is_corrected.sum() > max(
        len(rounds), 2
    ):
        raise FileError(
            f"{parsed.table.name}: most rows have the times of earlier ones but other outcomes, so "
            "they may be new rows whose times start again. Give times that do not repeat."
        )
    if len(np.unique(indices)) < len(archive.digests) or not has_advice:
        for row in parsed.first_rows[is_archived][is_corrected][:1]:
            raise FileError(
                f"{parsed.table.name}: the outcome in {parsed.table.locate_row(row)} has changed, "
                "but the job no longer holds the rows that this needs. Give the full file, once."
            )
        return ledger
    if not parsed.roles.time:
        rounds = dataclasses.replace(rounds, times=1.0 * indices - len(archive.digests))
    restored = build_ledger(ledger.forecaster, dataclasses.replace(rounds, outcomes=outcomes))
    is_kept = ledger.panel.times > _PLACEHOLDER_TIME / 2
    blank = ledger.records.take(np.full(len(rounds), -1))
    records = zip(blank._replace(predictions=predictions), ledger.records, strict=True)
    return Ledger(
        ledger.forecaster,
        restored.panel.concatenate(ledger.panel.take(is_kept)),
        Records(*(np.concatenate([new, old[is_kept]]) for new, old in records)),
        build_empty_snapshots(ledger.forecaster, len(panel.experts)),
        restored.archived_counts,
        coverages=ledger.coverages,
    )


def _format_digest(digest: bytes) -> str:
    return f"digest {digest.hex()}"


def _list_spellings(key: str) -> list[str]:
    """Those that `match_labels` would match, as far as they can be enumerated."""
    zero_counts = range(1, _MAX_LEADING_ZEROS * key.isdigit())
    return [key, _INTEGER.sub(r"\g<0>.0", key), *("0" * count + key for count in zero_counts)]


def _read_total(array: np.ndarray) -> Any:
    return array if array.ndim else array.item()


def _unroll_history(states: State, series: np.ndarray, delay: int) -> Snapshots:
    """For each series: the `delay` earlier states in its ring buffer, and then the latest."""
    history, latest = states.history, dataclasses.replace(states, history=None)
    rows = np.repeat(np.arange(len(series)), delay + 1)
    counts = np.tile(np.arange(delay + 1), len(series))
    unrolled = jax.tree.map(lambda leaf: leaf[rows], latest)
    if history is not None:
        slots = (history.newest_index[rows] + 2 + counts) % (delay + 1)

        def select_entries(ring: np.ndarray, leaf: np.ndarray) -> np.ndarray:
            leaf[counts < delay] = ring[rows, slots][counts < delay]
            return leaf

        entries = (history.learner_state, history.rounds), (unrolled.learner_state, unrolled.rounds)
        jax.tree.map(select_entries, *entries)
    return Snapshots(series[rows], counts, unrolled)
