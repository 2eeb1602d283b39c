"""A process pool for independent jobs, since compilation and plotting each use one core."""

import multiprocessing
import os
import signal
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from multiprocessing.connection import Connection

from conjucheck import parallel
from conjucheck.cli.garbage_collection import reduce_garbage_collection

# Each worker imports PyMC, which takes about 0.7 GB, and can run four chains in parallel.
MAX_WORKER_COUNT = 4
# A worker holds this lock between jobs. If it exited while sending a result, the pool would wait
# indefinitely for the remaining bytes.
_IDLE_LOCK = threading.Lock()


def map_in_processes[Job, Output](
    function: Callable[[Job], Output], jobs: Sequence[Job]
) -> Iterator[Output]:
    """Yield `function(job)` for each job, in order.

    On KeyboardInterrupt, yield the results of the other finished jobs, then raise it again.
    """
    worker_count = min(len(jobs), parallel.get_core_count(), MAX_WORKER_COUNT)
    if worker_count < 2:
        yield from map(function, jobs)
        return
    # A forked process would inherit locks that are held by threads which it does not have.
    context = multiprocessing.get_context("spawn")
    worker_end, parent_end = context.Pipe(duplex=False)
    cores_per_worker = parallel.get_core_count() // worker_count
    with _set_worker_environment():
        pool = ProcessPoolExecutor(
            worker_count, context, _initialise_worker, (worker_end, cores_per_worker)
        )
        pending_futures = deque(pool.submit(_run_job, function, job) for job in jobs)
    # The pipe is closed first, so that the pool's shutdown does not wait for running jobs.
    with pool, worker_end, parent_end:
        try:
            while pending_futures:
                # Remove the future only afterwards, so KeyboardInterrupt cannot lose its result.
                result = pending_futures[0].result()
                pending_futures.popleft()
                yield result
        except KeyboardInterrupt:
            finished_results = [
                future.result()
                for future in pending_futures
                if future.done() and not future.exception()
            ]
            parent_end.close()
            yield from finished_results
            raise


@contextmanager
def _set_worker_environment() -> Iterator[None]:
    """Ignore SIGINT and set PYTHONSAFEPATH, so that new workers inherit both settings.

    Only the parent then handles Ctrl-C, and a worker does not import a user's signal.py at start.
    """
    previous_handler = signal.signal(signal.SIGINT, signal.SIG_IGN)
    previous_safe_path = os.getenv("PYTHONSAFEPATH", "")  # empty is equivalent to unset
    os.environ["PYTHONSAFEPATH"] = "1"
    try:
        yield
    finally:
        os.environ["PYTHONSAFEPATH"] = previous_safe_path
        signal.signal(signal.SIGINT, previous_handler)


def _initialise_worker(shutdown_pipe: Connection, cores_per_worker: int) -> None:
    """Set up a worker to exit when the parent closes its end of `shutdown_pipe` or is killed."""

    def exit_on_shutdown() -> None:
        shutdown_pipe.poll(None)
        parent = multiprocessing.parent_process()
        while parent and parent.is_alive() and not _IDLE_LOCK.acquire(timeout=0.05):
            pass
        os._exit(0)

    _IDLE_LOCK.acquire()
    threading.Thread(target=exit_on_shutdown, daemon=True).start()
    reduce_garbage_collection()
    parallel.set_core_limit(cores_per_worker)


def _run_job[Job, Output](function: Callable[[Job], Output], job: Job) -> Output:
    _IDLE_LOCK.release()
    try:
        return function(job)
    finally:
        _IDLE_LOCK.acquire()
