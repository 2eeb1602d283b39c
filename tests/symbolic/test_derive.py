import subprocess
import sys

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
import sympy
from scipy import integrate, stats
from symbolic_models import MODELS

import conjucheck as cc
from conjucheck.backends.conversion import convert_model
from conjucheck.backends.expression_graph import InputKind
from conjucheck.catalogue import FAMILIES
from conjucheck.validation.corrections.families.gamma import GammaFamily
from conjucheck.validation.derivations.posterior import check_derivation

QUICK_MODELS = {"laplace_scale", "grouped_poisson", "autoregression", "wishart"}
QUICK_MODELS |= {"custom_rayleigh", "stacked_design"}
# The Wishart families are built from Bartlett factors, and the state from a reshaped product.
UNDERIVED_FAMILIES = {
    "regression-several-outputs": "MatrixNormal",
    "wishart-precision": "AdvancedIncSubtensor",
    "inverse-wishart-covariance": "SolveTriangular",
    "normal-inverse-wishart": "SolveTriangular",
    "state-space": "Reshape",
}


def confirm_posterior(model, posterior):
    """Run only the density identity of `check`, and return its log evidence."""
    outcome = check_derivation(convert_model(model), posterior, np.random.default_rng(1))
    assert outcome.identity.status == "pass", outcome.identity.detail
    return outcome.log_evidence


def get_named_values(model):
    values = {variable.name: variable.get_value() for variable in model.data_vars}
    observations = {rv.name: model.rvs_to_values[rv] for rv in model.observed_RVs}
    return values | {
        name: value.data for name, value in observations.items() if hasattr(value, "data")
    }


@pytest.mark.parametrize(
    "name",
    [pytest.param(name, marks=[pytest.mark.slow] * (name not in QUICK_MODELS)) for name in MODELS],
)
def test_formula_from_one_model_is_the_posterior_of_another(name):
    build_model, expected_families = MODELS[name]
    derivation, other_model = cc.derive(build_model()), build_model(seed=1, count=8)
    assert {
        key: family.__name__ for key, family in derivation.families.items()
    } == expected_families
    values = get_named_values(other_model)
    has_evidence = derivation.log_evidence is not None
    assert has_evidence == (name not in {"positive_mean", "truncated_gamma", "random_walk"})
    log_evidence = confirm_posterior(other_model, derivation.evaluate(**values))
    if has_evidence:
        assert derivation.evaluate_log_evidence(**values) == pytest.approx(log_evidence, rel=1e-9)
    assert "<code>" not in derivation._repr_html_()


@pytest.mark.slow
@pytest.mark.parametrize("family", FAMILIES, ids=lambda family: family.name)
def test_catalogue_family_is_derived_or_explained(family):
    problem = family.cases[0].problem()
    derivation = cc.derive(model := problem.build_model())
    if family.name in UNDERIVED_FAMILIES:
        assert not derivation
        assert UNDERIVED_FAMILIES[family.name] in derivation.message
    elif derivation.log_evidence is not None and problem.log_evidence is not None:
        assert derivation.evaluate_log_evidence() == pytest.approx(problem.log_evidence, rel=1e-8)
    else:
        confirm_posterior(model, derivation.evaluate())


def test_parameters_are_plain_sympy_expressions(waiting_times):
    derivation = cc.derive(waiting_times)
    a, b, i, n = sympy.symbols("a b i n")
    total = sympy.Sum(sympy.IndexedBase("wait")[i], (i, 0, n - 1))
    assert derivation.parameters == {"rate": {"shape": a + n, "rate": b + total}}

    def compute_joint_density(rate):
        return stats.gamma.pdf(rate, 3, scale=2) * stats.expon.pdf([1, 4], scale=1 / rate).prod()

    evidence = derivation.log_evidence.subs({a: 3, b: 0.5, n: 2, total.subs(n, 2): 5})
    evidence = evidence.doit().subs({total.function.subs(i, 0): 1, total.function.subs(i, 1): 4})
    assert float(evidence) == pytest.approx(np.log(integrate.quad(compute_joint_density, 0, 50)[0]))


@pytest.mark.parametrize("name", ["tutorial", "independent_weights"])
def test_regression_gives_the_textbook_matrix_formulas(name):
    derivation = cc.derive(MODELS[name][0]())
    assert "S⁻¹ = alpha I + beta Phiᵀ Phi\n  m = beta S Phiᵀ t" in str(derivation)
    latex = derivation.to_latex(steps=False)
    assert r"S^{-1} = \alpha I + \beta \Phi^{\top} \Phi" in latex
    assert r"m = \beta S \Phi^{\top} t" in latex
    alpha, beta, n, d = sympy.symbols("alpha beta n d")
    design = sympy.MatrixSymbol("Phi", n, d)
    expected = alpha * sympy.Identity(d) + beta * design.T * design
    assert (derivation.parameters["w"]["precision"] - expected).doit().is_ZeroMatrix


def test_steps_are_shown_in_order(waiting_times):
    text = str(cc.derive(waiting_times))
    fragments = [
        "log p(wait) = n*log(rate) - rate*(Σ wait)",
        "log(rate): a + n - 1",
        "family Gamma",
        "log p(data) = ",
        "Here n = len(wait).",
    ]
    positions = [text.index(fragment) for fragment in fragments]
    assert positions == sorted(positions)


def test_literals_get_generated_names():
    with pm.Model() as model:
        rate = pm.Gamma("rate", alpha=2, beta=2)
        pm.Poisson("y", mu=rate * np.array([0.5, 2.0]), observed=[1, 4])
    derivation = cc.derive(model)
    assert "Gamma(shape=alpha_rate + Σ y, rate=beta_rate + Σ x_y)" in str(derivation)
    assert "alpha_rate = 2; beta_rate = 2; x_y = [0.5, 2]" in str(derivation)
    posterior = derivation.evaluate(beta_rate=3, y=[1, 1, 1], x_y=[1, 2, 3])["rate"]
    assert (posterior.shape, posterior.rate) == (5, 9)


def test_conjugacy_may_depend_on_the_value_of_a_literal():
    with pm.Model() as model:
        pm.Beta("y", pm.Gamma("theta", 2, 3), 1, observed=[0.2, 0.5])
    posterior = cc.derive(model).evaluate()["theta"]
    assert (posterior.shape, posterior.rate) == pytest.approx((4, 3 + np.log(10)))


def test_support_that_excludes_the_initial_point_is_derived():
    with pm.Model() as model:
        bound = pm.Pareto("bound", pm.Data("a", 3.0), pm.Data("m", 1.0))
        pm.Uniform("y", 0, bound, observed=[900.0, 400.0])
    assert "Pareto(shape=a + n, scale=max(m, max(y)))" in str(cc.derive(model))


def test_bound_in_a_potential_truncates_the_posterior():
    with pm.Model() as model:
        mu = pm.Normal("mu", 2, 1)
        pm.Potential("constraint", pt.switch(mu > 1, 0, -np.inf))
        pm.Normal("y", mu, 1, observed=[4.0])
    posterior = cc.derive(model).evaluate()["mu"]
    assert (posterior.loc, posterior.lower, posterior.upper) == (3, 1, np.inf)


def test_full_conditional_is_a_function_of_its_parents(semi_conjugate):
    derivation = cc.derive(semi_conjugate, "tau")
    assert "tau | mu ~ Gamma(shape=a + n/2, rate=b + (Σ (y - mu)^2)/2)" in str(derivation)
    assert derivation.evaluate(mu=1.0)["tau"].rate == 3 + (0 + 1 + 2.5**2) / 2
    cc.assert_passes(cc.check_conditionals(semi_conjugate, derivation.evaluate(), states=3))


def test_missing_closed_form_lists_the_conditionals(semi_conjugate):
    derivation = cc.derive(semi_conjugate)
    assert (bool(derivation), derivation.parameters) == (False, {})
    assert "with mu integrated out, the term -log(" in derivation.message
    assert list(derivation.conditionals) == ["tau", "mu"]
    assert "mu | tau ~ Normal" in str(derivation)
    with pytest.raises(cc.InputError, match="breaks conjugacy in tau"):
        derivation.evaluate()


def test_breaking_term_is_attributed_to_its_variable():
    with pm.Model() as model:
        w = pm.Normal("w")
        pm.Bernoulli("y", logit_p=w * pm.Data("x", [1.0, 2.0]), observed=[0, 1])
    assert "log(exp(w*x) + 1), from the log density of y," in cc.derive(model).message
    with pm.Model() as model:
        scale = pm.HalfCauchy("s", pm.Data("c", 1.0))
        pm.Normal("y", pm.Normal("theta", 0, scale, shape=2), 1, observed=[0.0, 1.0])
    derivation = cc.derive(model)
    assert "log(c^2 + s^2), from the log density of s," in derivation.message
    assert list(derivation.conditionals) == ["theta"]


@pytest.mark.slow
def test_every_conditional_of_a_mixture_is_derived():
    with pm.Model() as model:
        z = pm.Categorical("z", pm.Dirichlet("w", np.ones(2)), shape=4)
        mu, tau = pm.Normal("mu", 0, 5, shape=2), pm.Gamma("tau", 2, 2, shape=2)
        pm.Normal("y", mu[z], tau=tau[z], observed=[1.0, 0.0, 1.5, 4.0])
    conditionals = {
        name: derivation.evaluate()[name]
        for name, derivation in cc.derive(model).conditionals.items()
    }
    assert conditionals.keys() == {"w", "z", "mu", "tau"}
    cc.assert_passes(cc.check_conditionals(model, conditionals, states=3))


def test_formula_that_holds_only_at_the_model_inputs_is_not_shown(waiting_times, monkeypatch):
    def convert_with_error(eta, functions):
        return {"shape": (eta[0] + 1).subs("a", "b"), "rate": -eta[1]}

    monkeypatch.setattr(GammaFamily, "convert_to_named", staticmethod(convert_with_error))
    derivation = cc.derive(waiting_times)
    assert not derivation
    assert "No closed form was confirmed" in derivation.message


def test_incorrect_evidence_is_not_shown(waiting_times, monkeypatch):
    monkeypatch.setattr(GammaFamily, "compute_log_normaliser", lambda *_, **__: sympy.S.One)
    derivation = cc.derive(waiting_times)
    assert derivation.families == {"rate": cc.Gamma}
    assert derivation.log_evidence is None


def test_constraint_in_a_transform_is_not_ignored():
    with pm.Model() as model:
        ordered = pm.distributions.transforms.ordered
        mu = pm.Normal("mu", 0, 2, shape=2, transform=ordered, initval=[0.0, 1.0])
        pm.Normal("y", mu, 1, observed=[0.3, 0.1])
    assert "support is too large" in cc.derive(model).message


def test_derivation_leaves_the_model_unchanged(waiting_times):
    with waiting_times:
        graph = cc.derive(waiting_times).log_joint.graph
    assert list(waiting_times.named_vars) == ["a", "b", "rate", "wait"]
    assert waiting_times["a"].get_value() == 2
    assert [entry.kind for entry in graph.inputs].count(InputKind.OBSERVED) == 1


def test_names_are_never_markup():
    with pm.Model() as model:
        rate = pm.Gamma("lambda", pm.Data("<script>", 2.0), pm.Data("i", 1.0))
        pm.Poisson(r"\input{x}$", rate, observed=[1, 2])
    derivation = cc.derive(model)
    assert "<script>" not in derivation._repr_html_()
    assert r"\input" not in derivation.to_latex()
    assert derivation.evaluate(i=4)["lambda"].rate == 6


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"exposures": [1.0]}, "Did you mean 'exposure'"),
        ({"a": [1.0, 2.0]}, "'a' must have 0 dimensions"),
        ({"y": [1, 2]}, "has an axis of length 5, but the matching axis of 'y' has length 2"),
        ({"a": "two"}, "'a' must be numeric"),
        ({"b": -100.0}, "rate must be positive"),
        ({"group": [0, 1, 2, 3, 7]}, "'group' must have integers from 0 to 2"),
    ],
)
def test_invalid_values_raise_input_error(grouped_derivation, values, message):
    with pytest.raises(cc.InputError, match=message):
        grouped_derivation.evaluate(**values)


@pytest.fixture(scope="module")
def grouped_derivation():
    return cc.derive(MODELS["grouped_poisson"][0]())


def test_invalid_arguments_raise_input_error(waiting_times):
    with pytest.raises(cc.InputError, match="must name a free variable; got 'wait'"):
        cc.derive(waiting_times, "wait")
    with pytest.raises(cc.InputError, match="need a PyMC model"):
        cc.derive(cc.FunctionModel(lambda x: -(x**2), initial_point={"x": 0.0}))


@pytest.mark.slow
def test_passing_checks_do_not_import_sympy():
    source = """
import sys, pymc as pm, conjucheck as cc
with pm.Model() as model:
    pm.Poisson("y", pm.Gamma("rate", pm.Data("a", 2.0), 1), observed=[1, 2])
for claim in (cc.Gamma(shape=5, rate=3), "Gamma(shape=a + sum(y), rate=1 + len(y))"):
    cc.assert_passes(cc.check(model, {"rate": claim}, sampler=None))
assert "sympy" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", source], check=True)


def test_negative_literal_index_counts_from_the_end():
    with pm.Model() as model:
        rate = pm.Gamma("rate", 2, 1, shape=3)
        pm.Poisson("count", rate[np.array([0, -1, 1, 2])], observed=[3, 4, 2, 5])
    np.testing.assert_allclose(cc.derive(model).evaluate()["rate"].shape, [5, 4, 11])
