import math
import re
from functools import cache

import numpy as np
import pytest
import sampler_styles as styles
from sampler_errors import MISTAKES, SAMPLER_NAMES, list_parameter_errors, load_sampler
from sampler_styles import STYLES
from scipy import special

import conjucheck as cc
from conjucheck.backends.conversion import convert_model
from conjucheck.validation.formula_corrections import disable_symbolic_corrections
from conjucheck.validation.kernel import check_model_kernel
from conjucheck.validation.options import ComparisonOptions

EXACT_STYLES = [name for name, style in STYLES.items() if style.method == "exact"]
STATISTICAL_STYLES = [name for name in STYLES if name not in EXACT_STYLES]
QUICK_MISTAKES = ["transposed-factor", "normaliser-omitted", "jacobian-omitted", "stale-latents"]


@cache
def convert_example(name):
    return convert_model(load_sampler(name)["model"])


def check_example(name, step):
    with disable_symbolic_corrections():
        return check_model_kernel(convert_example(name), step, {}, 2, ComparisonOptions(1), name)


def get_wrong_names(result):
    assert (result.verdict, result.blame) == ("fail", "sampler"), result.message
    return [correction.variable for correction in result.corrections]


def assert_located(error):
    result = check_example(error.sampler, error.create_step())
    assert (get_wrong_names(result), result.method) == ([error.variable], "exact")
    assert result.corrections[0].source_location == error.location
    return result.corrections[0]


@pytest.mark.parametrize("name", SAMPLER_NAMES)
def test_example_passes_exactly(name):
    result = check_example(name, load_sampler(name)["step"])
    assert (result.verdict, result.method) == ("pass", "exact"), result.message
    assert result.resolution.mean_sd < 1e-6


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=[pytest.mark.slow] * (name not in QUICK_MISTAKES))
        for name in MISTAKES
    ],
)
def test_planted_error_is_reported_with_its_variable_and_line(name):
    assert_located(MISTAKES[name])


@pytest.mark.slow
@pytest.mark.parametrize("error", list_parameter_errors(1e-6)[::6], ids=lambda e: e.replacement)
def test_relative_error_of_one_millionth_is_located(error):
    assert_located(error)


def test_correction_gives_both_distributions_and_the_cause():
    correction = assert_located(MISTAKES["variance-as-sd"])
    drawn_sd, implied_sd = (
        float(re.fullmatch(r"Normal\(mean \S+, sd (\S+)\)", text)[1])
        for text in (correction.claimed, correction.implied)
    )
    assert drawn_sd == pytest.approx(implied_sd**2, rel=1e-4)
    assert "variance" in correction.slips[0]


@pytest.mark.parametrize("name", EXACT_STYLES)
def test_style_passes_exactly_and_fails_with_a_small_error(name):
    style = STYLES[name]
    model = style.create_model()
    result = cc.check_kernel(model, style.create_step(), sweeps=2, seed=1)
    assert (result.verdict, result.method) == ("pass", "exact"), result.message
    result = cc.check_kernel(model, style.create_step(1e-5), seed=1)
    assert get_wrong_names(result) == ([style.wrong_name] if style.wrong_name else ["mu", "tau"])
    assert result.method == "exact"


@pytest.mark.slow
@pytest.mark.parametrize("name", STATISTICAL_STYLES)
def test_step_that_cannot_be_replayed_passes_statistically(name):
    style = STYLES[name]
    result = cc.check_kernel(style.create_model(), style.create_step(), seed=1)
    assert (result.verdict, result.method, result.false_alarm) == ("pass", "statistical", 1e-6)
    assert 0.01 < result.resolution.mean_sd < 0.2


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", ["use_global_generators", "use_redrawn_proposal", "use_adaptive_state"]
)
def test_error_in_a_step_that_cannot_be_replayed_is_located(name):
    style = STYLES[name]
    result = cc.check_kernel(style.create_model(), style.create_step(0.5), seed=1)
    assert (get_wrong_names(result), result.method) == ([style.wrong_name], "statistical")


@pytest.mark.slow
def test_slow_mixing_does_not_hide_a_bias():
    def step(state, rng):  # the autocorrelation time is 2,000 steps, and the sd is 3
        return {"x": 0.999 * state["x"] + 3 * (1 - 0.999**2) ** 0.5 * np.random.normal()}

    result = cc.check_kernel(cc.FunctionModel(lambda x: -(x**2) / 2, {"x": 0.0}), step, seed=1)
    assert get_wrong_names(result) == ["x"]
    assert "from exact posterior draws" in result.message


@pytest.mark.slow
def test_numpyro_model():
    numpyro = pytest.importorskip("numpyro")

    def define_model():
        mu = numpyro.sample("mu", numpyro.distributions.Normal(0, 2))
        tau = numpyro.sample("tau", numpyro.distributions.Gamma(2, 1))
        numpyro.sample("y", numpyro.distributions.Normal(mu, tau**-0.5), obs=styles.y)

    model, style = cc.NumPyroModel(define_model), STYLES["use_inverse_cdfs"]
    assert cc.check_kernel(model, style.create_step(), seed=1).verdict == "pass"
    assert get_wrong_names(cc.check_kernel(model, style.create_step(1e-6), seed=1)) == ["tau"]


def test_error_after_a_slice_sampler_is_found_exactly():
    def step(state, rng):
        state |= STYLES["use_slice_sampler"].create_step()(state, rng)
        return state | {"mu": state["mu"] * (1 + 1e-5)}

    result = cc.check_kernel(styles.NORMAL(), step, seed=1)
    assert (get_wrong_names(result), result.method) == (["mu"], "exact")
    assert [check.status for check in result.checks] == ["fail", "skipped"]


def test_two_wrong_updates_are_both_listed():
    def step(state, rng):
        mean, sd = styles.get_mu_parameters(state["tau"])
        mu = rng.normal(mean, sd**2)
        return {"mu": mu, "tau": styles.draw_tau(mu, rng, 0.1)}

    assert get_wrong_names(cc.check_kernel(styles.NORMAL(), step, seed=1)) == ["mu", "tau"]


def test_stale_value_is_named():
    def step(state, rng):
        mu = rng.normal(*styles.get_mu_parameters(state["tau"]))
        return {"mu": mu, "tau": styles.draw_tau(state["mu"], rng)}

    result = cc.check_kernel(styles.NORMAL(), step, seed=1)
    assert get_wrong_names(result) == ["tau"]
    assert "stale value of mu" in result.corrections[0].slips[0]
    assert f"{__file__}:" in str(result)


@pytest.mark.parametrize("seed", range(4))
def test_use_of_a_rejected_proposal_fails(seed):
    def step(state, rng):
        mu, tau = state["mu"], state["tau"]
        proposal = tau * np.exp(0.5 * rng.normal())
        log_ratio = styles.compute_normal_log_joint(mu, proposal) + np.log(proposal / tau)
        if np.log(rng.random()) < log_ratio - styles.compute_normal_log_joint(mu, tau):
            tau = proposal
        return {"tau": tau, "mu": rng.normal(*styles.get_mu_parameters(proposal))}

    assert get_wrong_names(cc.check_kernel(styles.NORMAL(), step, sweeps=1, seed=seed)) == ["mu"]


def test_rounding_in_an_ill_conditioned_draw_is_not_a_failure():
    years = np.random.default_rng(0).uniform(1990, 2020, 40)
    design = np.column_stack([np.ones(40), years, years**2 / 1000])
    data = design @ [5, 2, 1] + np.random.default_rng(1).normal(size=40)
    model = cc.FunctionModel(
        lambda w, tau: 21 * np.log(tau) - tau * (1 + np.sum((data - design @ w) ** 2) / 2),
        {"w": np.zeros(3), "tau": 1.0},
        support={"tau": "positive"},
    )

    def step(state, rng):  # `tau` is constant, so no statistical test runs
        cov = np.linalg.inv(state["tau"] * design.T @ design)
        return {"w": rng.multivariate_normal(cov @ (state["tau"] * design.T @ data), cov)}

    result = cc.check_kernel(model, step, seed=1)
    assert result.verdict == "inconclusive"
    assert "rounding error" in result.checks[0].detail


def test_correlated_autoregressive_move_passes():
    def step(state, rng):
        mean, factor = styles.COV @ styles.SHIFT, np.linalg.cholesky(styles.COV)
        return {"x": mean + 0.8 * (state["x"] - mean) + 0.6 * factor @ rng.normal(size=3)}

    result = cc.check_kernel(styles.GAUSSIAN(), step, seed=1)
    assert (result.verdict, result.method) == ("pass", "exact")


def test_marginal_that_is_drawn_after_its_conditional_fails():
    def step(state, rng):
        mu = rng.normal(styles.y.sum() / 7, (7 * state["tau"]) ** -0.5)
        return STYLES["use_collapsed_precision"].create_step()(state, rng) | {"mu": mu}

    assert get_wrong_names(cc.check_kernel(styles.CONJUGATE(), step, seed=1)) == ["tau"]


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("use_independence_proposal", "the Hastings term.* is missing"),
        ("use_langevin", "the Hastings term.* is missing"),
        ("use_vectorised_metropolis", "the Jacobian.* is missing"),
    ],
)
def test_missing_term_is_named(name, cause):
    result = cc.check_kernel(STYLES[name].create_model(), STYLES[name].create_step(1), seed=1)
    assert re.match(cause, result.corrections[0].slips[0])


def test_asymmetric_uniform_proposal_fails():
    def step(state, rng):
        x = state["x"]
        proposal = x + rng.uniform(-1, 1.001)
        ratio = math.exp(((x - 0.5) ** 2 - (proposal - 0.5) ** 2) / 2) * (proposal > 0)
        return {"x": proposal if rng.random() < ratio else x}

    model = cc.FunctionModel(lambda x: -((x - 0.5) ** 2) / 2, {"x": 3.0}, support={"x": "positive"})
    assert cc.check_kernel(model, step, seed=1).verdict != "pass"


def test_draw_from_one_of_two_modes_fails():
    model = cc.FunctionModel(
        lambda x: special.logsumexp([-(x**2) / 2, -((x - 60) ** 2) / 2]), initial_point={"x": 0.0}
    )
    result = cc.check_kernel(model, lambda state, rng: {"x": rng.normal()}, seed=1)
    assert get_wrong_names(result) == ["x"]


@pytest.mark.slow
def test_scan_that_depends_on_the_state_is_not_exact():
    def step(state, rng):
        if rng.random() < special.expit(3 * (state["mu"] - 1.2)):
            return state | {"mu": rng.normal(*styles.get_mu_parameters(state["tau"]))}
        return state | {"tau": styles.draw_tau(state["mu"], rng)}

    result = cc.check_kernel(styles.NORMAL(), step, seed=1)
    assert (result.verdict, result.method) == ("fail", "statistical")


def test_unchanged_variable_is_named_and_does_not_pass():
    def step(state, rng):
        return state | {"tau": styles.draw_tau(state["mu"], rng)}

    result = cc.check_kernel(styles.NORMAL(), step, seed=1)
    assert result.verdict == "inconclusive"
    assert "never changes mu" in result.message


def test_unchanged_entry_is_named():
    def step(state, rng):
        for i in range(2):
            state["x"][i] = rng.normal(*styles.get_site_parameters(state["x"], i))
        return state

    assert "never changes x[2]" in cc.check_kernel(styles.GAUSSIAN(), step, seed=1).message


def test_exception_is_reported_with_a_state_and_seed_that_reproduce_it():
    def step(state, rng):
        if rng.random() < 0.05:
            raise RuntimeError("singular matrix")
        return STYLES["use_inverse_cdfs"].create_step()(state, rng)

    with pytest.raises(cc.InputError, match=r"RuntimeError: singular.*mu = .*seed \d+") as caught:
        cc.check_kernel(styles.NORMAL(), step, seed=1)
    with pytest.raises(RuntimeError):
        step(caught.value.state, np.random.default_rng(caught.value.seed))


def test_value_outside_the_support_fails():
    result = cc.check_kernel(
        styles.HALF_NORMAL(), lambda s, r: {"x": np.random.normal(0.5)}, seed=1
    )
    assert get_wrong_names(result) == ["x"]


def test_initial_supplies_other_items_and_global_state_is_restored():
    def step(state, rng):
        state["visits"] += 1
        return state | STYLES["use_inverse_cdfs"].create_step()(state, rng)

    expected = np.random.get_state()[1].copy()
    result = cc.check_kernel(styles.NORMAL(), step, initial={"visits": 0, "tau": 2.0}, seed=1)
    assert (result.verdict, result.method) == ("pass", "exact")
    assert np.array_equal(np.random.get_state()[1], expected)


@pytest.mark.parametrize(
    ("step", "keywords", "message"),
    [
        (None, {}, "`step` must be a function"),
        (lambda state, rng: (state, True), {}, "must return the new state as a dict"),
        (lambda state, rng: {"mu": [1, 2]}, {}, r"'mu' with shape \(2,\)"),
        (lambda state, rng: state["scale"], {}, "pass other items in `initial`"),
        (lambda state, rng: state, {"initial": {"tau": -1.0}}, "not finite at `initial`"),
        (lambda state, rng: state, {"sweeps": 0}, "`sweeps` must be an integer"),
    ],
)
def test_invalid_input_raises(step, keywords, message):
    with pytest.raises(cc.InputError, match=message):
        cc.check_kernel(styles.NORMAL(), step, seed=1, **keywords)
