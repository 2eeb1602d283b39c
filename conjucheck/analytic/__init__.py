"""Closed-form conjugate posteriors, implemented with NumPy and SciPy only."""

from conjucheck.analytic.beta_prior import (
    BernoulliBeta,
    BinomialBeta,
    GeometricBeta,
    HypergeometricBetaBinomial,
    NegativeBinomialBeta,
)
from conjucheck.analytic.closed_form import ClosedForm
from conjucheck.analytic.dirichlet_prior import (
    CategoricalDirichlet,
    MarkovDirichlet,
    MultinomialDirichlet,
)
from conjucheck.analytic.gamma_prior import (
    ExponentialGamma,
    GammaGamma,
    InverseGammaGamma,
    NormalPrecision,
    NormalVariance,
    ParetoGamma,
    PoissonGamma,
    WeibullInverseGamma,
)
from conjucheck.analytic.normal_gamma_prior import (
    LogNormalMeanVariance,
    NormalMeanPrecision,
    NormalMeanVariance,
)
from conjucheck.analytic.normal_prior import MultivariateNormalMean, NormalMean
from conjucheck.analytic.pareto_prior import UniformPareto
from conjucheck.analytic.von_mises_prior import VonMisesDirection
from conjucheck.analytic.wishart_prior import (
    MultivariateNormalCovariance,
    MultivariateNormalMeanCovariance,
    MultivariateNormalPrecision,
)

__all__ = [
    "BernoulliBeta",
    "BinomialBeta",
    "CategoricalDirichlet",
    "ClosedForm",
    "ExponentialGamma",
    "GammaGamma",
    "GeometricBeta",
    "HypergeometricBetaBinomial",
    "InverseGammaGamma",
    "LogNormalMeanVariance",
    "MarkovDirichlet",
    "MultinomialDirichlet",
    "MultivariateNormalCovariance",
    "MultivariateNormalMean",
    "MultivariateNormalMeanCovariance",
    "MultivariateNormalPrecision",
    "NegativeBinomialBeta",
    "NormalMean",
    "NormalMeanPrecision",
    "NormalMeanVariance",
    "NormalPrecision",
    "NormalVariance",
    "ParetoGamma",
    "PoissonGamma",
    "UniformPareto",
    "VonMisesDirection",
    "WeibullInverseGamma",
]
