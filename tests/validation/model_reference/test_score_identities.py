"""Score identities pass exact draws of irregular densities, and catch planted errors."""

from dataclasses import replace

import numpy as np
import pymc as pm
import pytensor.gradient
import pytest
from scipy import signal

import conjucheck as cc

SHAPE = (4, 1000, 4)


def build_model(log_joint, initial_value=0.0, **options):
    return cc.FunctionModel(log_joint, {"x": np.zeros(SHAPE[-1]) + initial_value}, **options)


def compare_draws(x, model):
    result = cc.compare({"x": x}, model=model)
    assert result.reference == "score identities"
    return result


def sample_funnel(rng):
    x = rng.normal(size=SHAPE)
    x[..., 1:] *= np.exp(x[..., :1])
    return x


def sample_below_plane(rng):
    x = rng.normal(size=SHAPE)
    return np.where(x.sum(axis=-1, keepdims=True) < 0, x, -x)


STUDENT_MODEL = build_model(lambda x: -2 * np.log1p(x * x / 3).sum())
# Each has a model, its exact sampler, and a sampler that ignores the model's irregular feature.
IRREGULAR_CASES = {
    "heavy tails": (
        STUDENT_MODEL,
        lambda rng: rng.standard_t(3, SHAPE),
        lambda rng: rng.standard_t(8, SHAPE),
    ),
    "kink": (
        build_model(lambda x: -np.abs(x).sum()),
        lambda rng: rng.laplace(size=SHAPE),
        lambda rng: rng.normal(0, 2**0.5, SHAPE),
    ),
    "jump": (
        build_model(lambda x: np.log(2) * (x[0] > 0) - x @ x / 2),
        lambda rng: (
            np.abs(x := rng.normal(size=SHAPE))
            * np.where(np.arange(4) == 0, rng.choice([-1, 1, 1], SHAPE), np.sign(x))
        ),
        lambda rng: rng.normal(size=SHAPE),
    ),
    "oblique boundary": (
        build_model(lambda x: -x @ x / 2 if x.sum() < 0 else -np.inf, -1.0),
        sample_below_plane,
        lambda rng: sample_below_plane(rng) - 0.05,
    ),
    "funnel": (
        build_model(lambda x: -(x[0] ** 2) / 2 - 3 * x[0] - x[1:] @ x[1:] * np.exp(-2 * x[0]) / 2),
        sample_funnel,
        lambda rng: np.where(np.arange(4) == 0, sample_funnel(rng), sample_funnel(rng)),
    ),
}


@pytest.mark.parametrize("seed", [0, pytest.param(1, marks=pytest.mark.slow)])
@pytest.mark.parametrize("case", IRREGULAR_CASES)
def test_irregular_density(case, seed):
    model, sample_correct, sample_incorrect = IRREGULAR_CASES[case]
    rng = np.random.default_rng(seed)
    assert compare_draws(sample_correct(rng), model).verdict == "pass"
    result = compare_draws(sample_incorrect(rng), model)
    assert (result.verdict, result.blame) == ("fail", "sampler")


def test_errors_at_the_stated_resolution_fail():
    x = np.random.default_rng(0).standard_t(3, SHAPE)
    resolution = compare_draws(x, STUDENT_MODEL).resolution
    assert resolution.mean_sd < 0.2
    shifts, factors = np.zeros(4), np.ones(4)
    shifts[2], factors[1] = resolution.mean_sd * 3**0.5, 1 - resolution.sd_percent / 100
    assert "The draws of x[2] are too high." in compare_draws(x + shifts, STUDENT_MODEL).message
    assert "The draws of x[1] are too narrow." in compare_draws(x * factors, STUDENT_MODEL).message


def test_correlation_is_tested_when_the_marginals_are_correct():
    x, angle = np.random.default_rng(0).logistic(size=SHAPE), 0.15
    model = build_model(lambda x: -(x + 2 * np.logaddexp(0, -x)).sum())
    x[..., 3] = np.cos(angle) * x[..., 3] + np.sin(angle) * x[..., 0]
    assert "the dependence of x[" in compare_draws(x, model).message


def test_missed_and_misweighted_modes_never_pass():
    def log_joint(x):
        return np.logaddexp(
            -np.sum((x - 3) ** 4), np.log(0.3) - np.sum((x - [-2, -5, -1, -4]) ** 4)
        )

    rng = np.random.default_rng(0)
    noise = rng.gamma(0.25, size=SHAPE) ** 0.25 * rng.choice([-1, 1], SHAPE)
    for weight in (0.0, 0.5):
        is_second = rng.random((*SHAPE[:2], 1)) < weight
        result = compare_draws(
            noise + np.where(is_second, [-2, -5, -1, -4], 3), build_model(log_joint)
        )
        assert result.verdict == "inconclusive"
        assert "separated modes" in result.message


def test_label_switching_is_found_and_an_ordering_removes_it():
    rng = np.random.default_rng(0)
    y = np.concatenate([rng.normal(-3, 1, 30), rng.normal(3, 1, 30)])

    def log_joint(means, others):
        terms = -((y[:, None] - means) ** 2) / 2
        return np.logaddexp(*terms.T).sum() - 2 * np.log1p(others**2 / 3).sum()

    model = cc.FunctionModel(log_joint, {"means": [-1.0, 1], "others": np.zeros(2)})
    means = rng.normal([y[:30].mean(), y[30:].mean()], 30**-0.5, (4, 500, 2))
    draws = {"means": means, "others": rng.standard_t(3, means.shape)}
    assert "separated modes" in cc.compare(draws, model=model).message
    model = replace(
        model,
        log_joint=lambda means, others: (
            log_joint(means, others) if means[0] < means[1] else -np.inf
        ),
    )
    assert cc.compare(draws, model=model).verdict == "pass"


def test_missing_jacobian_fails_although_the_chains_never_mix():
    with pm.Model() as model:
        pm.HalfCauchy("tau", 5)
        pm.Logistic("x", shape=4)
    rng = np.random.default_rng(0)
    # Without the Jacobian, log(tau) has a flat tail, in which it is a random walk.
    tau = np.exp(-np.abs(rng.normal(0, 0.5, SHAPE[:2]).cumsum(axis=1)))
    result = cc.compare({"tau": tau, "x": rng.logistic(size=SHAPE)}, model=model)
    assert (result.verdict, result.parameters[0].ess_bulk < 50) == ("fail", True)
    assert "draws of tau lie where the model has almost no mass" in result.message
    # NUTS goes so far that tau underflows.
    assert (
        cc.compare({"tau": 0 * tau, "x": rng.logistic(size=SHAPE)}, model=model).verdict == "fail"
    )


def test_correct_chains_that_mix_poorly_are_inconclusive():
    model = build_model(lambda x: -x @ x / 2 - 1e-3 * np.abs(x).sum())
    rng, correlation = np.random.default_rng(0), 0.999
    noise = rng.normal(0, np.sqrt(1 - correlation**2), SHAPE)
    noise[:, 0] = rng.normal(size=(4, 4))
    x = signal.lfilter([1], [1, -correlation], noise, axis=1)
    assert compare_draws(x, model).verdict == "inconclusive"


def test_incorrect_gradient_of_a_graph_does_not_fail_correct_draws():
    with pm.Model() as model:
        x = pm.Flat("x", shape=4)
        pm.Potential("density", pm.logp(pm.Logistic.dist(), pytensor.gradient.grad_scale(x, 2.0)))
    assert compare_draws(np.random.default_rng(0).logistic(size=SHAPE), model).verdict == "pass"


def test_indicators_with_continuous_variables():
    probabilities = np.array([0.5, 0.1, 0.9, 1e-5])
    with pm.Model() as model:
        pm.Logistic("x", pm.Bernoulli("z", probabilities, shape=4), shape=4)
    rng = np.random.default_rng(0)
    cases = {"pass": probabilities, "fail": [0.5, 0.0, 0.9, 0.0]}
    for expected, values in cases.items():
        z = rng.binomial(1, values, SHAPE)
        assert cc.compare({"z": z, "x": rng.logistic(z)}, model=model).verdict == expected


def test_simplex_entries_and_their_sum():
    alpha, rng = np.array([0.5, 2, 3, 1, 6]), np.random.default_rng(0)
    model = cc.FunctionModel(
        lambda x: np.log(x) @ (alpha - 1) + np.log1p(25 * x[0]),
        {"x": np.ones(5) / 5},
        {"x": "simplex"},
    )
    # The factor 1 + 25 x[0] makes an equal mixture of two Dirichlet distributions.
    gammas = rng.gamma(alpha + np.eye(5)[0] * rng.integers(2, size=(4, 1000, 1)))
    x = gammas / gammas.sum(axis=-1, keepdims=True)
    assert compare_draws(x, model).verdict == "pass"
    assert compare_draws(rng.dirichlet(alpha, (4, 1000)), model).verdict == "fail"
    assert "outside the support" in compare_draws(1.01 * x, model).message


@pytest.mark.parametrize(("decimals", "expected"), [(2, "pass"), (0, "inconclusive")])
def test_rounded_draws(decimals, expected):
    model = build_model(lambda x: -(x**1.5).sum(), 1.0, support={"x": "positive"})
    x = np.random.default_rng(0).gamma(2 / 3, size=SHAPE) ** (2 / 3)
    assert compare_draws(x.round(decimals), model).verdict == expected


def test_single_impossible_or_improbable_draw_fails():
    model = build_model(lambda x: -(x**1.5).sum(), 1.0, support={"x": "positive"})
    x = np.random.default_rng(0).gamma(2 / 3, size=SHAPE) ** (2 / 3)
    for value, text in ((-0.1, "outside the support"), (30.0, "almost no mass"), (np.nan, "NaN")):
        x[1, 7, 2] = value
        result = compare_draws(x, model)
        assert result.verdict == ("inconclusive" if np.isnan(value) else "fail")
        assert text in result.message


def test_wide_interval_does_not_exclude_draws_near_zero():
    model = build_model(lambda x: -2 * np.log1p(x * x / 3).sum(), support={"x": (-1e9, 1e9)})
    assert compare_draws(np.random.default_rng(0).standard_t(3, SHAPE), model).verdict == "pass"


@pytest.mark.parametrize("is_entrywise", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_weights_of_a_spike_and_a_slab(is_entrywise):
    def log_joint(x):
        slab, spike = -x * x / 2, np.log(100) - x * x / 2e-4
        return (
            np.logaddexp(slab, spike).sum()
            if is_entrywise
            else np.logaddexp(slab.sum(), spike.sum())
        )

    rng, model = np.random.default_rng(0), build_model(log_joint)
    for weight in (0.5, 0.0, 0.35, 1.0):
        is_spike = rng.random(SHAPE if is_entrywise else (*SHAPE[:2], 1)) < weight
        x = rng.normal(size=SHAPE) * np.where(is_spike, 0.01, 1)
        assert (compare_draws(x, model).verdict == "fail") == (weight != 0.5)


def test_entries_that_cannot_move_alone_are_inconclusive():
    with pm.Model() as model:
        pm.Multinomial("x", 30, [0.1, 0.15, 0.2, 0.25, 0.3])
    result = compare_draws(np.random.default_rng(0).multinomial(30, [0.2] * 5, SHAPE[:2]), model)
    assert (result.verdict, "no test is sensitive" in result.message) == ("inconclusive", True)


def test_truncated_heavy_tail_fails():
    rng = np.random.default_rng(0)
    x, candidates = rng.standard_t(3, SHAPE), rng.standard_t(3, 5000)
    x[..., 0] = candidates[np.abs(candidates) < 3.2][:4000].reshape(SHAPE[:2])
    assert compare_draws(x, STUDENT_MODEL).verdict == "fail"


def test_improper_density_is_inconclusive():
    model = build_model(lambda x: np.logaddexp(-x @ x / 2, -60))
    result = compare_draws(np.random.default_rng(0).normal(size=SHAPE), model)
    assert (result.verdict, "improper" in result.message) == ("inconclusive", True)
