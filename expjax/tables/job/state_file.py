"""A job in the file format of `save`."""

import dataclasses
import io
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ..errors import FileError
from ..layout.panel import Panel
from ..output import write_file_atomically
from ..storage.archive import Saved, decode_archive, encode_archive, load
from .format_1 import migrate_job
from .ledger import Archive, Ledger, Records
from .pooled import Checkpoint
from .replay import Snapshots
from .scores import Totals

_LABEL_NAMES = [f.name for f in dataclasses.fields(Panel) if f.name not in Panel.ARRAY_NAMES]


class Job(NamedTuple):
    # The options of `expjax combine`, with what its files have shown.
    settings: dict[str, Any]
    # One for each panel of its tables.
    ledgers: list[Ledger]


def save_job(path: Path, job: Job) -> None:
    write_file_atomically(path, [_encode_job(job)])


def load_job(path: Path) -> Job:
    saved = load(path)
    try:
        if "tail.names" in saved.arrays:
            settings = saved.info["settings"] | {"cutoff": "", "horizon": "", "is_format_1": True}
            settings |= {} if settings["long"] else {"model": ""}
            return Job(settings, [migrate_job(saved)])
        return Job(saved.info["settings"], _decode_ledgers(saved, path))
    except (LookupError, TypeError) as error:
        raise FileError(f"{path} holds a forecaster, but not a job of `expjax combine`.") from error


def _encode_job(job: Job) -> bytes:
    """An archive has one forecaster, so each further ledger is an archive within it."""
    ledger, *others = job.ledgers
    panel, snapshots, archive = ledger.panel, ledger.snapshots, ledger.archive
    groups: dict[str, dict[str, Any]] = {
        "panel": {name: getattr(panel, name) for name in Panel.ARRAY_NAMES},
        "records": ledger.records._asdict(),
        "snapshots": {"series": snapshots.series, "counts": snapshots.counts},
        "ledger": {"archived_counts": ledger.archived_counts},
    }
    if archive:
        groups["archive"] = dict(zip(Archive._fields[:3], archive, strict=False))
        groups["totals"] = archive.totals._asdict()
    if ledger.checkpoint:
        groups["checkpoint"] = ledger.checkpoint._asdict()
    if others:
        groups["ledger"]["next"] = np.frombuffer(_encode_job(Job({}, others)), np.uint8)
    arrays = {f"{group}.{name}": x for group, each in groups.items() for name, x in each.items()}
    info = {"settings": job.settings, "coverages": ledger.coverages} | {
        name: getattr(panel, name) for name in _LABEL_NAMES
    }
    return encode_archive(ledger.forecaster, snapshots.states, info, arrays)


def _decode_ledgers(saved: Saved, path: Path) -> list[Ledger]:
    forecaster, states, info, arrays = saved

    def get_arrays(group: str, names: Any) -> list[Any]:
        return [arrays[f"{group}.{name}"] for name in names]

    archive = None
    if "archive.digests" in arrays:
        totals = Totals(*(x if x.ndim else x.item() for x in get_arrays("totals", Totals._fields)))
        archive = Archive(*get_arrays("archive", Archive._fields[:3]), totals=totals)
    ledger = Ledger(
        forecaster,
        Panel(*(info[name] for name in _LABEL_NAMES), *get_arrays("panel", Panel.ARRAY_NAMES)),
        Records(*get_arrays("records", Records._fields)),
        Snapshots(*get_arrays("snapshots", ["series", "counts"]), states=states),
        arrays["ledger.archived_counts"],
        archive,
        Checkpoint(*get_arrays("checkpoint", Checkpoint._fields))
        if "checkpoint.digest" in arrays
        else None,
        tuple(info["coverages"]),
    )
    if "ledger.next" not in arrays:
        return [ledger]
    inner = decode_archive(io.BytesIO(arrays["ledger.next"].tobytes()), path)
    return [ledger, *_decode_ledgers(inner, path)]
