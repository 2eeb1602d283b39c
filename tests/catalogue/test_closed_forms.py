"""Tests of the `ClosedForm` interface, using the inputs of the catalogue cases."""

import pickle
from dataclasses import replace
from functools import reduce
from inspect import signature

import numpy as np
import pytest

import conjucheck as cc
from conjucheck import analytic
from conjucheck.analytic.distributions import Univariate, get_parameters
from conjucheck.catalogue import FAMILIES
from conjucheck.catalogue.problem_factory import Pairing

FAMILIES_BY_NAME = {family.name: family for family in FAMILIES}
CLOSED_FORM_FAMILIES = [family for family in FAMILIES if isinstance(family.problem, Pairing)]
parametrize_families = pytest.mark.parametrize(
    "family", CLOSED_FORM_FAMILIES, ids=lambda family: family.name
)
parametrize_cases = pytest.mark.parametrize(
    "case",
    [case for family in CLOSED_FORM_FAMILIES for case in family.cases],
    ids=lambda case: case.name,
)


def build_unfitted_form_and_rows(case):
    """Return the closed form without data, and the `update` keywords of each observation."""
    factory, inputs = case.problem.func, case.problem.keywords
    data = {name: inputs[name] for name in factory.columns if name in inputs}
    if "previous" in factory.columns and "previous" not in data:
        data = {"previous": data["y"][:-1], "y": data["y"][1:]}
    rows = [dict(zip(data, row, strict=True)) for row in zip(*data.values(), strict=True)]
    return factory.build_closed_form(**inputs), rows


def assert_form_matches_problem(form, problem):
    (expected,) = problem.posterior.values()
    assert type(form.posterior) is type(expected)
    for name, value in get_parameters(expected).items():
        np.testing.assert_allclose(getattr(form.posterior, name), value, 1e-12, err_msg=name)
    log_evidence = problem.log_evidence
    assert form.log_evidence == (log_evidence and pytest.approx(log_evidence, rel=1e-12))


def test_every_closed_form_has_a_catalogue_family():
    form_names = {name for name in analytic.__all__ if name != "ClosedForm"}
    assert form_names == {family.problem.closed_form for family in CLOSED_FORM_FAMILIES}


@parametrize_cases
def test_sequential_and_merged_updates_match_batch_update(case):
    unfitted, rows = build_unfitted_form_and_rows(case)
    assert_form_matches_problem(
        reduce(lambda form, row: form.update(**row), rows, unfitted), case.problem()
    )
    # Pickling and reversal simulate results that worker processes return out of order.
    partial_forms = [pickle.loads(pickle.dumps(unfitted.update(**row))) for row in reversed(rows)]
    assert_form_matches_problem(
        reduce(type(unfitted).merge, partial_forms, unfitted), case.problem()
    )


@parametrize_cases
def test_log_predictive_matches_evidence_increment_and_predictive_density(case):
    unfitted, rows = build_unfitted_form_and_rows(case)
    form = reduce(lambda form, row: form.update(**row), rows[:-1], unfitted)
    log_predictive = form.log_predictive(**rows[-1])
    if not form.is_improper:
        assert form.log_evidence + log_predictive == pytest.approx(
            case.problem().log_evidence, rel=1e-11
        )
    predictive_arguments = {
        k: v for k, v in rows[-1].items() if k in signature(form.predictive).parameters
    }
    y = rows[-1]["y"]
    if isinstance(form, analytic.MultinomialDirichlet):
        predictive_arguments["trials"] = sum(y)
    predictive = form.predictive(**predictive_arguments)
    expected = np.log(predictive.sf(y)) if rows[-1].get("censored") else predictive.logpdf(y)
    assert expected == pytest.approx(log_predictive, rel=1e-10, abs=1e-12)


@parametrize_families
def test_empty_update_preserves_prior(family):
    unfitted, rows = build_unfitted_form_and_rows(family.cases[0])
    form = unfitted.update(**{name: [] for name in rows[0]}).merge(unfitted)
    assert form.log_evidence == pytest.approx(0, abs=1e-13)
    for name, value in get_parameters(unfitted.prior).items():
        np.testing.assert_allclose(getattr(form.posterior, name), value, 1e-14)


@parametrize_families
def test_update_and_merge_do_not_mutate_the_form(family):
    unfitted, rows = build_unfitted_form_and_rows(family.cases[0])
    form = unfitted.update(**rows[0])
    initial_log_evidence = form.log_evidence
    form.update(**rows[1]).merge(form)
    assert form.log_evidence == initial_log_evidence


@parametrize_families
def test_merge_rejects_different_prior_constants_or_class(family):
    unfitted, _ = build_unfitted_form_and_rows(family.cases[0])
    name, value = list(get_parameters(unfitted.prior).items())[-1]
    with pytest.raises(cc.InputError, match="equal values of prior"):
        unfitted.merge(replace(unfitted, prior=replace(unfitted.prior, **{name: 2 * value})))
    for name in family.problem.constant_names:
        with pytest.raises(cc.InputError, match=f"equal values of {name}"):
            unfitted.merge(replace(unfitted, **{name: getattr(unfitted, name) / 2}))
    with pytest.raises(cc.InputError, match="cannot merge"):
        unfitted.merge(unfitted.prior)


@parametrize_families
@pytest.mark.parametrize(
    ("invalid_value", "message"),
    [(np.nan, r"y\[0.*\] is nan"), (np.inf, "is inf"), ("n/a", "'n/a'")],
)
def test_non_numeric_or_non_finite_value_is_reported(family, invalid_value, message):
    inputs = family.cases[0].problem.keywords
    y = np.array(inputs["y"], dtype=object)
    y.flat[0] = invalid_value
    with pytest.raises(cc.InputError, match=message):
        family.problem(**inputs | {"y": y})


@parametrize_families
def test_invalid_shapes_and_keywords_are_rejected(family):
    inputs = family.cases[0].problem.keywords
    with pytest.raises(cc.InputError, match="shape"):
        family.problem(**inputs | {"y": np.ones((2, 5))})
    with pytest.raises(cc.InputError, match=r"takes no prior_typo; its inputs are y, "):
        family.problem(**inputs, prior_typo=1)
    for name in ("y", *family.problem.constant_names, *family.problem.hyperparameters):
        if name in inputs:
            with pytest.raises(cc.InputError, match=f"needs {name}"):
                family.problem(**inputs | {name: None})
    assert inputs.keys() <= signature(family.problem).parameters.keys()


@pytest.mark.parametrize(
    ("name", "overrides", "message"),
    [
        ("beta-bernoulli", dict(y=[0, 2]), r"from 0 to 1, but y\[1\] is 2"),
        ("beta-binomial", dict(y=[3, 15, 2]), r"corresponding value of trials, but y\[1\] is 15"),
        ("beta-binomial", dict(y=[3, 2.5, 2]), r"integer-valued, but y\[1\] is 2.5"),
        ("beta-binomial", dict(trials=[10, 14]), "one for each of the 3 observations"),
        ("beta-binomial", dict(prior_alpha=[1, 2]), "scalar parameters"),
        ("beta-geometric", dict(y=[2, 0]), r"at least 1 .*y\[1\] is 0"),
        ("beta-negative-binomial", dict(y=[-1]), r"y\[0\] is -1"),
        (
            "beta-binomial-hypergeometric",
            dict(trials=[40, 21]),
            "population size of 60, but it is 61",
        ),
        ("beta-binomial-hypergeometric", dict(new_trials=44), "43 remaining items, but it is 44"),
        ("dirichlet-categorical", dict(y=[0, 3]), r"from 0 to 2, but y\[1\] is 3"),
        ("dirichlet-multinomial", dict(y=[[1, 0.5, 2]]), r"y\[0, 1\] is 0.5"),
        ("dirichlet-markov", dict(prior_alpha=[1, 2, 3]), r"shape \(3, 3\)"),
        ("gamma-poisson", dict(exposure=0), "exposure must be positive, but it is 0"),
        ("gamma-poisson", dict(y=[1e17] * 4), r"at most 2\^53"),
        ("gamma-exponential", dict(censored=2), "censored must be from 0 to 1"),
        ("gamma-gamma", dict(y=[0.0]), r"positive, but y\[0\] is 0"),
        ("gamma-gamma", dict(shape=[1, 2]), "shape must be a scalar"),
        ("gamma-pareto", dict(y=[3, 2.4]), r"minimum of 2.5, but y\[1\] is 2.4"),
        ("pareto-uniform", dict(y=[-0.1]), r"y\[0\] is -0.1"),
        ("normal-mean", dict(new_size=0), "size must be positive"),
        ("normal-gamma", dict(y=[1e200, -1e200]), "overflow"),
        ("gamma-normal-precision", dict(y=[1e200]), "overflow"),
        ("normal-inverse-gamma", dict(prior="reference"), "give either"),
        ("normal-inverse-gamma-log-normal", dict(y=[1, -2]), r"y\[1\] is -2"),
        ("multivariate-normal-mean", dict(cov=[[1, 2], [2, 1]]), "positive definite"),
        ("wishart-precision", dict(mean=[0, 0, 0]), r"mean must have shape \(2,\)"),
        ("von-mises-direction", dict(y=[90]), r"radians.*y\[0\] is 90"),
    ],
)
def test_invalid_input_error_reports_parameter_and_value(name, overrides, message):
    with pytest.raises(cc.InputError, match=message):
        FAMILIES_BY_NAME[name].cases[0].problem(**overrides)


@pytest.mark.parametrize(
    ("name", "inputs"),
    [
        ("gamma-poisson", dict(y=[])),
        ("gamma-exponential", dict(y=[3, 4], censored=1)),
        ("gamma-pareto", dict(y=[2, 2], minimum=2)),
        ("inverse-gamma-normal-variance", dict(y=[5], mean=5)),
        ("pareto-uniform", dict(y=[0])),
        ("normal-mean", dict(y=[], sd=1)),
        ("normal-inverse-gamma", dict(y=[0.1] * 7)),
        ("normal-inverse-gamma-log-normal", dict(y=[0.3] * 7)),
        ("normal-gamma", dict(y=[3])),
        ("wishart-precision", dict(y=[[1, 2]], mean=[0, 0])),
        ("normal-inverse-wishart", dict(y=[[0.1, 0.3], [0.2, 0.6], [0.7, 2.1]])),
        ("normal-inverse-wishart", dict(y=[])),
    ],
)
def test_improper_posterior_raises_input_error(name, inputs):
    with pytest.raises(cc.InputError, match="posterior would be improper"):
        FAMILIES_BY_NAME[name].problem(prior="reference", **inputs)


def test_prior_of_unsupported_family_is_rejected():
    with pytest.raises(cc.InputError, match=r'a Gamma or "reference", but it is InverseGamma\('):
        analytic.NormalPrecision(prior=cc.InverseGamma(shape=3, scale=8), mean=0)


def test_update_counts_matches_path_update():
    unfitted = analytic.MarkovDirichlet(prior=cc.Dirichlet(alpha=[[2, 3], [0.5, 4]]))
    path_form = unfitted.update([0, 0, 1, 0, 1, 1, 0])
    counts_form = unfitted.update_counts([[1, 2], [2, 1]])
    assert (
        counts_form.posterior.alpha.tolist()
        == path_form.posterior.alpha.tolist()
        == [[3, 5], [2.5, 5]]
    )
    assert counts_form.log_evidence == path_form.log_evidence


def test_joint_poisson_predictive_sums_to_total_variance():
    form = analytic.PoissonGamma(prior=cc.Gamma(shape=3, rate=2))
    assert isinstance(form.predictive(10), Univariate)
    assert form.predictive(10).var == form.predictive(np.ones(10)).cov.sum() == 90
