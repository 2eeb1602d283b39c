"""A distribution object of PyMC, PreliZ or NumPyro, in a form that is independent of them."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from types import ModuleType

import numpy as np


@dataclass(frozen=True)
class LibraryDistribution:
    """`family` is the library's class name, and `shape` is the shape of one value.

    `functions` has "logpdf" and, if the library defines them, "cdf", "sf" and "ppf". Each takes
    values with one leading axis. `sample` takes a count and a generator.
    """

    family: str
    shape: tuple[int, ...]
    is_discrete: bool
    is_elementwise: bool
    functions: Mapping[str, Callable[[np.ndarray], np.ndarray]]
    sample: Callable[[int, np.random.Generator], np.ndarray]


def import_pymc_reader() -> ModuleType:
    """Return the module that reads PyMC's distributions. Importing it imports PyMC."""
    from conjucheck.backends.pymc import distribution_objects

    return distribution_objects
