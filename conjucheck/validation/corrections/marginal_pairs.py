"""The marginals of a claimed and an implied distribution, for the report of a correction."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from math import isqrt

import numpy as np

from conjucheck.analytic.distributions import Univariate
from conjucheck.analytic.distributions.base import Marginals
from conjucheck.draws import format_entry_names
from conjucheck.result import Correction, Result, convert_to_finite_float
from conjucheck.result_records import CorrelationPair, MarginalPair, MarginalSummary
from conjucheck.validation.claims.bound_distribution import BoundDistribution
from conjucheck.validation.comparison.plot_data import compute_density_curve, convert_to_series

_MAX_PAIR_COUNT = 6
_MAX_COVARIANCE_ENTRY_COUNT = 250_000
_MIN_CORRELATION_ERROR = 1e-9


@dataclass(frozen=True)
class EntryMoments:
    """The flat moments of a distribution, and any marginals that it has in closed form."""

    mean: np.ndarray
    sd: np.ndarray
    cov: np.ndarray | None = None
    marginals: Marginals | tuple[()] = ()

    @classmethod
    def from_block(cls, block: BoundDistribution) -> EntryMoments:
        distribution = block.distribution
        with np.errstate(all="ignore"):
            mean, sd = block.mean, np.sqrt(block.var)
            is_correlated = not isinstance(distribution, Univariate) and (
                1 < mean.size <= isqrt(_MAX_COVARIANCE_ENTRY_COUNT)
            )
            return cls(mean, sd, block.cov if is_correlated else None, distribution.marginals())

    def compute_correlations(self) -> np.ndarray:
        if self.cov is None:
            return np.eye(self.mean.size)
        return np.reshape(self.cov, (self.sd.size, -1)) / np.outer(self.sd, self.sd)

    def summarise_entry(self, entry: int) -> MarginalSummary:
        mean, sd = map(convert_to_finite_float, (self.mean[entry], self.sd[entry]))
        summary = MarginalSummary(mean, sd)
        for entries, marginals in self.marginals:
            for column in np.flatnonzero(entries == entry):
                marginal = marginals.take(column)
                lower, upper = marginal.ppf(np.array([0.025, 0.975])).tolist()
                grid, density = compute_density_curve(marginal)
                return replace(
                    summary,
                    interval=(lower, upper) if np.isfinite([lower, upper]).all() else None,
                    grid=convert_to_series(grid),
                    density=convert_to_series(density),
                    is_discrete=bool(marginal.discrete),
                )
        return summary


def add_block_marginals(
    correction: Correction,
    claimed_block: BoundDistribution | None,
    implied_block: BoundDistribution,
) -> Correction:
    """Return `correction` with the marginals of two distributions of the same variables."""
    shapes = implied_block.shapes
    names = [entry for name in shapes for entry in format_entry_names(name, shapes[name])]
    claimed = EntryMoments(*np.full((2, len(names)), np.nan))
    if claimed_block is not None and list(claimed_block.shapes) == list(shapes):
        claimed = EntryMoments.from_block(claimed_block)
    entries = implied_block.get_entry_indices(independent_only=False)
    return add_marginals(
        correction, names, claimed, EntryMoments.from_block(implied_block), entries
    )


def add_marginals(
    correction: Correction,
    names: Sequence[str],
    claimed: EntryMoments,
    implied: EntryMoments,
    entries: np.ndarray | None = None,
) -> Correction:
    """Return `correction` with those of `entries`, by default all, that differ most."""
    entries = np.arange(len(names)) if entries is None else entries
    with np.errstate(all="ignore"):
        errors = np.fmax(
            np.abs(claimed.mean - implied.mean) / implied.sd,
            np.abs(np.log(claimed.sd / implied.sd)),
        )
        # The means and sds of the most incorrect correlation are needed to plot it.
        pair, correlation = _compare_correlations(names, claimed, implied, entries)
        ranking = entries[np.argsort(-np.nan_to_num(errors[entries]), kind="stable")]
        selected_entries = list(dict.fromkeys([*pair, *ranking[:_MAX_PAIR_COUNT].tolist()]))
        marginals = tuple(
            MarginalPair(names[k], claimed.summarise_entry(k), implied.summarise_entry(k))
            for k in sorted(selected_entries[:_MAX_PAIR_COUNT])
        )
    return replace(correction, marginals=marginals, correlation=correlation)


def _compare_correlations(
    names: Sequence[str], claimed: EntryMoments, implied: EntryMoments, entries: np.ndarray
) -> tuple[list[int], CorrelationPair | None]:
    """Return the two entries whose correlation differs most, if any correlation differs."""
    if (claimed.cov is None and implied.cov is None) or not np.isfinite(claimed.sd).any():
        return [], None
    claimed_values, implied_values = (
        moments.compute_correlations()[np.ix_(entries, entries)] for moments in (claimed, implied)
    )
    errors = np.triu(np.nan_to_num(np.abs(claimed_values - implied_values), posinf=0), 1)
    index = np.unravel_index(errors.argmax(), errors.shape)
    if errors[index] < _MIN_CORRELATION_ERROR:
        return [], None
    first, second = entries[list(index)].tolist()
    values = float(claimed_values[index]), float(implied_values[index])
    return [first, second], CorrelationPair((names[first], names[second]), *values)


def rename_marginals(result: Result, names: Mapping[str, str]) -> Result:
    """Return `result` with the labels in `names` for the entries of its corrections."""

    def rename_entries(correction: Correction) -> Correction:
        marginals = (replace(m, name=names.get(m.name, m.name)) for m in correction.marginals)
        if correlation := correction.correlation:
            first, second = (names.get(name, name) for name in correlation.names)
            correlation = replace(correlation, names=(first, second))
        return replace(correction, marginals=tuple(marginals), correlation=correlation)

    return replace(result, corrections=tuple(map(rename_entries, result.corrections)))
