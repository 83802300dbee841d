"""Normals as a job: choose the points, estimate, orient."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from runtime.compute.arrays import Bools, Floats
from runtime.errors import InputError
from sdk.io.arrays import is_nonzero
from sdk.io.choices import Classes, checked_classes, one_of
from sdk.io.names import NORMAL_FIELDS, NORMAL_NAMES
from sdk.normals.evidence import Evidence, Finding
from sdk.normals.fields import CONFIDENCE, attitudes, checked_fields
from sdk.normals.model import Model
from sdk.normals.orient import Orientation, face_along
from sdk.normals.sides import Orienter
from sdk.tiles import Block, Blocks, Chunk, Columns, Job, Result, Tile
from sdk.tiles.cloud import NOISE_CLASSES

RETURNS = ("all", "first", "last")

IS_QUERY = "is_query"
"""If a cloud has this column, only these of its points need normals."""

_BYTES_IN_AND_OUT = 70  # a point's coordinates, masks and results, and the indices that lead from one to the other
_BYTES_FOR_A_FIELD = 12  # by slot, by point, and among the others to be written
_BYTES_TO_ORIENT = 64  # a vote, and copies of the point and its normal
_BYTES_TO_PROPAGATE = 400
_MOST_SHARING_POINTS = 40_000_000  # one sample of more would show too little of each tile
_BYTES_TO_REFINE = 130  # the given normals, and sorting them by slot


@dataclass(frozen=True)
class NormalsResult(Result):
    invalid: int = 0  # points that were to get a normal, and have none
    filtered: int = 0  # points that `classes` or `returns` left out
    engine: str = ""
    device: str = ""
    backend: str = ""  # what ran the engine there
    sides: tuple[str, ...] = ()  # the evidence that chose them, the weightiest first
    stations: tuple[tuple[float, ...], ...] = ()  # that were found from the points, in the file's coordinates
    guessed: float = 0.0  # the share of the normals whose side is a guess

    def __post_init__(self) -> None:
        object.__setattr__(self, "stations", tuple(map(tuple, self.stations)))  # a stored result has lists


class NormalsJob(Job[NormalsResult]):
    tag = "normals"
    result_type = NormalsResult
    shares_blocks = True
    most_sharing_points = _MOST_SHARING_POINTS

    def __init__(
        self,
        model: Model,
        orientation: Orientation,
        fields: Sequence[str] | str = (),
        classes: Classes = None,
        returns: str = "all",
        refine: bool = False,
    ) -> None:
        self.fields = checked_fields(fields)
        if "error" in self.fields and not model.gives_error:
            raise InputError(f"the {model.name} engine gives no error estimate; the default engine does")
        self._model = model
        self._orientation = orientation
        self._classes = checked_classes(classes)
        self._returns = one_of("returns", returns, RETURNS)
        self._keeps_given_sides = bool(refine)
        self._starts_from_given = bool(refine) and model.refines

        self.outputs = {"normal": NORMAL_NAMES, **{field: (NORMAL_FIELDS[field],) for field in self.fields}}
        self.intermediates = {CONFIDENCE: 1}
        self.needs_sample = self.samples_chunks = orientation.needs_evidence
        self.halo = model.halo(self.fields)
        self.halo_metres = model.radius or 0.0
        self.large_tiles_at_once = model.tiles_at_once
        if self._starts_from_given:
            self.inputs = ("normal",)

    # These two are asked of the model where the job runs, since a worker may have another device than its client.
    @property
    def bytes_per_point(self) -> int:  # type: ignore[override]
        to_orient = _BYTES_TO_PROPAGATE if self._orientation.method == "propagate" else _BYTES_TO_ORIENT
        working_bytes = max(self._model.host_bytes_per_point, to_orient)
        if self._starts_from_given:
            working_bytes += _BYTES_TO_REFINE
        return working_bytes + _BYTES_IN_AND_OUT + _BYTES_FOR_A_FIELD * len(self.fields)

    @property
    def most_points_at_once(self) -> int:  # type: ignore[override]
        return self._model.most_points

    def settings(self) -> object:
        engine = self._model.identity, self._model.k, self._model.radius
        return engine, self._orientation, self.fields, self._classes, self._returns, self._keeps_given_sides

    def warn_if_long(self, points: int) -> None:
        self._model.warn_if_long(points)

    def prepare(self, chunk: Chunk, tile: Tile) -> Block:
        """Withheld points and noise are no one's neighbours. The tree itself leaves out points with no position."""
        is_wanted = self._is_chosen(chunk)
        is_neighbour = is_wanted & ~chunk.is_withheld
        if self._classes is None:
            is_neighbour &= ~chunk.is_in_classes(NOISE_CLASSES)
        self._orientation.check(chunk, is_wanted)
        is_query = chunk.get(IS_QUERY) if chunk.cloud.path is None else None
        if is_query is not None and self._orientation.method != "propagate":
            is_wanted &= is_query
        block = Block(chunk.points, is_wanted, is_neighbour)
        if self._keeps_given_sides:
            given = _given_normals(chunk)  # a file without any is refused before the work
            if self._starts_from_given:
                block.save(given=given)
        return block

    def sample_chunk(self, chunk: Chunk) -> Evidence:
        return Evidence.of(chunk)

    def merge(self, sample: Evidence, other: Evidence) -> Evidence:
        return sample.merged_with(other)

    def decide(self, sample: Evidence | None) -> Finding:
        return sample.weighed() if sample else Finding()

    def begin(self, tile: Tile) -> None:
        tile.figures.update(engine=self._model.name, device=self._model.device, backend=self._model.backend)
        tile.state["orienter"] = Orienter(self._orientation, tile.decision, tile.cloud.frame)

    def run(self, blocks: Blocks, tile: Tile) -> None:
        orienter: Orienter = tile.state["orienter"]
        advance = tile.counter("estimating")
        for block in blocks:
            if block.wanted_count:
                columns = self._model.estimate(block, self.fields, advance, block.columns.get("given"))
                columns[CONFIDENCE] = orienter.turn_block(block, columns["normal"])
                block.save(**columns)
                del columns
            del block  # before the next is loaded

    def finish(self, chunk: Chunk, columns: Columns, tile: Tile) -> Columns:
        normals = columns["normal"]
        given = _given_normals(chunk) if self._keeps_given_sides else None
        orienter: Orienter = tile.state["orienter"]
        orienter.turn_chunk(chunk, normals, columns[CONFIDENCE], self._orientation.scanners(chunk), given)
        columns = columns | attitudes(-normals if self._orientation.flip else normals, self.fields)
        normals = chunk.as_stored(normals)
        if given is not None:  # after rounding, which could tip a normal that is square to the given one
            face_along(normals, chunk.cloud.frame.normals_to_file(given))
            normals += np.float32(0)  # no negative zeros
        if self._orientation.flip:
            normals = np.float32(0) - normals
        tile.figures.update(sides=orienter.evidence, stations=orienter.stations, guessed=orienter.guessed_share)
        tile.notes.extend(orienter.notes)
        if chunk.cloud.path:
            chosen = int(np.count_nonzero(self._is_chosen(chunk)))
            tile.add("filtered", len(chunk) - chosen)
            tile.add("invalid", chosen - int(np.count_nonzero(is_nonzero(normals))))
        return columns | {"normal": normals}

    def _is_chosen(self, chunk: Chunk) -> Bools:
        is_chosen = np.ones(len(chunk), np.bool_)
        if self._classes is not None:
            is_chosen &= chunk.is_in_chosen_classes(self._classes)
        if self._returns != "all":
            is_chosen &= chunk.is_first_return if self._returns == "first" else chunk.is_last_return
        return is_chosen


def _given_normals(chunk: Chunk) -> Floats:
    normals = chunk.get("normal")
    if normals is None:
        raise InputError(
            f"{chunk.cloud.name} has no normals to refine: no fields such as NormalX, NormalY and NormalZ, "
            "or nx, ny and nz. Without refine, they are estimated afresh"
        )
    return normals
