import numpy as np
import pymc as pm
import pytest
import sympy
import sympy.stats
from symbolic_models import MODELS

import conjucheck as cc
from conjucheck.symbolic import corrections
from conjucheck.validation.formula_claims import FormulaScope, parse_expression

CORRECT_CLAIM = "Gamma(shape=a + len(wait), rate=b + sum(wait))"
EVIDENCE = "a*log(b) - loggamma(a) + loggamma(a + n) - (a + n)*log(b + sum(wait))"
a, b, i, n = sympy.symbols("a b i n")
wait = sympy.IndexedBase("wait")
TOTAL = sympy.Sum(wait[i], (i, 0, n - 1))


def check_exactly(model, posterior, **options):
    return cc.check(model, posterior, sampler=None, seed=1, **options)


@pytest.mark.parametrize(
    "claim",
    [
        CORRECT_CLAIM,
        "Gamma(a + n, scale=1 / (b + Σ wait))",
        {"shape": a + n, "rate": b + sympy.Sum(wait[i], (i, 1, n))},
        (cc.Gamma, {"shape": "a + n", "rate": b + TOTAL}),
        sympy.stats.Gamma("x", a + n, 1 / (b + TOTAL)),
    ],
    ids=["keywords", "scale", "parameters", "pair", "random variable"],
)
def test_correct_formula_passes(waiting_times, claim):
    result = check_exactly(waiting_times, {"rate": claim})
    cc.assert_passes(result)
    (detail,) = (check.detail for check in result.checks if check.name == "generated inputs")
    assert "varied a, b, wait. len(wait) was 5, 8," in detail


@pytest.mark.parametrize(
    ("claim", "sentence"),
    [
        ("Gamma(shape=b + n, rate=b + sum(wait))", "your shape is b + n; the model implies a + n."),
        ("Gamma(shape=a + 4, rate=b + sum(wait))", "your shape is a + 4; the model implies a + n."),
        (
            "Gamma(a + n, scale=1 / (b + 10.5))",
            "your scale is 1 / (b + 10.5); the model implies 1/(",
        ),
        (sympy.Function("Gamma")(3 * a, b + TOTAL), "your shape is 3*a; the model implies a + n."),
    ],
    ids=["hyperparameter", "size", "data", "sympy"],
)
def test_coincidence_fails(waiting_times, claim, sentence):
    result = check_exactly(waiting_times, {"rate": claim})
    assert (result.verdict, result.blame) == ("fail", "derivation")
    assert "only by coincidence" in result.message
    assert sentence in result.message
    assert result.message.count("your ") == 1
    assert result.counterexample.keys() == {"a", "b", "wait"}


def test_correction_is_a_formula_that_passes(waiting_times):
    result = check_exactly(waiting_times, {"rate": "Gamma(shape=a + n, rate=b + n)"})
    assert "your rate is b + n; the model implies b + Σ wait." in result.message
    (correction,) = result.corrections
    cc.assert_passes(check_exactly(waiting_times, {"rate": correction.symbolic}))


def test_numeric_claim_gets_a_correction_in_symbols(waiting_times):
    result = check_exactly(waiting_times, {"rate": cc.Gamma(shape=6, rate=6)})
    assert result.corrections[0].symbolic == "Gamma(shape=a + n, rate=b + Σ wait)"
    assert "the model implies rate ~ Gamma(shape=a + n, rate=b + Σ wait)" in result.message


def test_incorrect_conditional_gets_a_correction_in_symbols(semi_conjugate):
    conditionals = {"tau": lambda mu: cc.Gamma(shape=5, rate=3 + mu**2)}
    (correction,) = cc.check_conditionals(semi_conjugate, conditionals, seed=1).corrections
    assert correction.symbolic == "Gamma(shape=a + n/2, rate=b + (Σ (y - mu)^2)/2)"


def test_error_in_a_derivation_leaves_the_verdict(waiting_times, monkeypatch):
    monkeypatch.setattr(corrections, "derive_formulas", lambda *_, **__: 1 / 0)
    result = check_exactly(waiting_times, {"rate": cc.Gamma(shape=6, rate=6)})
    assert (result.verdict, result.corrections[0].symbolic) == ("fail", None)


def test_sweep_runs_no_derivation(waiting_times, monkeypatch):
    calls = []
    monkeypatch.setattr(corrections, "correct_posterior", lambda *arguments: calls.append(1))
    claim = {"rate": cc.Gamma(shape=6, rate=6)}
    result = cc.sweep(lambda: waiting_times, lambda: claim, {"unused": 1}, examples=1, seed=1)
    assert (result.verdict, calls) == ("fail", [])


def test_log_evidence_formula_is_checked_at_generated_inputs(waiting_times):
    posterior = {"rate": CORRECT_CLAIM}
    cc.assert_passes(check_exactly(waiting_times, posterior, log_evidence=EVIDENCE))
    result = check_exactly(
        waiting_times, posterior, log_evidence=EVIDENCE.replace("log(b) ", "log(a) ")
    )
    assert result.verdict == "fail"
    assert "In symbols, the log evidence is a*log(b) + " in result.message


@pytest.mark.slow
def test_literals_may_be_repeated_as_numbers():
    with pm.Model() as model:
        tau = pm.Gamma("tau", 2, 3)
        mu = pm.Normal("mu", pm.Data("m", 0.0), tau=pm.Data("k", 1.0) * tau)
        pm.Normal("y", mu, tau=tau, observed=[1.0, 2.0, 3.5])
    posterior = {
        "tau": "Gamma(2 + n/2, 3 + n*var(y)/2 + k*n*(mean(y) - m)^2 / (2*(k + n)))",
        "mu": "Normal(mean=(k*m + sum(y)) / (k + n), precision=(k + n) * tau)",
    }
    cc.assert_passes(check_exactly(model, posterior))
    result = check_exactly(model, posterior | {"mu": posterior["mu"].replace("k*m + ", "")})
    assert "For mu, your mean is (sum(y)) / (k + n); the model implies" in result.message
    assert "For tau, your" not in result.message


def test_order_of_a_hyperparameter_and_the_data_is_varied():
    with pm.Model() as model:
        bound = pm.Pareto("bound", pm.Data("a", 2.0), pm.Data("m", 1.0), initval=20.0)
        pm.Uniform("y", 0, bound, observed=[1.0, 2.0, 3.5])
    cc.assert_passes(check_exactly(model, {"bound": "Pareto(a + n, max(m, max(y)))"}))
    assert check_exactly(model, {"bound": "Pareto(a + n, max(y))"}).verdict == "fail"


@pytest.mark.slow
def test_identity_matrix_hides_no_missing_inverse():
    with pm.Model() as model:
        mu = pm.MvNormal("mu", np.zeros(2), cov=pm.Data("S0", np.eye(2)))
        pm.MvNormal("y", mu, cov=np.eye(2), observed=[[1.0, 2.0], [0.5, -1.0], [0.0, 3.0]])
    claim = "MultivariateNormal(mean=solve({0}, sum(y, axis=0)), precision={0})"
    cc.assert_passes(check_exactly(model, {"mu": claim.format("inv(S0) + n * eye(2)")}))
    assert check_exactly(model, {"mu": claim.format("S0 + n * eye(2)")}).verdict == "fail"


@pytest.mark.slow
@pytest.mark.parametrize("name", ["grouped_poisson", "several_outputs", "unknown_change_point"])
def test_derived_parameters_pass_as_a_claim(name):
    derivation = cc.derive(model := MODELS[name][0]())
    cc.assert_passes(
        check_exactly(model, derivation.parameters, log_evidence=derivation.log_evidence)
    )


def test_formula_of_numbers_is_a_claim_about_the_given_data(waiting_times):
    result = check_exactly(waiting_times, {"rate": "Gamma(shape=6, rate=12.5)"})
    cc.assert_passes(result)
    assert "generated inputs" not in [check.name for check in result.checks]


def test_formula_that_is_undefined_elsewhere_is_inconclusive(waiting_times):
    claim = "Gamma(shape=a + n + 0 * log(12 - n), rate=b + sum(wait))"
    result = check_exactly(waiting_times, {"rate": claim})
    assert result.verdict == "inconclusive"
    assert "it is undefined" in result.message


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("-2^2 + 2^-1", -3.5),
        ("2 ** 3 ** 2 / 4 / 2", 64),
        ("10 - 3 - 2 + .5e1", 10),
        ("Σ y^2 / 2 + 1", 8),
        ("y.sum() + np.mean(y) + y.size + X.shape[1] + y[-1]", 16),
        ("yᵀ @ X @ (Xᵀ @ X)⁻¹ @ [1, 1]", 3),
        ("lambda * sub::s2", 6),
        ("max(y) + min(0, y)", 3),
        ("bincount([0, 1, 1], y, minlength=3)", [1, 5, 0]),
    ],
)
def test_grammar_follows_numpy(text, expected):
    values = {"y": np.array([1.0, 2, 3]), "X": np.eye(3, 2), "lambda": 2.0, "sub::s2": 3.0}
    assert parse_expression(text, FormulaScope()).evaluate(values) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("claim", "message"),
    [
        ("Gamma(shape=a + c, rate=b)", "uses 'c', which is not among"),
        ("Gama(a, b)", "Did you mean 'Gamma'"),
        ("a + b", "must be a distribution"),
        ("Gamma(shape=a)", "takes the parameters shape, rate; got shape"),
        ("Gamma(a, b, scale=b)", "takes the parameters"),
        ("Gamma(shape=a, shape=b)", "a keyword that was not given before"),
        ("Gamma(a b, 1)", "'b' at character 9"),
        ("Gamma(a, (b)", "its end at character 13"),
        ("Gamma(a, rate)", "cannot depend on 'rate'"),
        ("Gamma(a, -b)", "rate must be positive"),
        ("Gamma(a, wait @ ones(3))", "cannot be evaluated"),
        ("Gamma(a, sqrt(b, wait))", "expected 1 argument"),
        ("Gamma(a, open('file'))", "at character 15"),
        ("Gamma(a, print(b))", "calls 'print', which is not among the functions"),
        ("Gamma(a, b.__class__)", "calls '__class__'"),
        ("Gamma(a, 9**9**9)", "the limit is 100"),
        ("Gamma(a, sum(eye(1e9)))", "exceeds the limit"),
        ("Gamma(a, det(eye(1000)))", "the limit for this model is 40,000"),
        pytest.param(f"Gamma(a, {'(' * 40}b{')' * 40})", "more than 32 levels", id="brackets"),
        pytest.param(f"Gamma(a, {'-' * 900}b)", "more than 32 levels", id="signs"),
        pytest.param(f"Gamma(a, b{'.T' * 900})", "more than 32 levels", id="attributes"),
        pytest.param(f"Gamma(a, {'b+' * 1000}b)", "the limit is 2,000", id="length"),
        ({"shape": a, "scale": b}, "Give a pair"),
    ],
)
def test_invalid_formula_raises_input_error(waiting_times, claim, message):
    with pytest.raises(cc.InputError, match=message):
        check_exactly(waiting_times, {"rate": claim})


def test_claims_that_cannot_follow_the_data_raise_input_error(semi_conjugate):
    with pytest.raises(cc.InputError, match="claim for 'mu' must be a formula too"):
        check_exactly(semi_conjugate, {"tau": "Gamma(a, b)", "mu": cc.Normal(mean=0, sd=1)})
    with pm.Model() as model:
        pm.Data("total", 3.0)
        pm.Poisson("y", pm.Gamma("rate", 1, 1), observed=[1, 2])
    with pytest.raises(cc.InputError, match="uses 'total', but the model's density does not"):
        check_exactly(model, {"rate": "Gamma(1 + total, 1 + n)"})


@pytest.mark.parametrize("prior_mean", [0.0, 2.0, -2.0])
def test_prior_mean_is_generated_with_both_signs(prior_mean):
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("mu", pm.Data("m", prior_mean), 1), 1, observed=[1.0, 2.0])
    term = "-abs(m)" if prior_mean < 0 else "abs(m)"
    result = check_exactly(model, {"mu": f"Normal(({term} + sum(y)) / (1 + n), precision=1 + n)"})
    assert result.verdict == "fail"


def test_generated_trial_count_is_an_integer():
    with pm.Model() as model:
        pm.Binomial("k", pm.Data("trials", 1), pm.Beta("p", 1, 1), observed=[1, 0, 1])
    result = check_exactly(model, {"p": "Beta(1 + sum(k), 1 + n - sum(k))"})
    assert float(result.counterexample["trials"]).is_integer()


def test_partial_sum_is_quoted_with_its_limits(waiting_times):
    claim = {"shape": a + n, "rate": b + sympy.Sum(wait[i], (i, 1, n - 1))}
    message = check_exactly(waiting_times, {"rate": claim}).message
    assert "your rate is b + Σ_(i = 1 to n - 1) wait[i]; the model implies b + Σ wait." in message


def test_symbolic_parameter_error_shows_the_form_of_a_claim():
    with pytest.raises(cc.InputError, match="To claim a formula"):
        cc.Gamma(shape=a + n, rate=b)


def test_correction_cancels_a_common_factor():
    with pm.Model() as model:
        tau = pm.Gamma("tau", 3, 2)
        mu = pm.Normal("mu", pm.Data("m", 0.5), tau=pm.Data("k", 2.0) * tau)
        pm.Normal("y", mu, tau=tau, observed=[1.0, 2.0])
    (correction,) = cc.check_conditionals(model, {"mu": cc.Normal(mean=0, sd=1)}).corrections
    assert "mean=(k*m + Σ y)/(k + n)" in correction.symbolic


def test_evidence_formula_requires_a_posterior(waiting_times):
    with pytest.raises(cc.InputError, match="only if `posterior` is a dict of formulas"):
        cc.check(waiting_times, log_evidence=EVIDENCE)
