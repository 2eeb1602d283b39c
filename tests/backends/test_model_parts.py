"""Tests of a model's transforms, its random nodes, and the values that PyMC truncates."""

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from pymc.distributions import transforms
from pymc.logprob.transforms import LogTransform, SimplexTransform
from scipy import stats

import conjucheck as cc
from conjucheck.backends.pymc.joint_density import PyMCDensity
from conjucheck.backends.pymc.transform_check import find_transform_errors


def check_identity(model, posterior, seed=1):
    return cc.check(model, posterior, sampler=None, seed=seed)


class ScaledJacobian(LogTransform):
    def log_jac_det(self, value, *inputs):
        return (1 + 1e-4) * value


class IncorrectInverse(LogTransform):
    def forward(self, value, *inputs):
        return pt.log2(value)


class SimplexWithoutJacobian(SimplexTransform):
    def log_jac_det(self, value, *inputs):
        return pt.zeros(value.shape[:-1])


class OrderedWithFirstEntry(transforms.Ordered):
    def log_jac_det(self, value, *inputs):
        return value.sum(axis=-1)


@pytest.mark.parametrize("claimed_name", ["x", "doubled"])
@pytest.mark.parametrize(
    ("transform", "expected_text"),
    [(ScaledJacobian(), "log_jac_det"), (IncorrectInverse(), "round-trip")],
)
def test_incorrect_transform_is_reported_for_any_claimed_variable(
    transform, expected_text, claimed_name
):
    with pm.Model() as model:
        pm.Deterministic("doubled", 2 * pm.Gamma("x", 3, 1, default_transform=transform))
    result = check_identity(
        model, {claimed_name: stats.gamma(3, scale=1 + (claimed_name == "doubled"))}
    )
    assert (result.verdict, result.blame, result.method) == ("fail", "sampler", "exact")
    assert f"{type(transform).__name__} of 'x'" in result.message
    assert expected_text in result.message


def find_incorrect_transform_names(model, seed):
    errors = find_transform_errors(PyMCDensity(model), np.random.default_rng(seed))
    return [error.variable for error in errors]


@pytest.mark.parametrize("seed", range(3))
def test_transform_check_reports_only_incorrect_transforms(seed):
    ordered_options = {"shape": 3, "initval": [-1, 0, 1]}
    with pm.Model() as model:
        upper = pm.Uniform("upper", 1e8, 1e8 + 1e-3)
        pm.Uniform("dependent_bounds", 0, upper, shape=2)
        pm.Beta("unit", 2, 2, shape=(2, 3))
        pm.Dirichlet("simplexes", np.ones((2, 4)))
        pm.Dirichlet("bad_simplex", np.ones(3), default_transform=SimplexWithoutJacobian())
        pm.ZeroSumNormal("zero_sum", shape=(3, 4), n_zerosum_axes=2)
        pm.VonMises("angle", 3, 1)
        pm.Normal("ordered", transform=transforms.ordered, **ordered_options)
        pm.Normal("bad_ordered", transform=OrderedWithFirstEntry(), **ordered_options)
        pm.HalfNormal("softplus", default_transform=transforms.log_exp_m1)
        pm.Wishart("matrix", nu=5, V=np.eye(3))
        pm.LKJCorr("correlation", n=4, eta=2)
        pm.LKJCholeskyCov("packed", n=3, eta=2, sd_dist=pm.HalfNormal.dist(), compute_corr=False)
    assert find_incorrect_transform_names(model, seed) == ["bad_simplex", "bad_ordered"]


@pytest.mark.parametrize(
    ("add_variable", "claim"),
    [
        (
            lambda: pm.Normal("x", 0, 2, shape=4, transform=transforms.ZeroSumTransform([-1])),
            stats.norm(np.zeros(4), 2),
        ),
        (
            lambda: pm.Exponential("x", 1, shape=2, default_transform=transforms.simplex),
            stats.expon(np.zeros(2)),
        ),
        (lambda: pm.Normal("x", 0.5, 1, transform=transforms.circular), stats.norm(0.5)),
    ],
    ids=["zero sum", "simplex", "circular"],
)
def test_transform_restricts_support(add_variable, claim):
    with pm.Model() as model:
        add_variable()
    result = check_identity(model, {"x": claim})
    assert (result.verdict, result.blame) == ("fail", "derivation")
    assert "support is too large" in result.message


def test_transform_restricts_support_when_deterministic_is_claimed():
    with pm.Model() as model:
        pm.Normal("x", transform=transforms.Interval(-1, None))
        pm.Deterministic("positive", pt.exp(pm.Normal("z")))
    deterministic_claim = {"positive": stats.lognorm(1)}
    assert (
        check_identity(model, {"x": stats.truncnorm(-1, np.inf), **deterministic_claim}).verdict
        == "pass"
    )
    assert check_identity(model, {"x": stats.norm(), **deterministic_claim}).verdict == "fail"


def add_minibatch(mu):
    data = pm.Minibatch(np.arange(30.0), batch_size=4)
    pm.Normal("y", mu, observed=data, total_size=30)


def add_noisy_potential(mu):
    pm.Potential("y", mu * pm.Bernoulli.dist(1e-3))


def add_noisy_function(mu):
    rng = np.random.default_rng(0)
    wrap_as_op = pytensor.wrap_py(itypes=[pt.dscalar], otypes=[pt.dscalar])
    pm.Potential("y", wrap_as_op(lambda value: np.asarray(value + rng.normal()))(mu))


@pytest.mark.parametrize("add_term", [add_minibatch, add_noisy_potential, add_noisy_function])
@pytest.mark.filterwarnings("ignore")
def test_random_log_density_raises_input_error(add_term):
    with pm.Model() as model:
        add_term(pm.Normal("mu"))
    for run_check in (
        lambda: check_identity(model, {"mu": stats.norm()}),
        lambda: cc.identify(model),
    ):
        with pytest.raises(cc.InputError, match="log density of 'y' is random"):
            run_check()


def test_correction_reports_truncated_wishart_parameter():
    with pm.Model() as model:
        pm.Wishart("x", nu=5.25, V=np.eye(2))
    (correction,) = check_identity(model, {"x": stats.wishart(5.25, np.eye(2))}).corrections
    assert len(correction.slips) == 1
    assert "truncates nu to an integer, so the prior of 'x' has nu = 5" in correction.slips[0]
    assert "truncates" not in check_identity(model, {"x": stats.wishart(6, np.eye(2))}).message


def test_message_reports_truncated_counts():
    with pm.Model() as model:
        pm.Poisson("y", pm.Gamma("rate", 2, 1), observed=[1.3, 4.4])
    assert "truncated" in check_identity(model, {"rate": stats.gamma(7.7, scale=1 / 3)}).message
    assert "truncated" not in check_identity(model, {"rate": stats.gamma(8, scale=1 / 3)}).message


def test_model_above_size_limit_raises_input_error():
    with pm.Model() as model:
        pm.Normal("x", shape=10**6)
    with pytest.raises(cc.InputError, match="1,000,000 parameters; the limit is 20,000"):
        check_identity(model, {"x": stats.norm(np.zeros(10**6))})
