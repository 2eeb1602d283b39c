"""Tests that are parametrised over every case of every catalogue family."""

import subprocess
import sys
from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from latex2mathml.converter import convert

import conjucheck as cc
from conjucheck.analytic.distributions import Joint, SplitNormal, get_parameters
from conjucheck.backends.conversion import convert_model
from conjucheck.catalogue import FAMILIES
from conjucheck.catalogue.records import Problem
from conjucheck.catalogue.runner import check_problem
from conjucheck.samplers.registry import DEFAULT_SAMPLER
from conjucheck.validation.derivations.posterior import check_derivation

CASES = {case.name: (family, case) for family in FAMILIES for case in family.cases}
DRAW_COUNT = 4000

parametrize_cases = pytest.mark.parametrize("name", CASES)
parametrize_families = pytest.mark.parametrize("family", FAMILIES, ids=lambda family: family.name)


@cache
def get_problem(name) -> Problem:
    return CASES[name][1].problem()


def assert_all_checks_pass(result):
    assert result.verdict == "pass", str(result)
    assert all(check.status in ("pass", "skipped") for check in result.checks), str(result)


def test_catalogue_has_38_families_with_unique_names():
    assert len(FAMILIES) == 38  # The README states this count.
    assert all(len(family.cases) >= 2 and family.citation for family in FAMILIES)
    assert len({family.name for family in FAMILIES}) == len(FAMILIES)
    assert len(CASES) == sum(len(family.cases) for family in FAMILIES)


def list_imported_modules(code):
    script = f"import sys\nfrom conjucheck.catalogue import FAMILIES\n{code}\nprint(*sys.modules)"
    output = subprocess.run([sys.executable, "-c", script], capture_output=True, check=True).stdout
    return set(output.decode().split())


def test_catalogue_imports_numerical_libraries_lazily():
    assert not list_imported_modules("") & {"numpy", "scipy", "pymc"}
    modules = list_imported_modules(
        "[case.problem() for family in FAMILIES for case in family.cases]"
    )
    assert "scipy" in modules
    assert not modules & {"pymc", "pytensor"}


@parametrize_families
def test_formulas_convert_to_mathml(family):
    assert {"Prior", "Likelihood"} < {formula.label for formula in family.formulas}
    for formula in family.formulas:
        assert "\\" not in convert(formula.tex), "The output contains an unknown TeX command."


@parametrize_cases
def test_case_passes_identity_evidence_and_predictive_checks(name):
    result = cc.run(name, sampler=None, seed=1)
    assert_all_checks_pass(result)
    passed_names = {
        check.name.split(" of ")[0] for check in result.checks if check.status == "pass"
    }
    assert {"density identity", "predictive density"} <= passed_names
    assert ("log evidence" in passed_names) == (get_problem(name).log_evidence is not None)


@pytest.mark.parametrize(
    "family",
    [family for family in FAMILIES if getattr(family.problem, "has_reference", False)],
    ids=lambda family: family.name,
)
def test_reference_prior_passes_without_evidence(family):
    inputs = family.cases[0].problem.keywords
    data = {name: value for name, value in inputs.items() if not name.startswith("prior_")}
    problem = family.problem(prior="reference", **data)
    assert problem.log_evidence is None
    assert_all_checks_pass(check_problem(problem, family, family.name, sampler=None, seed=1))


def sample_flattened(distribution):
    draws = distribution.sample(DRAW_COUNT, seed=1)
    return np.hstack(
        [
            component.reshape(DRAW_COUNT, -1)
            for component in (draws if isinstance(distribution, Joint) else [draws])
        ]
    )


def get_distributions(name):
    problem = get_problem(name)
    return [*problem.posterior.values(), *problem.prediction.predictive.values()]


@parametrize_cases
def test_moments_match_quadrature_of_marginals(name):
    # As a function of the normal score, the integrand decays even for a power-law tail.
    z = np.linspace(-37, 37, 1481)[:, None]
    weights = np.exp(-(z**2) / 2) / np.exp(-(z**2) / 2).sum()
    for distribution in get_distributions(name):
        is_joint = isinstance(distribution, Joint)
        mean = distribution.flat_mean if is_joint else np.ravel(distribution.mean)
        var = np.diag(distribution.flat_cov if is_joint else distribution.cov)
        for entries, marginal in distribution.marginals():
            if marginal.discrete or np.isfinite(marginal.support()).all():
                continue  # test_draws_match_means_and_marginals covers these.
            has_variance = np.isfinite(var[entries])
            x = marginal.take(np.flatnonzero(has_variance)).invert_entry_scores(np.clip(z, -20, 20))
            standardised_x = (x - mean[entries][has_variance]) / np.sqrt(var[entries][has_variance])
            np.testing.assert_allclose((weights * standardised_x).sum(axis=0), 0, atol=1e-4)
            np.testing.assert_allclose((weights * standardised_x**2).sum(axis=0), 1, rtol=1e-4)


@parametrize_cases
def test_draws_match_means_and_marginals(name):
    for distribution in get_distributions(name):
        x, is_joint = sample_flattened(distribution), isinstance(distribution, Joint)
        mean = distribution.flat_mean if is_joint else np.ravel(distribution.mean)
        sd = np.sqrt(np.diag(distribution.flat_cov if is_joint else distribution.cov))
        has_variance = np.isfinite(sd)
        assert np.all(
            np.abs(x.mean(axis=0) - mean)[has_variance]
            <= 5 * sd[has_variance] / np.sqrt(DRAW_COUNT)
        )
        for entries, marginal in distribution.marginals():
            z = marginal.to_scores(x[:, entries], seed=2)
            assert np.abs(z.mean(axis=0)).max() < 5 / np.sqrt(DRAW_COUNT)
            assert np.abs(z.var(axis=0) - 1).max() < 5 * np.sqrt(2 / DRAW_COUNT)


@parametrize_cases
def test_predictive_density_integrates_to_cdf_difference(name):
    for distribution in get_problem(name).prediction.predictive.values():
        for entries, marginals in distribution.marginals():
            marginal = marginals.take(len(entries) - 1)
            quantiles = marginal.invert_entry_scores(np.linspace(-3, 3, 601))
            if marginal.discrete:
                mass = np.exp(
                    marginal.logpdf(np.arange(marginal.support()[0], quantiles[-1] + 1))
                ).sum()
                assert mass + marginal.sf(quantiles[-1]) == pytest.approx(1, abs=1e-12)
                continue
            nodes, weights = np.polynomial.legendre.leggauss(12)
            half_widths = np.diff(quantiles)[:, None] / 2
            mass = np.sum(
                half_widths
                * weights
                * np.exp(marginal.logpdf(quantiles[:-1, None] + half_widths * (1 + nodes)))
            )
            assert mass + marginal.cdf(quantiles[0]) + marginal.sf(quantiles[-1]) == pytest.approx(
                1, abs=1e-5
            )


def generate_perturbations(distribution, every_entry):
    """Yield copies in which one entry is scaled by 1 + 1e-6, or one count is incremented."""
    if isinstance(distribution, SplitNormal):
        for label, joint_normal in generate_perturbations(
            distribution.flat_distribution, every_entry
        ):
            yield label, replace(distribution, flat_distribution=joint_normal)
        return
    for name, value in get_parameters(distribution).items():
        value = np.asarray(value, dtype=float)
        is_symmetric = value.ndim == 2 and np.array_equal(value, value.T)
        indices = [
            index
            for index in np.ndindex(value.shape)
            if value[index] and (not is_symmetric or index[0] >= index[1])
        ]
        for index in indices if every_entry else indices[-1:]:
            perturbed_value = value.copy()
            perturbed_value[index] += 1 if name in ("trials", "shift") else 1e-6 * value[index]
            if is_symmetric:
                perturbed_value[index[::-1]] = perturbed_value[index]
            yield f"{name}{list(index)}", replace(distribution, **{name: perturbed_value})


def assert_perturbations_fail(name, every_entry):
    problem = get_problem(name)
    model, undetected_errors, perturbation_count = problem.build_model(), [], 0
    assert cc.check(model, problem.posterior, sampler=None, seed=1).verdict == "pass"
    converted_model = convert_model(model)
    for key, distribution in problem.posterior.items():
        for label, perturbed_distribution in generate_perturbations(distribution, every_entry):
            # explain=False skips the search for a correction, which dominates the run time.
            claim, rng = (
                {**problem.posterior, key: perturbed_distribution},
                np.random.default_rng(1),
            )
            status = check_derivation(converted_model, claim, rng, explain=False).identity.status
            perturbation_count += 1
            if status != "fail":
                undetected_errors.append((label, status))
    assert perturbation_count
    assert not undetected_errors


@parametrize_families
def test_perturbed_parameter_fails_identity(family):
    assert_perturbations_fail(family.cases[0].name, every_entry=False)


@pytest.mark.slow
@parametrize_families
def test_perturbed_entry_fails_identity(family):
    assert_perturbations_fail(family.cases[0].name, every_entry=True)


@pytest.mark.slow
@parametrize_families
def test_perturbed_parameter_is_attributed_to_derivation(family):
    problem = get_problem(family.cases[0].name)
    key, distribution = next(iter(problem.posterior.items()))
    _, perturbed_distribution = next(generate_perturbations(distribution, every_entry=False))
    result = cc.check(
        problem.build_model(), {**problem.posterior, key: perturbed_distribution}, seed=1
    )
    assert (result.verdict, result.blame, result.attempts) == ("fail", "derivation", ())


@pytest.mark.slow
@parametrize_cases
def test_nuts_draws_match_closed_form(name):
    result = cc.run(name, seed=1)
    assert_all_checks_pass(result)
    statuses = {check.name: check.status for check in result.checks}
    if name.startswith("beta-binomial-hypergeometric-"):  # the only discrete parameter
        assert statuses["comparison of draws"] == "skipped"
        assert "NUTS cannot sample a discrete parameter" in result.checks[-1].detail
        return
    assert statuses["comparison of draws"] == statuses["sampler diagnostics"] == "pass"
    assert result.attempts[-1].sampler == DEFAULT_SAMPLER
    assert result.resolution.mean_sd <= 0.05
    assert result.resolution.sd_percent <= 5
