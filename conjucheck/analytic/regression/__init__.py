"""Linear regression in closed form."""

from conjucheck.analytic.regression.bases import (
    FourierBasis,
    GaussianBasis,
    IdentityBasis,
    PolynomialBasis,
    SigmoidBasis,
)
from conjucheck.analytic.regression.evidence import compare_models, maximise_evidence
from conjucheck.analytic.regression.known_noise import KnownNoiseRegression
from conjucheck.analytic.regression.multi_output import MultiOutputRegression
from conjucheck.analytic.regression.unknown_noise import GPrior, UnknownNoiseRegression

__all__ = [
    "FourierBasis",
    "GPrior",
    "GaussianBasis",
    "IdentityBasis",
    "KnownNoiseRegression",
    "MultiOutputRegression",
    "PolynomialBasis",
    "SigmoidBasis",
    "UnknownNoiseRegression",
    "compare_models",
    "maximise_evidence",
]
