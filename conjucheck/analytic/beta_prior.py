"""Closed forms for a success probability with a beta prior, and for a finite population."""

from dataclasses import dataclass, field
from typing import ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike

from conjucheck.analytic import inputs
from conjucheck.analytic.closed_form import ClosedForm, column
from conjucheck.analytic.distributions import Beta, BetaBinomial, BetaNegativeBinomial
from conjucheck.analytic.distributions.parametric import Positive
from conjucheck.analytic.sufficient import MultinomialStatistics


@dataclass(frozen=True, eq=False, kw_only=True)
class _BetaPrior(ClosedForm):
    prior_type: ClassVar[type] = Beta
    # The two categories are successes and failures.
    statistics: MultinomialStatistics = field(default_factory=MultinomialStatistics)

    def _compute_beta_parameters(self) -> dict[str, np.ndarray]:
        successes, failures = np.broadcast_to(self.statistics.counts, 2)
        return {"alpha": self.prior.alpha + successes, "beta": self.prior.beta + failures}

    @property
    def posterior(self) -> Beta | BetaBinomial:
        return Beta(**self._compute_beta_parameters())

    def _compute_log_evidence(self) -> float:
        return self.statistics.compute_log_evidence(np.array([self.prior.alpha, self.prior.beta]))


def _compute_binomial_statistics(y: ArrayLike, trials: ArrayLike) -> MultinomialStatistics:
    y = column(inputs.validate_counts, y)
    trials = inputs.broadcast_to_observations(
        "trials", inputs.validate_counts("trials", trials), len(y)
    )
    inputs.require_valid_entries(
        "y", y, y <= trials, "not exceed the corresponding value of trials"
    )
    return MultinomialStatistics.from_data(np.stack([y, trials - y]).T)


class BernoulliBeta(_BetaPrior):
    """The success probability of Bernoulli data.

    y ~ Bernoulli(p), p ~ Beta(alpha, beta).

    Parameters
    ----------
    prior : Beta
        The prior of p.
    statistics : optional
        The sufficient statistics, set by `update` and `merge`.

    Examples
    --------
    >>> import conjucheck as cc
    >>> prior = cc.Beta(alpha=2, beta=3)
    >>> form = cc.analytic.BernoulliBeta(prior=prior)
    >>> print(form.update([1, 0, 1]).posterior)
    Beta(alpha 4, beta 4)
    """

    def update(self, y: ArrayLike) -> Self:
        """Return a copy that includes the observations `y`.

        Parameters
        ----------
        y : array_like
            Outcomes, each 0 or 1.

        Returns
        -------
        BernoulliBeta
            The updated closed form.
        """
        y = inputs.validate_indices("y", column(inputs.finite, y), 2)
        return self._after(
            MultinomialStatistics.from_sequence_counts(np.array([y.sum(), len(y) - y.sum()]))
        )

    def predictive(self) -> BetaBinomial:
        """Return the posterior predictive distribution of the next observation."""
        return BetaBinomial(trials=1, **self._compute_beta_parameters())


class BinomialBeta(_BetaPrior):
    """The success probability of binomial data.

    y ~ Binomial(trials, p), p ~ Beta(alpha, beta).

    Parameters
    ----------
    prior : Beta
        The prior of p.
    statistics : optional
        The sufficient statistics, set by `update` and `merge`.

    Examples
    --------
    >>> import conjucheck as cc
    >>> prior = cc.Beta(alpha=2, beta=3)
    >>> form = cc.analytic.BinomialBeta(prior=prior)
    >>> print(form.update([3, 5], trials=10).posterior)
    Beta(alpha 10, beta 15)
    """

    def update(self, y: ArrayLike, trials: ArrayLike) -> Self:
        """Return a copy that includes the observations `y`.

        Parameters
        ----------
        y : array_like
            Success counts.
        trials : array_like
            The number of trials: a scalar, or one value per observation.

        Returns
        -------
        BinomialBeta
            The updated closed form.
        """
        return self._after(_compute_binomial_statistics(y, trials))

    def predictive(self, trials: ArrayLike = 1) -> BetaBinomial:
        """Return the posterior predictive distribution of future observations.

        Parameters
        ----------
        trials : array_like, default 1
            The number of future trials. A vector gives the marginal of each entry.

        Returns
        -------
        BetaBinomial
            The distribution of the success count.
        """
        return BetaBinomial(trials=trials, **self._compute_beta_parameters())


@dataclass(frozen=True, eq=False, kw_only=True)
class NegativeBinomialBeta(_BetaPrior):
    """The success probability of negative binomial data.

    y is the number of failures before `successes` successes, each of probability p, and p ~
    Beta(alpha, beta).

    Parameters
    ----------
    prior : Beta
        The prior of p.
    successes : float
        The known number of successes. It is positive, and need not be an integer.
    statistics : optional
        The sufficient statistics, set by `update` and `merge`.

    Examples
    --------
    >>> import conjucheck as cc
    >>> prior = cc.Beta(alpha=2, beta=3)
    >>> form = cc.analytic.NegativeBinomialBeta(prior=prior, successes=4)
    >>> print(form.update([1, 6]).posterior)
    Beta(alpha 10, beta 10)
    """

    successes: Positive

    def update(self, y: ArrayLike) -> Self:
        """Return a copy that includes the observations `y`.

        Parameters
        ----------
        y : array_like
            Failure counts.

        Returns
        -------
        NegativeBinomialBeta
            The updated closed form.
        """
        y = column(inputs.validate_counts, y)
        # The likelihood counts only the orderings of the trials that end in a success.
        log_ordering_fraction = -np.log1p(y / self.successes).sum()
        count_matrix = np.stack([np.full(len(y), self.successes), y]).T
        return self._after(MultinomialStatistics.from_data(count_matrix, log_ordering_fraction))

    def predictive(self) -> BetaNegativeBinomial:
        """Return the posterior predictive distribution of the next observation."""
        return BetaNegativeBinomial(successes=self.successes, **self._compute_beta_parameters())


class GeometricBeta(_BetaPrior):
    """The success probability of geometric data.

    y = 1, 2, ... is the number of trials up to and including the first success, and p ~ Beta(alpha,
    beta).

    Parameters
    ----------
    prior : Beta
        The prior of p.
    statistics : optional
        The sufficient statistics, set by `update` and `merge`.

    Examples
    --------
    >>> import conjucheck as cc
    >>> prior = cc.Beta(alpha=2, beta=3)
    >>> form = cc.analytic.GeometricBeta(prior=prior)
    >>> print(form.update([1, 4]).posterior)
    Beta(alpha 4, beta 6)
    """

    def update(self, y: ArrayLike) -> Self:
        """Return a copy that includes the observations `y`.

        Parameters
        ----------
        y : array_like
            Trial counts, each at least 1.

        Returns
        -------
        GeometricBeta
            The updated closed form.
        """
        y = column(inputs.validate_counts, y)
        inputs.require_valid_entries(
            "y", y, y >= 1, "be at least 1 (it counts the trials including the success)"
        )
        return self._after(
            MultinomialStatistics.from_sequence_counts(np.array([len(y), (y - 1).sum()]))
        )

    def predictive(self) -> BetaNegativeBinomial:
        """Return the posterior predictive distribution of the next observation."""
        return BetaNegativeBinomial(successes=1, shift=1, **self._compute_beta_parameters())


@dataclass(frozen=True, eq=False, kw_only=True)
class HypergeometricBetaBinomial(_BetaPrior):
    """The number of marked items in a finite population.

    y is the number of marked items among `trials` items sampled without replacement. Each sample is
    drawn from the items that remain after the previous samples.

    Parameters
    ----------
    prior : BetaBinomial
        The prior of the number of marked items. Its `trials` is the population size.
    statistics : optional
        The sufficient statistics, set by `update` and `merge`.

    Examples
    --------
    >>> import conjucheck as cc
    >>> prior = cc.BetaBinomial(trials=60, alpha=2, beta=3)
    >>> form = cc.analytic.HypergeometricBetaBinomial(prior=prior)
    >>> print(form.update(4, trials=10).posterior)
    BetaBinomial(trials 50, alpha 6, beta 9, shift 4)
    """

    prior_type = BetaBinomial

    def __post_init__(self) -> None:
        super().__post_init__()
        inputs.require_valid_entries(
            "the prior's shift", self.prior.shift, self.prior.shift == 0, "be 0"
        )
        sampled_count, population = np.sum(self.statistics.counts), self.prior.trials
        requirement = f"not exceed the population size of {population:.0f}"
        inputs.require_valid_entries(
            "the sum of trials", sampled_count, sampled_count <= population, requirement
        )

    @property
    def _remaining_count(self) -> np.ndarray:
        return self.prior.trials - np.sum(self.statistics.counts)

    def update(self, y: ArrayLike, trials: ArrayLike) -> Self:
        """Return a copy that includes the observations `y`.

        Parameters
        ----------
        y : array_like
            The number of marked items in each sample.
        trials : array_like
            The sample size: a scalar, or one value per observation.

        Returns
        -------
        HypergeometricBetaBinomial
            The updated closed form.
        """
        return self._after(_compute_binomial_statistics(y, trials))

    @property
    def posterior(self) -> BetaBinomial:
        """The posterior of the total number of marked items, sampled and remaining."""
        marked_count = np.broadcast_to(self.statistics.counts, 2)[0]
        return BetaBinomial(
            trials=self._remaining_count, shift=marked_count, **self._compute_beta_parameters()
        )

    def predictive(self, trials: ArrayLike = 1) -> BetaBinomial:
        """Return the posterior predictive distribution of the next observation.

        Parameters
        ----------
        trials : array_like, default 1
            The size of the next sample, at most the number of remaining items.

        Returns
        -------
        BetaBinomial
            The distribution of the number of marked items in that sample.
        """
        trials = inputs.validate_counts("trials", trials)
        requirement = f"not exceed the {self._remaining_count:.0f} remaining items"
        inputs.require_valid_entries("trials", trials, trials <= self._remaining_count, requirement)
        return BetaBinomial(trials=trials, **self._compute_beta_parameters())

    def log_predictive(self, y: ArrayLike, trials: ArrayLike) -> float:
        """Return the joint log mass of future samples `y` of sizes `trials`."""
        remaining_population = HypergeometricBetaBinomial(
            prior=self.predictive(self._remaining_count)
        )
        return remaining_population.update(y, trials)._compute_log_evidence()
