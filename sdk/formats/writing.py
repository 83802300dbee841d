"""Choosing an output's name and its writer."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path

from sdk import las
from sdk.formats.source import Source
from sdk.las.packing import Chunk


def default_output(path: str | os.PathLike[str], tag: str = "normals") -> Path:
    """`tile.laz` gives `tile.normals.laz`."""
    return las.default_output(path, tag)


def check_target(source: Source, path: str | os.PathLike[str], *, overwrite: bool) -> None:
    """Raise OutputError if `write_with_fields` would refuse to write `source` to `path`."""
    assert isinstance(source, las.LasSource)
    las.check_target(source, path, overwrite=overwrite)


def write_with_fields(
    source: Source,
    path: str | os.PathLike[str],
    names: Sequence[str],
    chunks: Iterable[Chunk],
    *,
    overwrite: bool,
    keep_version: bool = False,
) -> tuple[str, ...]:
    """Write `source` in the format of `path`'s suffix, with float32 fields `names`; return notes for the user.

    `chunks` gives all of the source's records in order, moved or not, as pairs of (n,) records and
    (n, len(names)) values. Old fields of the same names are replaced. The file appears only when whole.
    """
    assert isinstance(source, las.LasSource)
    keep_version = keep_version or not names
    written = las.write_with_fields(source, path, names, chunks, overwrite=overwrite, keep_version=keep_version)
    if written == source.version:
        return ()
    return (f"LAS 1.{source.version[1]} was written as 1.4, so that PDAL sees the normals; --keep-version declines.",)
