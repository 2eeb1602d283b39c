"""ArviZ's convergence diagnostics, and whether the draws are reliable enough to test.

arviz-stats imports xarray and pandas, so it is imported only when draws are diagnosed.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import special
from scipy.stats import rankdata

from conjucheck.limits import MAX_DIVERGENT_FRACTION
from conjucheck.result import convert_to_finite_float
from conjucheck.validation.comparison.dependence import Duplication, find_duplication
from conjucheck.validation.comparison.rounding import detect_grid

MIN_ESS = 400  # Vehtari et al. (2021): below this, the Monte Carlo errors are unreliable
MAX_RHAT = 1.01
MIN_BFMI = 0.2
# Ranking needs about 100 bytes a draw. Longer runs are thinned, which can only understate the ESS.
_MAX_RANKED_DRAWS = 2**23
_CHUNK_SIZE = 2**17  # values that are ranked at once
# The tail of ArviZ's default 89% interval. It is a constant, so that no rcParams change a verdict.
_TAIL_PROBABILITY = (1 - 0.89) / 2


@dataclass(frozen=True)
class Diagnostics:
    """The arrays have an entry for each parameter."""

    names: Sequence[str]
    chain_count: int
    draw_count: int  # over all chains
    rhat: np.ndarray
    ess_bulk: np.ndarray
    ess_tail: np.ndarray
    mcse_mean: np.ndarray
    divergence_count: int | None
    max_tree_depth: int | None
    tree_depth_hits: int | None
    min_bfmi: float | None
    duplication: Duplication
    constant_description: str | None  # describes a continuous parameter that never changes

    @property
    def defects(self) -> list[str]:
        """Descriptions of the problems that a longer run would not remove."""
        return [
            description
            for description in (self.duplication.description, self.constant_description)
            if description
        ]

    @property
    def ess(self) -> np.ndarray:
        return np.minimum(self.ess_bulk, self.ess_tail)

    def describe_mixing_problems(self) -> list[str]:
        """Return the reasons why the Monte Carlo errors are unreliable."""
        problems = self.defects
        ess_index = int(np.argmin(self.ess))
        if not self.ess[ess_index] >= MIN_ESS:
            problems.append(
                f"{self.names[ess_index]} has an effective sample size of "
                f"{self.ess[ess_index]:.0f}, below {MIN_ESS}"
            )
        # R-hat^2 - 1 is about chi2 / ESS, so among many parameters some exceed 1.01 by chance.
        null_excess = special.chdtri(2 * self.chain_count - 1, 1e-4 / len(self.names)) / self.ess
        excess = self.rhat - np.clip(np.sqrt(1 + null_excess), MAX_RHAT, 1.05)
        rhat_index = int(np.argmax(excess))
        if not excess[rhat_index] <= 0:
            problems.append(f"{self.names[rhat_index]} has an R-hat of {self.rhat[rhat_index]:.3f}")
        return problems

    @property
    def has_excess_divergences(self) -> bool:
        return (self.divergence_count or 0) > MAX_DIVERGENT_FRACTION * self.draw_count

    def describe_problems(self) -> list[str]:
        problems = self.describe_mixing_problems()
        if self.has_excess_divergences:
            problems.append(
                f"{self.divergence_count:,} of {self.draw_count:,} transitions diverged"
            )
        if self.min_bfmi is not None and self.min_bfmi < MIN_BFMI:
            problems.append(f"a chain has a BFMI of {self.min_bfmi:.2f}, below {MIN_BFMI}")
        return problems


def compute_diagnostics(
    names: Sequence[str],
    values: np.ndarray,
    stats: Mapping[str, np.ndarray],
    *,
    may_be_constant: np.ndarray | None = None,
    is_rounded: np.ndarray | None = None,
) -> Diagnostics:
    """Return the diagnostics of the finite (parameter, chain, draw) array `values`.

    `is_rounded` marks the parameters whose values recur by chance; by default it is inferred.
    """
    from arviz_stats.base import array_stats

    thinned_values = values[..., :: -(-values[0].size // _MAX_RANKED_DRAWS)]
    thinned_values = thinned_values if thinned_values.shape[2] >= 8 else values
    if is_rounded is None:
        rows = values.reshape(len(values), -1)
        is_rounded = detect_grid(rows, np.zeros(len(rows), bool)).is_rounded
    # No threads: ArviZ loops over parameters in Python, and changes the global warning filters.
    chunk_count = min(len(values), 1 + thinned_values.size // _CHUNK_SIZE)
    with np.errstate(all="ignore"):
        chunks = map(_diagnose_rows, np.array_split(thinned_values, chunk_count))
        rhat, ess_bulk, ess_tail, mcse = np.hstack(list(chunks))
        energy = np.asarray(stats["energy"], float) if "energy" in stats else None
        bfmi = None if energy is None else np.min(array_stats.bfmi(energy))
    constant_description = None
    for index in np.flatnonzero(np.isnan(rhat)).tolist():
        rhat[index] = 1.0  # 0 / 0: no variance within or between the chains
        if constant_description is None and (may_be_constant is None or not may_be_constant[index]):
            value = values[index, 0, 0]
            constant_description = (
                f"every draw of {names[index]} is {value:g}, so the sampler never moved "
                "or its output is rounded too coarsely"
            )

    def sum_statistic(name: str) -> int | None:
        return int(np.sum(stats[name])) if name in stats else None

    return Diagnostics(
        names=names,
        chain_count=values.shape[1],
        draw_count=values[0].size,
        rhat=rhat,
        ess_bulk=ess_bulk,
        ess_tail=ess_tail,
        mcse_mean=mcse,
        divergence_count=sum_statistic("diverging"),
        max_tree_depth=int(np.max(stats["tree_depth"])) if "tree_depth" in stats else None,
        tree_depth_hits=sum_statistic("reached_max_treedepth"),
        min_bfmi=convert_to_finite_float(bfmi),
        duplication=find_duplication(values[..., : thinned_values.shape[2]], is_rounded),
        constant_description=constant_description,
    )


def _diagnose_rows(values: np.ndarray) -> np.ndarray:
    """Return the R-hat, bulk ESS, tail ESS and MCSE of the mean, with axes (statistic, parameter).

    ArviZ's "rank" and "bulk" methods are its "identity" methods on rank-normalised split chains.
    Normalising once for both halves the time, and gives an R-hat for a single chain too.
    """
    from arviz_stats.base import array_stats

    half_length = values.shape[2] // 2
    split_chains = np.concatenate([values[..., :half_length], values[..., -half_length:]], axis=1)
    scores = _normalise_ranks(split_chains)
    distances = np.abs(split_chains - np.median(split_chains, axis=(1, 2), keepdims=True))
    rhat = np.fmax(
        array_stats.rhat(scores, method="identity"),
        array_stats.rhat(_normalise_ranks(distances), method="identity"),
    )
    ess_bulk = array_stats.ess(scores, method="identity")
    ess_tail = array_stats.ess(values, method="tail", prob=_TAIL_PROBABILITY)
    return np.array([rhat, ess_bulk, ess_tail, array_stats.mcse(values, method="mean")])


def _normalise_ranks(values: np.ndarray) -> np.ndarray:
    """Return the normal scores of each parameter's average ranks, with Blom's offset."""
    ranks = rankdata(values.reshape(len(values), -1), axis=1)
    return special.ndtri((ranks - 3 / 8) / (ranks.shape[1] + 1 / 4)).reshape(values.shape)
