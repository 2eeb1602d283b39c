"""Points that a model proposes, independently of any claim."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np


@dataclass(frozen=True)
class ModelProbes:
    """`points` has prior draws if the prior can be simulated, then points around the initial one.

    `constants` are the numbers in the model's graph, which may be the locations of narrow modes.
    For `constrained_names`, the first points lie on any surface that the model confines them to.
    `compute_log_likelihood` returns log p(y | theta) for as many of the first points as are
    exact draws from a proper prior.
    """

    points: dict[str, np.ndarray]
    constants: Sequence[np.ndarray] = ()
    constrained_names: frozenset[str] = frozenset()
    compute_log_likelihood: Callable[[], np.ndarray] | None = None

    def select_variables(self, names: Sequence[str]) -> Self:
        """Return the probes of a conditional density, for which these are not prior draws."""
        points = {name: self.points[name] for name in names}
        return replace(self, points=points, compute_log_likelihood=None)
