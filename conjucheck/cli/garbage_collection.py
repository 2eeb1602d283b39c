"""The configuration of Python's garbage collector in the command's processes."""

import atexit
import gc


def reduce_garbage_collection() -> None:
    # Importing the libraries creates a million objects that live until exit. Scanning them for
    # cycles, during import and again at exit, would take a fifth of the time of a short command.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
