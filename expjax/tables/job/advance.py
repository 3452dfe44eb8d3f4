"""One step of a daily job, for one panel of its file."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ..._online.forecasters.base import AbstractForecaster
from ..layout.panel import Panel
from ..layout.parsing import ParsedTable
from ..layout.schedule import Timing
from .format_1 import match_digests, restore_archive
from .ledger import Ledger, issue_forecasts, issue_intervals
from .merge import align_axes, merge_rounds
from .row_values import Issued, select_issued_forecasts
from .scores import Results


class Step(NamedTuple):
    ledger: Ledger
    # For all the rounds of the job.
    results: Results
    # As issued, for the rounds of the file.
    issued: Issued
    learned_count: int
    notes: list[str]


def advance_ledger(
    ledger: Ledger,
    parsed: ParsedTable,
    panel: Panel,
    timing: Timing,
    coverages: list[float],
    build_forecaster: Callable[[list[str]], AbstractForecaster],
    progress: bool,
) -> Step:
    """`build_forecaster` gives the job's forecaster for a longer list of experts."""
    ledger, panel, notes = align_axes(ledger, panel, build_forecaster)
    archive_indices = np.full(len(panel), -1)
    if parsed.layout.is_format_1:
        panel, archive_indices = match_digests(ledger, panel, parsed)
    if ledger.archive:
        ledger = restore_archive(ledger, panel, archive_indices, parsed)
    is_archived = (archive_indices >= 0) & (ledger.archive is not None)
    merge = merge_rounds(ledger, panel.take(~is_archived), parsed, parsed.first_rows[~is_archived])
    ledger, results = issue_forecasts(merge.ledger, timing, progress)
    if coverages:
        ledger, results = issue_intervals(ledger, results, timing, coverages, progress)

    positions = np.full(len(panel), -1)
    positions[~is_archived] = merge.positions
    issued = select_issued_forecasts(results, positions)
    if ledger.archive:
        issued.predictions[is_archived] = ledger.archive.predictions[archive_indices[is_archived]]
    notes += [*merge.notes, f"Outcomes learned from this file: {merge.learned_count:,}."]
    return Step(ledger, results, issued, merge.learned_count, notes)
