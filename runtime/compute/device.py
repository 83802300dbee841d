"""Where the work runs. Patchers and engines are written once, against the device that `here()` gives.

Their kernels are bodies for one item, which `Device.each` runs over many: on the CPU in loops over all cores, sixteen
lanes at a time where the body allows, and on a GPU with one thread an item. The rest is array code in `Device.xp`.
"""

import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cached_property, lru_cache
from types import ModuleType
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import DTypeLike

from runtime.compute.arrays import Array
from runtime.compute.jit import inline, kernel
from runtime.compute.lanes import WIDTH, aligned
from runtime.compute.threads import for_spans, in_parallel, thread_count

Item = TypeVar("Item")
Result = TypeVar("Result")


class Scratch(NamedTuple):
    """Working space for one item. Its fields are lengths when it is asked for, and arrays when handed to a body."""

    floats: Any = 0  # float32
    ints: Any = 0  # int32
    longs: Any = 0  # int64


NO_SCRATCH = Scratch()


class Work:
    """A kernel's body, `body(index, scratch, *arguments)`, which does `width` items from the index on."""

    def __init__(self, body: Callable[..., None], width: int) -> None:
        self.body = inline(body)
        self.width = width
        self.name = f"{body.__module__}.{body.__name__}"

    @cached_property
    def loop(self) -> Callable[[int, int, Scratch, tuple[object, ...]], None]:
        """The CPU's kernel."""
        body = self.body
        width = self.width

        def loop(first: int, end: int, scratch: Scratch, arguments: tuple[object, ...]) -> None:
            for index in range(first, end, width):
                body(index, scratch, *arguments)

        loop.__name__ = body.__name__
        loop.__qualname__ = self.name  # Numba names the machine code's symbols after this, and no two may be alike
        return kernel(loop)


def per_item(body: Callable[..., None]) -> Work:
    return Work(body, 1)


def per_lanes(body: Callable[..., None]) -> Work:
    """The body's arrays must be padded to a multiple of the lane width."""
    return Work(body, WIDTH)


class Device(ABC):
    name: str
    is_gpu: bool
    xp: ModuleType
    """Its array module: NumPy or CuPy."""
    tiles_at_once = 1
    """How many large tiles keep it busy. A GPU needs others to be decoded, copied and written meanwhile."""

    @contextmanager
    def active(self) -> Iterator[None]:
        """Make this the device that `here()` gives."""
        token = _active.set(self)
        try:
            yield
        finally:
            _active.reset(token)

    def upload(self, array: np.ndarray) -> Array:
        return array

    def download(self, array: Array) -> np.ndarray:
        return array

    def table(self, rows: int, dtype: DTypeLike) -> Array:
        """An empty array of sixteen columns, for `load_rows`."""
        return self.xp.empty((rows, WIDTH), dtype)

    @abstractmethod
    def each(self, work: Work, count: int, *arguments: object, scratch: Scratch = NO_SCRATCH) -> None:
        """Run a body for `count` items, in no particular order."""

    @abstractmethod
    def map(self, job: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
        """Run independent batches, and yield their results in order."""

    @abstractmethod
    def batch_size(self, cached: int, most: int, bytes_each: int) -> int:
        """A CPU is quickest with the `cached` items that fit its cache, a GPU with the `most` that fit its memory."""


class Cpu(Device):
    name = "cpu"
    is_gpu = False
    xp = np

    def table(self, rows: int, dtype: DTypeLike) -> Array:
        return aligned(rows * WIDTH, dtype, np.empty).reshape(rows, WIDTH)

    def each(self, work: Work, count: int, *arguments: object, scratch: Scratch = NO_SCRATCH) -> None:
        def run(span: slice) -> None:
            work.loop(span.start, span.stop, _scratch_for(threading.get_ident(), scratch, work.width), arguments)

        for_spans(run, count)

    def map(self, job: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
        return in_parallel(job, items)

    def batch_size(self, cached: int, most: int, bytes_each: int) -> int:
        return cached


@lru_cache(maxsize=16 * thread_count())
def _scratch_for(_thread: int, lengths: Scratch, width: int) -> Scratch:
    """Kept for each thread, because making it holds the GIL."""
    return Scratch(
        floats=aligned(lengths.floats * width, np.float32),
        ints=aligned(lengths.ints * width, np.int32),
        longs=aligned(lengths.longs * width, np.int64),
    )


CPU = Cpu()
_active: ContextVar[Device] = ContextVar("device", default=CPU)


def here() -> Device:
    return _active.get()
