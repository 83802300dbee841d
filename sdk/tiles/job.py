"""What a job has to say for itself in order to get files, halos, batches, reruns and Dask."""

import math
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields
from types import MappingProxyType
from typing import Any, Generic, Self, TypeVar, cast

import numpy as np

from sdk.io.locations import Location
from sdk.tiles.block import Block, Blocks, Columns, zero_column
from sdk.tiles.cloud import Chunk, Cloud
from sdk.tiles.progress import Progress, counter

MOVE = "move"
"""The column of a job that `moves_points`: (n, 3) metres."""

IS_OWN = "is_own"
"""The column of a job with a `worked_halo` that tells the tile's own points from its neighbours'."""

Decision = Any
"""What a job worked out from its sample. It must pickle, and a rerun skips a tile only while its text is unchanged."""


@dataclass(frozen=True)
class Result:
    """What became of one tile. A job may add its own figures in a subclass."""

    input: Location | None = None
    output: Location | None = None
    points: int = 0
    seconds: float = 0.0
    notes: tuple[str, ...] = ()  # what was assumed or changed
    neighbours: tuple[Location, ...] = ()  # the tiles that its halo came from
    skipped: bool = False  # an earlier run had finished it
    error: str | None = None  # set only in a batch; a run on one tile raises instead

    @classmethod
    def failure(cls, path: Location, error: str) -> Self:
        return cls(input=path, error=error)

    @classmethod
    def restored(cls, stored: Mapping[str, Any]) -> Self:
        """From what `asdict` gave, after a trip through JSON."""
        known = {each.name for each in fields(cls)}
        figures: dict[str, Any] = {
            name: tuple(value) if isinstance(value, list) else value for name, value in stored.items() if name in known
        }
        return cls(**figures)


@dataclass
class Tile:
    """One run of a job on one cloud, and what it has found so far."""

    cloud: Cloud
    progress: Progress | None = None
    decision: Decision | None = None  # shared by all the tiles that adjoin
    sample: Any = None  # of the chunks read so far, until the decision is made
    worked: list[Columns] | None = None  # for each chunk, if the work was done together with other tiles'
    is_only_sampled: bool = False  # as in a survey, where the work comes in a later run
    figures: dict[str, Any] = field(default_factory=dict)  # fields of the job's result
    notes: list[str] = field(default_factory=list)
    state: dict[str, Any] = field(default_factory=dict)  # whatever else the job keeps from one step to the next

    def counter(self, stage: str, total: int | None = None) -> Callable[[int], None]:
        """A function to call with each further number of points done."""
        return counter(self.progress, stage, self.cloud.count if total is None else total)

    def add(self, figure: str, amount: float) -> None:
        self.figures[figure] = self.figures.get(figure, 0) + amount


R = TypeVar("R", bound=Result)


class Job(Generic[R]):
    """A job names what it needs and gives, and defines `work`. The other methods have defaults that suit most.

    It keeps nothing of a tile in itself, since several tiles may run at once, and it must pickle for a cluster.
    """

    tag: str = ""
    """`tile.laz` is written as `tile.<tag>.laz`. A job without a tag writes no cloud, and gives only figures."""
    inputs: tuple[str, ...] = ()
    """The columns that its blocks need."""
    outputs: Mapping[str, tuple[str, ...]] = MappingProxyType({})
    """The float32 columns that it writes, each with the names of its fields in the file."""
    intermediates: Mapping[str, int] = MappingProxyType({})
    """The float32 columns that it saves only for its own later passes, each with its number of values."""
    moves_points: bool = False
    """Whether it saves a MOVE column."""

    halo: int = 0
    """How many of a wanted point's nearest must be in its block."""
    halo_metres: float = 0.0
    """With a `halo`: all the points within this distance must be there too."""
    crosses_tiles: bool = True
    """Whether the halo is to reach into adjoining tiles."""
    shares_blocks: bool = False
    """Whether small tiles that adjoin may be run as one. `run` must then leave nothing in the tile."""
    worked_halo: int = 0
    """How much of the halo from other tiles is wanted too, because a later pass builds on its results."""
    needs_sample: bool = False
    """Whether it defines `sample`, `merge` and `decide`. Each tile then depends on all that it is connected to."""
    samples_chunks: bool = False
    """Whether it defines `sample_chunk` in place of `sample`, which spares a survey the blocks and halos."""
    most_sharing_points: float = math.inf
    """Connected tiles that have more points than this decide each for itself."""

    bytes_per_point: int = 300
    """Its working memory, the block included."""
    most_points_at_once: int = sys.maxsize
    """In a block, whatever the memory budget: what fits on a GPU, say."""
    large_tiles_at_once: int = 1
    result_type: type[R] = cast(type[R], Result)

    def settings(self) -> object:
        """All that its results depend on. A rerun skips a tile only while the text of this is unchanged."""
        return type(self).__qualname__, vars(self)

    def is_intact(self, result: R) -> bool:
        """For a job that writes files of its own: whether those of an earlier run are as it left them."""
        return True

    def warn_if_long(self, points: int) -> None:
        """Called once before the work, with the size of the tile or of the whole batch."""

    def prepare(self, chunk: Chunk, tile: Tile) -> Block:
        """Choose the points. By default all are wanted, and all but noise and withheld points are neighbours.

        A job that writes a cloud, or crosses tiles, must give a row for each point of the chunk.
        """
        return Block(chunk.points, chunk.has_position, chunk.is_usable, {name: chunk[name] for name in self.inputs})

    def sample(self, blocks: Blocks, tile: Tile) -> Any:
        """A bounded sample of the tile, from which to work out what needs the whole cloud."""
        raise NotImplementedError

    def sample_chunk(self, chunk: Chunk) -> Any:
        """A chunk's part of the sample. It is taken as the tile is read, and merged with the others."""
        raise NotImplementedError

    def merge(self, sample: Any, other: Any) -> Any:
        """The sample that two adjoining tiles would give as one cloud."""
        raise NotImplementedError

    def decide(self, sample: Any) -> Decision:
        """What `run` is to find in `tile.decision`."""
        raise NotImplementedError

    def begin(self, tile: Tile) -> None:
        """Once the decision is made: set up what `run` and `finish` need of a tile."""

    def work(self, block: Block) -> Columns:
        """The output columns, with a row for each wanted point."""
        raise NotImplementedError

    def run(self, blocks: Blocks, tile: Tile) -> None:
        """Save the columns of every block. A job that takes several passes, or gives figures, replaces this."""
        advance = tile.counter("working")
        for block in blocks:
            if not block.wanted_count:
                continue
            for name, values in self.work(block).items():
                column = zero_column(len(block), self.widths()[name])
                column[block.is_wanted] = values
                block.save(**{name: column})
            advance(block.wanted_count)

    def finish(self, chunk: Chunk, columns: Columns, tile: Tile) -> Columns:
        """A last look at a chunk's saved columns, in the cloud's own order, as they are about to be written."""
        return columns

    def has_moved(self, tile: Tile) -> bool:
        """After `run`: whether points were moved, so that the normals in the file are stale and must be dropped."""
        return self.moves_points

    def widths(self) -> dict[str, int]:
        """Of every column that it saves."""
        widths = {name: len(field_names) for name, field_names in self.outputs.items()}
        widths.update(self.intermediates)
        if self.moves_points:
            widths[MOVE] = 3
        return widths

    def field_names(self) -> list[str]:
        return [name for field_names in self.outputs.values() for name in field_names]

    def field_values(self, columns: Columns, count: int) -> np.ndarray:
        """(count, fields) float32, in the order of `field_names`."""
        arrays = [columns[name].reshape(count, len(field_names)) for name, field_names in self.outputs.items()]
        if len(arrays) == 1:
            return arrays[0]
        return np.hstack([np.empty((count, 0), np.float32), *arrays])
