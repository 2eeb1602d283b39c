"""Claims that agree with the model in their bulk, and differ from it elsewhere."""

import re

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import integrate, stats

import conjucheck as cc

SEEDS = range(3)


def check_identity(model, posterior, seed=1):
    return cc.check(model, posterior, sampler=None, seed=seed)


def read_percentage(result):
    assert (result.verdict, result.blame) == ("fail", "derivation"), result.message
    return float(re.search(r"[Aa]bout ([\d.]+)%", result.message)[1])


def read_location(result, entry):
    return float(re.search(rf"around {re.escape(entry)} = (\S+?)\.$", result.message)[1])


def update_normal(mean, sd, y, noise_sd):
    precision = sd**-2.0 + noise_sd**-2.0
    return stats.Normal(mu=(mean / sd**2 + y / noise_sd**2) / precision, sigma=precision**-0.5)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize(
    ("weights", "means", "sds", "y"),
    [
        ([0.6, 0.4], [-3.0, 9.0], [0.2, 0.1], 3.4),
        ([0.9, 0.1], [0.0, 0.7], [8.0, 1e-4], 1.5),
        ([1 - 1e-9, 1e-9], [0.0, 14.0], [0.1, 0.1], 8.4),
    ],
    ids=["separated", "spike", "tiny prior weight"],
)
def test_dropped_mixture_component_is_reported_with_its_mass(weights, means, sds, y, seed):
    with pm.Model() as model:
        pm.Normal("y", pm.NormalMixture("mu", weights, means, sds), 1, observed=y)

    def integrate_component(weight, mean, sd):
        def compute_joint(mu):
            return weight * stats.norm(mean, sd).pdf(mu) * stats.norm(mu).pdf(y)

        return integrate.quad(compute_joint, mean - 12 * sd, mean + 12 * sd, epsabs=0)[0]

    masses = np.array([*map(integrate_component, weights, means, sds, strict=True)])
    components = [update_normal(mean, sd, y, 1.0) for mean, sd in zip(means, sds, strict=True)]
    complete_mixture = stats.Mixture(components, weights=masses / masses.sum())
    assert check_identity(model, {"mu": complete_mixture}, seed).verdict == "pass"
    reported_percentage = read_percentage(check_identity(model, {"mu": components[0]}, seed))
    assert reported_percentage == pytest.approx(100 * masses[1] / masses.sum(), rel=0.2)


def test_a_component_with_negligible_posterior_mass_may_be_dropped():
    with pm.Model() as model:
        pm.Normal("y", pm.NormalMixture("mu", [0.5, 0.5], [0, 30], 0.5), 1, observed=0.3)
    assert check_identity(model, {"mu": update_normal(0.0, 0.5, 0.3, 1.0)}).verdict == "pass"


def test_spurious_component_between_modes_is_found():
    with pm.Model() as model:
        pm.NormalMixture("x", [0.5, 0.5], [-20, 20], 1)
    components = [stats.Normal(mu=mu, sigma=sd) for mu, sd in ((-20, 1), (3, 1e-3), (20, 1))]
    claim = stats.Mixture(components, weights=[0.4999, 0.0002, 0.4999])
    assert read_percentage(check_identity(model, {"x": claim})) == pytest.approx(0.02, rel=0.2)


@pytest.mark.parametrize("seed", SEEDS)
def test_a_mode_in_one_of_many_entries_is_named(seed):
    weights = np.where(np.arange(300)[:, None] == 217, [0.7, 0.3], [1.0, 0.0])
    with pm.Model() as model:
        pm.NormalMixture("x", weights, [0, 25], 1, shape=300)
    result = check_identity(model, {"x": stats.norm(np.zeros(300))}, seed)
    assert read_percentage(result) == pytest.approx(30, rel=0.2)
    assert read_location(result, "x[217]") == pytest.approx(25, abs=0.5)


def test_a_correlated_mode_is_found():
    cov = 0.9 + 0.1 * np.eye(12)
    with pm.Model() as model:
        components = [pm.MvNormal.dist(np.full(12, mean), cov) for mean in (0, 40)]
        pm.Mixture("x", [0.8, 0.2], components)
    result = check_identity(model, {"x": stats.multivariate_normal(np.zeros(12), cov)})
    assert read_percentage(result) == pytest.approx(20, rel=0.2)


@pytest.mark.parametrize("seed", SEEDS)
def test_a_mirror_image_under_an_improper_prior_is_found(seed):
    with pm.Model() as model:
        pm.Normal("y", abs(pm.Flat("x")), 0.01, observed=700.0)
    result = check_identity(model, {"x": stats.norm(700, 0.01)}, seed)
    assert read_percentage(result) == pytest.approx(50, rel=0.1)
    assert read_location(result, "x") == pytest.approx(-700, abs=0.005)
    assert not cc.identify(model)


def test_a_spike_inside_a_potential_is_found():
    with pm.Model() as model:
        x = pm.Flat("x")
        terms = [pm.logp(pm.Normal.dist(mean, sd), x) for mean, sd in ((0, 5), (3.21, 1e-6))]
        pm.Potential("density", pt.logaddexp(*terms))
    result = check_identity(model, {"x": stats.norm(0, 5)})
    assert read_percentage(result) == pytest.approx(50, rel=0.1)
    assert check_identity(model, lambda x: -(x**2) / 50).verdict == "fail"


def test_a_conditional_that_drops_a_component_fails():
    with pm.Model() as model:
        pm.Normal("b", pm.NormalMixture("a", [0.5, 0.5], [0, 12], 0.1), 30)
    conditionals = {"a": lambda b: update_normal(0.0, 0.1, b, 30.0)}
    assert cc.check_conditionals(model, conditionals, seed=1).verdict == "fail"


@pytest.mark.parametrize(("size", "index"), [(9, 8), (400, 333)])
@pytest.mark.parametrize("factor", [1.02, 1 + 1e-6, 0.999])
def test_the_support_edge_of_every_entry_is_probed(size, index, factor):
    y = np.random.default_rng(size).uniform(2, 6, (5, size))
    with pm.Model() as model:
        pm.Uniform("y", 0, pm.Pareto("bound", 3, 1, shape=size), observed=y)
    scale = y.max(axis=0)
    assert check_identity(model, {"bound": stats.pareto(8, scale=scale)}).verdict == "pass"
    scale[index] *= factor
    result = check_identity(model, {"bound": stats.pareto(8, scale=scale)})
    assert (result.verdict, result.blame) == ("fail", "derivation")
    assert f"support is too {'small' if factor > 1 else 'large'}" in result.message


def test_a_truncation_of_one_correlated_entry_is_found():
    cov = 0.99 + 0.01 * np.eye(70)
    with pm.Model() as model:
        x = pm.MvNormal("x", np.zeros(70), cov)
        pm.Potential("bound", pt.switch(x[51] < 4, 0, -np.inf))
    result = check_identity(model, {"x": stats.multivariate_normal(np.zeros(70), cov)})
    assert "support is too large" in result.message


def test_negligible_excluded_mass_coarsens_the_resolution():
    with pm.Model() as model:
        pm.TruncatedNormal("x", 0, 1, lower=-6.5)
    result = check_identity(model, {"x": stats.norm()})
    assert result.verdict == "pass"
    assert 1 - stats.truncnorm(-6.5, np.inf).std() < result.resolution.sd_percent / 100 < 1e-7


def test_a_claim_on_a_surface_fails_for_a_model_that_is_not():
    shapes, projection = [2.0, 3.0, 4.0], np.eye(3) - 1 / 3
    for model_factory, claim in (
        (lambda: pm.Gamma("x", shapes, 1), stats.dirichlet(shapes)),
        (
            lambda: pm.Normal("x", shape=3),
            stats.multivariate_normal(np.zeros(3), projection, allow_singular=True),
        ),
    ):
        with pm.Model() as model:
            model_factory()
        assert "it confines 'x'" in check_identity(model, {"x": claim}).checks[0].detail


def test_a_deterministic_with_two_preimages_gets_the_mass_of_both():
    with pm.Model() as model:
        pm.Deterministic("square", pm.Normal("x", 0.8, 1) ** 2)
    result = check_identity(model, {"square": stats.ncx2(1, 0.64)})
    assert result.verdict == "pass"
    assert result.log_evidence == pytest.approx(0, abs=1e-9)

    def compute_positive_branch(square):
        return stats.norm(0.8).logpdf(np.sqrt(square)) - np.log(square) / 2

    assert check_identity(model, compute_positive_branch).verdict == "fail"


def test_value_outside_the_range_of_a_deterministic_is_excluded():
    with pm.Model() as model:
        pm.Deterministic("log_x", pt.log(pm.Pareto("x", 3, np.e)))
    assert check_identity(model, {"log_x": stats.expon(1, 1 / 3)}).verdict == "pass"
    result = check_identity(model, {"log_x": stats.expon(0.99, 1 / 3)})
    assert read_percentage(result) == pytest.approx(100 * -np.expm1(-0.03), rel=0.2)


@pytest.mark.parametrize("seed", SEEDS)
def test_a_sign_symmetry_of_one_column_is_found(seed):
    y = np.arange(2.0, 10).reshape(4, 2)
    with pm.Model() as model:
        x = pm.Flat("x", shape=(4, 2))
        pm.Normal("y", pt.stack([x[:, 0] * pt.sign(x[0, 0]), x[:, 1]], 1), 0.02, observed=y)
    result = check_identity(model, {"x": stats.norm(y, 0.02)}, seed)
    assert read_percentage(result) == pytest.approx(50, rel=0.2)


def test_exchanged_indicators_are_found():
    design = np.random.default_rng(1).normal(size=(60, 24))
    design[:, 19], is_included = design[:, 4], np.arange(24) % 2 == 0
    with pm.Model() as model:
        pm.Normal(
            "y", design @ pm.Bernoulli("z", 0.5, shape=24), 0.05, observed=design @ is_included
        )
    assert (
        "z[4] = 0, z[19] = 1" in check_identity(model, {"z": stats.bernoulli(is_included)}).message
    )


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("cutoff", [2.5, 4.0])
def test_a_joint_constraint_is_found(cutoff, seed):
    with pm.Model() as model:
        x = pm.Normal("x", shape=40)
        pm.Potential("bound", pt.switch(x.sum() / np.sqrt(40) < cutoff, 0, -np.inf))
    result = check_identity(model, {"x": stats.norm(np.zeros(40))}, seed)
    assert "support is too large" in result.message


def test_a_factor_that_is_wrong_at_one_label_fails():
    with pm.Model() as model:
        pm.Normal("x", pm.DiscreteUniform("z", 0, 24))
    conditional = {"x": lambda z: stats.norm(z + 0.1 * (z == 13))}
    assert check_identity(model, {"z": stats.randint(0, 25), **conditional}).verdict == "fail"
    assert cc.check_conditionals(model, conditional, seed=1).verdict == "fail"


def test_a_predictive_is_compared_at_every_category_entry_and_tail():
    def get_verdict(model, posterior, predictive, **options):
        return cc.check(
            model, posterior, predictive=predictive, sampler=None, seed=1, **options
        ).verdict

    with pm.Model() as model:
        pm.Categorical("y", pm.Dirichlet("p", np.ones(15)), observed=np.empty(0, int))
    posterior, error = {"p": stats.dirichlet(np.ones(15))}, np.eye(15)[4] - np.eye(15)[11]
    tables = [stats.rv_discrete(values=(range(15), 1 / 15 + k * error)) for k in (0, 1e-4)]
    assert [get_verdict(model, posterior, table) for table in tables] == ["pass", "fail"]

    with pm.Model() as model:
        pm.Normal("y", pm.Normal("mu", 0, 3) * pm.Data("x", np.zeros(1)), 4, observed=[0.0])
    posterior, x = {"mu": stats.norm(0, 3)}, np.arange(9.0)
    claims = [stats.norm(k * (x == 6), np.hypot(3 * x, 4)) for k in (0, 1e-3)]
    assert [get_verdict(model, posterior, c, new_data={"x": x}) for c in claims] == ["pass", "fail"]

    def compute_cut_density(y):
        return stats.norm(0, 5).logpdf(y) if y < 14 else -np.inf

    assert get_verdict(model, posterior, compute_cut_density, new_data={"x": [1.0]}) == "fail"
