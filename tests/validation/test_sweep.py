from dataclasses import replace
from functools import partial

import numpy as np
import pymc as pm
import pytest
from model_factories import build_waiting_time_model
from scipy import stats

import conjucheck as cc
from conjucheck import strategies
from conjucheck.result import Check

INPUTS = {
    "shape": strategies.positive(),
    "rate": strategies.positive(),
    "waits": strategies.array(strategies.positive()),
}


def derive_posterior(shape, rate, waits):
    return {"rate": stats.gamma(shape + len(waits), scale=1 / (rate + waits.sum()))}


def test_correct_formula_passes_at_every_input():
    result = cc.sweep(build_waiting_time_model, derive_posterior, INPUTS, examples=25, seed=1)
    assert result.verdict == "pass", result.message
    assert result.counterexample is None


def test_formula_that_is_correct_only_at_rate_one_fails():
    def derive_with_inverted_rate(shape, rate, waits):
        return derive_posterior(shape, 1 / rate, waits)

    assert (
        cc.check(
            build_waiting_time_model(),
            derive_with_inverted_rate(2, 1, np.array([2.0, 3, 7, 8])),
            sampler=None,
        ).verdict
        == "pass"
    )
    result = cc.sweep(build_waiting_time_model, derive_with_inverted_rate, INPUTS, seed=1)
    assert (result.verdict, result.blame) == ("fail", "derivation")
    assert result.counterexample == {"shape": "1.0", "rate": "2.0", "waits": "[]"}


def compute_total(waits):
    """The sum of `waits`, by a formula that is NaN for an empty array."""
    return len(waits) * (waits.sum() / np.float64(len(waits)))


def derive_from_mean(shape, rate, waits):
    return {"rate": stats.gamma(shape + len(waits), scale=1 / (rate + compute_total(waits)))}


def build_log_density(shape, rate, waits):
    distribution = derive_from_mean(shape, rate, waits)["rate"]
    return lambda rate: distribution.logpdf(rate)


def compute_log_evidence(shape, rate, waits):
    """Bayes' rule at a rate of 1."""
    log_joint = stats.gamma(shape, scale=1 / rate).logpdf(1) - compute_total(waits)
    return log_joint - derive_posterior(shape, rate, waits)["rate"].logpdf(1)


@pytest.mark.parametrize(
    "claims",
    [
        dict(posterior=derive_from_mean),
        dict(posterior=build_log_density),
        dict(
            posterior=lambda shape, rate, waits: waits[0] and derive_posterior(shape, rate, waits)
        ),
        dict(posterior=derive_posterior, log_evidence=compute_log_evidence),
    ],
)
def test_a_formula_that_is_undefined_for_no_data_is_inconclusive(claims):
    result = cc.sweep(build_waiting_time_model, inputs=INPUTS, **claims, examples=12, seed=1)
    assert (result.verdict, result.blame) == ("inconclusive", None)
    assert "disagrees" not in result.message
    for expected_text in (
        "undefined",
        "waits = []",
        "agrees with the model elsewhere",
        "len(waits) = 0, ",
    ):
        assert expected_text in result.message


def test_the_same_formula_passes_once_empty_data_are_excluded():
    inputs = INPUTS | {"waits": INPUTS["waits"].filter(len)}
    result = cc.sweep(build_waiting_time_model, derive_from_mean, inputs, examples=10, seed=1)
    assert result.verdict == "pass"
    assert "Sizes tried: len(waits) = " in result.message


def test_an_undefined_input_hides_no_error_at_another():
    def omit_prior_rate(shape, waits):
        return derive_from_mean(shape, 1.0, waits)

    result = cc.sweep(build_waiting_time_model, omit_prior_rate, INPUTS, seed=1)
    assert result.verdict == "fail"
    assert result.counterexample == {"shape": "1.0", "rate": "2.0", "waits": "[1.0]"}


def test_an_undefined_claim_hides_no_error_in_another():
    def add_one_if_empty(shape, rate, waits):
        return derive_posterior(shape + (len(waits) == 0), rate, waits)

    result = cc.sweep(
        build_waiting_time_model,
        add_one_if_empty,
        INPUTS,
        log_evidence=compute_log_evidence,
        seed=1,
    )
    assert (result.verdict, result.counterexample["waits"]) == ("fail", "[]")


def test_a_formula_that_is_defined_nowhere_fails():
    result = cc.sweep(build_waiting_time_model, lambda: 1 / 0, INPUTS, examples=5, seed=1)
    assert (result.verdict, result.blame) == ("fail", "derivation")
    assert "undefined at every input" in result.message


def build_steps(shape, rate, waits, resets_state=False):
    def update_state(state, batch):
        return (shape if resets_state else state[0]) + len(batch), state[1] + batch.sum()

    return {
        "update": update_state,
        "prior": (shape, rate),
        "data": waits,
        "posterior": lambda state: stats.gamma(state[0], scale=1 / state[1]),
    }


def test_sequential_updates_are_checked_at_every_input():
    options = dict(examples=10, seed=1)
    result = cc.sweep(
        build_waiting_time_model, derive_posterior, INPUTS, sequential=build_steps, **options
    )
    assert result.verdict == "pass"
    build_resetting_steps = partial(build_steps, resets_state=True)
    result = cc.sweep(
        build_waiting_time_model, derive_posterior, INPUTS, sequential=build_resetting_steps, seed=1
    )
    assert (result.verdict, result.counterexample["waits"]) == ("fail", "[1.0, 1.0]")


def test_sequential_updates_that_no_input_tests_never_pass():
    inputs = INPUTS | {"waits": strategies.array(strategies.positive(), 1)}
    build_resetting_steps = partial(build_steps, resets_state=True)
    result = cc.sweep(
        build_waiting_time_model,
        derive_posterior,
        inputs,
        sequential=build_resetting_steps,
        examples=5,
        seed=1,
    )
    assert result.verdict == "inconclusive"
    assert "sequential updates were not tested" in result.message


@pytest.mark.parametrize("status", ["skipped", "inconclusive"])
def test_a_predictive_that_is_untested_at_one_input_never_passes(status, monkeypatch):
    extra_checks = [Check("predictive density of wait", status, "No closed form was found.")]

    def check_with_untested_claim(*args, **kwargs):
        result = cc.check(*args, **kwargs)
        added_checks = (extra_checks.pop(),) if extra_checks else ()
        return replace(result, checks=(*result.checks, *added_checks))

    monkeypatch.setattr("conjucheck.validation.sweep.check", check_with_untested_claim)
    result = cc.sweep(build_waiting_time_model, derive_posterior, INPUTS, examples=6, seed=1)
    assert result.verdict == "inconclusive"
    assert f"predictive density of wait was {status}" in result.message


def test_unknown_parameter_raises_input_error():
    with pytest.raises(cc.InputError, match="posterior function takes 'total'"):
        cc.sweep(build_waiting_time_model, lambda total: {}, INPUTS)


def test_strategies_generate_full_matrices_and_shared_lengths():
    inputs = {
        "mean": strategies.array(strategies.real(), 2),
        "cov": strategies.covariance(2),
        "design": strategies.array(strategies.real(), "n", 2),
        "t": strategies.array(strategies.real(), "n"),
    }

    def build_model(mean, cov, design, t):
        with pm.Model() as model:
            pm.Normal("t", design @ pm.MvNormal("w", mean, cov), observed=t)
        return model

    def derive_regression(mean, cov, design, t, invert=np.linalg.inv):
        precision = invert(cov) + design.T @ design
        centre = np.linalg.solve(precision, invert(cov) @ mean + design.T @ t)
        return {"w": cc.MultivariateNormal(mean=centre, precision=(precision + precision.T) / 2)}

    assert cc.sweep(build_model, derive_regression, inputs, examples=15, seed=1).verdict == "pass"
    diagonal_only = partial(derive_regression, invert=lambda cov: np.diag(1 / np.diag(cov)))
    counterexample = cc.sweep(build_model, diagonal_only, inputs, seed=1).counterexample
    assert (counterexample["mean"], counterexample["t"]) == ("[0.0, 0.0]", "[]")
