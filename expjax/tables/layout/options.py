"""What is known about a table's columns before it is read."""

import dataclasses
from collections.abc import Sequence

from ..read.dates import DateOrder
from ..read.numbers import Decimal


@dataclasses.dataclass(frozen=True)
class Layout:
    """The options of `combine` that name columns. None means that the table decides."""

    outcome: str
    experts: Sequence[str] | None = None
    ignore: Sequence[str] | None = None
    time: Sequence[str] | None = None
    cutoff: str | None = None
    horizon: str | int | None = None
    series: Sequence[str] | None = None
    key: Sequence[str] | None = None
    model: str | None = None
    value: str | None = None
    level: str | None = None
    category: str | None = None
    levels: Sequence[float] | None = None
    output_type: str | None = None
    decimal: Decimal | None = None
    date_order: DateOrder | None = None

    # The rest is set for a job, which must read each of its files as it read the earlier ones.
    is_job: bool = False
    # Normalised names of the experts so far, and of the columns that were found to be none.
    known_experts: Sequence[str] = ()
    known_non_experts: Sequence[str] = ()
    known_classes: Sequence[str] = ()
    # A job of format 1 has no cutoffs, and its digests of rows fix the encoding of times.
    is_format_1: bool = False
