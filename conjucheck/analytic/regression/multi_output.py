"""Multi-output linear regression with an unknown noise covariance."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import multigammaln

from conjucheck.analytic.distributions import MatrixNormalInverseWishart, MatrixStudentT, StudentT
from conjucheck.analytic.distributions.matrices import compute_squared_norm
from conjucheck.analytic.regression.cross_products import CrossProducts
from conjucheck.analytic.regression.linear_model import LinearModel, compute_joint_factor
from conjucheck.errors import InputError


@dataclass(frozen=True, eq=False, kw_only=True)
class MultiOutputRegression(LinearModel):
    """Linear regression of a vector target with an unknown noise covariance.

    Each row of T is N(x' W, Sigma). Under the prior (M0, V0, df0, S0), the posterior has

    V^-1 = V0^-1 + X'X,    M = V (V0^-1 M0 + X'T),    df = df0 + N,
    S = S0 + (T - X M)'(T - X M) + (M - M0)' V0^-1 (M - M0).

    Parameters
    ----------
    prior : MatrixNormalInverseWishart
        The prior of (W, Sigma). W has one column per output.
    basis : callable, optional
        Maps inputs to a design matrix, row by row. By default, `x` is the design matrix.
    names : sequence of str, optional
        The names of the design columns, used in error messages.
    statistics : CrossProducts, optional
        The sufficient statistics, set by `update` and `merge`.

    Examples
    --------
    >>> import conjucheck as cc
    >>> prior = cc.MatrixNormalInverseWishart(
    ...     loc=[[0, 0]], row_cov=[[1]], df=4, scale=[[1, 0], [0, 1]]
    ... )
    >>> fitted = cc.MultiOutputRegression(prior=prior).update([1, 2], [[1, 2], [4, 5]])
    >>> fitted.posterior.loc.round(2).tolist()
    [[1.5, 2.0]]
    """

    prior: MatrixNormalInverseWishart

    def __post_init__(self) -> None:
        if not isinstance(self.prior, MatrixNormalInverseWishart):
            raise InputError(
                f"the prior must be a MatrixNormalInverseWishart; got {self.prior!r:.60}"
            )

    @cached_property
    def posterior(self) -> MatrixNormalInverseWishart:
        """The posterior of (W, Sigma)."""
        if not self.observation_count:
            return self.prior
        fit = self._solve_least_squares(CrossProducts.from_prior(self.prior.loc, self.prior.factor))
        return MatrixNormalInverseWishart(
            loc=fit.coefficients,
            row_cov=fit.factor,
            df=self.prior.df + self.observation_count,
            scale=self.prior.scale + fit.scatter,
        )

    @cached_property
    def log_evidence(self) -> float:
        """log p(T), including all constants."""
        if not self.statistics:
            return 0.0
        log_constant = (
            (self.statistics.noise_log_precision - self.observation_count * np.log(np.pi))
            * self.statistics.output_count
            / 2
        )
        return float(
            log_constant
            + _compute_log_normaliser(self.posterior)
            - _compute_log_normaliser(self.prior)
        )

    def predictive(self, x: ArrayLike, *, joint: bool = False) -> StudentT | MatrixStudentT:
        """Return the posterior predictive distribution of new observations.

        Parameters
        ----------
        x : array_like of shape (N,) or (N, D)
            The inputs, or the design matrix if there is no basis.
        joint : bool, default False
            Whether to return the joint distribution instead of the pointwise marginals.

        Returns
        -------
        StudentT or MatrixStudentT
            The distribution of the target matrix, which has one row per input.
        """
        design, posterior = self.design(x), self.posterior
        location, loadings = design @ posterior.loc, posterior.factor.compute_loadings(design)
        if joint:
            row_cov = compute_joint_factor(loadings, None, 1.0)
            return MatrixStudentT(
                loc=location, row_cov=row_cov, df=posterior.df, scale=posterior.scale
            )
        df = posterior.df - len(posterior.scale) + 1
        variances = np.outer(1 + compute_squared_norm(loadings), np.diag(posterior.scale))
        return StudentT(df=df, loc=location, scale=np.sqrt(variances / df))

    @property
    def _column_count(self) -> int:
        return len(self.prior.loc)

    @property
    def _target_shape(self) -> tuple[int, ...]:
        return (len(self.prior.scale),)


def _compute_log_normaliser(distribution: MatrixNormalInverseWishart) -> float:
    output_count = len(distribution.scale)
    scale_log_det = 2 * np.log(np.diag(distribution.noise.scale_factor)).sum()
    log_det_terms = (
        output_count * distribution.factor.log_det - distribution.df * scale_log_det
    ) / 2
    return float(log_det_terms + multigammaln(distribution.df / 2, output_count))
