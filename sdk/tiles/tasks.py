"""The steps that a batch hands to a thread or a Dask worker, each for one tile."""

import filecmp
import threading
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Generic

from runtime.atomic import already_exists, scratch_folder
from sdk.io.files import CheckedFile
from sdk.io.locations import Location, local_folder, stamp
from sdk.io.remote.url import Url
from sdk.tiles import borders, ledger
from sdk.tiles.cloud import FileCloud
from sdk.tiles.finding import real_path
from sdk.tiles.job import Decision, Job, R, Tile
from sdk.tiles.memory import points_within
from sdk.tiles.progress import Progress
from sdk.tiles.tile import RunOptions, run_tile, sample_tile

_BYTES_TO_STAY_OPEN = 20_000  # a source's header and frame


class OpenClouds:
    """Keeps decoded tiles from one step to the next, as far as `memory` goes. Opening is much of a small one's time."""

    def __init__(self, memory: int) -> None:
        self._free_bytes = memory
        self._clouds: dict[Location, FileCloud] = {}
        self._lock = threading.Lock()

    def take(self, path: Location) -> FileCloud | None:
        with self._lock:
            cloud = self._clouds.pop(path, None)
            if cloud:
                self._free_bytes += self._size_of(cloud)
        return cloud

    def keep(self, cloud: FileCloud) -> None:
        with self._lock:
            if self._size_of(cloud) > self._free_bytes:
                return
            self._free_bytes -= self._size_of(cloud)
            self._clouds[cloud.path] = cloud
        for _ in cloud.chunks(hold=True):
            pass

    @staticmethod
    def _size_of(cloud: FileCloud) -> int:
        return cloud.count * cloud.record_size + _BYTES_TO_STAY_OPEN


@dataclass(frozen=True)
class Task(Generic[R]):
    job: Job[R]
    options: RunOptions
    path: Location
    output: Location | None
    border_file: Path  # for the tile's own border
    borders: list[borders.Border]  # of its neighbours
    entry_path: Path | Url | None
    entry: ledger.Entry  # as it stands until the tile is finished
    decision: Decision | None
    open_clouds: OpenClouds | None  # None on a cluster

    def with_absolute_paths(self) -> "Task[R]":
        """For a worker that has a working folder of its own."""
        return replace(
            self,
            path=self.path.absolute(),
            output=self.output and self.output.absolute(),
            entry_path=self.entry_path and self.entry_path.absolute(),
        )

    def open(self, *, keep: bool) -> FileCloud:
        """`keep` it for a later step."""
        kept = self.open_clouds.take(self.path) if self.open_clouds else None
        cloud = kept or FileCloud(self.path, self.options.reading)
        if keep and self.open_clouds:
            self.open_clouds.keep(cloud)
        return cloud


def measure(task: Task) -> borders.Measured | None:
    cloud = task.open(keep=True)
    hold = cloud.count <= points_within(task.options.memory, task.job.bytes_per_point)
    return borders.measure(task.job, cloud, task.border_file, hold=hold)


def sample(task: Task) -> object:
    return sample_tile(task.job, task.open(keep=True), task.output, task.options.memory, task.borders)


def run(task: Task[R], progress: Progress | None, *, warn: bool, tile: Tile | None = None) -> R:
    """Run the job on the tile, and record that it is finished. A `tile` that is given is already worked on."""
    tile = tile or Tile(task.open(keep=False), progress, task.decision)
    if warn:
        task.job.warn_if_long(tile.cloud.count)

    def run_into(output: Location | None) -> R:
        return run_tile(task.job, tile, output, task.options, task.borders)

    if task.output and stamp(task.output) and not task.options.overwrite:
        # It may be the work of a run that was killed before it could say so. Only making it again can tell.
        with scratch_folder(local_folder(task.output)) as folder:
            result = run_into(folder / task.output.name)
            present = CheckedFile(task.output)
            if not filecmp.cmp(folder / task.output.name, present.local_path, shallow=False):
                raise already_exists(task.output)
    else:
        if task.output and task.entry_path:
            ledger.write_entry(task.entry_path, task.entry)
        result = run_into(task.output)

    if task.entry_path:
        stored = vars(replace(result, input=real_path(task.path), output=task.output))
        written = stamp(task.output) if task.output else None
        ledger.write_entry(task.entry_path, replace(task.entry, written=written, result=stored))
    return result
