"""PyTensor's cache of compiled Ops, which halves the compilation time of a new model.

The cache is redirected to directories that one process locks at a time, because concurrent writes
to Numba's index can map one signature to the code of another.
"""

import itertools
import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import pytensor
from filelock import FileLock, Timeout
from pytensor.link.numba import cache as pytensor_cache

from conjucheck.errors import InputError

_RETENTION_SECONDS = 30 * 24 * 3600


def compile_with_op_cache[T](directory: Path, compile_function: Callable[[], T]) -> T:
    """Call `compile_function` with the Op cache in `directory`, which is for one toolchain.

    The directories of other toolchains are removed after 30 days without use.
    """
    with ExitStack() as stack:
        try:
            cache_directory = stack.enter_context(_lock_available_directory(directory))
        except OSError:  # an unwritable cache only causes recompilation
            cache_directory = None
        if cache_directory is not None:
            try:
                with _redirect_cache(cache_directory):
                    return compile_function()
            except InputError:
                raise
            # A corrupt entry can raise any exception. Any other error is raised again by the retry.
            except Exception:
                shutil.rmtree(cache_directory, ignore_errors=True)
        with pytensor.config.change_flags(numba__cache=False):
            return compile_function()


@contextmanager
def _lock_available_directory(directory: Path) -> Iterator[Path]:
    directory.mkdir(parents=True, exist_ok=True)
    directory.touch()
    for toolchain_directory in directory.parent.glob("operations-*"):
        if time.time() - toolchain_directory.stat().st_mtime > _RETENTION_SECONDS:
            shutil.rmtree(toolchain_directory, ignore_errors=True)
    for index in itertools.count():
        with suppress(Timeout):
            lock = FileLock(directory / f"{index}.lock").acquire(blocking=False)
            break
    with lock:
        (cache_directory := directory / str(index)).mkdir(exist_ok=True)
        yield cache_directory


@contextmanager
def _redirect_cache(cache_directory: Path) -> Iterator[None]:
    default_path, pytensor_cache.NUMBA_CACHE_PATH = pytensor_cache.NUMBA_CACHE_PATH, cache_directory
    try:
        with pytensor.config.change_flags(numba__cache=True):
            yield
    finally:
        pytensor_cache.NUMBA_CACHE_PATH = default_path
