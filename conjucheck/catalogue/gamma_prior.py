"""Families with a gamma, inverse gamma or Pareto prior."""

from conjucheck.catalogue.problem_factory import Pairing, entry
from conjucheck.catalogue.sources import BISHOP, DEGROOT, FINK, GELMAN

_GAMMA_PRIOR = "gamma", r"\lambda \sim \mathrm{Gamma}(a, \text{rate } b)"
_GAMMA_POSTERIOR = r"\lambda \mid y \sim \mathrm{Gamma}(a_n, \text{rate } b_n)"
_INVERSE = "inverse gamma", r"\theta \sim \mathrm{InvGamma}(a, \text{scale } b)"
_INVERSE_POSTERIOR = r"\theta \mid y \sim \mathrm{InvGamma}(a_n, \text{scale } b_n)"
_RATIO = r"p(y) = \frac{\Gamma(a_n) b^a}{\Gamma(a) b_n^{a_n}}"
_SUM_OF_SQUARES_UPDATE = r"a_n = a + \frac{n}{2}, \quad b_n = b + \frac{1}{2} \sum_i (y_i - \mu)^2"
_STUDENT_PREDICTIVE = (
    r"\tilde{y} \mid y \sim \mathrm{St}_{2 a_n} \left( \mu, \frac{b_n}{a_n} I \right)"
)

FAMILIES = (
    entry(
        "gamma-poisson",
        Pairing("PoissonGamma", "gamma_prior.build_poisson_model", "rate"),
        title="Rate of events, from counts with exposures",
        prior=_GAMMA_PRIOR,
        likelihood=(
            "Poisson with exposure",
            r"y_i \mid \lambda \sim \mathrm{Poisson}(\lambda e_i)",
        ),
        posterior=_GAMMA_POSTERIOR,
        where=r"a_n = a + \sum_i y_i, \quad b_n = b + \sum_i e_i",
        predictive=r"\tilde{y} \mid y \sim \mathrm{NegativeMultinomial} "
        r"\left( \text{mean } \frac{a_n}{b_n} \tilde{e}, \text{shape } a_n \right)",
        evidence=rf"{_RATIO} \prod_i \frac{{e_i^{{y_i}}}}{{y_i!}}",
        citation=f"{GELMAN}, section 2.6",
        typical=(
            "There are four periods of unequal length, and two more are predicted jointly",
            dict(y=[3, 0, 7, 4], exposure=[1.5, 0.4, 2.8, 2.1], new_exposure=[1.3, 10])
            | dict(prior_shape=3.2, prior_rate=1.8),
        ),
        awkward=(
            "Long exposures have no events, and the posterior density is infinite at zero",
            dict(y=[0, 0, 0], exposure=[120, 4500, 0.3], new_exposure=[900, 20000])
            | dict(prior_shape=0.8, prior_rate=0.02),
        ),
    ),
    entry(
        "gamma-exponential",
        Pairing("ExponentialGamma", "gamma_prior.build_exponential_model", "rate"),
        title="Failure rate, from lifetimes that may be censored",
        prior=_GAMMA_PRIOR,
        likelihood=(
            "exponential with right censoring",
            r"p(y_i \mid \lambda) = \lambda^{1 - c_i} e^{-\lambda y_i}, \quad "
            r"c_i = 1 \text{ if censored}",
        ),
        posterior=_GAMMA_POSTERIOR,
        where=r"a_n = a + \sum_i (1 - c_i), \quad b_n = b + \sum_i y_i",
        predictive=r"P(\tilde{y} \gt t \mid y) = (1 + t / b_n)^{-a_n}",
        evidence=_RATIO,
        citation="Ibrahim, Chen and Sinha (2001), Bayesian Survival Analysis, chapter 2",
        typical=(
            "Two of six lifetimes are censored",
            dict(y=[2.3, 7.1, 0.8, 9.0, 4.4, 9.0], censored=[0, 0, 0, 1, 0, 1])
            | dict(prior_shape=2.4, prior_rate=5.5),
        ),
        awkward=(
            "Every lifetime is censored, and the predictive variance is infinite",
            dict(y=[800, 1250, 40], censored=[1, 1, 1], prior_shape=1.3, prior_rate=60),
        ),
    ),
    entry(
        "gamma-gamma",
        Pairing("GammaGamma", "gamma_prior.build_gamma_model", "rate"),
        title="Rate of gamma data with known shape",
        prior=_GAMMA_PRIOR,
        likelihood=(
            "gamma, known shape",
            r"y_i \mid \lambda \sim \mathrm{Gamma}(k, \text{rate } \lambda)",
        ),
        posterior=_GAMMA_POSTERIOR,
        where=r"a_n = a + n k, \quad b_n = b + \sum_i y_i",
        predictive=r"\tilde{y} / b_n \mid y \sim \mathrm{BetaPrime}(k, a_n)",
        evidence=rf"{_RATIO} \prod_i \frac{{y_i^{{k - 1}}}}{{\Gamma(k)}}",
        citation=FINK,
        typical=(
            "There are four observations, and the known shape is 2.6",
            dict(y=[1.9, 4.2, 0.7, 3.1], shape=2.6, prior_shape=3.2, prior_rate=1.8),
        ),
        awkward=(
            "The known shape is 0.3, and the observations span six orders of magnitude",
            dict(y=[2e-5, 0.03, 41.0], shape=0.3, prior_shape=0.7, prior_rate=0.2),
        ),
    ),
    entry(
        "gamma-inverse-gamma",
        Pairing("InverseGammaGamma", "gamma_prior.build_inverse_gamma_model", "scale"),
        title="Scale of inverse gamma data with known shape",
        prior=_GAMMA_PRIOR,
        likelihood=(
            "inverse gamma, known shape",
            r"y_i \mid \lambda \sim \mathrm{InvGamma}(k, \text{scale } \lambda)",
        ),
        posterior=_GAMMA_POSTERIOR,
        where=r"a_n = a + n k, \quad b_n = b + \sum_i 1 / y_i",
        predictive=r"b_n \tilde{y} \mid y \sim \mathrm{BetaPrime}(a_n, k)",
        evidence=rf"{_RATIO} \prod_i \frac{{y_i^{{-k - 1}}}}{{\Gamma(k)}}",
        citation=FINK,
        typical=(
            "There are four observations, and the known shape is 4.5",
            dict(y=[0.9, 2.4, 0.6, 1.3], shape=4.5, prior_shape=3.2, prior_rate=0.7),
        ),
        awkward=(
            "The known shape is 0.6, so the sampling distribution has no finite mean",
            dict(y=[310.0, 9.5e4], shape=0.6, prior_shape=0.9, prior_rate=0.004),
        ),
    ),
    entry(
        "gamma-pareto",
        Pairing("ParetoGamma", "gamma_prior.build_pareto_model", "tail_index"),
        title="Tail index of Pareto data with known minimum",
        prior=_GAMMA_PRIOR,
        likelihood=(
            "Pareto, known minimum",
            r"P(y_i \gt t \mid \lambda) = (t / m)^{-\lambda}, \quad t \geq m",
        ),
        posterior=_GAMMA_POSTERIOR,
        where=r"a_n = a + n, \quad b_n = b + \sum_i \log (y_i / m)",
        predictive=r"P(\tilde{y} \gt t \mid y) = "
        r"\left( 1 + \frac{\log (t / m)}{b_n} \right)^{-a_n}",
        evidence=rf"{_RATIO} \prod_i \frac{{1}}{{y_i}}",
        citation=FINK,
        typical=(
            "Six observations exceed the known minimum of 2.5",
            dict(y=[3.1, 2.7, 8.4, 4.0, 2.9, 5.2], minimum=2.5, prior_shape=3.2, prior_rate=1.8),
        ),
        awkward=(
            "One observation equals the minimum, and another is 50 times as large",
            dict(y=[0.04, 0.07, 2.0, 0.05], minimum=0.04, prior_shape=1.4, prior_rate=0.3),
        ),
    ),
    entry(
        "gamma-normal-precision",
        Pairing(
            "NormalPrecision", "gamma_prior.build_normal_precision_model", "precision", {"size": 2}
        ),
        title="Precision of normal data with known mean",
        prior=_GAMMA_PRIOR,
        likelihood=("normal, known mean", r"y_i \mid \lambda \sim \mathcal{N}(\mu, 1 / \lambda)"),
        posterior=_GAMMA_POSTERIOR,
        where=_SUM_OF_SQUARES_UPDATE,
        predictive=_STUDENT_PREDICTIVE,
        evidence=rf"{_RATIO} (2 \pi)^{{-n / 2}}",
        citation=BISHOP,
        typical=(
            "There are five observations, and the known mean is 1.7",
            dict(y=[2.9, 0.4, 1.1, 3.6, 2.2], mean=1.7, prior_shape=3.2, prior_rate=1.8),
        ),
        awkward=(
            "The mean is 100 million, and the standard deviation is about 0.001",
            dict(y=[1e8 + 0.0012, 1e8 - 0.0007, 1e8], mean=1e8, prior_shape=0.6, prior_rate=3e-7),
        ),
    ),
    entry(
        "inverse-gamma-normal-variance",
        Pairing(
            "NormalVariance", "gamma_prior.build_normal_variance_model", "variance", {"size": 2}
        ),
        title="Variance of normal data with known mean",
        prior=_INVERSE,
        likelihood=("normal, known mean", r"y_i \mid \theta \sim \mathcal{N}(\mu, \theta)"),
        posterior=_INVERSE_POSTERIOR,
        where=_SUM_OF_SQUARES_UPDATE,
        predictive=_STUDENT_PREDICTIVE,
        evidence=rf"{_RATIO} (2 \pi)^{{-n / 2}}",
        citation=f"{GELMAN}, section 2.6",
        typical=(
            "There are six observations, and the known mean is -0.8",
            dict(y=[0.9, -2.4, -1.1, 1.6, -0.2, -3.0], mean=-0.8, prior_shape=3.2, prior_scale=7.5),
        ),
        awkward=(
            "There is one observation, and the posterior variance is infinite",
            dict(y=[412.0], mean=350, prior_shape=1.2, prior_scale=900),
        ),
    ),
    entry(
        "inverse-gamma-weibull",
        Pairing("WeibullInverseGamma", "gamma_prior.build_weibull_model", "theta"),
        title="Scale of Weibull data with known shape",
        prior=_INVERSE,
        likelihood=("Weibull, known shape", r"P(y_i \gt t \mid \theta) = e^{-t^k / \theta}"),
        posterior=_INVERSE_POSTERIOR,
        where=r"a_n = a + n, \quad b_n = b + \sum_i y_i^k",
        predictive=r"P(\tilde{y} \gt t \mid y) = (1 + t^k / b_n)^{-a_n}",
        evidence=rf"{_RATIO} \prod_i k y_i^{{k - 1}}",
        citation=FINK,
        typical=(
            "There are five lifetimes, and the known shape is 1.8",
            dict(y=[1.9, 3.2, 0.8, 2.6, 1.4], shape=1.8, prior_shape=3.2, prior_scale=7.5),
        ),
        awkward=(
            "The known shape is 0.4, and the predictive distribution has no finite mean",
            dict(y=[0.002], shape=0.4, prior_shape=1.3, prior_scale=0.6),
        ),
    ),
    entry(
        "pareto-uniform",
        Pairing("UniformPareto", "pareto_prior.build_uniform_model", "bound"),
        title="Upper bound of uniform data",
        prior=("Pareto", r"P(\theta \gt t) = (t / m)^{-a}, \quad t \geq m"),
        likelihood=("uniform from zero", r"y_i \mid \theta \sim \mathrm{Uniform}(0, \theta)"),
        posterior=r"\theta \mid y \sim \mathrm{Pareto}(a_n, \text{scale } m_n)",
        where=r"a_n = a + n, \quad m_n = \max(m, y_1, \ldots, y_n)",
        predictive=r"p(\tilde{y} \mid y) = "
        r"\frac{a_n m_n^{a_n}}{(a_n + 1) \max(\tilde{y}, m_n)^{a_n + 1}}",
        evidence=r"p(y) = \frac{a m^a}{a_n m_n^{a_n}}",
        citation=DEGROOT,
        typical=(
            "The largest of five observations exceeds the scale of the prior",
            dict(y=[0.7, 2.5, 1.9, 0.3, 1.2], prior_shape=2.4, prior_scale=1.6),
        ),
        awkward=(
            "The observation is below the prior scale, and the posterior variance is infinite",
            dict(y=[12.0], prior_shape=0.8, prior_scale=45),
        ),
    ),
)
