"""Small tiles that adjoin are worked on together, since the halo of one alone would be many times its own size."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice
from typing import Generic

import numpy as np

from runtime.errors import PlumbscanError
from sdk.tiles import tasks
from sdk.tiles.block import Block, Columns
from sdk.tiles.borders import Border
from sdk.tiles.footprint import Footprint
from sdk.tiles.job import R, Tile
from sdk.tiles.memory import points_within, shared_among
from sdk.tiles.progress import Progress
from sdk.tiles.tile import in_blocks
from sdk.tiles.workers import outcome_of

AT_ONCE = 2
"""One bundle's files are read and written, which takes one core, while the other's points keep the rest busy."""
_MOST_POINTS = 1_000_000
_FEWEST_TILES = 4  # of the largest size that is bundled


def bundled(footprints: Sequence[Footprint], memory: int, bytes_per_point: int) -> list[list[int]]:
    """The indices of compact sets of the small ones among some connected tiles. Half a block is left for the halo."""
    capacity = points_within(shared_among(memory, AT_ONCE, 1).memory_each, bytes_per_point)
    most_points = min(_MOST_POINTS, capacity // 2)
    counts = np.array([each.count for each in footprints])
    middles = np.array([np.add(each.low[:2], each.high[:2]) / 2 for each in footprints])
    bundles = []
    waiting = [np.flatnonzero(counts <= most_points // _FEWEST_TILES)]
    while waiting:
        indices = waiting.pop()
        if counts[indices].sum() <= most_points:
            bundles.append(sorted(indices.tolist()))
            continue
        longest_axis = np.ptp(middles[indices], axis=0).argmax()
        waiting += np.array_split(indices[np.argsort(middles[indices, longest_axis], kind="stable")], 2)
    return [bundle for bundle in bundles if len(bundle) > 1]


@dataclass(frozen=True)
class Bundle(Generic[R]):
    """Finished tiles stay in their bundle as halo, so that a rerun gives the others the same results."""

    due: Sequence[tasks.Task[R]]
    finished: Sequence[tasks.Task[R]] = ()
    borders: Sequence[Border] = ()  # of the tiles around


def run(bundle: Bundle[R], progress: Progress | None, *, warn: bool) -> list[R | PlumbscanError]:
    """The outcome of each tile that is due."""
    if len(bundle.due) + len(bundle.finished) == 1:
        return [tasks.run(bundle.due[0], progress, warn=warn)]
    worked: Sequence[Tile | None] = [None] * len(bundle.due)
    with suppress(PlumbscanError):  # each tile is then run alone, and only the one at fault fails
        worked = _work_together(bundle) or worked
    return [
        outcome_of(lambda pair: tasks.run(pair[0], None, warn=warn, tile=pair[1]), pair)
        for pair in zip(bundle.due, worked, strict=True)
    ]


def _work_together(bundle: Bundle[R]) -> list[Tile] | None:
    """The due tiles, with their columns. None if they come to metres differently, as tiles in degrees do."""
    first = bundle.due[0]
    job = first.job
    tiles = [Tile(task.open(keep=False), decision=task.decision) for task in (*bundle.due, *bundle.finished)]
    frame = tiles[0].cloud.frame
    if any(tile.cloud.frame != frame for tile in tiles):
        return None
    piece_counts = [0] * len(tiles)

    def pieces() -> Iterator[Block]:
        for number, tile in enumerate(tiles):
            is_due = number < len(bundle.due)
            for chunk in tile.cloud.chunks(hold=is_due):
                piece = job.prepare(chunk, tile)
                piece_counts[number] += 1
                yield piece if is_due else replace(piece, is_wanted=np.zeros(len(piece), np.bool_))
        for border in bundle.borders:
            yield from border.pieces(frame)

    count = sum(tile.cloud.count for tile in tiles) + sum(border.file.points for border in bundle.borders)
    with in_blocks(job, tiles[0].cloud, pieces(), count, first.options.memory, first.output) as blocks:
        whole = Tile(tiles[0].cloud, decision=first.decision)
        job.begin(whole)
        job.run(blocks, whole)
        results: Iterator[Columns] = blocks.results()
        for tile, piece_count in zip(tiles[: len(bundle.due)], piece_counts, strict=False):
            tile.worked = list(islice(results, piece_count))
    return tiles[: len(bundle.due)]
