"""Closed forms for the mean of normal data with known variance. The reference prior is flat."""

from dataclasses import dataclass, field
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import linalg

from conjucheck.analytic import inputs
from conjucheck.analytic.closed_form import ClosedForm, column, validate_rows, validate_size
from conjucheck.analytic.distributions import Normal
from conjucheck.analytic.distributions.gaussian import MultivariateNormal
from conjucheck.analytic.distributions.parametric import Positive, Real, set_frozen_attributes
from conjucheck.analytic.special import LOG_2PI
from conjucheck.analytic.sufficient import NormalStatistics

_DATA_REQUIREMENT = "at least one observation, but y is empty"


@dataclass(frozen=True, eq=False, kw_only=True)
class NormalMean(ClosedForm):
    """The mean of normal data with a known standard deviation.

    y ~ Normal(mu, known sd), mu ~ Normal(mean, sd).

    Parameters
    ----------
    prior : Normal or "reference"
        The prior of mu.
    sd : float
        The known standard deviation of the observations.
    statistics : optional
        The sufficient statistics, set by `update` and `merge`.

    Examples
    --------
    >>> import conjucheck as cc
    >>> prior = cc.Normal(mean=0, sd=1)
    >>> form = cc.analytic.NormalMean(prior=prior, sd=1)
    >>> print(form.update([1.0, 2.0, 5.0]).posterior)
    Normal(mean 2, sd 0.5)
    """

    prior_type = Normal
    has_reference = True
    statistics: NormalStatistics = field(default_factory=NormalStatistics)

    sd: Positive

    def update(self, y: ArrayLike) -> Self:
        """Return a copy that includes the observations `y`.

        Parameters
        ----------
        y : array_like
            Finite values.

        Returns
        -------
        NormalMean
            The updated closed form.
        """
        return self._after(NormalStatistics.from_data(column(inputs.finite, y)))

    @property
    def _prior_statistics(self) -> NormalStatistics:
        """The prior, expressed as the statistics of equivalent pseudo-observations."""
        if self.is_improper:
            return NormalStatistics()
        return NormalStatistics(count=(self.sd / self.prior.sd) ** 2, origin=self.prior.mean)

    @property
    def posterior(self) -> Normal:
        self._require_proper(self.statistics.count > 0, _DATA_REQUIREMENT)
        pooled = self._prior_statistics + self.statistics
        return Normal(mean=pooled.mean, sd=self.sd / np.sqrt(pooled.count))

    def predictive(self, size: int | None = None) -> Normal | MultivariateNormal:
        """Return the posterior predictive distribution of future observations.

        Parameters
        ----------
        size : int, optional
            The number of future observations. By default, one scalar observation.

        Returns
        -------
        Normal or MultivariateNormal
            The distribution of one observation, or the joint distribution of `size` observations.
        """
        mu = self.posterior
        if size is None:
            return Normal(mean=mu.mean, sd=np.hypot(mu.sd, self.sd))
        size = validate_size(size)
        cov = self.sd**2 * np.eye(size) + mu.var
        return MultivariateNormal(mean=np.full(size, mu.mean), cov=cov)

    def _compute_log_evidence(self) -> ArrayLike:
        n, prior = self.statistics.count, self._prior_statistics
        scaled_scatter = (prior + self.statistics).scatter / self.sd**2
        return -(scaled_scatter + n * LOG_2PI + np.log1p(n / prior.count)) / 2 - n * np.log(self.sd)


@dataclass(frozen=True, eq=False, kw_only=True)
class MultivariateNormalMean(ClosedForm):
    """The mean of multivariate normal data with a known covariance.

    Each row of y ~ Normal(mu, known cov), mu ~ MultivariateNormal(mean, cov).

    Parameters
    ----------
    prior : MultivariateNormal or "reference"
        The prior of mu.
    cov : array_like of shape (D, D)
        The known covariance of the observations.
    statistics : optional
        The sufficient statistics, set by `update` and `merge`.

    Examples
    --------
    >>> import conjucheck as cc
    >>> form = cc.analytic.MultivariateNormalMean(prior="reference", cov=[[2, 1], [1, 2]])
    >>> print(form.update([[1, 2], [3, 6]]).posterior)
    MultivariateNormal(mean [2, 4], cov [[1, 0.5], [0.5, 1]])
    """

    prior_type = MultivariateNormal
    has_reference = True
    is_multivariate = True
    statistics: NormalStatistics = field(default_factory=NormalStatistics)

    cov: Real

    def __post_init__(self) -> None:
        super().__post_init__()
        inputs.compute_cholesky_factor(
            "cov", self.cov, None if self.is_improper else self.prior.dimension
        )
        set_frozen_attributes(self, cov=inputs.validate_symmetric("cov", self.cov))

    def update(self, y: ArrayLike) -> Self:
        """Return a copy that includes the observations `y`.

        Parameters
        ----------
        y : array_like
            Values of shape (N, D), or (D,) for one observation.

        Returns
        -------
        MultivariateNormalMean
            The updated closed form.
        """
        return self._after(
            NormalStatistics.from_data(validate_rows(inputs.finite, y, len(self.cov)))
        )

    @property
    def posterior(self) -> MultivariateNormal:
        self._require_proper(self.statistics.count > 0, _DATA_REQUIREMENT)
        if not self.statistics.count:
            return self.prior
        sample_mean_cov = self.cov / self.statistics.count
        if self.is_improper:
            return MultivariateNormal(mean=self.statistics.mean, cov=sample_mean_cov)
        # (A^-1 + B^-1)^-1 = A (A + B)^-1 B, which avoids inverting A or B, and cancellation.
        marginal_factor = linalg.cho_factor(self.prior.cov + sample_mean_cov)
        cov = self.prior.cov @ linalg.cho_solve(marginal_factor, sample_mean_cov)
        shrinkage = sample_mean_cov @ linalg.cho_solve(
            marginal_factor, self.statistics.subtract_from_mean(self.prior.mean)
        )
        mean = self.statistics.origin + (self.statistics.offset - shrinkage)
        return MultivariateNormal(mean=mean, cov=(cov + cov.T) / 2)

    def predictive(self) -> MultivariateNormal:
        """Return the posterior predictive distribution of the next observation."""
        mu = self.posterior
        return MultivariateNormal(mean=mu.mean, cov=mu.cov + self.cov)

    def _compute_log_evidence(self) -> ArrayLike:
        n, dimension = self.statistics.count, len(self.cov)
        if not n:
            return 0.0
        # The evidence factorises into the density of the sample mean and a term in the scatter,
        # which does not depend on mu.
        difference_distribution = MultivariateNormal(
            mean=np.zeros(dimension), cov=self.prior.cov + self.cov / n
        )
        factor = linalg.cho_factor(self.cov)
        log_normaliser = dimension * LOG_2PI + 2 * np.log(np.diag(factor[0])).sum()
        scaled_scatter = np.trace(linalg.cho_solve(factor, self.statistics.scatter))
        log_scatter_term = -(scaled_scatter + (n - 1) * log_normaliser + dimension * np.log(n)) / 2
        return (
            difference_distribution.logpdf(self.statistics.subtract_from_mean(self.prior.mean))
            + log_scatter_term
        )
