"""Closed forms for a rate with a gamma prior, or a scale with an inverse gamma prior.

Both use the same computation: if t ~ Gamma(shape, rate b), then 1 / t ~ InverseGamma(shape, scale
b). The reference prior is p(t) ~ 1 / t, except for Poisson counts, where it is 1 / sqrt(t).
"""

from dataclasses import dataclass, field
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from conjucheck.analytic import inputs
from conjucheck.analytic.closed_form import ClosedForm, column, validate_size
from conjucheck.analytic.distributions import (
    BetaPrime,
    Burr,
    Gamma,
    InverseGamma,
    LogLomax,
    Lomax,
    NegativeBinomial,
    NegativeMultinomial,
    StudentT,
)
from conjucheck.analytic.distributions.gaussian import MultivariateStudentT
from conjucheck.analytic.distributions.parametric import Positive, Real
from conjucheck.analytic.special import LOG_2PI, compute_log_gamma_integral, compute_log_ratio
from conjucheck.analytic.sufficient import PoissonStatistics, Sums


@dataclass(frozen=True, eq=False, kw_only=True)
class PoissonGamma(ClosedForm):
    """The rate of Poisson counts.

    y ~ Poisson(rate exposure), rate ~ Gamma(shape, rate).

    Parameters
    ----------
    prior : Gamma or "reference"
        The prior of the rate.
    statistics : optional
        The sufficient statistics, set by `update` and `merge`.

    Examples
    --------
    >>> import conjucheck as cc
    >>> prior = cc.Gamma(shape=3, rate=2)
    >>> form = cc.analytic.PoissonGamma(prior=prior)
    >>> print(form.update([3, 0, 7], exposure=[1.5, 0.5, 3.0]).posterior)
    Gamma(shape 13, rate 7)
    """

    prior_type = Gamma
    has_reference = True
    statistics: PoissonStatistics = field(default_factory=PoissonStatistics)

    def update(self, y: ArrayLike, exposure: ArrayLike = 1) -> Self:
        """Return a copy that includes the observations `y`.

        Parameters
        ----------
        y : array_like
            Event counts.
        exposure : array_like, default 1
            The exposure: a positive scalar, or one value per observation.

        Returns
        -------
        PoissonGamma
            The updated closed form.
        """
        y = column(inputs.validate_counts, y)
        exposure = inputs.broadcast_to_observations(
            "exposure", inputs.validate_positive("exposure", exposure), len(y)
        )
        return self._after(PoissonStatistics.from_data(y, exposure))

    @property
    def posterior(self) -> Gamma:
        self._require_proper(
            self.statistics.exposure > 0, "at least one observation, but y is empty"
        )
        shape, rate = (0.5, 0.0) if self.is_improper else (self.prior.shape, self.prior.rate)
        return Gamma(shape=shape + self.statistics.count, rate=rate + self.statistics.exposure)

    def predictive(self, exposure: ArrayLike = 1) -> NegativeBinomial | NegativeMultinomial:
        """Return the posterior predictive distribution of future observations.

        Parameters
        ----------
        exposure : array_like, default 1
            The exposure of each future count.

        Returns
        -------
        NegativeBinomial or NegativeMultinomial
            The distribution of one count, or the joint distribution of one count per exposure.
        """
        rate = self.posterior
        mean = rate.mean * inputs.validate_positive("exposure", exposure)
        return (NegativeMultinomial if mean.ndim else NegativeBinomial)(mean=mean, shape=rate.shape)

    def _compute_log_evidence(self) -> ArrayLike:
        if not self.statistics.exposure:
            return 0.0
        total_distribution = NegativeBinomial(
            mean=self.prior.mean * self.statistics.exposure, shape=self.prior.shape
        )
        return total_distribution.logpdf(self.statistics.count) + self.statistics.log_conditional


@dataclass(frozen=True, eq=False, kw_only=True)
class _GammaPrior(ClosedForm):
    """The base class for likelihoods proportional to t^count exp(-total t)."""

    prior_type: ClassVar[type] = Gamma
    has_reference = True
    statistics: Sums = field(default_factory=Sums)

    def _get_prior_parameters(self) -> tuple[Any, Any]:
        if self.is_improper:
            return 0.0, 0.0
        return self.prior.shape, self.prior.rate if self.prior_type is Gamma else self.prior.scale

    def _parameters(self) -> tuple[Any, Any]:
        """Return the shape of the posterior, and its rate or scale."""
        count, total = self.statistics.count, self.statistics.total
        requirement = f"a positive shape and rate from the data; got {count:g} and {total:g}"
        self._require_proper(count > 0 and total > 0, requirement)
        shape, rate = self._get_prior_parameters()
        return shape + count, rate + total

    @property
    def posterior(self) -> Gamma | InverseGamma:
        shape, rate = self._parameters()
        if self.prior_type is Gamma:
            return Gamma(shape=shape, rate=rate)
        return InverseGamma(shape=shape, scale=rate)

    def _compute_log_evidence(self) -> float:
        log_integral = compute_log_gamma_integral(
            *self._get_prior_parameters(), self.statistics.count, self.statistics.total
        )
        return self.statistics.log_base + log_integral


def _sum_powers(x: np.ndarray, power: Any) -> float:
    with np.errstate(over="ignore"):  # `Sums` raises InputError on overflow
        return np.sum(x**power)


class ExponentialGamma(_GammaPrior):
    """The rate of exponential lifetimes, optionally right-censored.

    y ~ Exponential(rate), rate ~ Gamma(shape, rate).

    Parameters
    ----------
    prior : Gamma or "reference"
        The prior of the rate.
    statistics : optional
        The sufficient statistics, set by `update` and `merge`.

    Examples
    --------
    >>> import conjucheck as cc
    >>> prior = cc.Gamma(shape=3, rate=2)
    >>> form = cc.analytic.ExponentialGamma(prior=prior)
    >>> print(form.update([1.5, 4.0], censored=[0, 1]).posterior)
    Gamma(shape 4, rate 7.5)
    """

    def update(self, y: ArrayLike, censored: ArrayLike = False) -> Self:
        """Return a copy that includes the observations `y`.

        Parameters
        ----------
        y : array_like
            Non-negative lifetimes.
        censored : array_like, default False
            True or 1 where the lifetime exceeds `y`: a scalar, or one value per observation.

        Returns
        -------
        ExponentialGamma
            The updated closed form.
        """
        y = column(inputs.validate_non_negative, y)
        censored = inputs.broadcast_to_observations(
            "censored", inputs.validate_indices("censored", censored, 2), len(y)
        )
        return self._after(Sums(count=len(y) - censored.sum(), total=y.sum()))

    def predictive(self) -> Lomax:
        """Return the posterior predictive distribution of an uncensored lifetime."""
        shape, rate = self._parameters()
        return Lomax(shape=shape, scale=rate)


@dataclass(frozen=True, eq=False, kw_only=True)
class GammaGamma(_GammaPrior):
    """The rate of gamma data with a known shape.

    y ~ Gamma(known shape, rate), rate ~ Gamma(shape, rate).

    Parameters
    ----------
    prior : Gamma or "reference"
        The prior of the rate.
    shape : float
        The known shape of the likelihood.
    statistics : optional
        The sufficient statistics, set by `update` and `merge`.

    Examples
    --------
    >>> import conjucheck as cc
    >>> prior = cc.Gamma(shape=3, rate=2)
    >>> form = cc.analytic.GammaGamma(prior=prior, shape=2)
    >>> print(form.update([1.5, 4.0]).posterior)
    Gamma(shape 7, rate 7.5)
    """

    shape: Positive

    def update(self, y: ArrayLike) -> Self:
        """Return a copy that includes the observations `y`.

        Parameters
        ----------
        y : array_like
            Positive values.

        Returns
        -------
        GammaGamma
            The updated closed form.
        """
        y = column(inputs.validate_positive, y)
        log_base = (self.shape - 1) * np.log(y).sum() - len(y) * special.gammaln(self.shape)
        return self._after(Sums(len(y) * self.shape, y.sum(), log_base))

    def predictive(self) -> BetaPrime:
        """Return the posterior predictive distribution of the next observation."""
        shape, rate = self._parameters()
        return BetaPrime(alpha=self.shape, beta=shape, scale=rate)


@dataclass(frozen=True, eq=False, kw_only=True)
class InverseGammaGamma(_GammaPrior):
    """The scale of inverse gamma data with a known shape.

    y ~ InverseGamma(known shape, scale), scale ~ Gamma(shape, rate).

    Parameters
    ----------
    prior : Gamma or "reference"
        The prior of the scale.
    shape : float
        The known shape of the likelihood.
    statistics : optional
        The sufficient statistics, set by `update` and `merge`.

    Examples
    --------
    >>> import conjucheck as cc
    >>> prior = cc.Gamma(shape=3, rate=2)
    >>> form = cc.analytic.InverseGammaGamma(prior=prior, shape=2)
    >>> print(form.update([0.5, 4.0]).posterior)
    Gamma(shape 7, rate 4.25)
    """

    shape: Positive

    def update(self, y: ArrayLike) -> Self:
        """Return a copy that includes the observations `y`.

        Parameters
        ----------
        y : array_like
            Positive values.

        Returns
        -------
        InverseGammaGamma
            The updated closed form.
        """
        y = column(inputs.validate_positive, y)
        log_base = -(self.shape + 1) * np.log(y).sum() - len(y) * special.gammaln(self.shape)
        return self._after(Sums(len(y) * self.shape, _sum_powers(y, -1), log_base))

    def predictive(self) -> BetaPrime:
        """Return the posterior predictive distribution of the next observation."""
        shape, rate = self._parameters()
        return BetaPrime(alpha=shape, beta=self.shape, scale=1 / rate)


@dataclass(frozen=True, eq=False, kw_only=True)
class ParetoGamma(_GammaPrior):
    """The tail index of Pareto data with a known minimum.

    y ~ Pareto(tail index, known minimum), tail index ~ Gamma(shape, rate).

    Parameters
    ----------
    prior : Gamma or "reference"
        The prior of the tail index.
    minimum : float
        The known positive lower bound of the observations.
    statistics : optional
        The sufficient statistics, set by `update` and `merge`.

    Examples
    --------
    >>> import conjucheck as cc
    >>> prior = cc.Gamma(shape=3, rate=2)
    >>> form = cc.analytic.ParetoGamma(prior=prior, minimum=1)
    >>> print(form.update([1.5, 4.0]).posterior)
    Gamma(shape 5, rate 3.79176)
    """

    minimum: Positive

    def update(self, y: ArrayLike) -> Self:
        """Return a copy that includes the observations `y`.

        Parameters
        ----------
        y : array_like
            Values of at least `minimum`.

        Returns
        -------
        ParetoGamma
            The updated closed form.
        """
        y = column(inputs.finite, y)
        inputs.require_valid_entries(
            "y", y, y >= self.minimum, f"be at least the minimum of {self.minimum}"
        )
        return self._after(Sums(len(y), compute_log_ratio(y, self.minimum).sum(), -np.log(y).sum()))

    def predictive(self) -> LogLomax:
        """Return the posterior predictive distribution of the next observation."""
        shape, rate = self._parameters()
        return LogLomax(shape=shape, scale=rate, minimum=self.minimum)


@dataclass(frozen=True, eq=False, kw_only=True)
class NormalPrecision(_GammaPrior):
    """The precision of normal data with a known mean.

    y ~ Normal(known mean, variance 1 / precision), precision ~ Gamma(shape, rate).

    Parameters
    ----------
    prior : Gamma or "reference"
        The prior of the precision.
    mean : float
        The known mean of the observations.
    statistics : optional
        The sufficient statistics, set by `update` and `merge`.

    Examples
    --------
    >>> import conjucheck as cc
    >>> prior = cc.Gamma(shape=3, rate=2)
    >>> form = cc.analytic.NormalPrecision(prior=prior, mean=0)
    >>> print(form.update([1.0, -2.0]).posterior)
    Gamma(shape 4, rate 4.5)
    """

    mean: Real

    def update(self, y: ArrayLike) -> Self:
        """Return a copy that includes the observations `y`.

        Parameters
        ----------
        y : array_like
            Finite values.

        Returns
        -------
        NormalPrecision
            The updated closed form.
        """
        y = column(inputs.finite, y)
        sum_of_squares = _sum_powers(y - self.mean, 2)
        return self._after(Sums(len(y) / 2, sum_of_squares / 2, -len(y) * LOG_2PI / 2))

    def predictive(self, size: int | None = None) -> StudentT | MultivariateStudentT:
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
        shape, rate = self._parameters()
        return build_student_predictive(2 * shape, self.mean, rate / shape, 0.0, size)


class NormalVariance(NormalPrecision):
    """The variance of normal data with a known mean.

    y ~ Normal(known mean, variance), variance ~ InverseGamma(shape, scale).

    Parameters
    ----------
    prior : InverseGamma or "reference"
        The prior of the variance.
    mean : float
        The known mean of the observations.
    statistics : optional
        The sufficient statistics, set by `update` and `merge`.

    Examples
    --------
    >>> import conjucheck as cc
    >>> prior = cc.InverseGamma(shape=3, scale=2)
    >>> form = cc.analytic.NormalVariance(prior=prior, mean=0)
    >>> print(form.update([1.0, -2.0]).posterior)
    InverseGamma(shape 4, scale 4.5)
    """

    prior_type = InverseGamma


def build_student_predictive(
    df: Any, loc: Any, noise_variance: Any, shared_variance: Any, size: int | None
) -> StudentT | MultivariateStudentT:
    """Return the Student-t predictive of one observation, or of `size` observations jointly.

    The scale matrix is `noise_variance` I plus `shared_variance` in every entry.
    """
    if size is None:
        return StudentT(df=df, loc=loc, scale=np.sqrt(noise_variance + shared_variance))
    size = validate_size(size)
    return MultivariateStudentT(
        df=df, loc=np.full(size, loc), scale=noise_variance * np.eye(size) + shared_variance
    )


@dataclass(frozen=True, eq=False, kw_only=True)
class WeibullInverseGamma(_GammaPrior):
    """The scale of Weibull data with a known shape.

    P(Y > y) = exp(-y^shape / theta), theta ~ InverseGamma(shape, scale). theta is the conventional
    Weibull scale raised to the power `shape`.

    Parameters
    ----------
    prior : InverseGamma or "reference"
        The prior of theta.
    shape : float
        The known shape of the likelihood.
    statistics : optional
        The sufficient statistics, set by `update` and `merge`.

    Examples
    --------
    >>> import conjucheck as cc
    >>> prior = cc.InverseGamma(shape=3, scale=2)
    >>> form = cc.analytic.WeibullInverseGamma(prior=prior, shape=2)
    >>> print(form.update([1.0, 3.0]).posterior)
    InverseGamma(shape 5, scale 12)
    """

    prior_type = InverseGamma

    shape: Positive

    def update(self, y: ArrayLike) -> Self:
        """Return a copy that includes the observations `y`.

        Parameters
        ----------
        y : array_like
            Positive values.

        Returns
        -------
        WeibullInverseGamma
            The updated closed form.
        """
        y = column(inputs.validate_positive, y)
        log_base = len(y) * np.log(self.shape) + (self.shape - 1) * np.log(y).sum()
        return self._after(Sums(len(y), _sum_powers(y, self.shape), log_base))

    def predictive(self) -> Burr:
        """Return the posterior predictive distribution of the next observation."""
        shape, scale = self._parameters()
        return Burr(shape=shape, power=self.shape, scale=scale ** (1 / self.shape))
