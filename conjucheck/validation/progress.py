"""The condition for showing progress bars."""

import multiprocessing
import sys


def should_show_progress() -> bool:
    """Return whether stderr is a terminal and this is not a worker process, which shares it."""
    return sys.stderr is not None and sys.stderr.isatty() and not multiprocessing.parent_process()
