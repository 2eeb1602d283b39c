"""The interface of a distribution that draws are compared with."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Protocol

import numpy as np

from conjucheck.analytic.distributions import Univariate
from conjucheck.backends.density import Points
from conjucheck.backends.points import Shapes
from conjucheck.validation.comparison.resolution import MIN_RETENTION, Sensitivities
from conjucheck.validation.comparison.rounding import Grid
from conjucheck.validation.comparison.score_tests import (
    ErrorModel,
    ScoreSet,
    ScoreTestGroup,
    ScoreTestResults,
)


@dataclass(frozen=True)
class ReferenceMoments:
    """The moments of each table row, and the standard errors of the mean and of the sd.

    A moment is not finite where it is unknown or does not exist. Its error is 0 if it is exact.
    """

    mean: np.ndarray
    var: np.ndarray
    mean_error: np.ndarray
    sd_error: np.ndarray


@dataclass
class ScoredDraws:
    """The normal scores of draws, their numerical error, and the problems found in scoring."""

    score_sets: list[ScoreSet] = field(default_factory=list)
    retention: Sensitivities = field(default_factory=dict)
    violation: str | None = None  # describes draws that the distribution excludes
    rounding_problems: list[str] = field(default_factory=list)  # these prevent a pass
    outlier: str | None = None  # describes a draw far outside the range of a stored run
    # The mean squared error that rounding gives each row's score, if it is not in the allowances.
    added_variances: np.ndarray | None = None
    constant_tests: ScoreTestGroup | None = None  # of constant entries that have no table row
    limitation: str | None = None  # describes a feature of the model that the tests cannot check
    run_joint_tests: Callable[[ErrorModel], ScoreTestResults] | None = None  # against a model

    def add_retention(self, names: Sequence[str], retention: np.ndarray) -> np.ndarray:
        """Record the (2, entry) array `retention`, and return the entries that are too coarse."""
        self.retention |= dict(zip(names, map(tuple, retention.T.tolist()), strict=True))
        return np.flatnonzero(retention.min(axis=0) < MIN_RETENTION)


class ReferenceDistribution(Protocol):
    """Normal scores and moments, with their numerical error.

    A claim, a stored run, quadrature and score identities implement it. A flat entry indexes the
    concatenation of the variables in `shapes`. A draw table has axes (row, chain, draw), with one
    row for each of `table_entries`.
    """

    @property
    def shapes(self) -> Shapes: ...

    @property
    def names(self) -> Sequence[str]:
        """The name of each flat entry."""

    @property
    def table_entries(self) -> np.ndarray:
        """The flat entry of each table row, in ascending order."""

    @property
    def row_names(self) -> list[str]: ...

    @property
    def joint_names(self) -> list[str]:
        """The names of the joint scores whose tests count towards the resolution."""

    @property
    def marginals(self) -> list[tuple[np.ndarray, Univariate]]:
        """The flat entries whose marginal distribution is known, in groups, with that marginal."""

    @property
    def sensitivities(self) -> Sensitivities: ...

    @property
    def is_discrete(self) -> np.ndarray:
        """A mask of the table rows."""

    @property
    def is_circular(self) -> np.ndarray:
        """A mask of the table rows."""

    @property
    def may_be_constant(self) -> np.ndarray:
        """A mask of the table rows in which correct draws can all be equal."""

    def score_draws(
        self, points: Points, table: np.ndarray, grid: Grid, rng: np.random.Generator
    ) -> ScoredDraws:
        """Return the normal scores of `points`, whose draw table is `table`, rounded to `grid`."""

    def run_tests(self, scored_draws: ScoredDraws, errors: ErrorModel) -> ScoreTestResults:
        """Test the scores, allowing for the error of the draws and of this distribution."""

    def shrink_scores(self, scores: np.ndarray, chain_count: int) -> np.ndarray:
        """Return `scores`, shrunk by the error of this distribution's tail probabilities.

        `scores` has axes (coordinate, chain, draw), and `chain_count` independent chains.
        """

    def compute_moments(self) -> ReferenceMoments: ...

    def compute_covariance(self, rows: np.ndarray) -> np.ndarray:
        """Return the covariance of the table `rows`, with NaN where it is unknown."""

    def compute_pair_log_density(
        self, rows: tuple[int, int], values: np.ndarray
    ) -> np.ndarray | None:
        """Return the joint log density of two table rows at `values` (point, 2), if it is known."""

    def describe_factors(self) -> tuple[str, ...]:
        """Return a line of text for each factor that has a closed form."""
