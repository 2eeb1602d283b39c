"""PyMC models of a precision or covariance matrix.

`prior=None` selects the reference prior. `pm.Wishart` truncates a fractional `nu`, and PyMC has no
inverse Wishart, so the matrices are built from chi-squared and normal variables (the Bartlett
decomposition).
"""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.multivariate import quaddist_matrix

from conjucheck.mcmc_models.priors import Prior


def _create_lower_triangular(
    diagonal: pt.TensorVariable, off_diagonal_distribution: type[pm.Distribution], size: int
) -> pt.Variable:
    factor = diagonal * np.eye(size)
    if size == 1:
        return factor
    entries = off_diagonal_distribution("below_diagonal", shape=size * (size - 1) // 2)
    return pt.set_subtensor(factor[np.tril_indices(size, -1)], entries)


def _create_bartlett_factor(df: np.ndarray, size: int) -> pt.TensorVariable:
    """Create a lower triangular matrix A such that A' A ~ Wishart(df, I)."""
    squared_diagonal = pm.ChiSquared("squared_diagonal", nu=df - np.arange(size)[::-1], shape=size)
    return _create_lower_triangular(pt.sqrt(squared_diagonal), pm.Normal, size)


def _create_reference_factor(size: int) -> pt.TensorVariable:
    """Create the Cholesky factor of a matrix X with the density |X|^(-(size + 1) / 2)."""
    diagonal = pm.HalfFlat("diagonal", shape=size)
    jacobian_exponents = np.arange(size, 0, -1.0)
    pm.Potential("reference_prior", ((jacobian_exponents - (size + 1)) * pt.log(diagonal)).sum())
    return _create_lower_triangular(diagonal, pm.Flat, size)


def create_covariance_factor(prior: Prior | None, size: int) -> pt.TensorVariable:
    """Create the Cholesky factor of a covariance with an inverse Wishart or reference prior."""
    if prior is None:
        return _create_reference_factor(size)
    # The covariance is C (A' A)^-1 C', where scale = C C'.
    inverse = pt.linalg.solve_triangular(
        _create_bartlett_factor(prior["df"], size), np.eye(size), lower=True
    )
    return pt.dot(np.linalg.cholesky(prior["scale"]), inverse)


def create_covariance(name: str, factor: pt.TensorVariable) -> pt.TensorVariable:
    """Create the Deterministic `name` = factor factor'.

    It uses PyMC's construction, so that a likelihood does not repeat the factorisation.
    """
    return pm.Deterministic(name, quaddist_matrix(chol=factor))


def build_precision_model(y: np.ndarray, mean: np.ndarray, prior: Prior | None) -> pm.Model:
    size = len(mean)
    with pm.Model() as model:
        if prior is None:
            factor = _create_reference_factor(size)
        else:
            factor = pt.dot(
                np.linalg.cholesky(prior["scale"]), _create_bartlett_factor(prior["df"], size).T
            )
        tau = pm.Deterministic("precision", factor @ factor.T)
        pm.MvNormal("y", mu=mean, tau=tau, observed=y.reshape(-1, size))
    return model


def build_covariance_model(y: np.ndarray, mean: np.ndarray, prior: Prior | None) -> pm.Model:
    with pm.Model() as model:
        cov = create_covariance("cov", create_covariance_factor(prior, len(mean)))
        pm.MvNormal("y", mu=mean, cov=cov, observed=y.reshape(-1, len(mean)))
    return model


def build_mean_and_covariance_model(y: np.ndarray, prior: Prior | None) -> pm.Model:
    size = y.shape[-1] if prior is None else len(prior["mean"])
    with pm.Model() as model:
        factor = create_covariance_factor(prior, size)
        cov = create_covariance("cov", factor)
        if prior is None:
            mu = pm.Flat("mu", shape=size)
        else:
            mu = pm.MvNormal("mu", mu=prior["mean"], chol=factor / np.sqrt(prior["kappa"]))
        pm.MvNormal("y", mu=mu, cov=cov, observed=y.reshape(-1, size))
    return model
