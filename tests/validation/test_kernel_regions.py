"""Updates that are wrong only in a region, and moves that a later update repairs."""

import numpy as np
import pytest
from scipy import special

import conjucheck as cc
from conjucheck.validation.kernels import inspection
from conjucheck.validation.kernels.statistical import StatisticalOutcome

y = np.array([1.2, 0.4, 2.3])


@pytest.fixture
def undecided_statistical_test(monkeypatch):
    """Make the verdict inconclusive whenever the exact methods defer to the statistical test."""
    outcome = StatisticalOutcome("inconclusive", "it did not run", 0, False)
    monkeypatch.setattr(inspection.StatisticalCheck, "run_test", lambda *arguments: outcome)
    monkeypatch.setattr("conjucheck.validation.kernel._find_exact_sampler", lambda *arguments: None)


def accept_or_reject(current, proposal, log_density, rng, log_hastings=0.0):
    log_ratio = log_density(proposal) - log_density(current) + log_hastings
    return proposal if np.log(rng.random()) < log_ratio else current


def compute_log_joint(scale, effects, tau):
    log_prior = -np.log(scale) - scale - np.sum(effects**2) / (2 * scale**2)
    return log_prior + 2.5 * np.log(tau) - tau * compute_rate(effects)


def compute_rate(effects):
    return 1 + np.sum((y - effects) ** 2) / 2


def create_hierarchy():
    return cc.FunctionModel(
        compute_log_joint,
        {"scale": 1.0, "effects": np.ones(3), "tau": 1.0},
        support={"scale": "positive", "tau": "positive"},
    )


def create_hierarchy_step(compute_log_target, is_centred):
    def step(state, rng):
        scale, effects = state["scale"], state["effects"]
        proposal = scale * np.exp(0.6 * rng.normal())
        scale = accept_or_reject(
            scale, proposal, lambda x: compute_log_target(x, state), rng, np.log(proposal / scale)
        )
        effects = effects if is_centred else effects * (scale / state["scale"])
        tau = rng.gamma(3.5, 1 / compute_rate(effects))
        variance = 1 / (tau + scale**-2)
        return {
            "scale": scale,
            "tau": tau,
            "effects": rng.normal(variance * tau * y, variance**0.5),
        }

    return step


def compute_centred_target(scale, state):
    return compute_log_joint(scale, state["effects"], state["tau"])


def compute_non_centred_target(scale, state):
    effects = state["effects"] * scale / state["scale"]
    return compute_log_joint(scale, effects, state["tau"]) + 3 * np.log(scale)


@pytest.mark.usefixtures("undecided_statistical_test")
@pytest.mark.parametrize("seed", range(2))
def test_non_centred_move_before_a_redraw_does_not_fail(seed):
    step = create_hierarchy_step(compute_non_centred_target, is_centred=False)
    result = cc.check_kernel(create_hierarchy(), step, sweeps=2, seed=seed)
    assert (result.verdict, result.method) == ("inconclusive", "statistical"), result.message


@pytest.mark.parametrize(
    "compute_log_target",
    [
        lambda scale, state: compute_centred_target(scale, state) + scale / 2,
        lambda scale, state: compute_centred_target(scale, state) * (1 + 1e-5),
    ],
    ids=["wrong-prior", "small-error"],
)
def test_error_that_a_redraw_cannot_repair_fails_exactly(compute_log_target):
    step = create_hierarchy_step(compute_log_target, is_centred=True)
    result = cc.check_kernel(create_hierarchy(), step, seed=1)
    assert (result.method, [item.variable for item in result.corrections]) == ("exact", ["scale"])


@pytest.mark.usefixtures("undecided_statistical_test")
def test_non_centred_discrete_draw_before_a_redraw_does_not_fail():
    model = cc.FunctionModel(
        lambda k, x: -((x - k) ** 2 + (1 - x) ** 2) / 2, {"k": 0, "x": 0.0}, support={"k": range(3)}
    )

    def step(state, rng):
        residual = state["x"] - state["k"]
        k = rng.choice(3, p=special.softmax(-((1 - residual - np.arange(3)) ** 2) / 2))
        return {"k": k, "x": rng.normal((k + 1) / 2, 0.5**0.5)}

    result = cc.check_kernel(model, step, seed=1)
    assert (result.verdict, result.method) == ("inconclusive", "statistical"), result.message


def compute_log_normal(x):
    return -(x**2) / 2


TAIL_ERRORS = {
    "heavy-tail": (lambda x, rng: x + 0.3 * rng.normal(), lambda x: -min(x**2, 2 * abs(x)) / 2),
    "extra-bound": (lambda x, rng: x + rng.normal(), lambda x: -(x**2) / 2 if x < 2 else -np.inf),
    "narrow-proposal": (lambda x, rng: rng.uniform(-2, 2), compute_log_normal),
}


@pytest.mark.usefixtures("undecided_statistical_test")
@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("name", TAIL_ERRORS)
def test_metropolis_error_in_a_tail_does_not_pass_exactly(name, seed):
    propose, log_density = TAIL_ERRORS[name]

    def step(state, rng):
        return {"x": accept_or_reject(state["x"], propose(state["x"], rng), log_density, rng)}

    result = cc.check_kernel(cc.FunctionModel(compute_log_normal, {"x": 0.0}), step, seed=seed)
    assert result.verdict != "pass"


@pytest.mark.parametrize("seed", range(4))
def test_clipped_input_of_a_gibbs_draw_fails(seed):
    model = cc.FunctionModel(lambda a, b: -(a**2 + (b - a) ** 2) / 2, {"a": 0.0, "b": 0.0})

    def step(state, rng):  # b exceeds 1.6 with probability 0.13
        a = rng.normal(min(state["b"], 1.6) / 2, 0.5**0.5)
        return {"a": a, "b": rng.normal(a)}

    result = cc.check_kernel(model, step, seed=seed)
    assert [item.variable for item in result.corrections] == ["a"]


@pytest.mark.usefixtures("undecided_statistical_test")
def test_binomial_acceptance_with_a_tiny_probability_passes_exactly():
    def step(state, rng):  # log acceptance ratios reach -30
        proposal = state["x"] + 2.5 * rng.normal()
        probability = special.expit(compute_log_normal(proposal) - compute_log_normal(state["x"]))
        return {"x": proposal} if rng.binomial(1, probability) else state

    result = cc.check_kernel(cc.FunctionModel(compute_log_normal, {"x": 0.0}), step, seed=1)
    assert (result.verdict, result.method) == ("pass", "exact"), result.message


@pytest.mark.parametrize("seed", range(3))
def test_gamma_draw_with_a_small_shape_allows_for_cancellation(seed):
    model = cc.FunctionModel(lambda x: -0.8 * np.log(x) - 3.3 * x, {"x": 1.0}, {"x": "positive"})
    for rate, expected in ((3.3, "pass"), (3.30001, "fail")):
        result = cc.check_kernel(
            model, lambda _, rng, b=rate: {"x": rng.gamma(0.2, 1 / b)}, seed=seed
        )
        assert (result.verdict, result.method) == (expected, "exact")
