"""An engine at work on blocks: from points and their roles to normals and the further fields."""

import logging
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from calibration.normal_error import ErrorCurve
from runtime.backends import choose_device
from runtime.engine import DOUBT, Advance, Engine
from runtime.engines import build_engine, find_engine
from runtime.errors import InputError
from runtime.jit import for_spans, kernel, thread_count
from runtime.plane import PlaneEngine
from runtime.search import nearest
from runtime.tree import FARTHEST, Tree, build_tree
from sdk.blocks import NEIGHBOUR, WANTED

log = logging.getLogger(__name__)

_LONG_SECONDS = 600


class Model:
    def __init__(self, engine: str | Path, device: str, k: int) -> None:
        self.device, self._plane = choose_device(device), PlaneEngine(k)
        self.engine: Engine = self._plane
        self.name, self.identity = "plane", "plane"
        self._error_curve: ErrorCurve | None = None
        if engine != "plane":
            folder = find_engine(engine)
            self.engine, self.name = build_engine(folder), folder.manifest.kind
            self.identity = f"{self.name} {sorted(folder.manifest.files.items())}"
            if curve := folder.manifest.calibration.get("error"):
                self._error_curve = ErrorCurve(**curve)

    def check_fields(self, fields: Sequence[str]) -> None:
        if "error" in fields and not self._error_curve:
            raise InputError(f"the {self.name} engine gives no error estimate; the default engine does")

    def warn_if_long(self, count: int) -> None:
        seconds = count * self.engine.seconds_per_point / thread_count()
        if seconds > _LONG_SECONDS:
            time = f"{seconds / 60:.0f} minutes" if seconds < 5400 else f"{seconds / 3600:,.1f} hours"
            advice = "; the default engine, pyramid, is made for whole tiles" if self.name.startswith("pff") else ""
            log.warning("%s will take about %s for %s points on this CPU%s", self.name, time, f"{count:,}", advice)

    def values(
        self, points: NDArray[np.float64], roles: NDArray[np.uint8], fields: Sequence[str], advance: Advance
    ) -> NDArray[np.float32]:
        """(n, 3 + fields): each wanted point's unoriented normal, then its fields. All else is zero."""
        everything = roles.min(initial=NEIGHBOUR | WANTED) == NEIGHBOUR | WANTED
        if everything:
            tree = build_tree(points)
            slots, distinct = tree.slots, np.arange(tree.size, dtype=np.int32)
        else:
            tree, slots = _slots_of_wanted(points, roles)
            is_asked = np.zeros(tree.size + 1, np.bool_)
            is_asked[slots] = True
            distinct = np.flatnonzero(is_asked[:-1]).astype(np.int32)
        by_slot = self._predict(self.engine, tree, distinct, advance)
        advance(int(np.count_nonzero(roles & WANTED)) - len(distinct))
        if fields:
            by_slot = np.column_stack(
                [by_slot[:, :DOUBT], *(self._field(name, by_slot, tree, distinct) for name in fields)]
            )
        values = np.empty((len(points), 3 + len(fields)), np.float32)
        for_spans(lambda span: _copy_rows(by_slot, slots[span], values[span]), len(points), 1 << 17)
        return values

    @staticmethod
    def _predict(engine: Engine, tree: Tree, slots: NDArray[np.int32], advance: Advance) -> NDArray[np.float32]:
        out = np.zeros((tree.size + 1, 4), np.float32)  # the last row is for points with no slot
        if len(slots):
            engine.predict(tree, slots, out, advance)
        return out

    def _field(
        self, name: str, predicted: NDArray[np.float32], tree: Tree, slots: NDArray[np.int32]
    ) -> NDArray[np.float32]:
        if name == "error":
            assert self._error_curve
            return self._error_curve(predicted[:, DOUBT])
        fitted = predicted if self.engine is self._plane else self._predict(self._plane, tree, slots, lambda _: None)
        return fitted[:, DOUBT]


@lru_cache(maxsize=2)
def shared_model(engine: str | Path, device: str, k: int, identity: str) -> Model:
    """A worker loads an engine once, not once a tile."""
    model = Model(engine, device, k)
    if model.identity != identity:
        raise InputError(f"the engine {engine} on this worker is not the one that the job was started with")
    return model


def _slots_of_wanted(points: NDArray[np.float64], roles: NDArray[np.uint8]) -> tuple[Tree, NDArray[np.int32]]:
    """A tree of the neighbours, and each wanted point's slot. One that is no one's neighbour takes the nearest."""
    is_neighbour = roles & NEIGHBOUR > 0
    tree = build_tree(points if is_neighbour.all() else points[is_neighbour])
    slots = np.full(len(points), tree.size, np.int32)
    slots[is_neighbour] = tree.slots
    slots[roles & WANTED == 0] = tree.size
    outsiders = np.flatnonzero(roles == WANTED)
    outsiders = outsiders[(np.abs(points[outsiders]) <= FARTHEST).all(1)]
    if tree.size and len(outsiders):
        slots[outsiders] = nearest(tree, points[outsiders], 1)[:, 0]
    return tree, slots


@kernel
def _copy_rows(table: Any, rows: Any, out: Any) -> None:
    for i, row in enumerate(rows):
        for column in range(out.shape[1]):
            out[i, column] = table[row, column]
