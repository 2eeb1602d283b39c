"""Families for the precision or covariance of multivariate normal data."""

from conjucheck.catalogue.problem_factory import Pairing, entry
from conjucheck.catalogue.records import FamilyKind
from conjucheck.catalogue.sources import DEGROOT, GELMAN

_SCATTER_MATRIX = r"\sum_i (y_i - \mu)(y_i - \mu)^\top"
_GAMMA_FUNCTION_RATIO = r"p(y) = \frac{\Gamma_d(\nu_n / 2)}{\pi^{n d / 2} \Gamma_d(\nu / 2)}"
_DETERMINANT_RATIO = r"\frac{\det(\Psi)^{\nu / 2}}{\det(\Psi_n)^{\nu_n / 2}}"

_BIVARIATE_DATA = [[2.1, -0.4], [3.3, 0.9], [1.2, -1.5], [0.4, 0.3], [2.8, 1.7], [1.9, -0.9]]
_TRIVARIATE_DATA = [[2.1, -0.4, 5.2], [3.3, 0.9, 3.1]]
_TRIVARIATE_SCALE = [[2.5, -0.6, 0.9], [-0.6, 1.7, 0.4], [0.9, 0.4, 3.8]]

FAMILIES = (
    entry(
        "wishart-precision",
        Pairing("MultivariateNormalPrecision", "wishart_prior.build_precision_model", "precision"),
        kind=FamilyKind.REAL_VECTOR,
        title="Precision matrix of multivariate normal data with known mean",
        prior=("Wishart", r"\Lambda \sim \mathrm{Wishart}(\nu, V)"),
        likelihood=(
            "multivariate normal, known mean",
            r"y_i \mid \Lambda \sim \mathcal{N}(\mu, \Lambda^{-1})",
        ),
        posterior=r"\Lambda \mid y \sim \mathrm{Wishart}(\nu_n, V_n)",
        where=rf"\nu_n = \nu + n, \quad V_n^{{-1}} = V^{{-1}} + {_SCATTER_MATRIX}",
        predictive=r"\tilde{y} \mid y \sim \mathrm{St}_{\nu_n - d + 1} "
        r"\left( \mu, \frac{V_n^{-1}}{\nu_n - d + 1} \right)",
        evidence=rf"{_GAMMA_FUNCTION_RATIO} "
        r"\frac{\det(V_n)^{\nu_n / 2}}{\det(V)^{\nu / 2}}",
        citation=DEGROOT,
        typical=(
            "There are six bivariate observations",
            dict(
                y=_BIVARIATE_DATA,
                mean=[1.6, -0.3],
                prior_df=4.5,
                prior_scale=[[0.5, 0.1], [0.1, 0.25]],
            ),
        ),
        awkward=(
            "There are two trivariate observations, and the degrees of freedom are fractional",
            dict(
                y=_TRIVARIATE_DATA,
                mean=[1.6, -0.3, 4.4],
                prior_df=3.6,
                prior_scale=_TRIVARIATE_SCALE,
            ),
        ),
    ),
    entry(
        "inverse-wishart-covariance",
        Pairing("MultivariateNormalCovariance", "wishart_prior.build_covariance_model", "cov"),
        kind=FamilyKind.REAL_VECTOR,
        title="Covariance of multivariate normal data with known mean",
        prior=("inverse Wishart", r"\Sigma \sim \mathrm{InvWishart}(\nu, \Psi)"),
        likelihood=(
            "multivariate normal, known mean",
            r"y_i \mid \Sigma \sim \mathcal{N}(\mu, \Sigma)",
        ),
        posterior=r"\Sigma \mid y \sim \mathrm{InvWishart}(\nu_n, \Psi_n)",
        where=rf"\nu_n = \nu + n, \quad \Psi_n = \Psi + {_SCATTER_MATRIX}",
        predictive=r"\tilde{y} \mid y \sim \mathrm{St}_{\nu_n - d + 1} "
        r"\left( \mu, \frac{\Psi_n}{\nu_n - d + 1} \right)",
        evidence=f"{_GAMMA_FUNCTION_RATIO} {_DETERMINANT_RATIO}",
        citation=f"{GELMAN}, section 3.6",
        typical=(
            "There are six bivariate observations",
            dict(
                y=_BIVARIATE_DATA,
                mean=[1.6, -0.3],
                prior_df=6.5,
                prior_scale=[[4.2, -1.1], [-1.1, 2.6]],
            ),
        ),
        awkward=(
            "There are two trivariate observations, and the posterior variance is infinite",
            dict(
                y=_TRIVARIATE_DATA,
                mean=[1.6, -0.3, 4.4],
                prior_df=3.6,
                prior_scale=_TRIVARIATE_SCALE,
            ),
        ),
    ),
    entry(
        "normal-inverse-wishart",
        Pairing(
            "MultivariateNormalMeanCovariance",
            "wishart_prior.build_mean_and_covariance_model",
            ("mu", "cov"),
        ),
        kind=FamilyKind.REAL_VECTOR,
        title="Mean and covariance of multivariate normal data",
        prior=(
            "normal-inverse-Wishart",
            r"\mu \mid \Sigma \sim \mathcal{N}(m, \Sigma / \kappa), \quad "
            r"\Sigma \sim \mathrm{InvWishart}(\nu, \Psi)",
        ),
        likelihood=("multivariate normal", r"y_i \mid \mu, \Sigma \sim \mathcal{N}(\mu, \Sigma)"),
        posterior=r"\mu \mid \Sigma, y \sim \mathcal{N} \left( "
        r"m_n = \frac{\kappa m + n \bar{y}}{\kappa_n}, \frac{\Sigma}{\kappa_n} \right), \quad "
        r"\Sigma \mid y \sim \mathrm{InvWishart}(\nu_n, \Psi_n)",
        where=r"\kappa_n = \kappa + n, \quad \nu_n = \nu + n, \quad "
        r"\Psi_n = \Psi + \sum_i (y_i - \bar{y})(y_i - \bar{y})^\top + "
        r"\frac{\kappa n}{\kappa_n} (\bar{y} - m)(\bar{y} - m)^\top",
        predictive=r"\tilde{y} \mid y \sim \mathrm{St}_{\nu_n - d + 1} "
        r"\left( m_n, \frac{(\kappa_n + 1) \Psi_n}{\kappa_n (\nu_n - d + 1)} \right)",
        evidence=rf"{_GAMMA_FUNCTION_RATIO} {_DETERMINANT_RATIO} "
        r"\left( \frac{\kappa}{\kappa_n} \right)^{d / 2}",
        citation=f"{GELMAN}, section 3.6",
        typical=(
            "There are six bivariate observations",
            dict(y=_BIVARIATE_DATA, prior_mean=[0.6, 1.4], prior_kappa=2.5, prior_df=6.5)
            | dict(prior_scale=[[4.2, -1.1], [-1.1, 2.6]]),
        ),
        awkward=(
            "There are two trivariate observations, and the prior on the mean is vague",
            dict(y=_TRIVARIATE_DATA, prior_mean=[-4, 6, 9], prior_kappa=0.05, prior_df=8.5)
            | dict(prior_scale=_TRIVARIATE_SCALE),
        ),
    ),
)
