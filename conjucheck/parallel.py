"""Thread parallelism over array chunks, and limits that prevent CPU oversubscription."""

import os
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import copy_context
from functools import cache
from typing import Any

import numpy as np
from threadpoolctl import ThreadpoolController

_CHUNK_SIZE = 2**18  # values per chunk, so that repeated passes over a chunk hit the CPU cache
_LOCK = threading.Lock()
_active_limiters: list[Any] = []
_core_limit: int | None = None


def set_core_limit(core_count: int) -> None:
    """Limit this process to `core_count` cores, because other workers use the remaining ones."""
    global _core_limit
    _core_limit = core_count


def get_core_count() -> int:
    """Return the number of cores that this process may use."""
    if _core_limit is not None:
        return _core_limit
    return os.process_cpu_count() or 1


def map_chunks[T](function: Callable[[slice], T], array: np.ndarray) -> list[T]:
    """Apply `function` to slices of the rows of `array`, in threads, and return the results.

    The slices do not depend on the number of cores.
    """
    row_count = max(1, _CHUNK_SIZE * len(array) // max(array.size, 1))
    slices = [slice(start, start + row_count) for start in range(0, max(len(array), 1), row_count)]
    if len(slices) == 1 or get_core_count() == 1:
        return list(map(function, slices))
    context = copy_context()  # the context stores NumPy's floating-point error settings
    with limit_blas_threads(), ThreadPoolExecutor(get_core_count()) as executor:
        return list(executor.map(lambda rows: context.copy().run(function, rows), slices))


@contextmanager
def limit_blas_threads() -> Iterator[None]:
    """Limit BLAS to one thread for the duration of the block.

    When chains occupy all cores, BLAS threads make a small solve up to ten times slower. The limit
    is process-wide, so only the last thread to exit the block restores the original limits.
    """
    with _LOCK:
        _active_limiters.append(
            _active_limiters[0]
            if _active_limiters
            else _get_threadpool_controller().limit(limits=1, user_api="blas")
        )
    try:
        yield
    finally:
        with _LOCK:
            limiter = _active_limiters.pop()
            if not _active_limiters:
                limiter.restore_original_limits()


@cache
def _get_threadpool_controller() -> ThreadpoolController:
    import scipy.linalg  # noqa: F401  (loads the BLAS that compiled models call)

    return ThreadpoolController()
