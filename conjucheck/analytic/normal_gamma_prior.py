"""Closed forms for the mean and variance of normal data.

The reference prior is p(mu, variance) ~ 1 / variance.
"""

from dataclasses import dataclass, field, replace
from decimal import Context, Decimal
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike

from conjucheck.analytic import inputs
from conjucheck.analytic.closed_form import ClosedForm, column
from conjucheck.analytic.distributions import LogStudentT, NormalGamma
from conjucheck.analytic.distributions.gaussian import NormalInverseGamma
from conjucheck.analytic.gamma_prior import build_student_predictive
from conjucheck.analytic.special import LOG_2PI, compute_log_gamma_integral, compute_log_ratio
from conjucheck.analytic.sufficient import NormalStatistics


@dataclass(frozen=True, eq=False, kw_only=True)
class NormalMeanPrecision(ClosedForm):
    """The mean and precision of normal data.

    y ~ Normal(mu, variance 1 / tau), (mu, tau) ~ NormalGamma(mean, kappa, shape, rate).

    Parameters
    ----------
    prior : NormalGamma or "reference"
        The prior of (mu, tau).
    statistics : optional
        The sufficient statistics, set by `update` and `merge`.

    Examples
    --------
    >>> import conjucheck as cc
    >>> prior = cc.NormalGamma(mean=0, kappa=1, shape=2, rate=1)
    >>> form = cc.analytic.NormalMeanPrecision(prior=prior)
    >>> print(form.update([1.0, 2.0, 5.0]).posterior)
    NormalGamma(mean 2, kappa 4, shape 3.5, rate 8)
    """

    prior_type: ClassVar[type] = NormalGamma
    has_reference = True
    statistics: NormalStatistics = field(default_factory=NormalStatistics)

    def update(self, y: ArrayLike) -> Self:
        """Return a copy that includes the observations `y`.

        Parameters
        ----------
        y : array_like
            Finite values.

        Returns
        -------
        NormalMeanPrecision
            The updated closed form.
        """
        return self._after(NormalStatistics.from_data(column(inputs.finite, y)))

    def _convert_prior(self) -> NormalGamma:
        """Return the prior in the normal-gamma parameterisation."""
        return self.prior

    def _pool_statistics(self) -> NormalStatistics:
        """Return the statistics of the data plus `kappa` pseudo-observations at the prior mean."""
        prior = self._convert_prior()
        return NormalStatistics(count=prior.kappa, origin=prior.mean) + self.statistics

    def _compute_posterior(self) -> NormalGamma:
        n = self.statistics.count
        if self.is_improper:
            actual = f"all {n:g} equal {self.statistics.mean:g}" if n > 1 else f"y has length {n:g}"
            self._require_proper(self.statistics.scatter > 0, f"two distinct values, but {actual}")
            shape, rate, pooled = -0.5, 0.0, self.statistics
        else:
            prior = self._convert_prior()
            shape, rate, pooled = prior.shape, prior.rate, self._pool_statistics()
        return NormalGamma(
            mean=pooled.mean,
            kappa=pooled.count,
            shape=shape + n / 2,
            rate=rate + pooled.scatter / 2,
        )

    @property
    def posterior(self) -> Any:
        return self._compute_posterior()

    def predictive(self, size: int | None = None) -> Any:
        """Return the posterior predictive distribution of future observations.

        Parameters
        ----------
        size : int, optional
            The number of future observations. By default, one scalar observation.

        Returns
        -------
        StudentT or MultivariateStudentT
            The distribution of one observation, or the joint distribution of `size` observations.
        """
        posterior = self._compute_posterior()
        noise_variance = posterior.rate / posterior.shape
        return build_student_predictive(
            2 * posterior.shape,
            posterior.mean,
            noise_variance,
            noise_variance / posterior.kappa,
            size,
        )

    def _compute_log_evidence(self) -> float:
        n, prior = self.statistics.count, self._convert_prior()
        log_integral = compute_log_gamma_integral(
            prior.shape, prior.rate, n / 2, self._pool_statistics().scatter / 2
        )
        return (
            self.statistics.log_base + log_integral - (n * LOG_2PI + np.log1p(n / prior.kappa)) / 2
        )


class NormalMeanVariance(NormalMeanPrecision):
    """The mean and variance of normal data.

    y ~ Normal(mu, variance), (mu, variance) ~ NormalInverseGamma(mean, cov, shape, scale).

    Parameters
    ----------
    prior : NormalInverseGamma or "reference"
        The prior of (mu, variance). Its `cov` is 1 / kappa: the variance of mu, in units of
        `variance`.
    statistics : optional
        The sufficient statistics, set by `update` and `merge`.

    Examples
    --------
    >>> import conjucheck as cc
    >>> prior = cc.NormalInverseGamma(mean=0, cov=1, shape=2, scale=1)
    >>> form = cc.analytic.NormalMeanVariance(prior=prior)
    >>> print(form.update([1.0, 2.0, 5.0]).posterior)
    NormalInverseGamma(mean 2, cov 0.25 * variance, shape 3.5, scale 8)
    """

    prior_type = NormalInverseGamma

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.is_improper:
            inputs.validate_real("the prior's mean", self.prior.mean, 0)

    def _convert_prior(self) -> NormalGamma:
        prior = self.prior
        return NormalGamma(
            mean=prior.mean, kappa=1 / prior.cov, shape=prior.shape, rate=prior.scale
        )

    @property
    def posterior(self) -> NormalInverseGamma:
        posterior = self._compute_posterior()
        return NormalInverseGamma(
            mean=posterior.mean,
            cov=1 / posterior.kappa,
            shape=posterior.shape,
            scale=posterior.rate,
        )


class LogNormalMeanVariance(NormalMeanVariance):
    """The log-scale mean and variance of log-normal data.

    log y ~ Normal(mu, variance), (mu, variance) ~ NormalInverseGamma(mean, cov, shape, scale).

    Parameters
    ----------
    prior : NormalInverseGamma or "reference"
        The prior of (mu, variance). Its `cov` is 1 / kappa: the variance of mu, in units of
        `variance`.
    statistics : optional
        The sufficient statistics, set by `update` and `merge`.

    Examples
    --------
    >>> import conjucheck as cc
    >>> prior = cc.NormalInverseGamma(mean=0, cov=1, shape=2, scale=1)
    >>> form = cc.analytic.LogNormalMeanVariance(prior=prior)
    >>> print(form.update([1.0, 2.0, 5.0]).posterior)
    NormalInverseGamma(mean 0.575646, cov 0.25 * variance, shape 3.5, scale 1.87263)
    """

    def update(self, y: ArrayLike) -> Self:
        """Return a copy that includes the observations `y`.

        Parameters
        ----------
        y : array_like
            Positive values.

        Returns
        -------
        LogNormalMeanVariance
            The updated closed form.
        """
        y = column(inputs.validate_positive, y)
        if not len(y):
            return self
        # Logarithms of values near 1e8 agree in most digits, so compute them relative to log y[0].
        relative_statistics = NormalStatistics.from_data(compute_log_ratio(y, y[0]))
        origin, context = float(np.log(y[0])), Context(prec=40)
        rounding_error = float(context.subtract(context.ln(Decimal(y[0])), Decimal(origin)))
        log_statistics = replace(
            relative_statistics, origin=origin, offset=relative_statistics.mean + rounding_error
        )
        return self._after(
            replace(log_statistics, log_base=-log_statistics.count * log_statistics.mean)
        )

    def predictive(self) -> LogStudentT:  # type: ignore[override]
        """Return the posterior predictive distribution of the next observation."""
        log_scale_predictive = super().predictive()
        return LogStudentT(
            df=log_scale_predictive.df,
            loc=log_scale_predictive.loc,
            scale=log_scale_predictive.scale,
        )
