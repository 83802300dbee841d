"""Keeps BLAS's threads asleep. After each product they spin for a while, on the cores that our own threads need."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from threadpoolctl import ThreadpoolController


class _SharedLimit:
    """The limit is the whole process's, so the first thread to ask sets it, and the last to leave lifts it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._holders = 0
        self._undo = ExitStack()

    @contextmanager
    def held(self) -> Iterator[None]:
        with self._lock:
            if not self._holders:
                self._undo.enter_context(_libraries().limit(limits=1, user_api="blas"))
            self._holders += 1
        try:
            yield
        finally:
            with self._lock:
                self._holders -= 1
                if not self._holders:
                    self._undo.close()


@cache
def _libraries() -> "ThreadpoolController":
    from threadpoolctl import ThreadpoolController  # the engines must load where only kernels can run

    return ThreadpoolController()


one_blas_thread = _SharedLimit().held
"""A context, or when called a decorator, for code whose products are small or thin."""
