"""An engine at work on blocks: from points and their roles to normals and the further fields."""

import logging
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from calibration.normal_error import ErrorCurve
from runtime.device import Array, here
from runtime.engine import DOUBT, Advance, Engine, copy_row
from runtime.engines import find_engine, load_engine
from runtime.errors import InputError
from runtime.folder import GRAPH
from runtime.jit import thread_count
from runtime.plane import PlaneEngine
from runtime.tree import FARTHEST, Tree
from sdk.blocks import NEIGHBOUR, WANTED

log = logging.getLogger(__name__)

_LONG_SECONDS = 600


class Model:
    def __init__(self, engine: str | Path, device: str, k: int) -> None:
        self._plane, folder = PlaneEngine(k), None if engine == "plane" else find_engine(engine)
        self.engine: Engine
        self.engine, self._device, self.backend = load_engine(folder or self._plane, device)
        self.name, self.device = folder.manifest.kind if folder else "plane", self._device.name
        self.identity = f"{self.name} {folder and folder.manifest.files[GRAPH]}"
        curve = folder.manifest.calibration.get("error") if folder else None
        self._error_curve = ErrorCurve(**curve) if curve else None

    def check_fields(self, fields: Sequence[str]) -> None:
        if "error" in fields and not self._error_curve:
            raise InputError(f"the {self.name} engine gives no error estimate; the default engine does")

    def warn_if_long(self, count: int) -> None:
        seconds = count * self.engine.seconds_per_point / thread_count()
        if self.device == "cpu" and seconds > _LONG_SECONDS:
            time = f"{seconds / 60:.0f} minutes" if seconds < 5400 else f"{seconds / 3600:,.1f} hours"
            advice = "; the default engine, pyramid, is made for whole tiles" if self.name.startswith("pff") else ""
            log.warning("%s will take about %s for %s points on this CPU%s", self.name, time, f"{count:,}", advice)

    def values(
        self, points: NDArray[np.float64], roles: NDArray[np.uint8], fields: Sequence[str], advance: Advance
    ) -> NDArray[np.float32]:
        """(n, 3 + fields): each wanted point's unoriented normal, then its fields. All else is zero."""
        device, xp = self._device, self._device.xp
        with device.active():
            if roles.min(initial=NEIGHBOUR | WANTED) == NEIGHBOUR | WANTED:
                tree = device.build_tree(device.upload(points))
                slots, distinct = tree.slots, xp.arange(tree.size, dtype=np.int32)
            else:
                tree, slots = _slots_of_wanted(device.upload(points), device.upload(roles))
                is_asked = xp.zeros(tree.size + 1, np.bool_)
                is_asked[slots] = True
                distinct = xp.flatnonzero(is_asked[:-1]).astype(np.int32)
            by_slot = _predict(self.engine, tree, distinct, advance)
            advance(int(np.count_nonzero(roles & WANTED)) - len(distinct))
            if "curvature" in fields and self.engine is not self._plane:
                curvature = _predict(self._plane, tree, distinct, lambda _: None)[:, DOUBT:]
                by_slot = xp.concatenate([by_slot[:, : 2 + len(fields)], curvature], 1)
            rows = xp.empty((len(points), 3 + len(fields)), np.float32)
            device.each(copy_row, len(points), by_slot, slots, rows)
            values = device.download(rows)
        if self._error_curve and "error" in fields:
            values[:, DOUBT] = self._error_curve(values[:, DOUBT])
        return values


def _predict(engine: Engine, tree: Tree, slots: Array, advance: Advance) -> Array:
    out = here().xp.zeros((tree.size + 1, 4), np.float32)  # the last row is for points with no slot
    if len(slots):
        engine.predict(tree, slots, out, advance)
    return out


@lru_cache(maxsize=2)
def shared_model(engine: str | Path, device: str, k: int, identity: str) -> Model:
    """A worker loads an engine once, not once a tile."""
    model = Model(engine, device, k)
    if model.identity != identity:
        raise InputError(f"the engine {engine} on this worker is not the one that the job was started with")
    return model


def _slots_of_wanted(points: Array, roles: Array) -> tuple[Tree, Array]:
    """A tree of the neighbours, and each wanted point's slot. One that is no one's neighbour takes the nearest."""
    xp, is_neighbour = here().xp, roles & NEIGHBOUR > 0
    tree = here().build_tree(points if is_neighbour.all() else xp.compress(is_neighbour, points, 0))
    slots = xp.full(len(points), tree.size, np.int32)
    slots[is_neighbour] = tree.slots
    slots[roles & WANTED == 0] = tree.size
    outsiders = xp.flatnonzero(roles == WANTED)
    outsiders = outsiders[(xp.abs(points[outsiders]) <= FARTHEST).all(1)]
    if tree.size and len(outsiders):
        slots[outsiders] = here().nearest(tree, points[outsiders], 1)[:, 0]
    return tree, slots
