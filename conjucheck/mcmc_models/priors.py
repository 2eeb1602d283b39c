"""Priors that several PyMC models of conjugate families use."""

from collections.abc import Mapping

import numpy as np
import pymc as pm
import pytensor.tensor as pt

# Hyperparameters by name, as float64 arrays.
Prior = Mapping[str, np.ndarray]


def create_power_prior(name: str, power: float, **options: object) -> pt.TensorVariable:
    """Create a positive variable with the improper density x^power."""
    x = pm.HalfFlat(name, **options)
    pm.Potential(f"{name}_prior", power * pt.log(x))
    return x


def create_gamma_prior(name: str, prior: Prior | None, power: float = -1.0) -> pt.TensorVariable:
    """Create a gamma variable or, if `prior` is None, one with the improper density x^power."""
    if prior is None:
        return create_power_prior(name, power)
    return pm.Gamma(name, alpha=prior["shape"], beta=prior["rate"])


def inverse_gamma_or_reference(name: str, prior: Prior | None) -> pt.TensorVariable:
    """Create an inverse gamma variable or, if `prior` is None, one with the density 1 / x."""
    if prior is None:
        return create_power_prior(name, -1.0)
    return pm.InverseGamma(name, alpha=prior["shape"], beta=prior["scale"])
