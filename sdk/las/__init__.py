"""Reading LAS/LAZ tiles in chunks, and writing them back with more fields."""

from sdk.las.extra_bytes import NORMAL_ERROR_NAME, NORMAL_NAMES
from sdk.las.source import LasSource
from sdk.las.target import check_target, default_output
from sdk.las.writer import write_with_fields

__all__ = ["NORMAL_ERROR_NAME", "NORMAL_NAMES", "LasSource", "check_target", "default_output", "write_with_fields"]
