"""A job on many tiles: measure them, find their neighbours, decide what they share, and run those not yet finished."""

from __future__ import annotations

import math
import tempfile
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from importlib.metadata import version
from itertools import repeat
from pathlib import Path
from typing import TYPE_CHECKING, Generic, TypeVar

from runtime.atomic import make_folder, remove_leftovers, scratch_folder
from runtime.compute.threads import thread_count
from runtime.errors import InputError, PlumbscanError
from sdk.io.faults import OutsideBounds
from sdk.io.locations import Location, LocationLike, check_output, located, stamp
from sdk.io.remote.pipe import Pipe
from sdk.io.remote.url import Url
from sdk.tiles import bundles, ledger, tasks
from sdk.tiles.borders import Border, BorderFile, Rectangle
from sdk.tiles.finding import Inputs, find_tiles, name_outputs, real_path
from sdk.tiles.footprint import Footprint, groups_of, neighbours_of
from sdk.tiles.job import Decision, Job, R
from sdk.tiles.memory import shared_among
from sdk.tiles.progress import Progress, counter
from sdk.tiles.tile import RunOptions
from sdk.tiles.workers import run_each, side_by_side

if TYPE_CHECKING:
    from distributed import Client

T = TypeVar("T")

_MEMORY_FOR_OPEN_TILES = 0.1  # of the budget


def run_tiles(
    job: Job[R],
    inputs: Inputs,
    folder: LocationLike | None = None,
    options: RunOptions | None = None,
    *,
    client: Client | None = None,
    progress: Progress | None = None,
    on_result: Callable[[R], object] | None = None,
) -> list[R]:
    """Run a job on files and folders. A tile that fails has `error` set in its result, and the rest go on.

    folder: takes the outputs, in the inputs' structure of subfolders; without one they go beside their inputs. For a
        job that writes no clouds, it keeps the figures. Either way, a rerun skips what is finished and unchanged.
    client: a Dask client whose workers see the same paths.
    on_result: called for each tile, in the order of the inputs.
    """
    place = None if folder is None else located(folder)
    if isinstance(place, Pipe):
        raise InputError("a pipe takes the output of one file only; give a folder")
    batch = _Batch(job, inputs, place, options or RunOptions(), client, progress)
    results = []
    with closing(batch.results()) as finished:
        for result in finished:
            results.append(result)
            if on_result:
                on_result(result)
    if not results and options and options.reading.bounds:
        raise InputError(f"no tile has points within the bounds {options.reading.bounds}")
    return results


@dataclass(eq=False)
class _Member:
    """What a batch knows of one of its tiles."""

    path: Location  # as the user gave it
    output: Location | None
    entry_path: Path | Url | None  # None if nothing is remembered
    key: str  # of its file and the job's settings
    entry: ledger.Entry
    error: str | None = None
    is_unreadable: bool = False  # with any other error it still serves as a neighbour
    is_outside: bool = False  # of the bounds that were given, and so no part of the batch
    footprint: Footprint | None = None
    border: BorderFile | None = None  # once this run has written it
    neighbours: list[_Member] = field(default_factory=list)
    bundle: list[_Member] = field(default_factory=list)  # that it is worked on together with, itself included
    group_key: str = ""  # of all the tiles that it shares a decision with, if it does
    decision: Decision | None = None
    decision_key: str = ""

    def fail(self, error: object) -> None:
        self.is_outside = isinstance(error, OutsideBounds)
        self.error = str(error) if self.path.stem in str(error) else f"{self.path}: {error}"


class _Batch(Generic[R]):
    def __init__(
        self,
        job: Job[R],
        inputs: Inputs,
        folder: Path | Url | None,
        options: RunOptions,
        client: Client | None,
        progress: Progress | None,
    ) -> None:
        self._job = job
        self._client = client
        self._progress = progress
        self._members = _members_of(job, inputs, folder, options)
        paths = [member.path for member in self._members]
        if client and Pipe() in paths:
            raise InputError("a cluster cannot read a pipe")
        self._is_survey = bool(job.halo) and job.crosses_tiles and len(paths) > 1
        self._at_once = 1
        self._options = options
        self._budget = self._free_memory = options.memory
        self._open_clouds = None
        if client is None:
            reserved = int(_MEMORY_FOR_OPEN_TILES * options.memory) if self._is_survey else 0
            self._open_clouds = tasks.OpenClouds(reserved)
            self._free_memory -= reserved
            self._share_memory(*side_by_side(paths, self._free_memory, job.large_tiles_at_once, job.bytes_per_point))
        self._scratch = Path(tempfile.gettempdir())

    def results(self) -> Generator[R, None, None]:
        with ExitStack() as stack:
            record_folders = self._prepared_folders()
            if self._is_survey:
                parent = record_folders[0] if record_folders else self._scratch
                self._scratch = stack.enter_context(scratch_folder(parent.absolute()))
                self._measure([member for member in self._members if member.entry.measured != member.key])
                groups = self._find_neighbours()
                self._warn_if_long()
                for group in groups:
                    if self._job.needs_sample:
                        self._decide(group)
                    if self._job.shares_blocks:
                        self._bundle(group)
            recalled = {member: self._recalled(member) for member in self._members if not member.error}
            due = [member for member, result in recalled.items() if result is None and self._may_write(member)]
            sets = list({id(each): each for each in (member.bundle or [member] for member in due)}.values())
            if self._is_survey:
                self._write_borders([member for each in sets for member in each])
            finished = stack.enter_context(closing(self._run(sets, {member for member in due if not member.error})))
            outcomes: dict[_Member, R | PlumbscanError | None] = {**recalled}
            advance = counter(self._progress, "tiles", len(self._members))
            for member in self._members:
                while not member.error and outcomes[member] is None:
                    outcomes.update(next(finished))
                result = self._result(member, None if member.error else outcomes.pop(member))
                if not member.is_outside:
                    yield result
                advance(1)

    def _prepared_folders(self) -> list[Path]:
        """Make the folders for the outputs and records, and clear them of what killed runs left."""
        entries = (member.entry_path for member in self._members)
        folders = list(dict.fromkeys(entry.parent for entry in entries if isinstance(entry, Path)))
        for folder in folders:
            make_folder(folder)
            remove_leftovers(folder)
            remove_leftovers(folder.parent)
        return folders

    def _measure(self, members: Sequence[_Member]) -> None:
        for member, measured in self._succeeded("measuring tiles", tasks.measure, members):
            member.border = measured.border if measured else None
            member.entry.measured = member.key
            member.entry.footprint = dict(vars(measured.footprint)) if measured else None

    def _find_neighbours(self) -> list[list[_Member]]:
        """Returns the groups of tiles that are to share a decision, or may share blocks."""
        placed = {
            member: Footprint(**member.entry.footprint)
            for member in self._members
            if member.entry.footprint and not member.is_unreadable
        }
        members = list(placed)
        neighbours = neighbours_of([member.path for member in members], list(placed.values()))
        for member, indices in zip(members, neighbours, strict=True):
            member.footprint = placed[member]
            member.neighbours = [members[index] for index in indices]
        groups = groups_of(neighbours) if self._job.needs_sample or self._job.shares_blocks else []
        most_points = self._job.most_sharing_points if self._job.needs_sample else math.inf
        return [
            [members[index] for index in group]
            for group in groups
            if len(group) > 1 and sum(placed[members[index]].count for index in group) <= most_points
        ]

    def _warn_if_long(self) -> None:
        if self._client is None:
            unfinished = [member for member in self._members if not member.entry.result]
            self._job.warn_if_long(sum(member.footprint.count for member in unfinished if member.footprint))

    def _decide(self, group: Sequence[_Member]) -> None:
        """Sample the tiles and work out what they share, unless all are finished and unchanged."""
        group_key = ledger.key_of(sorted(member.key for member in group))
        for member in group:
            member.group_key = group_key
            member.decision_key = member.entry.decision
        if all(member.entry.group == group_key and self._recalled(member) for member in group):
            return

        if not self._job.samples_chunks:
            self._write_borders(group)
        merged = None
        for _, sample in self._succeeded("sampling tiles", tasks.sample, group):
            merged = sample if merged is None else self._job.merge(merged, sample)
        decision = None if merged is None else self._job.decide(merged)
        for member in group:
            member.decision = decision
            member.decision_key = ledger.key_of(decision)
            if member.entry_path and self._recalled(member):  # the group has changed, but not for this tile
                ledger.write_entry(member.entry_path, replace(member.entry, group=group_key))

    def _bundle(self, group: Sequence[_Member]) -> None:
        placed = {member: member.footprint for member in group if member.footprint}
        members = list(placed)
        for indices in bundles.bundled(list(placed.values()), self._budget, self._job.bytes_per_point):
            bundle = [members[index] for index in indices]
            for member in bundle:
                member.bundle = bundle

    def _run(
        self, sets: Sequence[Sequence[_Member]], due: set[_Member]
    ) -> Generator[dict[_Member, R | PlumbscanError], None, None]:
        """Yields the outcomes of each bundle's due tiles."""
        sets = [[member for member in each if not member.is_unreadable] for each in sets if not due.isdisjoint(each)]
        if self._client is None and any(len(each) > 1 for each in sets):
            self._share_memory(*shared_among(self._free_memory, min(bundles.AT_ONCE, thread_count(), len(sets)), 1))
        has_one_at_a_time = self._client is None and self._at_once == 1
        run = partial(bundles.run, progress=self._progress if has_one_at_a_time else None, warn=not self._is_survey)
        work = [self._bundle_task(members, due) for members in sets]
        with closing(run_each(run, work, self._client, self._at_once)) as outcomes:
            for members, outcome in zip(sets, outcomes, strict=True):
                done = [member for member in members if member in due]
                yield dict(zip(done, outcome if isinstance(outcome, list) else repeat(outcome), strict=False))

    def _bundle_task(self, members: Sequence[_Member], due: set[_Member]) -> bundles.Bundle:
        return bundles.Bundle(
            due=[self._task(member) for member in members if member in due],
            finished=[self._task(member) for member in members if member not in due],
            borders=list(self._borders(members)) if len(members) > 1 else [],
        )

    def _share_memory(self, at_once: int, memory_each: int) -> None:
        self._at_once = at_once
        self._options = replace(self._options, memory=memory_each)

    def _job_key(self, member: _Member) -> str:
        return ledger.key_of(member.key, sorted(neighbour.key for neighbour in member.neighbours), member.decision_key)

    def _recalled(self, member: _Member) -> R | None:
        """The result of an earlier run, if all that it was made from is unchanged, and so is what it wrote."""
        entry = member.entry
        written = stamp(member.output) if member.output else None
        if entry.job == self._job_key(member) and entry.result and entry.written == written:
            with suppress(KeyError, TypeError, ValueError):  # a damaged entry only means that the tile is run again
                result = self._job.result_type.restored(entry.result)
                return replace(result, skipped=True) if self._job.is_intact(result) else None
        return None

    def _may_write(self, member: _Member) -> bool:
        """Sets the tile's error if a file stands in the way."""
        entry = member.entry
        present = stamp(member.output) if member.output else None
        # A run can be killed between publishing an output and recording that. The worker will check the file.
        may_be_ours = entry.job == self._job_key(member) and entry.written is None
        if present and not may_be_ours and not self._options.overwrite:
            is_ours = entry.written == present
            cause = "was made from other inputs, neighbours or options" if is_ours else "already exists"
            member.error = f"cannot write {member.output}: it {cause}; allow overwriting to make it again"
            return False
        return True

    def _write_borders(self, members: Sequence[_Member]) -> None:
        """Those that these tiles need, and that this run has not yet written."""
        neighbours = dict.fromkeys(neighbour for member in members for neighbour in member.neighbours)
        self._measure([neighbour for neighbour in neighbours if neighbour.border is None])
        for member in members:
            member.neighbours = [neighbour for neighbour in member.neighbours if neighbour.border]

    def _succeeded(
        self, stage: str, step: Callable[[tasks.Task], T], members: Sequence[_Member]
    ) -> Iterator[tuple[_Member, T]]:
        """Take a step for each tile, and set the errors of those for which it fails."""
        members = [member for member in members if not member.is_unreadable]
        advance = counter(self._progress, stage, len(members))
        with closing(self._each(step, members)) as outcomes:
            for member, outcome in zip(members, outcomes, strict=True):
                if isinstance(outcome, PlumbscanError):
                    member.fail(outcome)
                    member.is_unreadable = True
                else:
                    yield member, outcome
                advance(1)

    def _each(
        self, step: Callable[[tasks.Task], T], members: Sequence[_Member]
    ) -> Generator[T | PlumbscanError, None, None]:
        return run_each(step, [self._task(member) for member in members], self._client, self._at_once)

    def _task(self, member: _Member) -> tasks.Task:
        entry = replace(member.entry, job=self._job_key(member), written=None, result=None)
        task = tasks.Task(
            job=self._job,
            options=self._options,
            path=member.path,
            output=member.output,
            border_file=self._scratch / f"{member.key}.border",
            borders=list(self._borders([member])),
            entry_path=member.entry_path,
            entry=replace(entry, group=member.group_key, decision=member.decision_key),
            decision=member.decision,
            open_clouds=self._open_clouds,
        )
        return task.with_absolute_paths() if self._client else task

    def _borders(self, members: Sequence[_Member]) -> Iterator[Border]:
        """What some tiles need of those around them."""
        footprints = [member.footprint for member in members if member.footprint]
        around = dict.fromkeys(neighbour for member in members for neighbour in member.neighbours)
        inside = set(members)
        box = Rectangle.around(footprints) if footprints else None
        for neighbour in around:
            if box and neighbour not in inside and neighbour.footprint and neighbour.border:
                reach = neighbour.footprint.reach
                worked_reach = reach * (self._job.worked_halo / self._job.halo) ** 0.5
                yield Border(
                    tile=neighbour.path,
                    file=neighbour.border,
                    needed=box.widened(reach),
                    worked=box.widened(worked_reach) if worked_reach else None,
                )

    def _result(self, member: _Member, outcome: R | PlumbscanError | None) -> R:
        if outcome is None or isinstance(outcome, PlumbscanError):
            if outcome is not None:
                member.fail(outcome)
            return self._job.result_type.failure(member.path, str(member.error))
        neighbours = tuple(neighbour.path for neighbour in member.neighbours)
        return replace(outcome, input=member.path, output=member.output, neighbours=neighbours)


def _members_of(job: Job, inputs: Inputs, folder: Path | Url | None, options: RunOptions) -> list[_Member]:
    if isinstance(folder, Url):
        check_output(folder, overwrite=True)
    found = find_tiles(inputs, folder)
    outputs: Mapping[Location, Path | Url | None] = dict.fromkeys(tile.path for tile in found)
    if job.tag:
        outputs = name_outputs(found, job.tag, folder)
    stamps = [stamp(path) for path in options.other_inputs]
    recipe = ledger.key_of(version("plumbscan"), job.settings(), options.reading, options.keep_version, stamps)

    members = []
    owners: dict[str, Location] = {}
    for path, output in outputs.items():
        entry_path = None
        if output:
            entry_path = ledger.entry_path(output)
        elif folder:
            entry_path = ledger.entry_path(folder / f"{type(job).__name__}.{ledger.key_of(real_path(path))}")
        entry = ledger.read_entry(entry_path) if entry_path else ledger.Entry()
        member = _Member(path, output, entry_path, ledger.key_of(recipe, real_path(path), stamp(path)), entry)
        owner = owners.setdefault(str(output).casefold(), path) if output else path
        if owner != path:
            member.error = f"{path} and {owner} would both be written to {output}; rename one, or run it on its own"
        members.append(member)
    return members
