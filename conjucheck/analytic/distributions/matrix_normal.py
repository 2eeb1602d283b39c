"""Matrix normal distributions whose column covariance is known, random or marginalized."""

from collections.abc import Iterator
from dataclasses import InitVar, dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from conjucheck.analytic import inputs
from conjucheck.analytic.distributions.base import Distribution, Joint, Marginals, Space
from conjucheck.analytic.distributions.continuous import Normal, StudentT
from conjucheck.analytic.distributions.covariance_factor import (
    COVARIANCE_FIELD,
    SOURCE_FACTOR_FIELD,
    CovarianceFactor,
    convert_to_factor,
)
from conjucheck.analytic.distributions.gaussian import MultivariateStudentT
from conjucheck.analytic.distributions.matrices import (
    compute_cholesky_factors,
    compute_log_diagonal,
    join_uncorrelated_covariances,
    replace_diagonal,
    solve_lower_triangular,
)
from conjucheck.analytic.distributions.wishart import InverseWishart
from conjucheck.analytic.special import LOG_2PI


@dataclass(frozen=True, eq=False, kw_only=True)
class MatrixNormal(Distribution):
    """Matrix normal distribution: Cov(W_ij, W_kl) = row_cov_ik column_cov_jl.

    Only the `cov` attribute computes the Kronecker product.
    """

    mean: np.ndarray
    row_cov: np.ndarray
    column_cov: np.ndarray

    def __post_init__(self) -> None:
        row_count, column_count = inputs.finite("mean", self.mean, 2).shape
        self._row_factor: CovarianceFactor
        self._column_factor: CovarianceFactor
        vars(self).update(
            _row_factor=CovarianceFactor.from_covariance("row_cov", self.row_cov, row_count),
            _column_factor=CovarianceFactor.from_covariance(
                "column_cov", self.column_cov, column_count
            ),
        )

    @property
    def value_shape(self) -> tuple[int, ...]:
        return self.mean.shape

    @property
    def dimension(self) -> int:
        return self.mean.size

    @cached_property
    def var(self) -> np.ndarray:  # type: ignore[override]
        return np.outer(np.diag(self.row_cov), np.diag(self.column_cov))

    @cached_property
    def cov(self) -> np.ndarray:  # type: ignore[override]
        return np.kron(self.row_cov, self.column_cov)

    def marginals(self) -> Marginals:
        return Normal(mean=self.mean, sd=self.sd).marginals()

    def logpdf(self, x: ArrayLike) -> np.ndarray:
        log_det = (
            len(self._column_factor) * self._row_factor.log_det
            + len(self._row_factor) * self._column_factor.log_det
        )
        return -((self.to_scores(x) ** 2 + LOG_2PI).sum(axis=-1) + log_det) / 2

    def to_scores(self, x: ArrayLike, seed: object = None) -> np.ndarray:
        whitened_values = self._column_factor.whiten_vectors(
            self._row_factor.whiten_vectors((x - self.mean).mT).mT
        )
        return whitened_values.reshape(*whitened_values.shape[:-2], self.dimension)

    def from_scores(self, z: ArrayLike) -> np.ndarray:
        whitened_values = np.reshape(z, np.shape(z)[:-1] + self.value_shape)
        return (
            self.mean
            + self._row_factor.colour_vectors(
                self._column_factor.colour_vectors(whitened_values).mT
            ).mT
        )


@dataclass(frozen=True, eq=False, init=False, kw_only=True)
class _MatrixParameters:
    """The parameters of `MatrixStudentT` and `MatrixNormalInverseWishart`.

    Sigma ~ InverseWishart(df, scale), and Cov(W_ij, W_kl | Sigma) = row_cov_ik Sigma_jl.
    """

    loc: np.ndarray
    row_cov: np.ndarray = COVARIANCE_FIELD
    df: np.ndarray
    scale: np.ndarray
    _source_factor: InitVar[CovarianceFactor | None] = SOURCE_FACTOR_FIELD

    def __init__(
        self,
        *,
        loc: ArrayLike,
        row_cov: ArrayLike | CovarianceFactor,
        df: ArrayLike,
        scale: ArrayLike,
        _source_factor: CovarianceFactor | None = None,
    ) -> None:
        loc = inputs.finite("loc", loc, 2).copy()
        noise = InverseWishart(df=df, scale=inputs.validate_symmetric("scale", scale, loc.shape[1]))
        self.factor: CovarianceFactor
        self.noise: InverseWishart  # marginal distribution of Sigma
        factor = convert_to_factor("row_cov", row_cov, len(loc), _source_factor)
        vars(self).update(loc=loc, df=noise.df, scale=noise.scale, noise=noise, factor=factor)

    def _whiten_rows(self, x: ArrayLike) -> np.ndarray:
        """Transform `x` to rows that are independent N(0, Sigma), conditional on Sigma."""
        return self.factor.whiten_vectors((x - self.loc).mT).mT

    def _colour_rows(self, rows: np.ndarray) -> np.ndarray:
        return self.loc + self.factor.colour_vectors(rows.mT).mT


class MatrixStudentT(_MatrixParameters, Distribution):
    """Matrix Student-t distribution: the marginal of W in `MatrixNormalInverseWishart`.

    Sigma ~ InverseWishart(df, scale). Conditional on Sigma, W is normal with mean `loc` and
    Cov(W_ij, W_kl) = row_cov_ik Sigma_jl. Each entry of W is Student-t with df - D + 1 degrees
    of freedom.

    Parameters
    ----------
    loc : array_like of shape (N, D)
        Location of W.
    row_cov : array_like of shape (N, N)
        Symmetric positive definite covariance between the rows of W.
    df : float
        Degrees of freedom of the distribution of Sigma, > D - 1.
    scale : array_like of shape (D, D)
        Symmetric positive definite scale matrix of the distribution of Sigma.
    _source_factor : CovarianceFactor, optional
        Internal. `dataclasses.replace` passes the existing triangular factor through it.

    Examples
    --------
    >>> import conjucheck as cc
    >>> scale = [[4, 0], [0, 16]]
    >>> print(cc.MatrixStudentT(loc=[[0, 1]], row_cov=[[1]], df=5, scale=scale).var)
    [[2. 8.]]
    """

    @property
    def value_shape(self) -> tuple[int, ...]:
        return self.loc.shape

    @property
    def dimension(self) -> int:
        return self.loc.size

    @cached_property
    def entry_marginals(self) -> StudentT:
        """The marginal distribution of each entry."""
        variances = np.outer(np.diag(self.row_cov), np.diag(self.scale))
        return StudentT(df=self._entry_df, loc=self.loc, scale=np.sqrt(variances / self._entry_df))

    @cached_property
    def mean(self) -> np.ndarray:  # type: ignore[override]
        return self.entry_marginals.mean

    @cached_property
    def var(self) -> np.ndarray:  # type: ignore[override]
        return self.entry_marginals.var

    @cached_property
    def cov(self) -> np.ndarray:  # type: ignore[override]
        denominator = self._entry_df - 2 if self._entry_df > 2 else np.nan
        return replace_diagonal(np.kron(self.row_cov, self.scale) / denominator, self.var.ravel())

    def marginals(self) -> Marginals:
        return self.entry_marginals.marginals()

    def logpdf(self, x: ArrayLike) -> np.ndarray:
        terms = [
            standard_t.logpdf(whitened_values) - compute_log_diagonal(factor).sum(axis=-1)
            for standard_t, factor, whitened_values in self._iterate_row_conditionals(x)
        ]
        return np.sum(terms, axis=0) - len(self.scale) * self.factor.log_det / 2

    def to_scores(self, x: ArrayLike, seed: object = None) -> np.ndarray:
        scores = [
            standard_t.to_scores(whitened_values)
            for standard_t, _, whitened_values in self._iterate_row_conditionals(x)
        ]
        return np.concatenate(scores, axis=-1)

    def from_scores(self, z: ArrayLike) -> np.ndarray:
        scores = np.reshape(z, np.shape(z)[:-1] + self.loc.shape)
        rows = np.empty(scores.shape)
        for index in range(len(self.loc)):
            standard_t, factor = self._build_row_conditional(rows[..., :index, :])
            whitened_values = standard_t.from_scores(scores[..., index, :])
            rows[..., index, :] = (factor @ whitened_values[..., None])[..., 0]
        return self._colour_rows(rows)

    @property
    def _entry_df(self) -> np.ndarray:
        return self.df - len(self.scale) + 1

    def _build_row_conditional(
        self, previous_rows: np.ndarray
    ) -> tuple[MultivariateStudentT, np.ndarray]:
        """Return T and L such that the next row is L T, for a Student-t T of unit scale."""
        df, size = self._entry_df + previous_rows.shape[-2], len(self.scale)
        factor, _ = compute_cholesky_factors((self.scale + previous_rows.mT @ previous_rows) / df)
        return MultivariateStudentT(df=df, loc=np.zeros(size), scale=np.eye(size)), factor

    def _iterate_row_conditionals(
        self, x: ArrayLike
    ) -> Iterator[tuple[MultivariateStudentT, np.ndarray, np.ndarray]]:
        rows = self._whiten_rows(x)
        for index in range(len(self.loc)):
            standard_t, factor = self._build_row_conditional(rows[..., :index, :])
            yield (
                standard_t,
                factor,
                solve_lower_triangular(factor, rows[..., index, :, None])[..., 0],
            )


class MatrixNormalInverseWishart(_MatrixParameters, Joint):
    """Matrix-normal-inverse-Wishart distribution of the pair (W, Sigma).

    Sigma ~ InverseWishart(df, scale). Conditional on Sigma, W is normal with mean `loc` and
    Cov(W_ij, W_kl) = row_cov_ik Sigma_jl.

    Parameters
    ----------
    loc : array_like of shape (N, D)
        Location of W.
    row_cov : array_like of shape (N, N)
        Symmetric positive definite covariance between the rows of W.
    df : float
        Degrees of freedom of the distribution of Sigma, > D - 1.
    scale : array_like of shape (D, D)
        Symmetric positive definite scale matrix of the distribution of Sigma.
    _source_factor : CovarianceFactor, optional
        Internal. `dataclasses.replace` passes the existing triangular factor through it.

    Attributes
    ----------
    coefficients : MatrixStudentT
        Marginal distribution of W.
    noise : InverseWishart
        Marginal distribution of Sigma.

    Examples
    --------
    >>> import conjucheck as cc
    >>> scale = [[4, 0], [0, 16]]
    >>> joint = cc.MatrixNormalInverseWishart(loc=[[0, 1]], row_cov=[[1]], df=5, scale=scale)
    >>> print(joint.noise.mean)
    [[2. 0.]
     [0. 8.]]
    """

    @cached_property
    def coefficients(self) -> MatrixStudentT:
        """The marginal distribution of W."""
        return MatrixStudentT(loc=self.loc, row_cov=self.factor, df=self.df, scale=self.scale)

    @property
    def value_shapes(self) -> tuple[tuple[int, ...], ...]:
        return self.loc.shape, self.scale.shape

    @property
    def spaces(self) -> tuple[Space, ...]:
        return "free", "symmetric"

    @property
    def dimension(self) -> int:
        return self.loc.size + self.noise.dimension

    @cached_property
    def flat_mean(self) -> np.ndarray:  # type: ignore[override]
        return np.append(self.coefficients.mean, self.noise.mean)

    @property
    def flat_var(self) -> np.ndarray:
        return np.append(self.coefficients.var, self.noise.var)

    @cached_property
    def flat_cov(self) -> np.ndarray:  # type: ignore[override]
        has_cross_covariance = bool(self.df > len(self.scale) + 2)
        return join_uncorrelated_covariances(
            self.coefficients.cov, self.noise.cov, has_cross_covariance
        )

    def marginals(self) -> Marginals:
        [(entries, diagonal_marginals)] = self.noise.marginals()
        return [*self.coefficients.marginals(), (self.loc.size + entries, diagonal_marginals)]

    def logpdf(self, *parts: ArrayLike) -> np.ndarray:
        whitened_values, factor = self._whiten_coefficients(*parts)
        log_det = len(self.scale) * self.factor.log_det
        log_det = log_det + 2 * len(self.loc) * compute_log_diagonal(factor).sum(axis=-1)
        normal_log_density = -((whitened_values**2 + LOG_2PI).sum(axis=-1) + log_det) / 2
        return normal_log_density + self.noise.logpdf(parts[1])

    def to_scores(self, *parts: ArrayLike) -> np.ndarray:
        return np.concatenate(
            [self._whiten_coefficients(*parts)[0], self.noise.to_scores(parts[1])], axis=-1
        )

    def from_scores(self, z: ArrayLike) -> tuple[np.ndarray, ...]:
        whitened_values, noise_scores = np.split(
            np.asarray(z, dtype=float), [self.loc.size], axis=-1
        )
        factor = self.noise.convert_scores_to_factor(noise_scores)
        rows = whitened_values.reshape(whitened_values.shape[:-1] + self.loc.shape) @ factor.mT
        return self._colour_rows(rows), factor @ factor.mT

    def _whiten_coefficients(self, *parts: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
        """Return the normal scores of W and the Cholesky factor of Sigma."""
        factor, _ = compute_cholesky_factors(np.asarray(parts[1], dtype=float))
        whitened_values = solve_lower_triangular(factor, self._whiten_rows(parts[0]).mT).mT
        return whitened_values.reshape(*whitened_values.shape[:-2], self.loc.size), factor
