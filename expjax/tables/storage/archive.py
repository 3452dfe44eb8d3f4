"""A forecaster and its state in one file: a zip of `meta.json` and an `.npy` for each named array.

Nothing in it is run on loading, and arrays are matched by name and not by position.
"""

import dataclasses
import io
import json
import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import equinox as eqx
import jax
import numpy as np

from ..._core.constraints import check_constraints
from ..._online.forecasters.base import AbstractForecaster, validate_forecaster
from ..._online.records import State
from ..._online.rules.screened import Screened
from ..._online.step import start_state
from ..errors import FileError
from ..output import write_file_atomically
from ..read.files import PathLike
from .migration import get_format_1_delay, migrate_dtypes, migrate_state
from .registry import CLASSES_BY_NAME, NAMES_BY_CLASS

FORMAT = 2
_MAX_BYTES = 8 * 10**9
_CORRUPTION_ERRORS = (
    zipfile.BadZipFile,
    zlib.error,
    EOFError,
    LookupError,
    TypeError,
    ValueError,
    RuntimeError,
)


class Saved(NamedTuple):
    """What `load` gives. Its arrays are NumPy's, so that float64 is kept in any mode."""

    forecaster: AbstractForecaster
    state: State
    # What `save` was given as `info` and as `arrays`.
    info: Any
    arrays: dict[str, np.ndarray]


def save(
    path: PathLike,
    forecaster: AbstractForecaster,
    state: State,
    info: Any = None,
    arrays: Mapping[str, Any] | None = None,
) -> None:
    """Writes a forecaster and its state to one file, which `load` reads.

    Use it to continue learning in a later process. The write is atomic: at every moment the file is
    either the old one or the new one.

    Args:
        path: The file, with any suffix. NumPy's `load` can read it too.
        forecaster: The forecaster, with its hyperparameters.
        state: The state of one run, or of many.
        info: Anything of your own that JSON can hold, such as the experts' names.
        arrays: Arrays of your own, by name.
    """
    write_file_atomically(Path(path), [encode_archive(forecaster, state, info, arrays)])


def encode_archive(
    forecaster: AbstractForecaster, state: State, info: Any, arrays: Mapping[str, Any] | None
) -> bytes:
    named = {f"arrays.{name}": array for name, array in (arrays or {}).items()}
    described = _describe_value(validate_forecaster(forecaster), "forecaster", named)
    _restore_state(forecaster, _name_leaves(state), FORMAT)
    named |= _name_leaves(state)
    named = {name: np.asarray(array) for name, array in named.items()}
    # An `.npy` file cannot name an extension dtype such as bfloat16, so its bits are stored.
    dtypes = {name: x.dtype.name for name, x in named.items() if x.dtype.isbuiltin == 2}
    named |= {name: named[name].view(f"u{named[name].itemsize}") for name in dtypes}
    meta = {"expjax": FORMAT, "forecaster": described, "dtypes": dtypes, "info": info}
    data = io.BytesIO()
    with zipfile.ZipFile(data, "w") as archive:
        archive.writestr(zipfile.ZipInfo("meta.json"), json.dumps(meta, indent=1))
        for name, array in named.items():
            with archive.open(zipfile.ZipInfo(f"{name}.npy"), "w", force_zip64=True) as member:
                np.save(member, array, allow_pickle=False)
    return data.getvalue()


def load(path: PathLike, like: AbstractForecaster | None = None) -> Saved:
    """Reads a file that `save` wrote, to resume from its state.

    Args:
        path: The file.
        like: A forecaster of the same structure, whose hyperparameters are replaced by the file's.
            It is needed if the forecaster has a function or a class of your own, since no code is
            saved.

    Returns:
        A named tuple of `forecaster`, `state`, `info` and `arrays`. Its arrays are NumPy's, so that
        float64 is kept in any mode of JAX.

    Raises:
        FileError: If the file is corrupt, has a newer format, or does not match the structure of
            `like`.
    """
    return decode_archive(path, path, like)


def decode_archive(
    file: PathLike | io.BytesIO, path: PathLike, like: AbstractForecaster | None = None
) -> Saved:
    """`path` is for messages."""
    try:
        with zipfile.ZipFile(file) as archive:
            meta = json.loads(archive.read("meta.json"))
            if meta["expjax"] > FORMAT:
                raise FileError(
                    f"{path} has format {meta['expjax']}, but this expjax knows only up to "
                    f"{FORMAT}: upgrade it."
                )
            if sum(member.file_size for member in archive.infolist()) > _MAX_BYTES:
                raise FileError(f"{path} unpacks past the limit of {_MAX_BYTES // 10**9} GB.")
            named = {
                name.removesuffix(".npy"): np.load(io.BytesIO(archive.read(name)))
                for name in archive.namelist()
                if name.endswith(".npy")
            }
        if meta["expjax"] == 1:
            named = migrate_dtypes(named)
        named |= {name: named[name].view(dtype) for name, dtype in meta.get("dtypes", {}).items()}
        forecaster = validate_forecaster(
            _rebuild_value(meta["forecaster"], "forecaster", named, like)
        )
        check_constraints(forecaster)
        own = {n.removeprefix("arrays."): x for n, x in named.items() if n.startswith("arrays.")}
        return Saved(
            forecaster, _restore_state(forecaster, named, meta["expjax"]), meta["info"], own
        )
    except FileError:
        raise
    except OSError as error:
        raise FileError(f"{path} cannot be read: {error.strerror}.") from error
    except (*_CORRUPTION_ERRORS, AttributeError, MemoryError) as error:
        raise FileError(f"{path} is damaged, or is no state of expjax's ({error}).") from error


def _name_leaves(state: State) -> dict[str, Any]:
    if not isinstance(state, State):
        raise TypeError(f"`state` must be `trace.state` or come from `init`, but is {type(state)}.")
    return {_format_path("state", path): leaf for path, leaf in jax.tree.leaves_with_path(state)}


def _format_path(prefix: str, path: Any) -> str:
    return f"{prefix}.{jax.tree_util.keystr(path, simple=True, separator='.')}"


def _restore_state(forecaster: AbstractForecaster, named: dict[str, Any], version: int) -> State:
    """The state in `named`, which must have the arrays and shapes that `forecaster` produces."""
    *batch_shape, n_experts = named["state.charges.high"].shape
    history = named.get("state.history.rounds")
    delay = get_format_1_delay(named) if history is None else history.shape[-1] - 1
    with jax.enable_x64(True):
        template = jax.eval_shape(
            lambda f: start_state(f, None, n_experts, np.dtype(np.float64), delay), forecaster
        )
    expected = {name: (*batch_shape, *leaf.shape) for name, leaf in _name_leaves(template).items()}
    if version == 1:
        named = migrate_state(forecaster, named, list(expected))
    actual = {name: array.shape for name, array in named.items() if name.startswith("state.")}
    if actual != expected or forecaster.prior_shape not in (None, (n_experts,)):
        raise ValueError(
            f"`state` is not one of this forecaster's: it has array shapes {actual}, but "
            f"`forecaster` with n_experts={n_experts} requires {expected}. Pass a state from "
            "`forecaster.init` or `run`."
        )
    return jax.tree.unflatten(jax.tree.structure(template), [named[name] for name in expected])


def _describe_value(value: Any, name: str, named: dict[str, Any]) -> Any:
    """For JSON. Arrays are put in `named`."""
    if eqx.is_array(value):
        named[name] = value
        return {"array": name}
    if type(value) in NAMES_BY_CLASS:
        fields = {f.name: getattr(value, f.name) for f in dataclasses.fields(value)}
        described = {n: _describe_value(each, f"{name}.{n}", named) for n, each in fields.items()}
        return {"class": NAMES_BY_CLASS[type(value)], "fields": described}
    if isinstance(value, tuple):
        return [_describe_value(each, f"{name}.{index}", named) for index, each in enumerate(value)]
    if value is None or isinstance(value, bool | int | float | str):
        return value
    leaves = jax.tree.leaves_with_path(value)
    named |= {_format_path(name, path): leaf for path, leaf in leaves if eqx.is_array(leaf)}
    return {"foreign": type(value).__name__}


def _rebuild_value(described: Any, name: str, named: Mapping[str, np.ndarray], like: Any) -> Any:
    if isinstance(described, list):
        likes = dict(enumerate(like or ()))
        items = enumerate(described)
        return tuple(_rebuild_value(x, f"{name}.{i}", named, likes.get(i)) for i, x in items)
    if not isinstance(described, dict):
        return described
    if "array" in described:
        return named[described["array"]]
    kind = described.get("class") or described["foreign"]
    # The default rule of format 1 had no `Screened`.
    like = like.rule if isinstance(like, Screened) and kind != "Screened" else like
    if like is not None and type(like).__name__ != kind:
        raise FileError(
            f"The saved {name} is a {kind}, but that of `like` is a {type(like).__name__}."
        )
    if "foreign" in described:
        if like is None:
            raise FileError(f"The saved {name} is a {kind} of your own: load it with `like=`.")
        return jax.tree.map_with_path(
            lambda path, leaf: named[_format_path(name, path)] if eqx.is_array(leaf) else leaf, like
        )
    module = object.__new__(CLASSES_BY_NAME[kind])
    for field in dataclasses.fields(module):
        # A field with a default may be newer than the file.
        defaults = {} if field.default is dataclasses.MISSING else {field.name: field.default}
        description, path = (defaults | described["fields"])[field.name], f"{name}.{field.name}"
        object.__setattr__(
            module,
            field.name,
            _rebuild_value(description, path, named, getattr(like, field.name, None)),
        )
    return module
