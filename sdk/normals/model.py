"""An engine at work on a block: from points to unoriented normals, with their error and features."""

import logging
import math
import operator
import threading
from collections.abc import Callable, Sequence
from functools import lru_cache
from numbers import Real
from pathlib import Path

import numpy as np

from calibration.normal_error import ErrorCurve
from runtime.compute.arrays import Array, Float32s, Floats, Slots
from runtime.compute.device import here
from runtime.compute.threads import thread_count
from runtime.engines.base import RAW_ERROR, Advance, Engine, copy_row
from runtime.engines.folder import GRAPH
from runtime.engines.loading import find_engine, load_engine, open_gpu
from runtime.engines.pff.field import FIELD
from runtime.engines.plane import PlaneEngine
from runtime.engines.pyramid.polish import POLISH
from runtime.engines.pyramid.quantised import QUANTISED
from runtime.engines.pyramid.shortcut import SHORTCUT
from runtime.engines.shipped import SHIPPED
from runtime.errors import InputError
from runtime.geometry.features import FEATURES, describe
from runtime.search import on_device
from runtime.search.nearest import MAX_K
from runtime.search.tree import MAX_POINTS, Tree
from sdk.normals.neighbours import tree_and_slots
from sdk.tiles import Block, Columns
from sdk.tiles.cloud import PathLike

log = logging.getLogger(__name__)

DEFAULT_K = 30
_LONG_SECONDS = 600
_HOURS_FROM_SECONDS = 5400
_loading = threading.Lock()
_FILES_THAT_DECIDE = GRAPH, QUANTISED, SHORTCUT, POLISH, FIELD


class Model:
    """A loaded engine. It pickles as its name, and each process loads it once."""

    def __init__(self, engine: PathLike, device: str, k: int | None = None, radius: float | None = None) -> None:
        self.k = _checked_k(k)
        self.radius = _checked_radius(radius)
        if self.radius:
            if engine not in ("plane", "pyramid") or k is not None:
                raise InputError("a radius fits a plane to all the points within it, so it takes no engine and no k")
            engine = "plane"
            device = "cpu"
        self._plane = PlaneEngine(self.k)
        folder = None if engine == "plane" else find_engine(engine)
        self.engine: Engine
        self.engine, self._device, self.backend = load_engine(folder or self._plane, device)
        self.name = folder.manifest.kind if folder else "plane"
        self.device = self._device.name
        self.tiles_at_once = self._device.tiles_at_once
        # On a GPU the engine's memory is the card's, which limits a block as the budget does on the host.
        on_gpu = self._device.is_gpu
        self.host_bytes_per_point = 0 if on_gpu else self.engine.bytes_per_point
        self.most_points = open_gpu().most_points(self.engine.bytes_per_point) if on_gpu else MAX_POINTS
        self.refines = hasattr(self.engine, "refine")

        checksums = folder.manifest.files if folder else {}
        self.identity = " ".join([self.name, *(checksums.get(name, "") for name in _FILES_THAT_DECIDE)])
        curve = folder.manifest.calibration.get("error") if folder else None
        self._error_curve = ErrorCurve.from_record(curve) if curve else None
        # Another process may have a working folder of its own.
        self._locator = engine if engine in ("plane", *SHIPPED) else Path(engine).resolve()
        self._asked_device = device

    def __reduce__(self) -> tuple[Callable[..., "Model"], tuple[object, ...]]:
        return _shared_model, (
            self._locator,
            self._asked_device,
            None if self.radius else self.k,
            self.radius,
            self.identity,
        )

    @property
    def gives_error(self) -> bool:
        return self._error_curve is not None

    def halo(self, fields: Sequence[str]) -> int:
        """How many of a point's nearest bear on its normal and its fields."""
        has_features = any(field in FEATURES for field in fields)
        return max(self.engine.support, self._plane.support if has_features else 0)

    def warn_if_long(self, count: int) -> None:
        seconds = count * self.engine.seconds_per_point / thread_count()
        if self.device != "cpu" or seconds <= _LONG_SECONDS:
            return
        time = f"{seconds / 60:.0f} minutes" if seconds < _HOURS_FROM_SECONDS else f"{seconds / 3600:,.1f} hours"
        advice = "; the default engine, pyramid, is made for whole tiles" if self.name.startswith("pff") else ""
        log.warning("%s will take about %s for %s points on this CPU%s", self.name, time, f"{count:,}", advice)

    def estimate(self, block: Block, fields: Sequence[str], advance: Advance, given: Floats | None = None) -> Columns:
        """The "normal" column, and those of `fields` that are the "error" or in FEATURES. Points not wanted get zeros.

        An engine that `refines` starts from the `given` normals.
        """
        # The copies are made outside `active`, where they overlap with another tile's work on a GPU.
        points = self._device.upload(np.ascontiguousarray(block.points))
        with self._device.active():
            on_the_device = self._columns(points, block, fields, advance, given)
        columns = {name: self._device.download(column) for name, column in on_the_device.items()}
        if self._error_curve and "error" in columns:
            columns["error"] = self._error_curve(columns["error"]).astype(np.float32, copy=False)
        return columns

    def _columns(
        self, points: Array, block: Block, fields: Sequence[str], advance: Advance, given: Floats | None
    ) -> dict[str, Array]:
        tree, slots, distinct_slots = self._index(points, block)
        features = [field for field in fields if field in FEATURES]
        if self.engine is self._plane and (features or self.radius):
            predicted = described = describe(tree, distinct_slots, features, self.k, self.radius, advance)
        else:
            given_by_slot = None if given is None else _by_slot(given[block.is_neighbour], tree)
            predicted = _predict(self.engine, tree, distinct_slots, advance, given_by_slot)
            described = (
                describe(tree, distinct_slots, features, self.k, None, lambda _: None) if features else predicted
            )
        advance(block.wanted_count - len(distinct_slots))

        columns = {"normal": self._rows(predicted, slots, 3)}
        if "error" in fields:
            columns["error"] = predicted[:, RAW_ERROR][slots]
        if features:
            columns |= zip(features, self._rows(described, slots, 3 + len(features)).T[3:], strict=True)
        return columns

    def _rows(self, table: Array, slots: Slots, width: int) -> Array:
        """The first columns of a table by slot, with a row for each point."""
        rows = self._device.xp.empty((len(slots), width), np.float32)
        self._device.each(copy_row, len(slots), table, slots, rows)
        return rows

    def _index(self, points: Array, block: Block) -> tuple[Tree, Slots, Slots]:
        """The tree of the block's neighbours, each point's slot, and the wanted slots in ascending order."""
        xp = self._device.xp
        if block.is_wanted.all() and block.is_neighbour.all():
            tree = on_device.build_tree(points)
            return tree, tree.slots, xp.arange(tree.size, dtype=np.int32)
        tree, slots = tree_and_slots(points, *map(self._device.upload, (block.is_neighbour, block.is_wanted)))
        is_wanted = xp.zeros(tree.size + 1, np.bool_)
        is_wanted[slots] = True
        return tree, slots, xp.flatnonzero(is_wanted[:-1]).astype(np.int32)


def _checked_k(k: int | None) -> int:
    if k is None:
        return DEFAULT_K
    if not (hasattr(k, "__index__") and 3 <= k <= MAX_K):
        raise InputError(f"k must be a whole number from 3 to {MAX_K}, not {k!r}")
    return operator.index(k)


def _checked_radius(radius: float | None) -> float | None:
    if radius is not None and not (isinstance(radius, Real) and 0 < float(radius) < math.inf):
        raise InputError(f"radius must be a length above 0, not {radius!r}")
    return None if radius is None else float(radius)


def _predict(engine: Engine, tree: Tree, slots: Slots, advance: Advance, given: Array | None) -> Float32s:
    predicted = here().xp.zeros((tree.size + 1, 4), np.float32)  # the last row is for points with no slot
    if len(slots) and given is not None:
        engine.refine(tree, slots, given, predicted, advance)  # type: ignore[attr-defined]
    elif len(slots):
        engine.predict(tree, slots, predicted, advance)
    return predicted


def _by_slot(given: Floats, tree: Tree) -> Array:
    """Of the normals of coincident points, the same one is taken in any point order."""
    slots = here().download(tree.slots)
    order = np.lexsort((*given.T, ~given.any(1), slots))
    taken, firsts = np.unique(slots[order], return_index=True)
    table = np.zeros((tree.size + 1, 3), np.float32)
    table[taken] = given[order[firsts]]
    return here().upload(table[:-1])


def _shared_model(engine: str | Path, device: str, k: int | None, radius: float | None, identity: str) -> Model:
    with _loading:  # a Dask worker's threads all begin at once
        return _cached_model(engine, device, k, radius, identity)


@lru_cache(maxsize=2)
def _cached_model(engine: str | Path, device: str, k: int | None, radius: float | None, identity: str) -> Model:
    model = Model(engine, device, k, radius)
    if model.identity != identity:
        raise InputError(f"the engine {engine} on this worker is not the one that the job was started with")
    return model
