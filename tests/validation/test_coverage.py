"""A pass verdict requires a passing check for every input."""

import numpy as np
import pymc as pm
import pytest
from model_factories import RATE_POSTERIOR, build_waiting_time_model
from scipy import stats

import conjucheck as cc
from conjucheck.cli import main
from conjucheck.result import Check
from conjucheck.validation.coverage import Requirement, finalise_result


def build_logistic_model():
    """Return a model that neither NUTS nor quadrature can handle."""
    with pm.Model() as model:
        pm.Bernoulli(
            "y", logit_p=pm.Normal("z", shape=4).sum() + pm.Bernoulli("k", 0.5), observed=1
        )
    return model


def compute_log_kernel(z, k):
    return -(z @ z) / 2 - np.logaddexp(0, -z.sum() - k)


@pytest.mark.parametrize(
    ("options", "subject"),
    [
        ({"sampler": "pymc"}, "The sampler"),
        ({"detect": 0.05}, "The sampler"),
        ({"log_evidence": 123.0}, "The log evidence"),
        ({"predictive": stats.bernoulli(0.01)}, "The predictive"),
    ],
)
def test_an_input_that_cannot_be_tested_prevents_a_pass(options, subject):
    model = build_logistic_model()
    assert cc.check(model, compute_log_kernel, seed=1).verdict == "pass"
    result = cc.check(model, compute_log_kernel, seed=1, **options)
    assert (result.verdict, result.blame, result.resolution) == ("inconclusive", None, None)
    assert result.message.startswith(f"{subject} could not be tested.")


def test_an_untested_normalisation_prevents_a_pass():
    claim = cc.LogDensity(compute_log_kernel, normalised=True)
    result = cc.check(build_logistic_model(), claim, sampler=None, seed=1)
    assert result.message.startswith("The normalisation could not be tested.")


def test_a_named_nuts_on_a_discrete_parameter_is_inconclusive():
    with pm.Model() as model:
        pm.Poisson("count", 3)
    claim = {"count": stats.poisson(3)}
    assert cc.check(model, claim, seed=1).verdict == "pass"
    assert cc.check(model, claim, sampler="pymc", seed=1).verdict == "inconclusive"


def test_detect_applies_to_the_identity_when_it_runs_alone():
    results = [
        cc.check(build_waiting_time_model(), RATE_POSTERIOR, sampler=None, detect=d)
        for d in (1e-6, 1e-14)
    ]
    assert [result.verdict for result in results] == ["pass", "inconclusive"]


def test_a_wrong_updated_posterior_fails():
    def get_verdict(added_shape):
        return cc.check(
            build_waiting_time_model(),
            RATE_POSTERIOR,
            predictive=stats.lomax(6, scale=21),
            updated=lambda wait: {"rate": cc.Gamma(shape=6 + added_shape, rate=21 + wait)},
            sampler=None,
            seed=1,
        ).verdict

    assert (get_verdict(1), get_verdict(1.001)) == ("pass", "fail")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sampler": "pymc", "draws_from": {"rate": np.ones((4, 100))}}, "either `sampler` or"),
        ({"new_data": {"x": 1}}, "not a pm.Data variable"),
        ({"updated": lambda wait: RATE_POSTERIOR}, "`predictive` was not given"),
        ({"predictive": {}}, "at least one"),
    ],
)
def test_unused_input_raises_input_error(options, message):
    with pytest.raises(cc.InputError, match=message):
        cc.check(build_waiting_time_model(), RATE_POSTERIOR, **options)


def test_script_with_an_unused_claim_raises_input_error(tmp_path, capsys):
    path = tmp_path / "derivation.py"
    path.write_text("model = posterior = lambda a: 0\ninputs = {'a': 1}\nconditionals = {}\n")
    assert main(["check", str(path), "--format", "none"]) == 2
    assert "`conditionals`, which would not be checked" in capsys.readouterr().err


def test_a_requirement_with_no_check_at_all_prevents_a_pass():
    result = cc.Result("case", "pass", None, "", checks=(Check("first", "pass", ""),))
    verdicts = [
        finalise_result(result, "exact", [Requirement("The input", (name,))]).verdict
        for name in ("first", "second")
    ]
    assert verdicts == ["pass", "inconclusive"]


def test_a_result_names_the_method_that_decided_it():
    draws = {"rate": RATE_POSTERIOR["rate"].rvs((4, 1000), random_state=1)}
    assert cc.check(build_waiting_time_model(), RATE_POSTERIOR, sampler=None).method == "exact"
    assert cc.check_conditionals(build_waiting_time_model(), RATE_POSTERIOR).method == "exact"
    assert cc.compare(draws, RATE_POSTERIOR).method == "statistical"
    assert (
        cc.compare(draws, RATE_POSTERIOR, model=build_waiting_time_model()).method == "statistical"
    )
