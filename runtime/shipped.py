"""Where the shipped models are."""

import os
from pathlib import Path

MODELS = Path(__file__).with_name("models")
SHIPPED = {"pyramid": "pyramid", "pff": "pff", "pff-dense": "pff"}
"""The folder of each named engine. The two PFF engines share their weights."""


def shipped_or_path(engine: str | os.PathLike[str]) -> Path:
    return MODELS / SHIPPED[engine] if isinstance(engine, str) and engine in SHIPPED else Path(engine)
