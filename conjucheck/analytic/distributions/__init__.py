"""Exact distributions with named parameters."""

from conjucheck.analytic.distributions.base import Distribution, Joint, Univariate
from conjucheck.analytic.distributions.binomial import Bernoulli, Binomial
from conjucheck.analytic.distributions.circular import VonMises, VonMisesSum
from conjucheck.analytic.distributions.continuous import (
    Beta,
    BetaPrime,
    Gamma,
    InverseGamma,
    Normal,
    StudentT,
)
from conjucheck.analytic.distributions.count_vectors import (
    DirichletMultinomial,
    NegativeMultinomial,
)
from conjucheck.analytic.distributions.counts import (
    BetaBinomial,
    BetaNegativeBinomial,
    Categorical,
    NegativeBinomial,
)
from conjucheck.analytic.distributions.formatting import format_distribution, get_parameters
from conjucheck.analytic.distributions.gaussian import (
    MultivariateNormal,
    MultivariateStudentT,
    NormalInverseGamma,
    NormalRootInverseGamma,
)
from conjucheck.analytic.distributions.inverse_gaussian import (
    GeneralisedInverseGaussian,
    InverseGaussian,
)
from conjucheck.analytic.distributions.matrix_normal import (
    MatrixNormalInverseWishart,
    MatrixStudentT,
)
from conjucheck.analytic.distributions.normal_mixtures import (
    NormalGamma,
    NormalInverseWishart,
    NormalWishart,
)
from conjucheck.analytic.distributions.power_laws import (
    Burr,
    LogLomax,
    Lomax,
    Pareto,
    UniformBelowPareto,
)
from conjucheck.analytic.distributions.simplex import Dirichlet
from conjucheck.analytic.distributions.split_normal import SplitNormal
from conjucheck.analytic.distributions.transformed import LogNormal, LogStudentT, RootInverseGamma
from conjucheck.analytic.distributions.truncated import (
    TruncatedBeta,
    TruncatedGamma,
    TruncatedInverseGamma,
    TruncatedNormal,
    TruncatedRootInverseGamma,
)
from conjucheck.analytic.distributions.wishart import InverseWishart, Wishart

__all__ = [
    "Bernoulli",
    "Beta",
    "BetaBinomial",
    "BetaNegativeBinomial",
    "BetaPrime",
    "Binomial",
    "Burr",
    "Categorical",
    "Dirichlet",
    "DirichletMultinomial",
    "Distribution",
    "Gamma",
    "GeneralisedInverseGaussian",
    "InverseGamma",
    "InverseGaussian",
    "InverseWishart",
    "Joint",
    "LogLomax",
    "LogNormal",
    "LogStudentT",
    "Lomax",
    "MatrixNormalInverseWishart",
    "MatrixStudentT",
    "MultivariateNormal",
    "MultivariateStudentT",
    "NegativeBinomial",
    "NegativeMultinomial",
    "Normal",
    "NormalGamma",
    "NormalInverseGamma",
    "NormalInverseWishart",
    "NormalRootInverseGamma",
    "NormalWishart",
    "Pareto",
    "RootInverseGamma",
    "SplitNormal",
    "StudentT",
    "TruncatedBeta",
    "TruncatedGamma",
    "TruncatedInverseGamma",
    "TruncatedNormal",
    "TruncatedRootInverseGamma",
    "UniformBelowPareto",
    "Univariate",
    "VonMises",
    "VonMisesSum",
    "Wishart",
    "format_distribution",
    "get_parameters",
]
