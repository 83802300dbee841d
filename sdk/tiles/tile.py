"""A job on one tile: read, bring to metres, block with halo, work, write."""

import io
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from sdk.io import ReadOptions, check_target, default_output, write_with_fields
from sdk.io.locations import Location, LocationLike, check_not_an_input, local_folder, located
from sdk.io.names import NORMAL_FIELDS, NORMAL_NAMES
from sdk.tiles.block import Block, Blocks, Columns, WholeCloud, zero_column
from sdk.tiles.borders import Border
from sdk.tiles.cloud import Chunk, Cloud, FileChunk, FileCloud
from sdk.tiles.finding import output_path
from sdk.tiles.job import IS_OWN, MOVE, Job, R, Tile
from sdk.tiles.memory import DEFAULT_MEMORY, points_within
from sdk.tiles.progress import Progress
from sdk.tiles.spilled import SpilledCloud
from sdk.tiles.store import Store, scratch_file

_STALE_WHEN_MOVED = (*NORMAL_NAMES, *NORMAL_FIELDS.values())
_SCRATCH_BYTES = 32  # for a point's coordinates, masks and sorted row


@dataclass(frozen=True)
class RunOptions:
    """How any job is run."""

    memory: int = DEFAULT_MEMORY
    reading: ReadOptions = field(default_factory=ReadOptions)
    overwrite: bool = False
    keep_version: bool = False  # of a LAS file older than 1.4
    other_inputs: tuple[Location, ...] = ()  # files that the job reads besides its clouds, which no output may replace


def run_file(
    job: Job[R],
    path: LocationLike,
    output: LocationLike | None = None,
    options: RunOptions | None = None,
    progress: Progress | None = None,
) -> R:
    """By default, `tile.laz` is written as `tile.<the job's tag>.laz`. A folder as `output` takes that name too."""
    options = options or RunOptions()
    cloud = FileCloud(located(path), options.reading)
    target = output_path(output, default_output(path, job.tag)) if job.tag else None
    job.warn_if_long(cloud.count)
    return run_tile(job, Tile(cloud, progress), target, options)


def run_tile(
    job: Job[R], tile: Tile, output: Location | None, options: RunOptions, borders: Sequence[Border] = ()
) -> R:
    """`borders` hold the halo from adjoining tiles."""
    started = time.perf_counter()
    cloud = tile.cloud
    tile.notes[:0] = cloud.notes
    if output:
        assert isinstance(cloud, FileCloud)
        check_not_an_input(output, options.other_inputs)
        check_target(cloud.source, output, overwrite=options.overwrite)
    with run_in_chunks(job, tile, options.memory, borders, output) as finished:
        if output:
            _write(job, tile, finished, output, options)
    return job.result_type(
        input=cloud.path,
        output=output,
        points=cloud.count,
        seconds=time.perf_counter() - started,
        notes=tuple(dict.fromkeys(tile.notes)),
        neighbours=tuple(border.tile for border in borders),
        **tile.figures,
    )


def run_array(job: Job[Any], tile: Tile, memory: int = DEFAULT_MEMORY) -> Columns:
    """The same path with no file at its end: the job's columns for every point. `tile` gathers its figures."""
    with run_in_chunks(job, tile, memory) as finished:
        pieces = [columns for _, columns in finished]
    if not pieces:
        return {name: zero_column(0, width) for name, width in job.widths().items()}
    if len(pieces) == 1:
        return pieces[0]
    return {name: np.concatenate([piece[name] for piece in pieces]) for name in pieces[0]}


def sample_tile(job: Job[Any], cloud: Cloud, output: Location | None, memory: int, borders: Sequence[Border]) -> Any:
    """One tile's part of the sample that a job needs of a whole survey."""
    tile = Tile(cloud, is_only_sampled=True)
    if job.samples_chunks:
        for chunk in cloud.chunks():
            _add_to_sample(job, tile, chunk)
        return tile.sample
    with open_blocks(job, tile, memory, borders, output) as blocks:
        return job.sample(blocks, tile)


@contextmanager
def open_blocks(
    job: Job[Any], tile: Tile, memory: int, borders: Sequence[Border] = (), output: Location | None = None
) -> Iterator[Blocks]:
    """Read the cloud and its halo. Too many points for the budget are spilled to scratch, beside any `output`."""
    pieces = _pieces(job, tile, borders, hold=_may_hold(job, tile.cloud, memory, borders))
    with in_blocks(job, tile.cloud, pieces, _count_with_halo(tile.cloud, borders), memory, output) as blocks:
        yield blocks


@contextmanager
def in_blocks(
    job: Job[Any], cloud: Cloud, pieces: Iterable[Block], count: int, memory: int, output: Location | None
) -> Iterator[Blocks]:
    """Any pieces that come of the cloud, with at most `count` points in all."""
    capacity = _capacity(job, memory)
    widths = job.widths()
    if count <= capacity:
        yield WholeCloud(pieces, count, widths)
        return
    scratch_size = count * (_SCRATCH_BYTES + 4 * sum(widths.values()) + 8 * len(job.inputs))
    with scratch_for(cloud, output, scratch_size) as store:
        yield SpilledCloud(
            pieces, count, widths, capacity=capacity, halo=job.halo, halo_metres=job.halo_metres, store=store
        )


@contextmanager
def run_in_chunks(
    job: Job[Any], tile: Tile, memory: int, borders: Sequence[Border] = (), output: Location | None = None
) -> Iterator[Iterator[tuple[Chunk, Columns]]]:
    """Do the work, and give each chunk of the cloud again with its finished columns."""
    hold = _may_hold(job, tile.cloud, memory, borders)
    if tile.worked is not None:
        job.begin(tile)
        yield _finished(job, tile, tile.worked, hold=hold)
        return
    with open_blocks(job, tile, memory, borders, output) as blocks:
        if job.needs_sample and tile.decision is None:
            tile.decision = job.decide(tile.sample if job.samples_chunks else job.sample(blocks, tile))
            tile.sample = None
        job.begin(tile)
        job.run(blocks, tile)
        yield _finished(job, tile, blocks.results(), hold=hold)


def _capacity(job: Job[Any], memory: int, held_bytes: int = 0) -> int:
    """The most points in a block, with `held_bytes` kept for each beside the job's own."""
    return min(points_within(memory, job.bytes_per_point + held_bytes), job.most_points_at_once)


def _count_with_halo(cloud: Cloud, borders: Sequence[Border]) -> int:
    return cloud.count + sum(border.file.points for border in borders)


def _may_hold(job: Job[Any], cloud: Cloud, memory: int, borders: Sequence[Border]) -> bool:
    """Whether the records fit beside the work, which saves decoding them again. Without columns there is no need."""
    is_read_again = bool(job.outputs) or job.moves_points
    capacity = _capacity(job, memory, cloud.record_size)
    return is_read_again and _count_with_halo(cloud, borders) <= capacity


def _pieces(job: Job[Any], tile: Tile, borders: Sequence[Border], *, hold: bool) -> Iterator[Block]:
    """The tile's own points come first, so that the results of its halo are left over at the end."""

    def marked(piece: Block, is_own: bool) -> Block:
        if job.worked_halo:
            piece.columns[IS_OWN] = np.full(len(piece), is_own)
        return piece

    advance = tile.counter("reading")
    for chunk in tile.cloud.chunks(hold=hold):
        yield marked(job.prepare(chunk, tile), is_own=True)
        if job.samples_chunks and tile.decision is None:
            _add_to_sample(job, tile, chunk)
        advance(len(chunk))
    for border in borders:
        for piece in border.pieces(tile.cloud.frame):
            yield marked(piece, is_own=False)


def _add_to_sample(job: Job[Any], tile: Tile, chunk: Chunk) -> None:
    sample = job.sample_chunk(chunk)
    tile.sample = sample if tile.sample is None else job.merge(tile.sample, sample)


@contextmanager
def scratch_for(cloud: Cloud, output: Location | None, size: int) -> Iterator[Store]:
    if cloud.path is None:
        yield Store(io.BytesIO())
        return
    # Not beside the input, whose folder may be read-only.
    with scratch_file(local_folder(output), size) as store:
        yield store


def _finished(job: Job[Any], tile: Tile, worked: Iterable[Columns], *, hold: bool) -> Iterator[tuple[Chunk, Columns]]:
    for chunk, columns in zip(tile.cloud.chunks(hold=hold), worked, strict=False):
        if job.moves_points:
            columns[MOVE] = chunk.move(columns[MOVE])
        yield chunk, job.finish(chunk, columns, tile)


def _write(
    job: Job[Any], tile: Tile, finished: Iterator[tuple[Chunk, Columns]], output: Location, options: RunOptions
) -> None:
    cloud = tile.cloud
    assert isinstance(cloud, FileCloud)
    advance = tile.counter("writing")

    def records_and_values() -> Iterator[tuple[np.ndarray, np.ndarray]]:
        for chunk, columns in finished:
            assert isinstance(chunk, FileChunk)
            yield chunk.records, job.field_values(columns, len(chunk))
            advance(len(chunk))

    has_stale_normals = job.has_moved(tile) and cloud.has("normal")
    notes = write_with_fields(
        cloud.source,
        output,
        job.field_names(),
        records_and_values(),
        overwrite=options.overwrite,
        keep_version=options.keep_version,
        drop=_STALE_WHEN_MOVED if has_stale_normals else (),
    )
    tile.notes.extend(notes)
    if has_stale_normals:
        tile.notes.append("The points have moved, so their normals and the fields made with those were dropped.")
