"""PyMC models of linear regression. Each takes a design matrix and names its coefficients `w`."""

from typing import Literal

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from numpy.typing import ArrayLike

from conjucheck.mcmc_models.priors import create_power_prior
from conjucheck.mcmc_models.wishart_prior import create_covariance, create_covariance_factor


def build_known_noise_model(
    design: np.ndarray,
    t: ArrayLike,
    *,
    mean: np.ndarray,
    cov: np.ndarray,
    noise_precision: float,
    weights: ArrayLike | None = None,
    noise_cov: ArrayLike | None = None,
) -> pm.Model:
    with pm.Model() as model:
        w = pm.MvNormal("w", mu=mean, cov=cov)
        _add_likelihood(design, w, np.float64(noise_precision) ** -0.5, t, weights, noise_cov)
    return model


def build_unknown_noise_model(
    design: np.ndarray,
    t: ArrayLike,
    *,
    mean: np.ndarray,
    cov: np.ndarray,
    shape: ArrayLike,
    scale: ArrayLike,
    weights: ArrayLike | None = None,
    noise_cov: ArrayLike | None = None,
) -> pm.Model:
    """Return the model with w ~ N(mean, variance cov) and variance ~ InverseGamma(shape, scale).

    If `shape` and `scale` are zero, sigma has the improper prior 1 / sigma.
    """
    with pm.Model() as model:
        if shape:
            variance = pm.InverseGamma("variance", alpha=np.asarray(shape), beta=np.asarray(scale))
            sigma = pm.Deterministic("sigma", pt.sqrt(variance))
        else:
            sigma = create_power_prior("sigma", -1.0)
        w = pm.MvNormal("w", mu=mean, chol=sigma * np.linalg.cholesky(cov))
        _add_likelihood(design, w, sigma, t, weights, noise_cov)
    return model


def compute_g_prior_cov(design: np.ndarray, g: float) -> np.ndarray:
    """Return g (X'X)^-1, the `cov` of Zellner's g-prior."""
    pseudo_inverse = np.linalg.pinv(design, rtol=0)
    return g * pseudo_inverse @ pseudo_inverse.T


def build_improper_prior_model(
    design: np.ndarray,
    t: ArrayLike,
    *,
    prior: Literal["reference", "flat"],
    weights: ArrayLike | None = None,
    noise_cov: ArrayLike | None = None,
) -> pm.Model:
    with pm.Model() as model:
        w = pm.Flat("w", shape=design.shape[1])
        sigma = pm.HalfFlat("sigma") if prior == "flat" else create_power_prior("sigma", -1.0)
        _add_likelihood(design, w, sigma, t, weights, noise_cov)
    return model


def build_multi_output_model(
    design: np.ndarray,
    t: ArrayLike,
    *,
    mean: np.ndarray,
    cov: np.ndarray,
    df: np.ndarray,
    scale: np.ndarray,
) -> pm.Model:
    """Return the model whose noise covariance is InverseWishart(df, scale).

    `w` has one column per output.
    """
    with pm.Model() as model:
        noise_factor = create_covariance_factor({"df": df, "scale": scale}, len(scale))
        noise_cov = create_covariance("noise_cov", noise_factor)
        w = pm.MatrixNormal("w", mu=mean, rowchol=np.linalg.cholesky(cov), colchol=noise_factor)
        pm.MvNormal("t", mu=pt.dot(design, w), cov=noise_cov, observed=np.asarray(t, dtype=float))
    return model


def _add_likelihood(
    design: np.ndarray,
    w: pt.TensorVariable,
    sigma: pt.TensorVariable | np.float64,
    t: ArrayLike,
    weights: ArrayLike | None,
    noise_cov: ArrayLike | None,
) -> None:
    mu, observed = pt.dot(design, w), np.asarray(t, dtype=float)
    if noise_cov is not None:
        chol = sigma * np.linalg.cholesky(np.asarray(noise_cov, dtype=float))
        pm.MvNormal("t", mu=mu, chol=chol, observed=observed)
    elif weights is not None:
        pm.Normal("t", mu=mu, sigma=sigma / np.sqrt(np.asarray(weights, float)), observed=observed)
    else:
        pm.Normal("t", mu=mu, sigma=sigma, observed=observed)
