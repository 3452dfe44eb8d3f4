"""pandas, polars and pyarrow tables, through narwhals, and Parquet files."""

import json
import re
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import FileError
from .arrow import combine_chunks, convert_to_numpy
from .cells import normalize_text
from .column import Column
from .table import MAX_TABLE_BYTES, Table

_UNNAMED_INDEX = re.compile(r"__index_level_(\d+)__")
# NumPy's unit for a pandas period, with the multiplier and offset of the period's ordinal.
_PERIOD_UNITS = {"Y": ("Y", 1, 0), "A": ("Y", 1, 0), "Q": ("M", 3, 0), "M": ("M", 1, 0)}
_PERIOD_UNITS |= {"W": ("D", 7, -10), "D": ("D", 1, 0), "h": ("h", 1, 0), "min": ("m", 1, 0)}


def convert_frame(frame: Any, source: str = "The frame") -> Table:
    """A pandas index counts as columns, unless it only numbers the rows."""
    import narwhals.stable.v2 as nw
    import pyarrow as pa

    if isinstance(frame, pa.Table):
        return _convert_arrow_table(frame, source, is_file=False)
    index_count = 0
    if nw.dependencies.is_pandas_like_dataframe(frame):
        is_positional = frame.index.names == [None] and frame.index.dtype.kind in "iu"
        index_count = 0 if is_positional else frame.index.nlevels
        frame = frame.reset_index(drop=is_positional, allow_duplicates=True).rename(columns=str)
        if len(duplicates := frame.columns[frame.columns.duplicated()]):
            raise FileError(f"{source} has columns of the same name: {', '.join(duplicates)}.")
    try:
        wrapped = nw.from_native(frame, eager_only=True)
    except TypeError:
        raise TypeError(
            f"`frame` must be a pandas, polars or pyarrow table, but is {type(frame)}. Collect a "
            "lazy one; for arrays, see `run`."
        ) from None

    def convert_series(series: Any) -> Any:
        if series.dtype not in (nw.Object, nw.Unknown):
            return _normalize_type(series.to_arrow())
        cells = zip(series.to_list(), series.is_null().to_list(), strict=True)
        return pa.array([None if is_null else str(cell) for cell, is_null in cells], pa.string())

    columns = [
        Column(normalize_text(name), convert_series(wrapped[name]), index < index_count)
        for index, name in enumerate(wrapped.columns)
    ]
    rows = np.arange(len(wrapped))
    return Table([source], columns, 0 * rows, rows, [], is_file=False)


def read_parquet(path: Path) -> Table:
    from pyarrow import ArrowException, parquet

    try:
        metadata = parquet.read_metadata(path)
        groups = map(metadata.row_group, range(metadata.num_row_groups))
        size = sum(group.total_byte_size for group in groups)
        if max(size, 8 * metadata.num_rows * metadata.num_columns) > MAX_TABLE_BYTES:
            limit = MAX_TABLE_BYTES // 10**6
            raise FileError(f"{path} unpacks past the limit of {limit} MB: split it.")
        # Decoding a dictionary would copy a long string into each of its rows.
        names = [column.path for column in metadata.schema if column.physical_type == "BYTE_ARRAY"]
        table = parquet.ParquetFile(path, read_dictionary=names).read()
    except (OSError, ArrowException) as error:
        raise FileError(f"{path} is not a Parquet file that can be read: {error}.") from error
    return _convert_arrow_table(table, str(path), is_file=True)


def build_frame(frame: Any, rows: np.ndarray, names: list[str], columns: dict[str, Any]) -> Any:
    """A frame of `frame`'s type: its index and the columns `names` at `rows`, then `columns`."""
    import narwhals.stable.v2 as nw
    import pyarrow as pa

    if nw.dependencies.is_pandas_like_dataframe(frame):
        kept = [n for n in frame.columns if normalize_text(str(n)) in names and n not in columns]
        result, namespace = frame[kept].iloc[rows], nw.get_native_namespace(nw.from_native(frame))
        return namespace.concat([result, namespace.DataFrame(columns, result.index)], axis=1)
    if isinstance(frame, pa.Table):
        arrays = [_decode_view(array) for array in frame.columns]
        frame = pa.table(arrays, frame.column_names)
    wrapped = nw.from_native(frame, eager_only=True)
    kept = [n for n in wrapped.columns if _get_column_name(n) in names and n not in columns]
    added = [nw.new_series(n, x, backend=wrapped.implementation) for n, x in columns.items()]
    return wrapped[rows].select(*kept, *added).to_native()


def _convert_arrow_table(table: Any, source: str, is_file: bool) -> Table:
    index_names = (table.schema.pandas_metadata or {}).get("index_columns", [])
    columns = [
        Column(
            _get_column_name(field.name),
            _normalize_type(array, field.metadata),
            is_index=field.name in index_names,
        )
        for field, array in zip(table.schema, table.columns, strict=True)
    ]
    # pandas stores a `RangeIndex` only in the metadata.
    for index in index_names:
        if isinstance(index, dict) and index.get("name"):
            import pyarrow as pa

            values = np.arange(index["start"], index["stop"], index["step"])
            if len(values) == len(table) and index["name"] not in table.column_names:
                columns.insert(0, Column(str(index["name"]), pa.array(values), is_index=True))
    rows = np.arange(len(table))
    return Table([source], columns, 0 * rows, rows + is_file, [], is_file)


def _get_column_name(name: str) -> str:
    return "" if _UNNAMED_INDEX.fullmatch(name) else normalize_text(name)


def _decode_view(array: Any) -> Any:
    """Most compute functions have no kernel for `string_view`."""
    return array.cast("large_string") if str(array.type) == "string_view" else array


def _normalize_type(array: Any, metadata: dict[bytes, bytes] | None = None) -> Any:
    """As text, booleans, integers, float64 or timestamps in microseconds."""
    import pyarrow as pa

    types, metadata = pa.types, metadata or {}
    if getattr(array.type, "extension_name", None) == "pandas.period":
        return _format_periods(combine_chunks(array).storage, array.type.freq)
    if metadata.get(b"ARROW:extension:name") == b"pandas.period":
        return _format_periods(array, json.loads(metadata[b"ARROW:extension:metadata"])["freq"])
    if types.is_dictionary(array.type):
        if str(array.type.value_type).endswith("string"):
            return array
        array = combine_chunks(array)
        array = _decode_view(array.dictionary).take(array.indices)
    array = _decode_view(array)
    if types.is_timestamp(array.type) or types.is_date(array.type):
        return array.cast(pa.timestamp("us", getattr(array.type, "tz", None)), safe=False)
    if types.is_floating(array.type) or (types.is_decimal(array.type) and array.type.scale):
        return array.cast("float64")
    if str(array.type).startswith(("int", "uint", "bool", "string", "large_string")):
        return array
    return pa.array([None if x is None else str(x) for x in array.to_pylist()], pa.string())


def _format_periods(ordinals: Any, frequency: str) -> Any:
    """The text of pandas' periods. Those of an unusual frequency stay numbers, which sort alike."""
    import pyarrow as pa

    name = frequency.partition("-")[0]
    if name not in _PERIOD_UNITS:
        return ordinals
    (unit, multiplier, offset), values = _PERIOD_UNITS[name], convert_to_numpy(ordinals)
    counts = np.nan_to_num(values).astype(int)
    texts = np.datetime_as_string((multiplier * counts + offset).astype(f"M8[{unit}]")).tolist()
    if name == "Q":
        texts = [f"{1970 + count // 4}Q{count % 4 + 1}" for count in counts.tolist()]
    return pa.array(texts, pa.string(), mask=np.isnan(values))
