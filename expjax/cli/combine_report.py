"""What `expjax combine` notes and writes, and how it tells its own files from the user's."""

import functools
import re
from pathlib import Path

from ..tables.job.row_values import OutputRows, get_identifier_columns
from ..tables.layout.parsing import ParsedTable
from ..tables.output import get_class_names, write_csv
from ..tables.read.cells import normalize_name
from ..tables.read.column import Column
from .outputs import check_table_output

_PREDICTION = re.compile(r"(prediction|lower|upper)( (0\.\d+|[\d.]+e-\d+))?")
_WEIGHT = re.compile(r"weight\(.*\)", re.DOTALL)


def describe_roles(parsed: ParsedTable, experts: list[str]) -> list[str]:
    def format_name(column: Column) -> str:
        is_first = column is parsed.table.columns[0]
        return column.name or ("the first column" if is_first else "the unnamed column")

    roles = parsed.roles
    columns = {"Ordered by": roles.time, "Cutoff": [roles.cutoff], "Horizon": [roles.horizon]}
    columns |= {"Series": roles.series, "Key": roles.key}
    names = {role: ", ".join(format_name(c) for c in each if c) for role, each in columns.items()}
    return [f"{role}: {x}." for role, x in ({"Experts": ", ".join(experts)} | names).items() if x]


def check_table_outputs(parsed: ParsedTable, out: Path | None, weights: Path | None) -> None:
    """An earlier output starts with columns that name this table's rows, and has no others."""
    roles, outcome = parsed.roles, normalize_name(parsed.layout.outcome)
    # Another run's options may have made a series or a key of any column with no role.
    columns = get_identifier_columns(parsed) + roles.others
    identifiers = {"line", *(column.key for column in columns if column not in parsed.non_experts)}
    class_keys = {f"prediction {normalize_name(name)}" for name in parsed.panels[0].classes}

    def is_own_header(header: list[str], is_weights: bool) -> bool:
        keys = list(map(normalize_name, header))
        count = next((index for index, key in enumerate(keys) if key not in identifiers), 0)
        if is_weights:
            return count > 0 and all(map(_WEIGHT.fullmatch, keys[count:]))
        is_prediction = [
            key in class_keys or _PREDICTION.fullmatch(key) for key in keys[count + 1 :]
        ]
        return count > 0 and keys[count] == outcome and any(is_prediction) and all(is_prediction)

    for path, is_weights in ((out, False), (weights, True)):
        check_table_output(path, functools.partial(is_own_header, is_weights=is_weights))


def write_predictions(path: Path, parsed: ParsedTable, output: OutputRows) -> None:
    (names, texts), classes = _get_identifier_texts(parsed, output), parsed.panels[0].classes
    outcome = parsed.roles.outcome.name if parsed.roles.outcome else parsed.layout.outcome
    header, numbers = [*names, outcome, *output.predictions], [*output.predictions.values()]
    if classes:
        write_csv(path, header, [*texts, get_class_names(classes, output.outcomes)], numbers)
    else:
        write_csv(path, header, texts, [output.outcomes, *numbers])


def write_weights(path: Path, parsed: ParsedTable, output: OutputRows) -> None:
    names, texts = _get_identifier_texts(parsed, output)
    header = [*names, *(f"weight({name})" for name in output.weights)]
    write_csv(path, header, texts, [*output.weights.values()])


def _get_identifier_texts(
    parsed: ParsedTable, output: OutputRows
) -> tuple[list[str], list[list[str]]]:
    """The names and cells of the columns that identify each row."""
    if not output.identifiers:
        return ["line"], [list(map(str, parsed.table.lines[output.rows].tolist()))]
    texts = [column.cells.get_texts(output.rows) for column in output.identifiers]
    return [column.name for column in output.identifiers], texts
