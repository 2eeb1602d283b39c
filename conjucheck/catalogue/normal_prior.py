"""Families for the location of normal or circular data, with known or unknown dispersion."""

from conjucheck.catalogue.problem_factory import Pairing, entry
from conjucheck.catalogue.records import FamilyKind
from conjucheck.catalogue.sources import DEGROOT, FINK, GELMAN


def _format_update(symbol: str) -> str:
    """Return the update equations in TeX, for observations that are written as `symbol`."""
    return (
        rf"\kappa_n = \kappa + n, \quad m_n = \frac{{\kappa m + n \bar{{{symbol}}}}}{{\kappa_n}}, "
        r"\quad a_n = a + \frac{n}{2}, \quad b_n = b + \frac{1}{2} \sum_i "
        rf"({symbol}_i - \bar{{{symbol}}})^2 "
        rf"+ \frac{{\kappa n}}{{2 \kappa_n}} (\bar{{{symbol}}} - m)^2"
    )


_NORMAL_INVERSE_GAMMA_PRIOR = (
    "normal-inverse-gamma",
    r"\mu \mid \sigma^2 \sim \mathcal{N}(m, \sigma^2 / \kappa), \quad "
    r"\sigma^2 \sim \mathrm{InvGamma}(a, \text{scale } b)",
)
_NORMAL_INVERSE_GAMMA_POSTERIOR = (
    r"\mu \mid \sigma^2, y \sim \mathcal{N}(m_n, \sigma^2 / \kappa_n), \quad "
    r"\sigma^2 \mid y \sim \mathrm{InvGamma}(a_n, \text{scale } b_n)"
)
_STUDENT_PREDICTIVE = (
    r"\tilde{y} \mid y \sim \mathrm{St}_{2 a_n} \left( m_n, "
    r"\frac{b_n}{a_n} (I + J / \kappa_n) \right), \quad J_{ij} = 1"
)
_EVIDENCE = (
    r"p(y) = \frac{\Gamma(a_n) b^a}{\Gamma(a) b_n^{a_n}} \sqrt{\frac{\kappa}{\kappa_n}} "
    r"(2 \pi)^{-n / 2}"
)

FAMILIES = (
    entry(
        "normal-mean",
        Pairing("NormalMean", "normal_prior.build_normal_mean_model", "mu", {"size": 2}),
        title="Mean of normal data with known standard deviation",
        prior=("normal", r"\mu \sim \mathcal{N}(m, s^2)"),
        likelihood=("normal, known sd", r"y_i \mid \mu \sim \mathcal{N}(\mu, \sigma^2)"),
        posterior=r"\mu \mid y \sim \mathcal{N}(m_n, s_n^2)",
        where=r"\frac{1}{s_n^2} = \frac{1}{s^2} + \frac{n}{\sigma^2}, \quad "
        r"m_n = s_n^2 \left( \frac{m}{s^2} + \frac{n \bar{y}}{\sigma^2} \right)",
        predictive=r"\tilde{y} \mid y \sim "
        r"\mathcal{N}(m_n, \sigma^2 I + s_n^2 J), \quad J_{ij} = 1",
        evidence=r"y \sim \mathcal{N}(m, \sigma^2 I + s^2 J)",
        citation=f"{GELMAN}, section 2.5",
        typical=(
            "There are four observations, and two more are predicted jointly",
            dict(y=[2.9, 4.4, 1.1, 3.6], sd=1.6, prior_mean=1.3, prior_sd=0.7),
        ),
        awkward=(
            "One observation is 12 prior predictive standard deviations from a mean of 10,000",
            dict(y=[10000.61], sd=0.03, prior_mean=10000, prior_sd=0.04),
        ),
    ),
    entry(
        "multivariate-normal-mean",
        Pairing(
            "MultivariateNormalMean", "normal_prior.build_multivariate_normal_mean_model", "mu"
        ),
        kind=FamilyKind.REAL_VECTOR,
        title="Mean of multivariate normal data with known covariance",
        prior=("multivariate normal", r"\mu \sim \mathcal{N}(m, S)"),
        likelihood=(
            "multivariate normal, known covariance",
            r"y_i \mid \mu \sim \mathcal{N}(\mu, \Sigma)",
        ),
        posterior=r"\mu \mid y \sim \mathcal{N}(m_n, S_n)",
        where=r"S_n^{-1} = S^{-1} + n \Sigma^{-1}, \quad "
        r"m_n = S_n (S^{-1} m + n \Sigma^{-1} \bar{y})",
        predictive=r"\tilde{y} \mid y \sim \mathcal{N}(m_n, \Sigma + S_n)",
        evidence=r"(y_1, \ldots, y_n) \sim \mathcal{N}((m, \ldots, m), "
        r"I \otimes \Sigma + J \otimes S), \quad J_{ij} = 1",
        citation=f"{GELMAN}, section 3.5",
        typical=(
            "There are three bivariate observations",
            dict(y=[[2.1, -0.4], [3.3, 0.9], [1.2, -1.5]], cov=[[1.8, 0.9], [0.9, 1.3]])
            | dict(prior_mean=[0.6, 1.4], prior_cov=[[2.5, -0.6], [-0.6, 0.7]]),
        ),
        awkward=(
            "The noise has correlation 0.98, and its two scales differ by a factor of 100",
            dict(y=[[310.0, 2.2], [255.0, 1.7]], cov=[[2500, 24.5], [24.5, 0.25]])
            | dict(prior_mean=[180, 3.1], prior_cov=[[9e4, -120], [-120, 6.5]]),
        ),
    ),
    entry(
        "normal-inverse-gamma",
        Pairing(
            "NormalMeanVariance",
            "normal_gamma_prior.build_normal_inverse_gamma_model",
            ("mu", "variance"),
            {"size": 2},
        ),
        title="Mean and variance of normal data",
        prior=_NORMAL_INVERSE_GAMMA_PRIOR,
        likelihood=("normal", r"y_i \mid \mu, \sigma^2 \sim \mathcal{N}(\mu, \sigma^2)"),
        posterior=_NORMAL_INVERSE_GAMMA_POSTERIOR,
        where=_format_update("y"),
        predictive=_STUDENT_PREDICTIVE,
        evidence=_EVIDENCE,
        citation=f"{GELMAN}, section 3.3",
        typical=(
            "There are six observations, and two more are predicted jointly",
            dict(y=[2.9, 4.4, 1.1, 3.6, 5.2, 2.4])
            | dict(prior_mean=1.3, prior_cov=0.4, prior_shape=3.2, prior_scale=7.5),
        ),
        awkward=(
            "The observations are identical, so the sample variance is zero",
            dict(y=[47.5] * 4)
            | dict(prior_mean=44, prior_cov=12, prior_shape=1.4, prior_scale=0.3),
        ),
        reference=(
            "There are nine observations, and the improper prior is 1 / variance",
            dict(y=[2.9, 4.4, 1.1, 3.6, 5.2, 2.4, 3.9, 0.6, 3.1], prior="reference"),
        ),
    ),
    entry(
        "normal-gamma",
        Pairing(
            "NormalMeanPrecision",
            "normal_gamma_prior.build_normal_gamma_model",
            ("mu", "precision"),
            {"size": 2},
        ),
        title="Mean and precision of normal data",
        prior=(
            "normal-gamma",
            r"\mu \mid \tau \sim \mathcal{N}(m, 1 / (\kappa \tau)), \quad "
            r"\tau \sim \mathrm{Gamma}(a, \text{rate } b)",
        ),
        likelihood=("normal", r"y_i \mid \mu, \tau \sim \mathcal{N}(\mu, 1 / \tau)"),
        posterior=r"\mu \mid \tau, y \sim \mathcal{N}(m_n, 1 / (\kappa_n \tau)), \quad "
        r"\tau \mid y \sim \mathrm{Gamma}(a_n, \text{rate } b_n)",
        where=_format_update("y"),
        predictive=_STUDENT_PREDICTIVE,
        evidence=_EVIDENCE,
        citation=DEGROOT,
        typical=(
            "There are six observations, and two more are predicted jointly",
            dict(y=[-1.9, 0.4, -2.7, -0.6, 1.2, -1.4])
            | dict(prior_mean=0.8, prior_kappa=2.5, prior_shape=3.2, prior_rate=1.8),
        ),
        awkward=(
            "An informative prior mean is far from the data, which inflates the variance",
            dict(y=[96.2, 95.7, 96.9])
            | dict(prior_mean=-15, prior_kappa=40, prior_shape=2.1, prior_rate=0.05),
        ),
    ),
    entry(
        "normal-inverse-gamma-log-normal",
        Pairing(
            "LogNormalMeanVariance", "normal_gamma_prior.build_log_normal_model", ("mu", "variance")
        ),
        title="Mean and variance of the log of log-normal data",
        prior=_NORMAL_INVERSE_GAMMA_PRIOR,
        likelihood=(
            "log-normal",
            r"z_i = \log y_i, \quad z_i \mid \mu, \sigma^2 \sim \mathcal{N}(\mu, \sigma^2)",
        ),
        posterior=_NORMAL_INVERSE_GAMMA_POSTERIOR,
        where=_format_update("z"),
        predictive=r"\log \tilde{y} \mid y \sim \mathrm{St}_{2 a_n} \left( m_n, "
        r"\frac{b_n}{a_n} (1 + 1 / \kappa_n) \right)",
        evidence=rf"{_EVIDENCE} \prod_i \frac{{1}}{{y_i}}",
        citation=FINK,
        typical=(
            "There are six positive observations",
            dict(y=[3.2, 11.5, 6.1, 1.9, 24.0, 7.7])
            | dict(prior_mean=1.3, prior_cov=0.4, prior_shape=3.2, prior_scale=1.7),
        ),
        awkward=(
            "The observations span seven orders of magnitude",
            dict(y=[3e-4, 0.08, 6.5, 2900.0, 0.7])
            | dict(prior_mean=2.5, prior_cov=8, prior_shape=1.4, prior_scale=0.6),
        ),
    ),
    entry(
        "von-mises-direction",
        Pairing("VonMisesDirection", "von_mises_prior.build_von_mises_model", "mu"),
        title="Direction of angles with known concentration",
        prior=("von Mises", r"\mu \sim \mathrm{VonMises}(m, R)"),
        likelihood=(
            "von Mises, known concentration",
            r"y_j \mid \mu \sim \mathrm{VonMises}(\mu, \kappa)",
        ),
        posterior=r"\mu \mid y \sim \mathrm{VonMises}(m_n, R_n)",
        where=r"R_n e^{i m_n} = R e^{i m} + \kappa \sum_j e^{i y_j}",
        predictive=r"p(\tilde{y} \mid y) = \frac{I_0(\vert R_n e^{i m_n} + "
        r"\kappa e^{i \tilde{y}} \vert)}{2 \pi I_0(\kappa) I_0(R_n)}",
        evidence=r"p(y) = \frac{I_0(R_n)}{I_0(R) (2 \pi I_0(\kappa))^n}",
        citation="Mardia and El-Atoum (1976), Bayesian inference for the von Mises-Fisher "
        "distribution, Biometrika 63",
        typical=(
            "There are five angles",
            dict(y=[0.9, 1.6, 0.3, 1.2, 2.0], concentration=3.5)
            | dict(prior_direction=0.4, prior_concentration=1.7),
        ),
        awkward=(
            "The angles lie on both sides of the branch cut at pi",
            dict(y=[3.0, -2.9, 2.6, -3.1, 2.9], concentration=4.5)
            | dict(prior_direction=-2.2, prior_concentration=0.6),
        ),
    ),
)
