"""The `ReferenceDistribution` of a claim."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from math import prod

import numpy as np

from conjucheck.analytic.distributions import MultivariateNormal, MultivariateStudentT, Univariate
from conjucheck.analytic.distributions.circular import Circular
from conjucheck.analytic.distributions.gaussian import NormalGivenNoise
from conjucheck.backends.density import Points
from conjucheck.backends.points import Shapes, split_columns
from conjucheck.validation.claims.bound_distribution import BoundDistribution
from conjucheck.validation.claims.claim import Claim
from conjucheck.validation.comparison.protocol import ReferenceMoments, ScoredDraws
from conjucheck.validation.comparison.resolution import Sensitivities, compute_sensitivities
from conjucheck.validation.comparison.rounding import Grid
from conjucheck.validation.comparison.score_tests import (
    ErrorModel,
    ScoreTestResults,
    run_score_tests,
)
from conjucheck.validation.comparison.scoring import score_claim_draws

# A dense covariance of more entries than this is not formed only to list a few of them.
_MAX_COVARIANCE_SIZE = 3000


@dataclass(frozen=True, eq=False)
class ClaimDistribution:
    """A claim, with a name for each of its flat entries. Its only numerical error is rounding.

    A draw table has a row for every entry, except the upper triangles of symmetric matrices.
    """

    claim: Claim
    names: Sequence[str]

    @property
    def shapes(self) -> Shapes:
        return self.claim.shapes

    @cached_property
    def table_entries(self) -> np.ndarray:
        return self.claim.get_entry_indices()

    @cached_property
    def row_names(self) -> list[str]:
        return [self.names[entry] for entry in self.table_entries]

    @cached_property
    def marginals(self) -> list[tuple[np.ndarray, Univariate]]:
        groups = [
            (entries, np.isin(entries, self.table_entries), marginal)
            for entries, marginal in self.claim.get_marginals()
        ]
        return [
            (entries[mask], marginal if mask.all() else marginal.take(np.flatnonzero(mask)))
            for entries, mask, marginal in groups
            if mask.any()
        ]

    @cached_property
    def sensitivities(self) -> Sensitivities:
        return compute_sensitivities(self.names, self.marginals)

    @cached_property
    def joint_names(self) -> list[str]:
        """Each joint score has the name of the entry that it conditions on the earlier ones."""
        claim = self.claim
        names: list[str] = []
        for block in claim.blocks:
            entries = claim.get_columns(block.shapes)[
                block.get_entry_indices(independent_only=True)
            ]
            block_names = [self.names[entry] for entry in entries]
            dimension = block.distribution.dimension
            if len(block_names) != dimension:
                block_names = [f"score {k} of {block_names[0]}" for k in range(dimension)]
            names += block_names
        return names if claim.is_elementwise else [f"{name} (joint)" for name in names]

    def iterate_parts(self) -> Iterator[tuple[BoundDistribution, str, np.ndarray]]:
        """Yield each array of each block: the block, its space, and its shaped flat entries."""
        for block in self.claim.blocks:
            parts = split_columns(self.claim.get_columns(block.shapes)[None], block.part_shapes)
            for space, indices in zip(block.spaces, parts, strict=True):
                yield block, space, indices[0]

    @cached_property
    def table_rows(self) -> np.ndarray:
        """The table row of each flat entry. An upper triangle maps to the lower one."""
        source_entries = np.arange(self.claim.size)
        for _, space, indices in self.iterate_parts():
            if space == "symmetric":
                source_entries[indices] = np.maximum(indices, indices.mT)
        return np.searchsorted(self.table_entries, source_entries)

    @cached_property
    def is_discrete(self) -> np.ndarray:
        return self._create_row_mask([block for block in self.claim.blocks if block.is_discrete])

    @cached_property
    def is_circular(self) -> np.ndarray:
        return self._create_row_mask(
            [block for block in self.claim.blocks if isinstance(block.distribution, Circular)]
        )

    @cached_property
    def may_be_constant(self) -> np.ndarray:
        mask = self.is_discrete.copy()
        for block in self.claim.blocks:
            if block.is_singular:
                mask[self.table_rows[self.claim.get_columns(block.shapes)]] = block.var == 0
        return mask

    def _create_row_mask(self, blocks: Sequence[BoundDistribution]) -> np.ndarray:
        mask = np.zeros(len(self.table_entries), bool)
        for block in blocks:
            mask[self.table_rows[self.claim.get_columns(block.shapes)]] = True
        return mask

    def convert_to_points(self, values: np.ndarray) -> Points:
        """Return the variables, from an array with axes (draw, table row)."""
        arrays = split_columns(values[:, self.table_rows], [*self.shapes.values()])
        return dict(zip(self.shapes, arrays, strict=True))

    def score_draws(
        self, points: Points, table: np.ndarray, grid: Grid, rng: np.random.Generator
    ) -> ScoredDraws:
        return score_claim_draws(self, points, table, grid, rng)

    def run_tests(self, scored_draws: ScoredDraws, errors: ErrorModel) -> ScoreTestResults:
        return run_score_tests(scored_draws.score_sets, errors)

    def shrink_scores(self, scores: np.ndarray, chain_count: int) -> np.ndarray:
        """Return `scores` unchanged: a claim's tail probabilities are exact."""
        return scores

    def compute_moments(self) -> ReferenceMoments:
        mean, var = (moment[self.table_entries] for moment in self.claim.compute_moments())
        return ReferenceMoments(mean, var, np.zeros(len(mean)), np.zeros(len(mean)))

    def compute_covariance(self, rows: np.ndarray) -> np.ndarray:
        entries = self.table_entries[rows]
        if any(
            sum(map(prod, block.part_shapes)) > _MAX_COVARIANCE_SIZE
            and not isinstance(block.distribution, Univariate)
            for block in self.claim.blocks
        ):
            return np.where(
                np.eye(len(entries)) > 0, self.claim.compute_moments()[1][entries], np.nan
            )
        return self.claim.compute_covariance(entries)

    def compute_pair_log_density(
        self, rows: tuple[int, int], values: np.ndarray
    ) -> np.ndarray | None:
        if not self.claim.is_factorised:
            return None
        entries = self.table_entries[list(rows)]
        for block in self.claim.blocks:
            columns = self.claim.get_columns(block.shapes)
            if np.isin(entries, columns).all() and not isinstance(block.distribution, Univariate):
                return _compute_block_pair_log_density(block, columns, entries, values)
        first, second = map(self._get_marginal, entries)
        if first is None or second is None:
            return None
        (x, x_index), (y, y_index) = (np.unique(axis, return_inverse=True) for axis in values.T)
        return first.logpdf(x)[x_index] + second.logpdf(y)[y_index]

    def _get_marginal(self, entry: int) -> Univariate | None:
        for entries, marginal in self.marginals:
            if (indices := np.flatnonzero(entries == entry)).size:
                return marginal.take(indices[0])
        return None

    def describe_factors(self) -> tuple[str, ...]:
        return self.claim.describe_factors()


def _compute_block_pair_log_density(
    block: BoundDistribution, columns: np.ndarray, entries: np.ndarray, values: np.ndarray
) -> np.ndarray | None:
    """Return the log density of two `entries` of `block`, whose flat entries are `columns`."""
    joint = block.distribution
    if len(columns) == 2 and joint.dimension == 2:
        ordered_values = values if columns[0] == entries[0] else values[:, ::-1]
        parts = split_columns(ordered_values, list(block.shapes.values()))
        return block.logpdf(dict(zip(block.shapes, parts, strict=True)))
    indices = np.array([np.flatnonzero(columns == entry)[0] for entry in entries])
    if isinstance(joint, NormalGivenNoise) and indices.max() < joint.mean.size:
        joint = joint.coefficients
    if not isinstance(joint, MultivariateNormal | MultivariateStudentT):
        return None
    factor = joint.factor.from_gram_root(
        joint.factor.compute_loadings(np.eye(joint.dimension)[indices]).T
    )
    if isinstance(joint, MultivariateNormal):
        return MultivariateNormal(mean=joint.mean[indices], cov=factor).logpdf(values)
    return MultivariateStudentT(df=joint.df, loc=joint.loc[indices], scale=factor).logpdf(values)
