"""Calling one function for many tiles, here or on a Dask cluster, where one bad tile does not stop the rest."""

from __future__ import annotations

from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING, TypeVar

from runtime.compute.threads import in_parallel, limited_threads, thread_count
from runtime.errors import InputError, PlumbscanError
from sdk.io.locations import Location, stamp
from sdk.tiles.memory import Share, shared_among

if TYPE_CHECKING:
    from distributed import Client

T = TypeVar("T")
R = TypeVar("R")

_SMALL_FILE_BYTES = 4_000_000
# The memory that a tile is given: so much, and what its file's points may need. More work is done in blocks.
_LEAST_MEMORY = 100_000_000
_FILE_BYTES_FOR_A_POINT = 4  # as in a tightly packed LAZ


def side_by_side(paths: Sequence[Location], memory: int, large_at_once: int = 1, bytes_per_point: int = 400) -> Share:
    """How many of these tiles to run at once here. One small tile cannot keep the cores busy."""
    largest = max((size for size, _ in filter(None, map(stamp, paths))), default=0)
    at_once = large_at_once
    if largest < _SMALL_FILE_BYTES:
        at_once = max(at_once, thread_count())
    needed = _LEAST_MEMORY + largest // _FILE_BYTES_FOR_A_POINT * bytes_per_point
    return shared_among(memory, min(at_once, len(paths)), needed)


def run_each(
    function: Callable[[T], R], items: Sequence[T], client: Client | None = None, at_once: int = 1
) -> Generator[R | PlumbscanError, None, None]:
    """Yield each item's result, or its error, in order. With a Dask client, `function` and the items must pickle."""
    if client is None:
        yield from in_parallel(partial(outcome_of, function), items, at_once)
        return
    from distributed import KilledWorker

    futures = [client.submit(_outcome_on_worker, function, item, pure=False) for item in items]
    try:
        for future in futures:
            try:
                yield future.result()
            except KilledWorker:
                yield PlumbscanError("every worker that took this tile died; they may need more memory")
    finally:
        client.cancel(futures)


def outcome_of(function: Callable[[T], R], item: T) -> R | PlumbscanError:
    try:
        return function(item)
    except PlumbscanError as error:
        return error.with_traceback(None)  # its frames would keep the tile's arrays alive
    except MemoryError:
        return PlumbscanError("out of memory; give a smaller memory budget")


def _outcome_on_worker(function: Callable[[T], R], item: T) -> R | PlumbscanError:
    # Dask gives a worker as many tasks at once as it has cores.
    with limited_threads(1):
        return outcome_of(function, item)


@contextmanager
def connected(scheduler: str | None) -> Iterator[Client | None]:
    """A Dask client for the address, or None without one."""
    if scheduler is None:
        yield None
        return
    from distributed import Client

    try:
        client = Client(scheduler, timeout=10)
    except (OSError, ValueError) as error:
        raise InputError(f"cannot reach a Dask scheduler at {scheduler}: {error}") from error
    with client:
        yield client
