"""Choosing a file's reader."""

import os

from sdk.formats.source import Source
from sdk.las import LasSource


def open_source(path: str | os.PathLike[str]) -> Source:
    """Raises InputError if the file is missing, of no known format, cut off or inconsistent."""
    return LasSource(path)
