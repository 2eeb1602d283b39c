"""The identity's resolution, and its tolerance for correct claims."""

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from model_factories import (
    RATE_POSTERIOR,
    WAITS,
    build_line_model,
    build_line_posterior,
    build_mean_variance_factors,
    build_mean_variance_model,
    build_waiting_time_model,
    compute_line_moments,
    compute_mean_variance_parameters,
    generate_line_data,
)
from scipy import integrate, special, stats

import conjucheck as cc
from conjucheck.validation.claims.scipy_adapter import convert_distribution


def check_identity(model, posterior, seed=1, **options):
    return cc.check(model, posterior, sampler=None, seed=seed, **options)


def build_normal_mean(y, sd=0.5):
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("mu", y[:1].sum(), 3), sd, observed=y)
    precision = 1 / 9 + len(y) / sd**2
    offset = (y - y[:1].sum()).sum() / sd**2 / precision
    return model, y[:1].sum() + offset, precision**-0.5


@pytest.mark.parametrize("count", [0, 1, 1000, pytest.param(10**6, marks=pytest.mark.slow)])
def test_error_of_one_millionth_fails_and_the_correct_claim_passes(count):
    model, mean, sd = build_normal_mean(np.random.default_rng(count).normal(1.7, 0.5, count))
    claims = [(mean, sd), (mean + 1e-6 * sd, sd), (mean, sd * np.sqrt(1 + 1e-6))]
    verdicts = [check_identity(model, {"mu": stats.norm(*claim)}).verdict for claim in claims]
    assert verdicts == ["pass", "fail", "fail"]


@pytest.mark.parametrize("seed", range(5))
def test_error_of_one_millionth_in_one_coordinate_fails(seed):
    rng = np.random.default_rng(seed)
    design, t = rng.normal(0.4, 1, (200, 70)), rng.normal(size=200)
    mean, cov = compute_line_moments(design, t)
    shifted_mean = mean + 1e-6 * np.sqrt(cov[7, 7]) * (np.arange(70) == 7)
    inflated_cov = cov.copy()
    inflated_cov[7, 7] *= 1 + 1e-6
    claims = [
        stats.multivariate_normal(*p)
        for p in ((mean, cov), (shifted_mean, cov), (mean, inflated_cov))
    ]
    model = build_line_model(design, t)
    assert [check_identity(model, {"w": c}, seed).verdict for c in claims] == [
        "pass",
        "fail",
        "fail",
    ]


def test_error_of_the_stated_resolution_fails():
    model, mean, sd = build_normal_mean(np.array([0.3, 1.1, -0.2]))
    resolution = check_identity(model, {"mu": stats.norm(mean, sd)}).resolution
    assert resolution.mean_sd < 1e-9
    assert (
        check_identity(model, {"mu": stats.norm(mean + resolution.mean_sd * sd, sd)}).verdict
        == "fail"
    )
    inflated_sd = sd * (1 + resolution.sd_percent / 100)
    assert check_identity(model, {"mu": stats.norm(mean, inflated_sd)}).verdict == "fail"


def test_data_far_from_zero_keep_the_resolution():
    model, mean, sd = build_normal_mean(1e8 + np.random.default_rng(0).normal(0, 0.5, 50))
    assert check_identity(model, {"mu": stats.norm(mean, sd)}).verdict == "pass"
    assert check_identity(model, {"mu": stats.norm(mean + 1e-3 * sd, sd)}).verdict == "fail"


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize(("a", "b"), [(100, 100), (0.1, 0.1), (1, 1)])
def test_extreme_beta_priors_pass_with_the_correct_evidence(a, b, seed):
    with pm.Model() as model:
        pm.Binomial("y", 3, pm.Beta("p", a, b), observed=0)
    result = check_identity(model, {"p": stats.beta(a, b + 3)}, seed)
    assert result.verdict == "pass", result.message
    assert result.log_evidence == pytest.approx(stats.betabinom(3, a, b).logpmf(0), abs=1e-9)


def test_rounding_error_is_distinguished_from_a_wrong_formula():
    rng = np.random.default_rng(0)
    design = np.vander(rng.uniform(0, 1, 60), 8, increasing=True)
    t = np.sin(6 * design[:, 1]) + rng.normal(0, 0.2, 60)
    alpha = 1e-5
    model, precision = (
        build_line_model(design, t, alpha),
        alpha * np.eye(8) + 25 * design.T @ design,
    )

    def build_claim_by_inverse(factor):
        cov = np.linalg.inv(precision)
        return {"w": stats.multivariate_normal(25 * cov @ design.T @ t, factor * cov)}

    assert check_identity(model, build_line_posterior(design, t, alpha)).verdict == "pass"
    result = check_identity(model, build_claim_by_inverse(1))
    assert (result.verdict, result.blame) == ("inconclusive", None)
    assert "explicit inverse" in result.message
    assert check_identity(model, build_claim_by_inverse(1.2)).verdict == "fail"


def test_float32_parameters_do_not_fail():
    claim = stats.gamma(np.float32(6), scale=np.float32(1 / 21))
    result = check_identity(build_waiting_time_model(), {"rate": claim})
    assert result.verdict in ("pass", "inconclusive")
    assert result.checks[0].measured > 1e-9


def test_rounded_parameters_are_reported():
    model, mean, sd = build_normal_mean(np.array([0.3, 1.1, -0.2]))
    result = check_identity(model, {"mu": stats.norm(round(mean, 4), round(sd, 4))})
    assert "rounded to 4 decimals" in result.message


@pytest.mark.parametrize("restriction", ["truncation", "transform"])
def test_truncation_at_four_sd_is_detected(restriction):
    with pm.Model() as model:
        if restriction == "truncation":
            pm.TruncatedNormal("x", 0, 1, lower=-4)
        else:
            pm.Normal("x", 0, 1, transform=pm.distributions.transforms.Interval(-4, None))
    assert "support is too large" in check_identity(model, {"x": stats.norm()}).message
    assert check_identity(model, {"x": stats.truncnorm(-4, np.inf)}).verdict == "pass"


def test_log_evidence_matches_quadrature():
    def compute_joint(rate):
        return stats.gamma(2).pdf(rate) * stats.expon(scale=1 / rate).pdf(WAITS).prod()

    evidence = np.log(integrate.quad(compute_joint, 0, 5, epsabs=0, epsrel=1e-13)[0])
    correct = check_identity(build_waiting_time_model(), RATE_POSTERIOR, log_evidence=evidence)
    assert correct.verdict == "pass"
    assert correct.log_evidence == pytest.approx(evidence, abs=1e-11)
    incorrect = check_identity(
        build_waiting_time_model(), RATE_POSTERIOR, log_evidence=evidence + 1e-6
    )
    assert (incorrect.verdict, incorrect.blame) == ("fail", "derivation")


def test_model_with_dims_data_and_improper_prior_is_checked():
    y = np.array([[0.3, 1.0], [0.9, -2.0], [0.1, 0.4]])
    with pm.Model(coords={"group": ["a", "b"], "row": range(3)}) as model:
        mu = pm.Flat("mu", dims="group")
        doubled_mu = pm.Deterministic("twice", 2 * mu, dims="group")
        pm.Normal("y", doubled_mu, 2, observed=pm.Data("data", y, dims=("row", "group")))
    assert check_identity(model, {"mu": stats.norm(y.mean(0) / 2, 3**-0.5)}).verdict == "pass"
    assert check_identity(model, {"twice": stats.norm(y.mean(0), 2 * 3**-0.5)}).verdict == "pass"
    assert check_identity(model, {"twice": stats.norm(y.mean(0), 3**-0.5)}).verdict == "fail"


@pytest.mark.parametrize(
    ("build_claim", "shape"),
    [
        (lambda shape: stats.make_distribution(stats.gamma)(a=shape) / 21, 6),
        (lambda shape: stats.gengamma(shape, 1, scale=1 / 21), 6),
        (lambda shape: cc.Gamma(shape=shape, rate=21), 6),
    ],
)
def test_each_distribution_type_is_accepted_as_a_claim(build_claim, shape):
    assert (
        check_identity(build_waiting_time_model(), {"rate": build_claim(shape)}).verdict == "pass"
    )
    incorrect = check_identity(build_waiting_time_model(), {"rate": build_claim(shape + 1)})
    assert "shape is too large by one" in incorrect.message


def test_log_density_functions_are_checked():
    def build_kernel(power):
        return lambda rate: power * np.log(rate) - 21 * rate

    model = build_waiting_time_model()
    assert check_identity(model, build_kernel(5)).verdict == "pass"
    assert check_identity(model, {"rate": build_kernel(5)}).verdict == "pass"
    assert (
        "implies Gamma(shape 6, rate 21)" in check_identity(model, build_kernel(5 + 1e-5)).message
    )
    normalised_density = cc.LogDensity(
        lambda rate: RATE_POSTERIOR["rate"].logpdf(rate), normalised=True
    )
    assert check_identity(model, normalised_density).verdict == "pass"
    assert check_identity(model, cc.LogDensity(build_kernel(5), normalised=True)).verdict == "fail"


def test_log_density_of_a_nonconjugate_model_is_checked():
    with pm.Model() as model:
        pm.Bernoulli("y", logit_p=pm.Normal("z", 0.5, 2), observed=[1, 1, 0])

    def build_kernel(ones):
        return lambda z: -((z - 0.5) ** 2) / 8 + ones * z - 3 * np.logaddexp(0, z)

    result = cc.check(model, build_kernel(2), seed=1)
    assert result.verdict == "pass"
    assert (result.checks[-1].name, result.checks[-1].status) == ("comparison of draws", "pass")
    assert check_identity(model, build_kernel(2 + 1e-5)).verdict == "fail"


def test_joint_claims_in_three_forms_are_corrected():
    mean, kappa, shape, scale = compute_mean_variance_parameters()
    claim_builders = [
        lambda a: build_mean_variance_factors(mean, kappa, a, scale),
        lambda a: {("mu", "s2"): stats.normal_inverse_gamma(mean, kappa, a, scale)},
        lambda a: {
            ("mu", "s2"): cc.NormalInverseGamma(mean=mean, cov=1 / kappa, shape=a, scale=scale)
        },
    ]
    for build_claim in claim_builders:
        correct = check_identity(build_mean_variance_model(), build_claim(shape))
        values = {p.name: (p.exact_mean, p.exact_sd) for p in correct.parameters}
        assert correct.verdict == "pass"
        assert values["mu"] == pytest.approx((mean, np.sqrt(scale / (shape - 1) / kappa)))
        incorrect = check_identity(build_mean_variance_model(), build_claim(shape - 0.5))
        assert incorrect.corrections[0].implied.startswith("NormalInverseGamma(")
        assert incorrect.corrections[0].slips == ("shape is too small by a half",)


def test_dirichlet_and_beta_claims_are_corrected():
    with pm.Model() as model:
        pm.Multinomial("y", 9, pm.Dirichlet("p", [1.5, 2, 3]), observed=[4, 0, 5])
        pm.Binomial("k", 10, pm.Beta("q", 2, 5), observed=7)
    correct = {"p": stats.dirichlet([5.5, 2, 8]), "q": stats.beta(9, 8)}
    assert check_identity(model, correct).verdict == "pass"
    (incorrect,) = check_identity(model, correct | {"p": stats.dirichlet([4.5, 1, 7])}).corrections
    assert (incorrect.implied, incorrect.slips) == (
        "Dirichlet(alpha [5.5, 2, 8])",
        ("alpha is too small by one",),
    )
    (incorrect,) = check_identity(model, correct | {"q": stats.beta(8, 9)}).corrections
    assert incorrect.slips == ("alpha and beta are swapped",)


def test_each_incorrect_variable_has_a_separate_paragraph():
    with pm.Model() as model:
        pm.Poisson("count", pm.Gamma("rate", 2, 1), observed=[3, 4])
        pm.Binomial("k", 10, pm.Beta("q", 2, 5), observed=7)
    result = check_identity(model, {"rate": cc.Gamma(shape=10, rate=3), "q": stats.beta(8, 9)})
    summary, rate_paragraph, q_paragraph = result.message.split("\n\n")
    assert summary == "The derivation disagrees with the model."
    assert rate_paragraph.startswith("For rate, the claim is Gamma(shape 10, rate 3)")
    assert "shape is too large by one" in rate_paragraph
    assert q_paragraph.startswith("For q, the claim is Beta(alpha 8, beta 9)")
    assert "alpha and beta are swapped" in q_paragraph
    assert "\n\n  For rate, " in str(result)
    assert "\n\n  For q, " in str(result)


def test_inverted_covariance_is_reported():
    data = generate_line_data(10)
    mean, cov = compute_line_moments(*data)
    incorrect = check_identity(
        build_line_model(*data), {"w": stats.multivariate_normal(mean, np.linalg.inv(cov))}
    )
    assert "inverse of the correct matrix" in incorrect.message


def test_no_family_fits_a_model_that_is_not_conjugate():
    with pm.Model() as model:
        pm.StudentT("y", 4, mu=pm.Normal("mu"), observed=[0.3, 2.0])
    result = check_identity(model, {"mu": stats.norm(0.6, 0.7)})
    assert result.corrections[0].implied is None
    assert "no member of that family" in result.message
    assert "varies by" in result.message


def test_discrete_parameter_is_checked_by_enumeration():
    with pm.Model() as model:
        pm.Binomial("y", pm.Poisson("n", 7.5), 0.4, observed=3)
    result = cc.check(model, {"n": stats.poisson(4.5, loc=3)}, seed=1)
    assert result.verdict == "pass"
    assert "enumeration" in result.checks[0].detail
    assert result.log_evidence == pytest.approx(3 * np.log(3) - 3 - special.gammaln(4))
    for incorrect in (stats.poisson(4.5, loc=4), stats.poisson(4.50001, loc=3)):
        assert check_identity(model, {"n": incorrect}).verdict == "fail"


def test_a_predictive_with_no_exact_check_is_tested_on_exact_draws():
    with pm.Model() as model:
        parts = pm.Laplace("a", 0, 1), pm.Laplace("b", 0, 1)
        pm.Normal("y", pt.add(*parts) * 0, 2, observed=np.empty(0))
    posterior = {"a": stats.laplace(), "b": stats.laplace()}
    assert check_identity(model, posterior, predictive=stats.norm(0, 2)).verdict == "pass"
    incorrect = check_identity(model, posterior, predictive=stats.norm(0, 2.3))
    assert (incorrect.verdict, incorrect.blame) == ("fail", "derivation")


def raise_error(s2):
    raise ZeroDivisionError("no")


@pytest.mark.parametrize(
    ("posterior", "message"),
    [
        ({"s2": stats.expon(), "muu": stats.norm()}, "'muu'.*Did you mean 'mu'"),
        ({"s2": stats.expon()}, "no claim for 'mu'"),
        ({"s2": stats.expon(), "mu": stats.norm([0, 1])}, r"'mu'.*shape \(2,\)"),
        ({"s2": lambda mu: stats.expon(), "mu": lambda s2: stats.norm()}, "circular.*'mu'"),
        ({"s2": stats.expon(), "mu": raise_error}, "'mu' raised ZeroDivisionError"),
        ({"s2": stats.expon(), "mu": lambda s3: stats.norm()}, "'mu' takes 's3'"),
        ({"s2": stats.expon(), "mu": 0.3}, "'mu' must be a distribution.*'float'"),
        ({"s2": stats.expon(), "mu": stats.norm}, "'mu'.*no parameters"),
        ({"s2": stats.expon(), "mu": stats.norm(np.nan)}, "'mu'.*finite"),
        ({"s2": stats.gamma(2, scale=-1), "mu": stats.norm()}, "'s2'.*not positive"),
        ({"s2": stats.poisson(2), "mu": stats.norm()}, "'s2' is discrete"),
        ({"s2": stats.expon(), "mu": stats.norm(), "y": stats.norm()}, "'y' is observed"),
        ({}, "dict from variable names"),
    ],
)
def test_invalid_claim_raises_input_error(posterior, message):
    with pytest.raises(cc.InputError, match=message):
        cc.check(build_mean_variance_model(), posterior)


@pytest.mark.parametrize(
    ("likelihood", "message"),
    [
        (lambda mu: pm.Normal("y", mu * np.array([1, np.nan]), observed=[1, 2]), "'y'.*NaN"),
        (lambda mu: pm.Normal("y", mu, sigma=-1.0, observed=[1, 2]), "sigma > 0"),
        (lambda mu: pm.Normal("y", mu, tau=0.0, observed=[1, 2]), "'y'|tau|sigma"),
        (lambda mu: pm.Poisson("y", pt.exp(mu), observed=[-1]), "'y'.*outside its support"),
        (
            lambda mu: pm.MvNormal("y", [mu, mu], [[1, 2], [2, 1]], observed=[1, 2]),
            "posdef|definite",
        ),
        (
            lambda mu: pm.Normal("y", mu * pm.Data("x", [1, 2, 3]), observed=[1, 2]),
            "cannot be evaluated",
        ),
    ],
)
def test_invalid_model_raises_input_error_before_sampling(likelihood, message):
    with pm.Model() as model:
        likelihood(pm.Normal("mu"))
    with pytest.raises(cc.InputError, match=message):
        cc.check(model, {"mu": stats.norm()})


def test_check_does_not_modify_the_model_or_global_state():
    data = generate_line_data(10)
    model = build_line_model(*data)

    def get_global_state():
        generators = [rv.owner.inputs[0].get_value().bit_generator.state for rv in model.basic_RVs]
        settings = (pytensor.config.mode, pytensor.config.cxx, pytensor.config.numba__fastmath)
        graph = pytensor.dprint(model.basic_RVs, file="str", print_type=True)
        return generators, settings, graph, np.random.get_state()[1].tolist(), np.geterr()

    initial_state = get_global_state()
    predictive = {"t": stats.norm([0], 1)}
    cc.check(model, build_line_posterior(*data), draws=500)
    cc.check(
        model, build_line_posterior(*data), predictive=predictive, new_data={"design": [[1, 2]]}
    )
    assert get_global_state() == initial_state
    np.testing.assert_array_equal(model["design"].get_value(), data[0])


def test_unsupported_family_is_not_reported_as_rejected():
    with pm.Model() as model:
        pm.StudentT("x", 4, mu=1.0, sigma=2.0)
    result = check_identity(model, {"x": stats.t(5, 1, 2)})
    assert result.blame == "derivation"
    assert "no member" not in result.message


def test_predictive_of_a_factorised_posterior_is_checked_exactly():
    mean, kappa, shape, scale = values = compute_mean_variance_parameters()

    def get_verdict(factor):
        width = factor * np.sqrt(scale / shape * (1 + 1 / kappa))
        claims = {"predictive": stats.t(2 * shape, mean, width)}
        return check_identity(
            build_mean_variance_model(), build_mean_variance_factors(*values), **claims
        ).verdict

    assert (get_verdict(1), get_verdict(1 + 1e-5)) == ("pass", "fail")


@pytest.mark.filterwarnings("ignore:The Wishart distribution|Support point not defined")
def test_constrained_variables_without_a_transform_are_checked():
    scale = np.array([[0.7, 0.2], [0.2, 1.3]])
    with pm.Model() as wishart_model:
        pm.Wishart("x", nu=5, V=scale)
    with pm.Model() as probabilities:
        pm.Dirichlet("x", [2.0, 3.0, 1.5], default_transform=None)
    for model, correct, incorrect in (
        (wishart_model, stats.wishart(5, scale), stats.wishart(6, scale)),
        (probabilities, stats.dirichlet([2, 3, 1.5]), stats.dirichlet([2, 3, 2.5])),
    ):
        assert check_identity(model, {"x": correct}).verdict == "pass"
        (correction,) = check_identity(model, {"x": incorrect}).corrections
        assert correction.implied == str(convert_distribution(correct))
    assert "no transform" in cc.check(probabilities, {"x": correct}).checks[-1].detail


def test_probability_table_is_accepted_as_a_claim():
    with pm.Model() as model:
        pm.Bernoulli("y", pt.constant([0.1, 0.5, 0.9])[pm.DiscreteUniform("k", 0, 2)], observed=1)

    def get_verdict(probabilities):
        return check_identity(
            model, {"k": stats.rv_discrete(values=([0, 1, 2], probabilities))}
        ).verdict

    assert (get_verdict(np.array([1, 5, 9]) / 15), get_verdict([0.1, 0.3, 0.6])) == ("pass", "fail")


@pytest.mark.parametrize("seed", range(4))
def test_improbable_future_value_is_not_treated_as_impossible(seed):
    with pm.Model() as model:
        k = pm.DiscreteUniform("k", 0, 400)
        pm.DiscreteUniform("y", k, k + 1, observed=np.empty(0, int))
    probabilities = np.convolve(np.full(401, 1 / 401), [0.5, 0.5])
    predictive = stats.rv_discrete(values=(np.arange(402), probabilities))
    claims = {"posterior": {"k": stats.randint(0, 401)}, "sampler": None, "seed": seed}
    assert cc.check(model, predictive=predictive, **claims).verdict == "pass"
    assert cc.check(model, predictive=stats.randint(0, 480), **claims).blame == "derivation"
