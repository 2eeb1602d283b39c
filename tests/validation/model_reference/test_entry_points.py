"""`compare`, `check` and `Reference.record` on a model with no claim."""

import numpy as np
import numpyro
import numpyro.distributions as dist
import pymc as pm
import pytest
from scipy import stats

import conjucheck as cc
from conjucheck.validation.script import check_file

# Racine et al. (1986), as in Gelman et al., Bayesian Data Analysis, section 3.7.
DOSES, DEATHS = np.array([-0.86, -0.30, -0.05, 0.73]), np.array([0, 1, 3, 5])


def compute_bioassay_log_joint(alpha, beta):
    log_odds = np.multiply.outer(beta, DOSES) + np.expand_dims(alpha, -1)
    likelihood = (DEATHS * log_odds - 5 * np.logaddexp(0, log_odds)).sum(axis=-1)
    return likelihood - (alpha**2 + beta**2) / 200


def build_pymc_bioassay():
    with pm.Model() as model:
        alpha, beta = pm.Normal("alpha", 0, 10), pm.Normal("beta", 0, 10)
        pm.Binomial("deaths", 5, logit_p=alpha + beta * DOSES, observed=DEATHS)
        pm.Deterministic("median_dose", -alpha / beta)
    return model


def define_numpyro_bioassay(doses, deaths):
    alpha, beta = (numpyro.sample(name, dist.Normal(0, 10)) for name in ("alpha", "beta"))
    numpyro.sample("deaths", dist.Binomial(5, logits=alpha + beta * doses), obs=deaths)


BUILDERS = {
    "pymc": build_pymc_bioassay,
    "numpyro": lambda: cc.NumPyroModel(define_numpyro_bioassay, DOSES, DEATHS),
    "numpy": lambda: cc.FunctionModel(compute_bioassay_log_joint, {"alpha": 0.0, "beta": 1.0}),
}


def run_metropolis(draw_count, seed, exponent=1.0):
    """An `exponent` other than 1 tempers the acceptance ratio, which biases the draws."""
    rng, states = np.random.default_rng(seed), [np.tile([[1.0], [8.0]], 8)]
    for _ in range(draw_count + 200):
        proposal = states[-1] + rng.normal(0, [[1.3], [6]], (2, 8))
        log_ratio = compute_bioassay_log_joint(*proposal) - compute_bioassay_log_joint(*states[-1])
        states.append(
            np.where(exponent * log_ratio > -rng.exponential(size=8), proposal, states[-1])
        )
    return dict(zip(("alpha", "beta"), np.moveaxis(states[-draw_count:], 0, -1), strict=True))


@pytest.fixture(scope="module")
def correct_draws():
    return run_metropolis(3000, 0)


@pytest.mark.parametrize("backend", BUILDERS)
def test_every_backend_gives_the_same_verdicts_on_the_bioassay(backend, correct_draws):
    model = BUILDERS[backend]()
    result = cc.compare(correct_draws, model=model)
    assert (result.verdict, result.reference, result.method) == (
        "pass",
        "quadrature",
        "statistical",
    )
    alpha, beta = np.meshgrid(np.linspace(-8, 12, 300), np.linspace(-10, 60, 300))
    weights = np.exp(compute_bioassay_log_joint(alpha, beta))
    expected = [np.average(grid, weights=weights) for grid in (alpha, beta)]
    assert [row.exact_mean for row in result.parameters] == pytest.approx(expected, 1e-8)
    result = cc.compare(run_metropolis(3000, 0, exponent=0.75), model=model)
    assert (result.verdict, result.blame) == ("fail", "sampler")


def test_sampler_function_is_confirmed_on_new_draws():
    model = BUILDERS["numpy"]()

    def run_biased_sampler(draw_count, seed):
        return run_metropolis(draw_count // 10, seed, exponent=0.6)

    with pytest.raises(cc.MismatchError, match=r"by quadrature \(confirmed on new draws\)"):
        cc.assert_matches(run_biased_sampler, model=model, seed=1)


def test_closed_form_is_preferred():
    with pm.Model() as model:
        pm.Exponential("wait", pm.Gamma("rate", 2, 1), observed=[0.5, 1.5, 2.0])
    rate = np.random.default_rng(0).gamma(5, 1 / 5, (4, 1000))
    result = cc.compare({"rate": rate}, model=model, labels={"rate": ["arrivals"]})
    assert (result.verdict, result.reference) == ("pass", "closed form")
    assert result.parameters[0].name == "arrivals"
    assert cc.compare({"rate": 1.1 * rate}, model=model).verdict == "fail"


def test_stored_deterministic_is_verified(correct_draws):
    model, ratio = build_pymc_bioassay(), correct_draws["alpha"] / correct_draws["beta"]
    assert cc.compare(correct_draws | {"median_dose": -ratio}, model=model).advice == ()
    with pytest.raises(cc.InputError, match="Deterministic 'median_dose' contradict"):
        cc.compare(correct_draws | {"median_dose": ratio}, model=model)


def test_draws_of_a_log_density_claim_are_tested(correct_draws):
    model = build_pymc_bioassay()
    result = cc.check(model, compute_bioassay_log_joint, draws_from=correct_draws, seed=1)
    assert (result.verdict, result.reference) == ("pass", "quadrature")
    draws = correct_draws | {"alpha": correct_draws["alpha"] + 0.3}
    result = cc.check(model, compute_bioassay_log_joint, draws_from=draws, seed=1)
    assert (result.verdict, result.blame) == ("fail", "sampler")


def test_evidence_and_normalisation_of_a_log_density_claim():
    with pm.Model() as model:
        pm.Potential("factor", 0.0 * pm.Logistic("x") + 2)
    for offset, expected in ((0.0, "pass"), (1e-4, "fail")):
        claim = cc.LogDensity(lambda x, k=offset: stats.logistic.logpdf(x) + k, normalised=True)
        assert cc.check(model, claim, sampler=None, seed=1).verdict == expected
        result = cc.check(
            model, lambda x: stats.logistic.logpdf(x), log_evidence=2 + offset, sampler=None, seed=1
        )
        assert result.verdict == expected


@pytest.mark.slow
def test_nuts_is_checked_and_recorded(correct_draws, tmp_path):
    model = build_pymc_bioassay()
    result = cc.check(model, seed=1)
    assert (result.verdict, result.reference) == ("pass", "quadrature")
    assert result.resolution.mean_sd <= 0.05
    assert cc.load(result.save(tmp_path / "result.json")).reference == "quadrature"
    reference = cc.Reference.record(model, seed=1)
    assert cc.compare(correct_draws, reference).verdict == "pass"
    assert cc.compare(run_metropolis(3000, 0, exponent=0.6), reference).verdict == "fail"


def test_model_that_nuts_cannot_sample_is_neither_passed_nor_recorded():
    with pm.Model() as model:
        pm.Poisson("count", 3)
    result = cc.check(model)
    assert (result.verdict, "discrete" in result.message) == ("inconclusive", True)
    with pytest.raises(cc.InputError, match=r"cannot be recorded.*discrete"):
        cc.Reference.record(model)


def test_script_with_a_function_model(tmp_path):
    path = tmp_path / "script.py"
    for scale, expected in ((1.0, "pass"), (1.2, "fail")):
        path.write_text(
            "import numpy as np, conjucheck as cc\n"
            "model = cc.FunctionModel(lambda x: -x - 2 * np.logaddexp(0, -x), {'x': 0.0})\n"
            f"draws_from = {{'x': np.random.default_rng(0).logistic(0, {scale}, (4, 1000))}}\n"
        )
        assert [result.verdict for result in check_file(path, {"seed": 1})] == [expected]


@pytest.mark.parametrize(
    ("call", "pattern"),
    [
        (lambda model: cc.compare({"alpha": [0.0]}), "`exact` or `model`"),
        (lambda model: cc.compare(None, model=model), "`draws`"),
        (lambda model: cc.compare({"alpha": [0.0]}, model), "pass a model as `model=`"),
        (lambda model: cc.compare({"alpha": np.zeros((4, 100))}, model=model), "'beta'"),
        (lambda model: cc.check(model, sampler=None), "nothing to check"),
        (lambda model: cc.check(model, sampler="advi"), "for a FunctionModel; got 'advi'"),
        (lambda model: cc.check(compute_bioassay_log_joint), "Wrap a function in FunctionModel"),
    ],
)
def test_invalid_calls_are_rejected(call, pattern):
    with pytest.raises(cc.InputError, match=pattern):
        call(BUILDERS["numpy"]())
