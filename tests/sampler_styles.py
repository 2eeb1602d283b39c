"""Small models, and steps in the styles in which people write them.

`error` is 0 for the correct step.
"""

import math
import random
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from scipy import special, stats

import conjucheck as cc

y = np.array([1.2, 0.4, 2.3, 1.9, 0.8, 1.1])
n = len(y)
PRECISION = np.array([[2.0, -0.9, 0.3], [-0.9, 1.5, -0.5], [0.3, -0.5, 1.2]])
SHIFT = np.array([1.0, -0.5, 2.0])
COV = np.linalg.inv(PRECISION)
FEATURES = np.column_stack([np.ones(n), y - 1])
LABELS = np.array([1, 0, 1, 1, 0, 0])
EMISSIONS = np.exp(-((y[:, None] - [0.5, 1.3, 2.0]) ** 2))
TRANSITIONS = np.array([[0.7, 0.2, 0.1], [0.25, 0.5, 0.25], [0.1, 0.3, 0.6]])


def compute_normal_log_joint(mu, tau):
    return (1 + n / 2) * math.log(tau) - tau * (1 + np.sum((y - mu) ** 2) / 2) - mu**2 / 8


def compute_conjugate_log_joint(mu, tau):
    return (1.5 + n / 2) * math.log(tau) - tau * (1 + np.sum((y - mu) ** 2) / 2 + mu**2 / 2)


def compute_gaussian_log_joint(x):
    return SHIFT @ x - x @ PRECISION @ x / 2


def compute_logistic_log_joint(w):
    return LABELS @ FEATURES @ w - np.logaddexp(0, FEATURES @ w).sum() - w @ w / 2


def compute_logistic_gradient(w):
    return FEATURES.T @ (LABELS - special.expit(FEATURES @ w)) - w


def compute_rate_terms(rates):
    return (1 + 2 * y) * np.log(rates) - 2 * rates


def compute_mixture_log_joint(z, means, weights):
    squares = np.sum((y - means[z]) ** 2) + np.sum(means**2) / 4
    return np.log(weights[z]).sum() + np.log(weights).sum() - squares / 2


def compute_chain_log_joint(z):
    return np.log(EMISSIONS[np.arange(n), z]).sum() + np.log(TRANSITIONS[z[:-1], z[1:]]).sum()


def compute_selection_log_joint(included, beta):
    return -np.sum((y - FEATURES @ (included * beta)) ** 2) / 2 - beta @ beta / 2


def compute_count_log_joint(count, rate):
    return count * math.log(rate) - math.lgamma(count + 1) + 2 * math.log(rate) - 3 * rate


def compute_covariance_log_joint(cov):
    return -4.5 * np.linalg.slogdet(cov)[1] - np.trace(np.linalg.solve(cov, PRECISION[:2, :2])) / 2


def create_model(log_joint, support=None, **initial_point):
    return partial(cc.FunctionModel, log_joint, initial_point=initial_point, support=support or {})


POSITIVE_TAU = {"tau": "positive"}
NORMAL = create_model(compute_normal_log_joint, POSITIVE_TAU, mu=0.0, tau=1.0)
CONJUGATE = create_model(compute_conjugate_log_joint, POSITIVE_TAU, mu=0.0, tau=1.0)
GAUSSIAN = create_model(compute_gaussian_log_joint, x=np.zeros(3))
LOGISTIC = create_model(compute_logistic_log_joint, w=np.zeros(2))
RATES = create_model(
    lambda rates: compute_rate_terms(rates).sum(), {"rates": "positive"}, rates=np.ones(n)
)
HALF_NORMAL = create_model(lambda x: -((x - 0.5) ** 2) / 2, {"x": "positive"}, x=1.0)
MIXTURE = create_model(
    compute_mixture_log_joint,
    {"z": range(3), "weights": "simplex"},
    z=np.arange(n) % 3,
    means=np.zeros(3),
    weights=np.ones(3) / 3,
)
HIDDEN_CHAIN = create_model(compute_chain_log_joint, {"z": range(3)}, z=np.zeros(n, int))
SELECTION = create_model(
    compute_selection_log_joint, {"included": range(2)}, included=np.ones(2, int), beta=np.zeros(2)
)
COUNT = create_model(
    compute_count_log_joint, {"count": range(200), "rate": "positive"}, count=1, rate=1.0
)
COVARIANCE = create_model(compute_covariance_log_joint, {"cov": "positive_definite"}, cov=np.eye(2))


@dataclass(frozen=True)
class Style:
    create_model: Any
    function: Any
    wrong_name: str | None  # the variable that `error` affects
    method: str

    def create_step(self, error=0.0):
        return partial(self.function, error=error)


STYLES = {}


def register_style(create_model, wrong_name, method="exact"):
    def register_function(function):
        STYLES[function.__name__] = Style(create_model, function, wrong_name, method)
        return function

    return register_function


def get_mu_parameters(tau):
    precision = 1 / 4 + n * tau
    return tau * y.sum() / precision, precision**-0.5


def get_tau_parameters(mu):
    return 2 + n / 2, 1 + np.sum((y - mu) ** 2) / 2


def draw_tau(mu, rng, error=0.0):
    shape, rate = get_tau_parameters(mu)
    return rng.gamma(shape, (1 + error) / rate)


def get_site_parameters(x, i):
    mean = x[i] + (SHIFT[i] - PRECISION[i] @ x) / PRECISION[i, i]
    return mean, PRECISION[i, i] ** -0.5


def draw_slice(log_density, x, rng, width=1.0):
    level = log_density(x) - rng.exponential()
    left = x - width * rng.random()
    right = left + width
    while log_density(left) > level:
        left -= width
    while log_density(right) > level:
        right += width
    while True:
        proposal = rng.uniform(left, right)
        if log_density(proposal) > level:
            return proposal
        left, right = (proposal, right) if proposal < x else (left, proposal)


def compute_tau_log_density(mu, tau, error=0.0):
    return compute_normal_log_joint(mu, tau) - error * tau if tau > 0 else -math.inf


@register_style(NORMAL, "tau")
def use_python_floats_and_extra_items(state, rng, error):
    mu = float(rng.normal(*get_mu_parameters(state["tau"])))
    tau = float(draw_tau(mu, rng, error))
    return {"mu": mu, "tau": tau, "sd": tau**-0.5, "count": state.get("count", 0) + 1}


@register_style(NORMAL, "mu")
def use_scipy_in_place(state, rng, error):
    mean, sd = get_mu_parameters(state["tau"])
    state["mu"] = stats.norm.rvs(mean * (1 + error), sd, size=1, random_state=rng)[0]
    shape, rate = get_tau_parameters(state["mu"])
    state["tau"] = 1 / stats.invgamma.rvs(shape, scale=rate, random_state=rng)


@register_style(NORMAL, "tau")
def use_inverse_cdfs(state, rng, error):
    u = rng.uniform(size=2)
    mean, sd = get_mu_parameters(state["tau"])
    mu = mean + sd * special.ndtri(u[0])
    shape, rate = get_tau_parameters(mu)
    return {"mu": mu, "tau": special.gammaincinv(shape * (1 + error), u[1]) / rate}


@register_style(NORMAL, "mu")
def use_noise_drawn_in_advance(state, rng, error):
    noise = rng.standard_normal()
    shape, rate = get_tau_parameters(state["mu"])
    tau = rng.chisquare(2 * shape) / (2 * rate)
    mean, sd = get_mu_parameters(tau)
    return {"mu": mean + sd * (1 + error) * noise, "tau": tau}


@register_style(NORMAL, "tau")
def use_one_random_update(state, rng, error):
    if rng.random() < 0.4:
        return state | {"mu": rng.normal(*get_mu_parameters(state["tau"]))}
    return state | {"tau": draw_tau(state["mu"], rng, error)}


@register_style(NORMAL, "tau")
def use_shuffled_names(state, rng, error):
    names = ["mu", "tau"]
    rng.shuffle(names)
    for name in names:
        if name == "mu":
            state["mu"] = rng.normal(*get_mu_parameters(state["tau"]))
        else:
            state["tau"] = draw_tau(state["mu"], rng, error)
    return state


@register_style(GAUSSIAN, "x")
def use_permuted_sites_in_a_list(state, rng, error):
    x = list(state["x"])
    for i in rng.permutation(3):
        mean, sd = get_site_parameters(np.array(x), i)
        x[i] = mean + sd * (1 + error * (i == 1)) * rng.normal()
    return {"x": x}


@register_style(GAUSSIAN, "x")
def use_one_random_site(state, rng, error):
    i = rng.integers(3)
    mean, sd = get_site_parameters(state["x"], i)
    state["x"][i] = rng.normal(mean, sd * (1 + error * (i == 2)))
    return state


@register_style(GAUSSIAN, "x")
def use_repeated_random_sites(state, rng, error):
    for _ in range(5):
        i = rng.integers(3)
        mean, sd = get_site_parameters(state["x"], i)
        state["x"][i] = rng.normal(mean, sd * (1 + error))
    return state


@register_style(GAUSSIAN, "x")
def use_symmetric_square_root(state, rng, error):
    values, vectors = np.linalg.eigh(COV)
    return {"x": COV @ SHIFT + vectors @ (np.sqrt(values + error) * rng.normal(size=3))}


@register_style(GAUSSIAN, "x")
def use_overrelaxation(state, rng, error):
    x = state["x"]
    for i in range(3):
        mean, sd = get_site_parameters(x, i)
        x[i] = mean - 0.6 * (x[i] - mean) + sd * (0.8 + error) * rng.standard_normal()
    return state


@register_style(CONJUGATE, "tau")
def use_collapsed_precision(state, rng, error):
    rate = 1 + (y @ y - y.sum() ** 2 / (n + 1)) / 2
    tau = rng.gamma(2 + n / 2 + error, 1 / rate)
    return {"tau": tau, "mu": rng.normal(y.sum() / (n + 1), (tau * (n + 1)) ** -0.5)}


@register_style(CONJUGATE, "tau")
def use_collapsed_metropolis(state, rng, error):
    rate, tau = 1 + (y @ y - y.sum() ** 2 / (n + 1)) / 2, state["tau"]
    proposal = rng.lognormal(np.log(tau), 0.6)
    if rng.random() < (proposal / tau) ** (2 + n / 2 + error) * np.exp(rate * (tau - proposal)):
        tau = proposal
    return {"tau": tau, "mu": rng.normal(y.sum() / (n + 1), (tau * (n + 1)) ** -0.5)}


@register_style(COVARIANCE, "cov")
def use_inverse_wishart(state, rng, error):
    return {"cov": stats.invwishart.rvs(6 + error, PRECISION[:2, :2], random_state=rng)}


@register_style(COUNT, "count")
def use_poisson(state, rng, error):
    count = rng.poisson(state["rate"] * (1 + error))
    return {"count": count, "rate": rng.gamma(3 + count) / 3}


def compute_label_probabilities(state, error):
    masses = state["weights"] * np.exp(-(1 + error) * (y[:, None] - state["means"]) ** 2 / 2)
    return masses / masses.sum(axis=1, keepdims=True)


def draw_means(z, rng):
    precision = np.bincount(z, minlength=3) + 1 / 4
    return rng.normal(np.bincount(z, y, 3) / precision, precision**-0.5)


@register_style(MIXTURE, "z")
def use_vectorised_categories_and_normalised_gammas(state, rng, error):
    cumulative = compute_label_probabilities(state, error).cumsum(axis=1)
    z = (rng.random((n, 1)) > cumulative).sum(axis=1)
    masses = rng.gamma(2 + np.bincount(z, minlength=3))
    return {"z": z, "weights": masses / masses.sum(), "means": draw_means(z, rng)}


@register_style(MIXTURE, "means")
def use_multinomials_and_a_branch_for_empty_components(state, rng, error):
    z = np.array([rng.multinomial(1, p).argmax() for p in compute_label_probabilities(state, 0)])
    for k in range(3):
        if (z == k).any():
            precision = (z == k).sum() + 1 / 4
            state["means"][k] = rng.normal(y[z == k].sum() / precision, precision**-0.5)
        else:
            state["means"][k] = rng.normal(0, 2 + error)
    return state | {"z": z, "weights": rng.dirichlet(2 + np.bincount(z, minlength=3))}


def sample_hidden_chain(draw_category, error):
    filtered = [EMISSIONS[0]]
    for emission in EMISSIONS[1:]:
        filtered.append(filtered[-1] @ TRANSITIONS * emission)
    z = [draw_category(filtered[-1] / filtered[-1].sum())]
    for masses in filtered[-2::-1]:
        masses = masses * TRANSITIONS[:, z[0]] ** (1 + error)
        z.insert(0, draw_category(masses / masses.sum()))
    return {"z": z}


@register_style(HIDDEN_CHAIN, "z")
def use_backward_sampling_with_choice(state, rng, error):
    return sample_hidden_chain(lambda p: rng.choice([0, 1, 2], p=p), error)


@register_style(HIDDEN_CHAIN, "z")
def use_backward_sampling_with_searchsorted(state, rng, error):
    return sample_hidden_chain(lambda p: np.searchsorted(p.cumsum(), rng.random()), error)


@register_style(SELECTION, "included")
def use_indicator_with_its_coefficient(state, rng, error):
    included, beta = state["included"], state["beta"]
    for j, column in enumerate(FEATURES.T):
        residual = y - FEATURES[:, 1 - j] * included[1 - j] * beta[1 - j]
        precision = 1 + column @ column
        mean = column @ residual / precision
        log_odds = (mean**2 * precision - np.log(precision)) / 2 + error
        included[j] = rng.binomial(1, special.expit(log_odds))
        if included[j]:
            beta[j] = rng.normal(mean, precision**-0.5)
        else:
            beta[j] = rng.standard_normal()
    return state


@register_style(SELECTION, "included")
def use_metropolis_flips(state, rng, error):
    proposal = state["included"] ^ (np.arange(2) == rng.integers(2))
    log_ratio = compute_selection_log_joint(proposal, state["beta"])
    log_ratio -= compute_selection_log_joint(state["included"], state["beta"])
    if np.log(rng.random()) < log_ratio * (1 + error):
        state["included"] = proposal
    design = FEATURES * state["included"]
    cov = np.linalg.inv(np.eye(2) + design.T @ design)
    return state | {"beta": rng.multivariate_normal(cov @ design.T @ y, cov)}


@register_style(HALF_NORMAL, "x")
def use_truncated_inverse_cdf(state, rng, error):
    return {"x": 0.5 + special.ndtri(rng.uniform(special.ndtr(error - 0.5), 1))}


@register_style(NORMAL, "tau")
def use_random_walks_with_a_shared_helper(state, rng, error):
    def update_variable(name, error):
        proposal = state | {name: state[name] + rng.uniform(-1, 1)}
        if proposal["tau"] <= 0:
            return
        old, new = (compute_tau_log_density(**values, error=error) for values in (state, proposal))
        if new >= old or rng.uniform() < math.exp(new - old):
            state[name] = proposal[name]

    update_variable("mu", 0)
    update_variable("tau", error)
    return state


@register_style(NORMAL, "tau")
def use_independence_proposal(state, rng, error):
    mean, sd = get_mu_parameters(state["tau"])
    mu, tau, proposal = mean + sd * rng.normal(), state["tau"], rng.gamma(3, 0.5)
    ratio = math.exp(compute_normal_log_joint(mu, proposal) - compute_normal_log_joint(mu, tau))
    ratio *= ((tau / proposal) ** 2 * math.exp(2 * (proposal - tau))) ** (1 - error)
    return {"mu": mu, "tau": tau if rng.uniform() > min(1, ratio) else proposal}


@register_style(NORMAL, "mu")
def use_cached_log_density(state, rng, error):
    log_density = state.get("log_density") or compute_normal_log_joint(state["mu"], state["tau"])
    for name, proposal in [("tau", abs(rng.normal(state["tau"], 1))), ("mu", None)]:
        proposal = proposal or rng.normal(state["mu"] + error, 0.8)
        values = {"mu": state["mu"], "tau": state["tau"], name: proposal}
        if -rng.exponential() < compute_normal_log_joint(**values) - log_density:
            state[name], log_density = proposal, compute_normal_log_joint(**values)
    return state | {"log_density": log_density}


@register_style(RATES, "rates")
def use_vectorised_metropolis(state, rng, error):
    rates = state["rates"]
    proposal = rates * np.exp(0.7 * rng.normal(size=n))
    log_ratio = compute_rate_terms(proposal) - compute_rate_terms(rates)
    log_ratio += (1 - error) * np.log(proposal / rates)
    return {"rates": np.where(np.log(rng.random(n)) < log_ratio, proposal, rates)}


@register_style(GAUSSIAN, "x")
def use_sitewise_metropolis_with_variates_drawn_in_advance(state, rng, error):
    x, thresholds, steps = state["x"], np.log(rng.random(3)), rng.standard_t(4, size=3)
    for i in range(3):
        proposal = x + steps[i] * (np.arange(3) == i)
        log_ratio = compute_gaussian_log_joint(proposal) - compute_gaussian_log_joint(x)
        x = proposal if thresholds[i] < log_ratio * (1 + error) else x
    return {"x": x}


@register_style(NORMAL, None)
def use_joint_random_walk(state, rng, error):
    mu, tau = state["mu"] + 0.5 * rng.normal(), state["tau"] * np.exp(0.5 * rng.normal())
    ratio = np.exp(compute_normal_log_joint(mu, tau) - compute_normal_log_joint(**state))
    ratio *= (tau / state["tau"]) ** (1 - error)
    return {"mu": mu, "tau": tau} if rng.binomial(1, ratio / (1 + ratio)) else state


@register_style(LOGISTIC, "w")
def use_langevin(state, rng, error):
    def compute_log_proposal(end, start):
        return -np.sum((end - start - 0.25 * compute_logistic_gradient(start)) ** 2)

    w = state["w"]
    proposal = w + 0.25 * compute_logistic_gradient(w) + 0.5**0.5 * rng.standard_normal(2)
    log_ratio = compute_logistic_log_joint(proposal) - compute_logistic_log_joint(w)
    hastings = compute_log_proposal(w, proposal) - compute_log_proposal(proposal, w)
    return {"w": proposal if np.log(rng.random()) < log_ratio + (1 - error) * hastings else w}


@register_style(LOGISTIC, "w")
def use_hamiltonian(state, rng, error):
    w, momentum = state["w"].copy(), rng.standard_normal(2)
    energy = momentum @ momentum / 2 - compute_logistic_log_joint(w)
    momentum += 0.15 * (1 + error) * compute_logistic_gradient(w)
    for index in range(4):
        w += 0.3 * momentum
        momentum += (0.3 if index < 3 else 0.15) * compute_logistic_gradient(w)
    energy -= momentum @ momentum / 2 - compute_logistic_log_joint(w)
    return {"w": w} if rng.random() < np.exp(energy) else state


@register_style(NORMAL, "tau", "statistical")
def use_slice_sampler(state, rng, error):
    tau = draw_slice(partial(compute_tau_log_density, state["mu"], error=error), state["tau"], rng)
    return {"tau": tau, "mu": rng.normal(*get_mu_parameters(tau))}


@register_style(NORMAL, "mu", "statistical")
def use_global_generators(state, rng, error):
    mean, sd = get_mu_parameters(state["tau"])
    mu = random.gauss(mean, sd * (1 + error))
    return {"mu": mu, "tau": draw_tau(mu, np.random)}


@register_style(HALF_NORMAL, "x", "statistical")
def use_rejection_sampler(state, rng, error):
    while (x := rng.normal(0.5 + error)) <= 0:
        pass
    return {"x": x}


@register_style(HALF_NORMAL, "x", "statistical")
def use_redrawn_proposal(state, rng, error):
    x = state["x"]
    proposal = rng.normal(x, 1.5)
    while proposal <= 0:
        proposal = rng.normal(x, 1.5)
    hastings = special.ndtr(x / 1.5) / special.ndtr(proposal / 1.5)
    ratio = math.exp(((x - 0.5) ** 2 - (proposal - 0.5) ** 2) / 2) * hastings ** (1 - 3 * error)
    return {"x": proposal if rng.random() < ratio else x}


@register_style(GAUSSIAN, "x", "statistical")
def use_auxiliary_variables(state, rng, error):
    latent = rng.normal(state["x"], 1.0)
    x = state["x"]
    for i in range(3):
        mean, sd = get_site_parameters(x, i)
        precision = sd**-2 + 1
        x[i] = rng.normal((mean / sd**2 + latent[i]) / precision, (1 + error) * precision**-0.5)
    return state


@register_style(CONJUGATE, None, "statistical")
def use_other_parameterisation(state, rng, error):
    centre, rate = y.sum() / (n + 1), 1 + (y @ y - y.sum() ** 2 / (n + 1)) / 2
    score = (state["mu"] - centre) * state["tau"] ** 0.5
    tau = rng.gamma(2 + n / 2, (1 + error) / rate)
    score = 0.6 * score + 0.8 * rng.normal(0, (n + 1) ** -0.5)
    return {"tau": tau, "mu": centre + score / tau**0.5}


@register_style(HIDDEN_CHAIN, "z", "statistical")
def use_gumbel_maximum(state, rng, error):
    return sample_hidden_chain(lambda p: np.argmax(np.log(p) + rng.gumbel(size=3)), error)


@register_style(GAUSSIAN, "x", "statistical")
def use_adaptive_state(state, rng, error):
    direction, x = state.get("direction", np.ones(3)), state["x"]
    for i in range(3):
        proposal = x + direction[i] * abs(rng.normal()) * (np.arange(3) == i)
        log_ratio = compute_gaussian_log_joint(proposal) - compute_gaussian_log_joint(x)
        if np.log(rng.random()) < log_ratio * (1 + error):
            x = proposal
        else:
            direction[i] *= -1
    return {"x": x, "direction": direction}
