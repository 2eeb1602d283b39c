"""Conjugate models outside the catalogue, in the styles that PyMC's users write.

Each builder takes a generator and a number of observations, so that a formula derived from one
model can be tested against another one.
"""

import numpy as np
import pymc as pm
import pytensor.tensor as pt

MODELS = {}


def register_model(**expected_families):
    def register(add_variables):
        def build_model(seed=0, count=5):
            with pm.Model() as model:
                add_variables(np.random.default_rng(seed), count)
            return model

        MODELS[add_variables.__name__.removeprefix("add_")] = build_model, expected_families
        return add_variables

    return register


def create_positive(name, rng, shape=()):
    return pm.Data(name, rng.uniform(1, 3, shape))


def create_real(name, rng, shape=()):
    return pm.Data(name, rng.normal(size=shape))


def create_covariance(name, rng, size):
    factor = rng.normal(size=(size, size + 2))
    return pm.Data(name, factor @ factor.T)


def create_gamma(name, rng, family=pm.Gamma, **options):
    return family(name, alpha=create_positive("a", rng), beta=create_positive("b", rng), **options)


@register_model(rate="Gamma")
def add_exponential(rng, n):
    pm.Exponential("wait", lam=create_gamma("rate", rng), observed=rng.uniform(1, 5, n))


@register_model(scale="InverseGamma")
def add_exponential_scale(rng, n):
    scale = create_gamma("scale", rng, pm.InverseGamma)
    pm.Exponential("y", scale=scale, observed=rng.uniform(1, 5, n))


@register_model(scale="InverseGamma")
def add_laplace_scale(rng, n):
    scale = create_gamma("scale", rng, pm.InverseGamma)
    pm.Laplace("y", mu=create_real("centre", rng), b=scale, observed=rng.normal(size=n))


@register_model(tau="Gamma")
def add_half_normal_precision(rng, n):
    sigma = pm.Deterministic("sigma", 1 / pt.sqrt(create_gamma("tau", rng)))
    pm.HalfNormal("y", sigma=sigma, observed=rng.uniform(1, 5, n))


@register_model(lam="Gamma")
def add_inverse_gaussian_shape(rng, n):
    lam = create_gamma("lam", rng)
    pm.Wald("y", mu=create_positive("mean", rng), lam=lam, observed=rng.uniform(1, 5, n))


@register_model(theta="Gamma")
def add_kumaraswamy(rng, n):
    theta = create_gamma("theta", rng)
    pm.Kumaraswamy("y", a=create_positive("c", rng), b=theta, observed=rng.uniform(0.1, 0.9, n))


@register_model(rate="Gamma")
def add_two_likelihoods(rng, n):
    rate = pm.Gamma("rate", mu=create_positive("m", rng), sigma=create_positive("s", rng))
    counts = pm.Data("counts", rng.poisson(3, n))
    pm.Poisson("count", mu=rate * create_positive("exposure", rng, n), observed=counts)
    pm.Exponential("wait", lam=2 * rate, observed=rng.uniform(1, 5, n + 2))


@register_model(rate="Gamma")
def add_grouped_poisson(rng, n):
    rate = create_gamma("rate", rng, shape=3)
    group = pm.Data("group", rng.integers(3, size=n))
    pm.Poisson("y", rate[group] * create_positive("exposure", rng, n), observed=rng.poisson(3, n))


@register_model(early="Gamma", late="Gamma")
def add_known_change_point(rng, n):
    a, b = create_positive("a", rng), create_positive("b", rng)
    early, late = pm.Gamma("early", a, b), pm.Exponential("late", b)
    rate = pm.math.switch(create_real("time", rng, n) < 0, early, late)
    pm.Poisson("y", rate, observed=rng.poisson(3, n))


@register_model(p="Beta")
def add_uniform_prior(rng, n):
    p, trials = pm.Uniform("p", 0, 1), pm.Data("trials", rng.integers(5, 9, n))
    pm.Binomial("y", n=trials, p=p, observed=rng.integers(5, size=n))
    pm.Geometric("z", p=1 - p, observed=rng.integers(1, 5, size=n))


@register_model(rate="Gamma")
def add_potential_survival(rng, n):
    rate, event = create_gamma("rate", rng), pm.Data("event", np.arange(n) % 2)
    pm.Potential("survival", (event * pt.log(rate) - rate * create_positive("t", rng, n)).sum())


@register_model(rate="Gamma")
def add_tempered_likelihood(rng, n):
    log_likelihood = pm.logp(
        pm.Poisson.dist(create_gamma("rate", rng)), pm.Data("y", rng.poisson(3, n))
    )
    pm.Potential("likelihood", create_positive("power", rng) * log_likelihood.sum())


@register_model(mu="Normal")
def add_logit_normal(rng, n):
    pm.LogitNormal("y", pm.Normal("mu"), create_positive("s", rng), observed=rng.uniform(size=n))


@register_model(W="MultivariateNormal")
def add_several_outputs(rng, n):
    weights = pm.Normal("W", 0, create_positive("s", rng), shape=(2, 3))
    pm.Normal("Y", create_real("X", rng, (n, 2)) @ weights, 1, observed=rng.normal(size=(n, 3)))


@register_model(variance="InverseGamma")
def add_custom_rayleigh(rng, n):
    def compute_log_density(value, variance):
        return pt.log(value / variance) - value**2 / (2 * variance)

    variance = create_gamma("variance", rng, pm.InverseGamma)
    pm.CustomDist("y", variance, logp=compute_log_density, observed=rng.uniform(1, 5, n))


@register_model(theta="InverseGamma")
def add_weibull_data(rng, n):
    theta, k = create_gamma("theta", rng, pm.InverseGamma), create_positive("k", rng)
    pm.Weibull("y", alpha=k, beta=theta ** (1 / k), observed=rng.uniform(1, 5, n))


@register_model(variance="GeneralisedInverseGaussian")
def add_gamma_variance(rng, n):
    pm.Normal("y", 0, sigma=create_gamma("variance", rng) ** 0.5, observed=rng.normal(size=n))


@register_model(mu="TruncatedNormal")
def add_positive_mean(rng, n):
    mu = pm.HalfNormal("mu", sigma=create_positive("s", rng))
    pm.Normal("y", mu, sigma=create_positive("sigma", rng), observed=rng.normal(size=n))


@register_model(rate="TruncatedGamma")
def add_truncated_gamma(rng, n):
    base = pm.Gamma.dist(create_positive("a", rng), create_positive("b", rng))
    pm.Poisson("y", pm.Truncated("rate", base, lower=1, upper=6), observed=rng.poisson(3, n))


@register_model(phi="Normal")
def add_autoregression(rng, n):
    y, phi = create_real("y", rng, n), pm.Normal("phi", 0, tau=create_positive("alpha", rng))
    pm.Normal("next", phi * y[:-1], sigma=create_positive("sigma", rng), observed=y[1:])


@register_model(intercept="Normal", slope="Normal", tau="Gamma")
def add_scalar_regression(rng, n):
    tau, kappa = create_gamma("tau", rng), create_positive("kappa", rng)
    intercept = pm.Normal("intercept", create_real("m", rng), tau=kappa * tau)
    slope = pm.Normal("slope", 0, sigma=1 / pm.math.sqrt(kappa * tau))
    pm.Normal(
        "y", intercept + slope * create_real("x", rng, n), tau=tau, observed=rng.normal(size=n)
    )


@register_model(w="MultivariateNormal")
def add_tutorial(rng, n):
    alpha, beta = create_positive("alpha", rng), create_positive("beta", rng)
    w = pm.MvNormal("w", mu=np.zeros(2), tau=alpha * np.eye(2))
    pm.Normal("t", create_real("Phi", rng, (n, 2)) @ w, tau=beta, observed=rng.normal(size=n))


@register_model(w="MultivariateNormal")
def add_independent_weights(rng, n):
    alpha, beta = create_positive("alpha", rng), create_positive("beta", rng)
    w = pm.Normal("w", 0, sigma=1 / pt.sqrt(alpha), shape=2)
    mu = pm.Deterministic("mu", pm.math.dot(create_real("Phi", rng, (n, 2)), w))
    pm.Normal("obs", mu, sigma=beta**-0.5, observed=create_real("t", rng, n))


@register_model(w="MultivariateNormal")
def add_stacked_design(rng, n):
    x = create_real("x", rng, n)
    design = pm.Deterministic("Phi", pt.stack([pt.ones_like(x), x, x**2], axis=1))
    w = pm.MvNormal("w", create_real("m0", rng, 3), cov=create_covariance("S0", rng, 3))
    pm.Normal(
        "t",
        (design * w).sum(axis=1),
        sigma=create_positive("s", rng, n),
        observed=rng.normal(size=n),
    )


@register_model(w="MultivariateNormal")
def add_indexed_weights(rng, n):
    w = pm.MvNormal("w", np.zeros(2), cov=pt.eye(2) / create_positive("alpha", rng))
    pm.Normal("t", w[0] + w[1] * create_real("x", rng, n), 0.5, observed=rng.normal(size=n))


@register_model(w="MultivariateNormal", intercept="Normal")
def add_separate_intercept(rng, n):
    intercept = pm.Normal("intercept", 0, create_positive("s", rng))
    w = pm.Normal("w", 0, create_positive("scales", rng, 2))
    pm.Normal("y", intercept + create_real("X", rng, (n, 2)) @ w, 1, observed=rng.normal(size=n))


@register_model(w="MultivariateNormal", tau="Gamma")
def add_normal_gamma_regression(rng, n):
    tau = create_gamma("tau", rng)
    w = pm.MvNormal("w", create_real("m0", rng, 2), tau=tau * create_covariance("L0", rng, 2))
    weights = create_positive("weight", rng, n)
    mean = pt.dot(w, create_real("X", rng, (n, 2)).T)
    pm.Normal("y", mean, tau=tau * weights, observed=rng.normal(size=n))


@register_model(L="Wishart")
def add_wishart(rng, n):
    precision = pm.Wishart("L", nu=pm.Data("nu", 5), V=create_covariance("V", rng, 2))
    pm.MvNormal("y", create_real("mu", rng, 2), tau=precision, observed=rng.normal(size=(n, 2)))


@register_model(L="Wishart", mu="MultivariateNormal")
def add_normal_wishart(rng, n):
    precision = pm.Wishart("L", nu=5, V=np.array([[2.0, 0.5], [0.5, 1.0]]))
    mu = pm.MvNormal("mu", create_real("m0", rng, 2), tau=create_positive("kappa", rng) * precision)
    pm.MvNormal("y", mu, tau=precision, observed=rng.normal(size=(n, 2)))


@register_model(x="MultivariateNormal")
def add_random_walk(rng, n):
    x = pm.Flat("x", shape=4)
    pm.Potential("smoothness", -create_positive("lam", rng) / 2 * ((x[1:] - x[:-1]) ** 2).sum())
    pm.Normal("y", x, create_positive("sigma", rng), observed=rng.normal(size=(n, 4)))


@register_model(p="Dirichlet")
def add_two_dirichlet_likelihoods(rng, n):
    p = pm.Dirichlet("p", create_positive("alpha", rng) * np.ones(3))
    pm.Categorical("label", p, observed=rng.integers(3, size=n))
    counts = pm.Data("counts", rng.integers(1, 9, size=3))
    pm.Multinomial("tally", counts.sum(), p, observed=counts)


@register_model(z="Bernoulli")
def add_binary_hypothesis(rng, n):
    z = pm.Bernoulli("z", pm.Data("prior", rng.uniform(0.2, 0.8)))
    pm.Normal("y", z * create_real("effect", rng), 1, observed=rng.normal(size=n))


@register_model(early="Gamma", late="Gamma", change="Categorical")
def add_unknown_change_point(rng, n):
    a, b = create_positive("a", rng), create_positive("b", rng)
    change = pm.DiscreteUniform("change", 1, 4)
    early, late = pm.Gamma("early", a, b), pm.Gamma("late", a, b)
    rate = pm.math.switch(pm.Data("time", np.arange(n)) < change, early, late)
    pm.Poisson("y", rate, observed=rng.poisson(3, n))
