"""The multivariate normal, multivariate Student-t and normal-inverse-gamma distributions.

Every covariance parameter also accepts a `CovarianceFactor`, in which case the matrix is computed
lazily.
"""

from abc import abstractmethod
from dataclasses import InitVar, dataclass
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from conjucheck.analytic import inputs
from conjucheck.analytic.distributions.base import Distribution, Joint, Marginals, Space, Univariate
from conjucheck.analytic.distributions.continuous import InverseGamma, Normal, StudentT
from conjucheck.analytic.distributions.covariance_factor import (
    COVARIANCE_FIELD,
    SOURCE_FACTOR_FIELD,
    CovarianceFactor,
    convert_to_factor,
)
from conjucheck.analytic.distributions.matrices import compute_squared_norm, replace_diagonal
from conjucheck.analytic.distributions.transformed import RootInverseGamma
from conjucheck.analytic.special import LOG_2PI, compute_log_gamma_ratio
from conjucheck.errors import InputError

_SCALAR_OR_MATRIX_COV_FIELD: Any = property(
    lambda self: self.factor.cov if self.mean.ndim else self.factor.cov.reshape(())
)


@dataclass(frozen=True, eq=False, init=False, kw_only=True)
class MultivariateNormal(Distribution):
    """Multivariate normal distribution N(mean, cov).

    Exactly one of `cov` and `precision` is required. Both are available as attributes.

    Parameters
    ----------
    mean : array_like of shape (D,)
        Mean vector.
    cov : array_like of shape (D, D), optional
        Symmetric positive definite covariance matrix.
    precision : array_like of shape (D, D), optional
        Symmetric positive definite precision matrix, which is the inverse of `cov`.
    _source_factor : CovarianceFactor, optional
        Internal. `dataclasses.replace` passes the existing triangular factor through it.

    Examples
    --------
    >>> import conjucheck as cc
    >>> print(cc.MultivariateNormal(mean=[0, 1], precision=[[4, 0], [0, 1]]).sd)
    [0.5 1. ]
    """

    mean: np.ndarray
    cov: np.ndarray = COVARIANCE_FIELD
    _source_factor: InitVar[CovarianceFactor | None] = SOURCE_FACTOR_FIELD

    def __init__(
        self,
        *,
        mean: ArrayLike,
        cov: ArrayLike | CovarianceFactor | None = None,
        precision: ArrayLike | None = None,
        _source_factor: CovarianceFactor | None = None,
    ) -> None:
        if (mean := inputs.finite("mean", mean)).ndim == 2:
            raise InputError(
                f"mean must be a vector, but its shape is {mean.shape}. For the independent rows "
                "of a conditional, return a list with one MultivariateNormal for each row."
            )
        mean = _validate_vector("mean", mean)
        if precision is not None and (
            cov is None or (_source_factor is not None and cov is _source_factor.cov)
        ):
            factor = CovarianceFactor.from_precision("precision", precision, len(mean))
        elif precision is None and cov is not None:
            factor = convert_to_factor("cov", cov, len(mean), _source_factor)
        else:
            raise InputError(
                "MultivariateNormal requires exactly one of `cov` and `precision`; "
                f"got {'neither' if cov is None else 'both'}."
            )
        self.factor: CovarianceFactor
        vars(self).update(mean=mean, factor=factor)

    @property
    def value_shape(self) -> tuple[int, ...]:
        return self.mean.shape

    @property
    def dimension(self) -> int:
        return len(self.mean)

    @property
    def precision(self) -> np.ndarray:
        return self.factor.precision

    @cached_property
    def var(self) -> np.ndarray:  # type: ignore[override]
        return np.diag(self.cov)

    def logpdf(self, x: ArrayLike) -> np.ndarray:
        squared_distance = compute_squared_norm(self.to_scores(x))
        return -(squared_distance + self.factor.log_det + self.dimension * LOG_2PI) / 2

    def marginals(self) -> Marginals:
        return [(np.arange(self.dimension), Normal(mean=self.mean, sd=self.sd))]

    def to_scores(self, x: ArrayLike, seed: object = None) -> np.ndarray:
        return self.factor.whiten_vectors(np.asarray(x) - self.mean)

    def from_scores(self, z: ArrayLike) -> np.ndarray:
        return self.mean + self.factor.colour_vectors(np.asarray(z))


@dataclass(frozen=True, eq=False, init=False, kw_only=True)
class MultivariateStudentT(Distribution):
    """Multivariate Student-t distribution: X = loc + N(0, scale) / sqrt(chi2(df) / df).

    Parameters
    ----------
    df : float
        Degrees of freedom, > 0.
    loc : array_like of shape (D,)
        Location vector.
    scale : array_like of shape (D, D)
        Symmetric positive definite scale matrix. The covariance is scale df / (df - 2) for df >
        2.
    _source_factor : CovarianceFactor, optional
        Internal. `dataclasses.replace` passes the existing triangular factor through it.

    Examples
    --------
    >>> import conjucheck as cc
    >>> print(cc.MultivariateStudentT(df=4, loc=[0, 1], scale=[[1, 0], [0, 4]]).var)
    [2. 8.]
    """

    df: np.ndarray
    loc: np.ndarray
    scale: np.ndarray = COVARIANCE_FIELD
    _source_factor: InitVar[CovarianceFactor | None] = SOURCE_FACTOR_FIELD

    def __init__(
        self,
        *,
        df: ArrayLike,
        loc: ArrayLike,
        scale: ArrayLike | CovarianceFactor,
        _source_factor: CovarianceFactor | None = None,
    ) -> None:
        loc = _validate_vector("loc", loc)
        self.factor: CovarianceFactor
        vars(self).update(
            df=inputs.validate_positive("df", df, 0),
            loc=loc,
            factor=convert_to_factor("scale", scale, len(loc), _source_factor),
        )

    @property
    def value_shape(self) -> tuple[int, ...]:
        return self.loc.shape

    @property
    def dimension(self) -> int:
        return len(self.loc)

    @cached_property
    def mean(self) -> np.ndarray:  # type: ignore[override]
        return self._entry_marginals.mean

    @cached_property
    def var(self) -> np.ndarray:  # type: ignore[override]
        return self._entry_marginals.var

    @cached_property
    def cov(self) -> np.ndarray:  # type: ignore[override]
        variance_factor = self.df / (self.df - 2) if self.df > 2 else np.nan
        return replace_diagonal(self.scale * variance_factor, self.var)

    def logpdf(self, x: ArrayLike) -> np.ndarray:
        half_df, half_dimension = self.df / 2, self.dimension / 2
        squared_distance = compute_squared_norm(
            self.factor.whiten_vectors(np.asarray(x) - self.loc)
        )
        log_normalizer = compute_log_gamma_ratio(half_df, half_dimension) - half_dimension * LOG_2PI
        log_normalizer = log_normalizer - self.factor.log_det / 2
        return log_normalizer - (half_df + half_dimension) * np.log1p(squared_distance / self.df)

    def marginals(self) -> Marginals:
        return [(np.arange(self.dimension), self._entry_marginals)]

    def to_scores(self, x: ArrayLike, seed: object = None) -> np.ndarray:
        # The direction of a whitened value is uniform, so only its squared norm is transformed,
        # from a scaled F distribution to a chi-squared distribution.
        half_df, half_dimension = self.df / 2, self.dimension / 2
        whitened_values = self.factor.whiten_vectors(np.asarray(x) - self.loc)
        squared_distance = compute_squared_norm(whitened_values)
        lower_tail = special.betainc(
            half_dimension, half_df, squared_distance / (squared_distance + self.df)
        )
        upper_tail = special.betainc(
            half_df, half_dimension, self.df / (squared_distance + self.df)
        )
        half_chi2 = np.where(
            lower_tail < upper_tail,
            special.gammaincinv(half_dimension, lower_tail),
            special.gammainccinv(half_dimension, upper_tail),
        )
        return _rescale_vectors(whitened_values, squared_distance, 2 * half_chi2)

    def from_scores(self, z: ArrayLike) -> np.ndarray:
        half_df, half_dimension = self.df / 2, self.dimension / 2
        z = np.asarray(z)
        chi2 = compute_squared_norm(z)
        lower_tail, upper_tail = (
            special.gammainc(half_dimension, chi2 / 2),
            special.gammaincc(half_dimension, chi2 / 2),
        )
        lower_quantile = special.betaincinv(half_dimension, half_df, lower_tail)
        upper_quantile = special.betaincinv(half_df, half_dimension, upper_tail)
        with np.errstate(divide="ignore"):
            odds = np.where(
                lower_tail < upper_tail,
                lower_quantile / (1 - lower_quantile),
                (1 - upper_quantile) / upper_quantile,
            )
        return self.loc + self.factor.colour_vectors(_rescale_vectors(z, chi2, self.df * odds))

    @cached_property
    def _entry_marginals(self) -> StudentT:
        return StudentT(df=self.df, loc=self.loc, scale=np.sqrt(np.diag(self.scale)))


@dataclass(frozen=True, eq=False, init=False, kw_only=True)
class NormalGivenNoise(Joint):
    """A joint distribution of coefficients and a noise parameter.

    variance ~ InverseGamma(shape, scale) and coefficients | variance ~ N(mean, variance * cov).
    A subclass defines the noise parameter as a function of the variance. Either `mean` is a vector
    and `cov` a matrix, or both are scalars.
    """

    mean: np.ndarray
    cov: np.ndarray = _SCALAR_OR_MATRIX_COV_FIELD
    shape: np.ndarray
    scale: np.ndarray
    _source_factor: InitVar[CovarianceFactor | None] = SOURCE_FACTOR_FIELD

    def __init__(
        self,
        *,
        mean: ArrayLike,
        cov: ArrayLike | CovarianceFactor,
        shape: ArrayLike,
        scale: ArrayLike,
        _source_factor: CovarianceFactor | None = None,
    ) -> None:
        mean = inputs.finite("mean", mean).copy()
        if mean.ndim:
            factor = convert_to_factor(
                "cov", cov, len(_validate_vector("mean", mean)), _source_factor
            )
        elif isinstance(cov, CovarianceFactor):
            factor = convert_to_factor("cov", cov, 1, None)
        else:
            factor = CovarianceFactor(
                np.sqrt(inputs.validate_positive("cov", cov, 0)).reshape(1, 1)
            )
        self.factor: CovarianceFactor
        vars(self).update(
            mean=mean,
            factor=factor,
            shape=inputs.validate_positive("shape", shape, 0),
            scale=inputs.validate_positive("scale", scale, 0),
        )

    @abstractmethod
    def _build_noise_distribution(self, shape: np.ndarray, scale: np.ndarray) -> Univariate: ...

    @abstractmethod
    def _convert_noise_to_sd(self, noise: np.ndarray) -> np.ndarray: ...

    @cached_property
    def noise(self) -> Univariate:
        """The marginal distribution of the noise parameter."""
        return self._build_noise_distribution(self.shape, self.scale)

    @cached_property
    def coefficients(self) -> MultivariateStudentT:
        """The marginal distribution of the coefficients, as a vector."""
        scale = self.factor.scale_sd(float(np.sqrt(self.scale / self.shape)))
        return MultivariateStudentT(df=2 * self.shape, loc=self.mean.ravel(), scale=scale)

    @property
    def value_shapes(self) -> tuple[tuple[int, ...], ...]:
        return self.mean.shape, ()

    @property
    def spaces(self) -> tuple[Space, ...]:
        return "free", "free"

    @property
    def dimension(self) -> int:
        return self.mean.size + 1

    @cached_property
    def flat_mean(self) -> np.ndarray:  # type: ignore[override]
        return np.append(self.coefficients.mean, self.noise.mean)

    @cached_property
    def flat_cov(self) -> np.ndarray:  # type: ignore[override]
        variances = np.append(self.coefficients.var, self.noise.var)
        # The cross-covariance is zero because E[coefficients | noise] is constant.
        cov = np.full((self.dimension,) * 2, 0.0 if np.isfinite(variances).all() else np.nan)
        cov[:-1, :-1] = self.coefficients.cov
        return replace_diagonal(cov, variances)

    def logpdf(self, *parts: ArrayLike) -> np.ndarray:
        coefficients, noise = map(np.asarray, parts)
        is_outside = noise <= 0
        sd = self._convert_noise_to_sd(np.where(is_outside, 1.0, noise))
        squared_distance = compute_squared_norm(self._whiten_coefficients(coefficients, sd))
        log_det = self.factor.log_det + self.mean.size * (2 * np.log(sd) + LOG_2PI)
        return np.where(
            is_outside, -np.inf, self.noise.logpdf(noise) - (squared_distance + log_det) / 2
        )

    def marginals(self) -> Marginals:
        noise = self._build_noise_distribution(self.shape[None], self.scale[None])
        return [*self.coefficients.marginals(), (np.array([self.mean.size]), noise)]

    def to_scores(self, *parts: ArrayLike) -> np.ndarray:
        coefficients, noise = map(np.asarray, parts)
        whitened_values = self._whiten_coefficients(coefficients, self._convert_noise_to_sd(noise))
        return np.concatenate([whitened_values, self.noise.to_scores(noise)], axis=-1)

    def from_scores(self, z: ArrayLike) -> tuple[np.ndarray, ...]:
        z = np.asarray(z)
        noise = self.noise.from_scores(z[..., -1:])
        offsets = (
            self.factor.colour_vectors(z[..., :-1]) * self._convert_noise_to_sd(noise)[..., None]
        )
        return self.mean + offsets.reshape(z.shape[:-1] + self.mean.shape), noise

    def _whiten_coefficients(self, coefficients: np.ndarray, sd: np.ndarray) -> np.ndarray:
        offsets = np.asarray(coefficients - self.mean)
        return (
            self.factor.whiten_vectors(offsets if self.mean.ndim else offsets[..., None])
            / sd[..., None]
        )


class NormalInverseGamma(NormalGivenNoise):
    """Normal-inverse-gamma distribution of the pair (coefficients, variance).

    variance ~ InverseGamma(shape, scale) and coefficients | variance ~ N(mean, variance * cov).

    Parameters
    ----------
    mean : float or array_like of shape (D,)
        Mean of the coefficients.
    cov : float or array_like of shape (D, D)
        Conditional covariance of the coefficients divided by the variance. It is a positive
        scalar if `mean` is a scalar, and otherwise a symmetric positive definite matrix.
    shape : float
        Shape of the distribution of the variance, > 0.
    scale : float
        Scale of the distribution of the variance, > 0.
    _source_factor : CovarianceFactor, optional
        Internal. `dataclasses.replace` passes the existing triangular factor through it.

    Attributes
    ----------
    coefficients : MultivariateStudentT
        Marginal distribution of the coefficients.
    noise : InverseGamma
        Marginal distribution of the variance.

    Examples
    --------
    >>> import conjucheck as cc
    >>> joint = cc.NormalInverseGamma(mean=1, cov=0.5, shape=3, scale=4)
    >>> print(joint.flat_mean, joint.noise)
    [1. 2.] InverseGamma(shape 3, scale 4)
    """

    display_suffixes: ClassVar = {"cov": " * variance"}

    def _build_noise_distribution(self, shape: np.ndarray, scale: np.ndarray) -> Univariate:
        return InverseGamma(shape=shape, scale=scale)

    def _convert_noise_to_sd(self, noise: np.ndarray) -> np.ndarray:
        return np.sqrt(noise)


class NormalRootInverseGamma(NormalGivenNoise):
    """Distribution of (coefficients, sigma), for normal-inverse-gamma (coefficients, sigma^2).

    sigma^2 ~ InverseGamma(shape, scale) and coefficients | sigma ~ N(mean, sigma^2 cov).

    Parameters
    ----------
    mean : float or array_like of shape (D,)
        Mean of the coefficients.
    cov : float or array_like of shape (D, D)
        Conditional covariance of the coefficients divided by sigma^2. It is a positive scalar
        if `mean` is a scalar, and otherwise a symmetric positive definite matrix.
    shape : float
        Shape of the distribution of sigma^2, > 0.
    scale : float
        Scale of the distribution of sigma^2, > 0.
    _source_factor : CovarianceFactor, optional
        Internal. `dataclasses.replace` passes the existing triangular factor through it.

    Attributes
    ----------
    coefficients : MultivariateStudentT
        Marginal distribution of the coefficients.
    noise : RootInverseGamma
        Marginal distribution of sigma.

    Examples
    --------
    >>> import conjucheck as cc
    >>> print(cc.NormalRootInverseGamma(mean=1, cov=0.5, shape=3, scale=4).noise)
    RootInverseGamma(shape 3, scale 4)
    """

    display_suffixes: ClassVar = {"cov": " * sigma^2"}

    def _build_noise_distribution(self, shape: np.ndarray, scale: np.ndarray) -> Univariate:
        return RootInverseGamma(shape=shape, scale=scale)

    def _convert_noise_to_sd(self, noise: np.ndarray) -> np.ndarray:
        return noise


def _rescale_vectors(
    vectors: np.ndarray, squared_norm: np.ndarray, target_squared_norm: np.ndarray
) -> np.ndarray:
    return (
        vectors
        * np.sqrt(target_squared_norm / np.where(squared_norm > 0, squared_norm, 1.0))[..., None]
    )


def _validate_vector(name: str, value: ArrayLike) -> np.ndarray:
    vector = inputs.finite(name, value, 1)
    if not vector.size:
        raise InputError(f"{name} must have at least one entry, but it is empty.")
    return vector.copy()
