"""How kernels are compiled, and how their work is spread over the cores."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from itertools import islice
from typing import Any, TypeVar

import numba
from numba.extending import register_jitable

T = TypeVar("T")
R = TypeVar("R")

# Kernels allocate nothing, so Numba's reference counting is left out. Only fused multiply-add is allowed of the
# fast-math liberties: the others would let results depend on how a loop happens to be split.
_OPTIONS: dict[str, Any] = {"error_model": "numpy", "fastmath": {"contract"}, "_nrt": False}

kernel: Callable[..., Any] = numba.njit(cache=True, nogil=True, no_cfunc_wrapper=True, **_OPTIONS)
"""Decorates a function that Python calls. It releases the GIL, so plain threads run it on all cores."""

inline: Callable[..., Any] = register_jitable(forceinline=True, no_cfunc_wrapper=True, **_OPTIONS)
"""Decorates a function that kernels call. It stays callable as plain Python."""


_thread_limit: ContextVar[int] = ContextVar("thread_limit", default=0)


def thread_count() -> int:
    """The cores that this process may use, or `PLUMBSCAN_THREADS`."""
    chosen = os.environ.get("PLUMBSCAN_THREADS", "")
    return _thread_limit.get() or (chosen.isdigit() and int(chosen)) or numba.config.NUMBA_DEFAULT_NUM_THREADS


@contextmanager
def limited_threads(count: int) -> Iterator[None]:
    """Spread the calling thread's work over `count` threads."""
    token = _thread_limit.set(count)
    try:
        yield
    finally:
        _thread_limit.reset(token)


def in_parallel(work: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
    """Yield `work(item)` in order. Only a few items are queued at a time, so an interrupt takes effect at once."""
    threads, items = thread_count(), list(items)
    if threads == 1 or len(items) <= 1:
        yield from map(work, items)
        return
    waiting = iter(items)
    pool = ThreadPoolExecutor(threads, initializer=_thread_limit.set, initargs=(1,))  # no pools within pools
    try:
        running: deque[Future[R]] = deque(pool.submit(work, item) for item in islice(waiting, 4 * threads))
        while running:
            result = running.popleft().result()
            running.extend(pool.submit(work, item) for item in islice(waiting, 1))
            yield result
    finally:
        pool.shutdown(cancel_futures=True)


def spans(count: int, size: int) -> list[slice]:
    """Cut `range(count)` into consecutive slices of at most `size`."""
    return [slice(start, min(start + size, count)) for start in range(0, count, size)]


def for_spans(work: Callable[[slice], object], count: int, size: int = 1 << 15) -> None:
    """Run `work` over all of `range(count)`, a slice at a time, on all cores."""
    for _ in in_parallel(work, spans(count, size)):
        pass
