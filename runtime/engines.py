"""Finding a normal engine by its name or folder."""

import os

from runtime.backends import Backend, open_backend
from runtime.engine import Engine
from runtime.errors import EngineError
from runtime.folder import EngineFolder, open_folder
from runtime.pff.dense import DensePffEngine
from runtime.pff.engine import PffEngine
from runtime.pyramid.engine import PyramidEngine
from runtime.shipped import SHIPPED, shipped_or_path


def find_engine(engine: str | os.PathLike[str]) -> EngineFolder:
    folder = open_folder(shipped_or_path(engine))
    if isinstance(engine, str) and engine in SHIPPED:
        folder.manifest.kind = engine
    return folder


def build_engine(folder: EngineFolder, backend: Backend | None = None) -> Engine:
    """A patcher around the folder's graph, or around another back end for the same network."""
    kinds = {"pyramid": PyramidEngine, "pff": PffEngine, "pff-dense": DensePffEngine}
    if folder.manifest.kind not in kinds:
        raise EngineError(f"{folder.path} is a {folder.manifest.kind!r} engine, which does not estimate normals")
    return kinds[folder.manifest.kind](backend or open_backend(folder), **folder.manifest.patch)
