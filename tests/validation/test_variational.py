"""`check_variational` on conditionally conjugate models, and on models that are not."""

import runpy
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pymc as pm
import pytest
from scipy import special, stats

import conjucheck as cc

EXAMPLES = Path(__file__).parents[2] / "examples"
Y = np.array([1.2, 3.1, 0.4, 2.6, 1.9])


def load_example(name):
    return SimpleNamespace(**runpy.run_path(str(EXAMPLES / f"variational_{name}.py")))


NORMAL_GAMMA, REGRESSION, MIXTURE = map(load_example, ["normal_gamma", "regression", "mixture"])


def check_example(example, **changes):
    options = {"model": example.model, "initial": example.initial, "elbo": None}
    options |= {name: changes.pop(name) for name in list(options) if name in changes}
    return cc.check_variational(updates=example.updates | changes, seed=1, **options)


def get_statuses(result):
    return {check.name: check.status for check in result.checks}


def list_corrected(result):
    return [correction.variable for correction in result.corrections]


@pytest.mark.parametrize("example", [NORMAL_GAMMA, REGRESSION, MIXTURE], ids=range(3))
def test_examples_pass_to_rounding_error(example):
    result = check_example(example, elbo=example.elbo)
    assert (result.verdict, result.method) == ("pass", "exact"), result.message
    assert result.resolution.mean_sd < 1e-6
    assert get_statuses(result)["ELBO"] == "pass"


@pytest.mark.parametrize("symbolic_corrections", ["enabled"])
def test_shape_without_the_term_of_the_prior_is_corrected():
    e = NORMAL_GAMMA

    def update_tau(mu):
        return stats.gamma(e.a0 + e.n / 2, scale=e.update_tau(mu).kwds["scale"])

    result = check_example(e, tau=update_tau, elbo=e.elbo)
    assert (result.verdict, result.blame, list_corrected(result)) == ("fail", "derivation", ["tau"])
    assert result.corrections[0].implied.startswith(f"Gamma(shape {e.a0 + (e.n + 1) / 2},")
    assert result.corrections[0].slips == ("shape is too small by a half",)
    assert result.corrections[0].symbolic.startswith("exp E[log Gamma(shape=")


def test_divergence_equals_quadrature():
    e = NORMAL_GAMMA
    tau = e.initial["tau"]
    for _ in range(50):
        tau = e.update_tau(mu := e.update_mu(tau))
    means, log_taus = np.meshgrid(np.linspace(-12, 15, 700), np.linspace(-8, 3, 200))
    taus, cell_area = np.exp(log_taus), 27 / 699 * 11 / 199
    log_joint = stats.gamma(e.a0, scale=1 / e.b0).logpdf(taus) + log_taus
    log_joint += stats.norm(e.mu0, (e.lambda0 * taus) ** -0.5).logpdf(means)
    log_joint += stats.norm(means, taus**-0.5).logpdf(e.x[:, None, None]).sum(axis=0)
    log_evidence = special.logsumexp(log_joint) + np.log(cell_area)
    log_q = mu.logpdf(means) + tau.logpdf(taus) + log_taus
    expected = (np.exp(log_q) * (log_q - log_joint + log_evidence)).sum() * cell_area
    result = check_example(e)
    assert result.checks[-1].name == "KL divergence"
    assert result.checks[-1].measured == pytest.approx(expected, abs=1e-7)
    assert result.log_evidence == pytest.approx(log_evidence, abs=1e-7)


def scale_rate(update, factor):
    return lambda w: cc.Gamma(shape=update(w).shape, rate=update(w).rate * factor)


@pytest.mark.parametrize(
    ("example", "name", "update"),
    [
        (REGRESSION, "alpha", lambda w: cc.Gamma(shape=2.01, rate=0.02 + w.mean @ w.mean / 2)),
        (REGRESSION, "beta", scale_rate(REGRESSION.update_beta, 1 + 1e-6)),
        (REGRESSION, "w", lambda alpha, beta: REGRESSION.update_w(beta, alpha)),
        (NORMAL_GAMMA, "mu", lambda tau: stats.norm(1.55, (8 * tau.median()) ** -0.5)),
        (NORMAL_GAMMA, "tau", lambda mu: stats.norm(1, 1)),
        (MIXTURE, "weights", lambda labels: cc.Dirichlet(alpha=1 + labels.p.sum(axis=0))),
    ],
    ids=["no trace", "1e-6", "swapped", "median", "family", "prior"],
)
@pytest.mark.slow
def test_only_the_incorrect_update_is_reported(example, name, update):
    result = check_example(example, **{name: update})
    assert (result.verdict, list_corrected(result)) == ("fail", [name]), result.message
    assert result.corrections[0].implied


@pytest.mark.slow
def test_error_that_a_symmetric_initial_state_hides_is_detected():
    def update_labels(means, precisions):
        return MIXTURE.update_labels(cc.Dirichlet(alpha=np.ones(3)), means, precisions)

    initial = MIXTURE.initial | {"means": cc.Normal(mean=np.zeros(3), sd=1)}
    result = check_example(MIXTURE, labels=update_labels, initial=initial)
    assert (result.verdict, list_corrected(result)) == ("fail", ["labels"]), result.message


@pytest.mark.parametrize(
    ("error", "cause"),
    [
        (lambda mu, tau: -tau.entropy(), "the entropy of q(tau) is missing"),
        (lambda mu, tau: 3 * np.log(2 * np.pi), "constant term is wrong, which is 6/2 log(2 pi)"),
        (lambda mu, tau: -2 * NORMAL_GAMMA.elbo(mu, tau), "the sign is wrong"),
        (lambda mu, tau: 1e-6 * tau.mean(), "The difference after the"),
        (lambda mu, tau: np.nan, "the claim is nan"),
    ],
)
def test_incorrect_elbo_is_corrected(error, cause):
    result = check_example(
        NORMAL_GAMMA, elbo=lambda mu, tau: NORMAL_GAMMA.elbo(mu, tau) + error(mu, tau)
    )
    assert (result.verdict, list_corrected(result)) == ("fail", ["ELBO"])
    assert cause in result.message


@pytest.mark.slow
def test_diffuse_initial_factors():
    initial = dict.fromkeys(["alpha", "beta"], cc.Gamma(shape=1e-6, rate=1e-6))
    assert check_example(REGRESSION, initial=initial, elbo=REGRESSION.elbo).verdict == "pass"


def test_elbo_that_assumes_a_complete_sweep_passes_with_a_note():
    e = NORMAL_GAMMA
    result = check_example(e, elbo=lambda mu: e.elbo(mu, e.update_tau(mu)))
    assert result.verdict == "pass"
    assert result.checks[2].detail.endswith("It does not hold within a sweep.")


def test_function_model_gives_the_same_verdicts():
    e = NORMAL_GAMMA

    def compute_log_joint(mu, tau):
        squares = ((e.x - mu) ** 2).sum() + e.lambda0 * (mu - e.mu0) ** 2
        return (e.a0 - 1 + (e.n + 1) / 2) * np.log(tau) - tau * (e.b0 + squares / 2)

    model = cc.FunctionModel(
        compute_log_joint, initial_point={"mu": 0.0, "tau": 1.0}, support={"tau": "positive"}
    )
    assert check_example(e, model=model).verdict == "pass"
    result = check_example(e, model=model, tau=lambda mu: stats.gamma(6, scale=0.1))
    assert list_corrected(result) == ["tau"]


@pytest.mark.parametrize(("df_offset", "verdict"), [(0, "pass"), (1, "fail")])
@pytest.mark.slow
def test_wishart_factor(df_offset, verdict):
    data, scale = np.column_stack([Y, Y[::-1] ** 2]), np.array([[1.0, 0.3], [0.3, 0.5]])
    with pm.Model() as model:
        mu = pm.MvNormal("mu", np.zeros(2), np.eye(2))
        pm.MvNormal("y", mu, tau=pm.Wishart("precision", 3, scale), observed=data)

    def update_mu(precision):
        cov = np.linalg.inv(np.eye(2) + 5 * precision.mean())
        return stats.multivariate_normal(cov @ precision.mean() @ data.sum(axis=0), cov)

    def update_precision(mu):
        scatter = (data - mu.mean).T @ (data - mu.mean) + 5 * mu.cov
        return stats.wishart(8 + df_offset, np.linalg.inv(np.linalg.inv(scale) + scatter))

    updates = {"precision": update_precision, "mu": update_mu}
    result = cc.check_variational(
        model, updates, initial={"precision": stats.wishart(2, scale)}, seed=1
    )
    assert (result.verdict, list_corrected(result)) == (verdict, ["precision"] * df_offset)


@pytest.mark.parametrize(("is_conditional", "uses_noise_mean"), [(0, 0), (1, 0), (1, 1)])
@pytest.mark.slow
def test_joint_factor(is_conditional, uses_noise_mean):
    with pm.Model() as model:
        alpha, s2 = pm.Gamma("alpha", 2, 3), pm.InverseGamma("s2", 3, 2)
        pm.Normal("y", pm.Normal("w", 0, tau=alpha / s2), tau=1 / s2, observed=Y)

    def update_joint(alpha):
        cov = 1 / (alpha.mean + 5)
        scale = 2 + (Y @ Y - cov * Y.sum() ** 2) / 2
        if not is_conditional:
            return cc.NormalInverseGamma(mean=cov * Y.sum(), cov=cov, shape=5.5, scale=scale)
        return {
            "s2": cc.InverseGamma(shape=5.5, scale=scale),
            "w": lambda s2: cc.Normal(mean=cov * Y.sum(), sd=np.sqrt(cov * s2)),
        }

    def update_alpha(w):
        normal, noise = (w["w"](1), w["s2"]) if is_conditional else (w, w.noise)
        precision = 1 / noise.mean if uses_noise_mean else noise.shape / noise.scale
        return cc.Gamma(shape=2.5, rate=3 + (precision * normal.mean**2 + normal.cov.item()) / 2)

    updates = {("w", "s2"): update_joint, "alpha": update_alpha}
    result = cc.check_variational(
        model, updates, initial={"alpha": cc.Gamma(shape=2, rate=3)}, seed=1
    )
    assert result.verdict == ("fail" if uses_noise_mean else "pass"), result.message
    assert list_corrected(result) == ["alpha"] * uses_noise_mean


@pytest.mark.parametrize(
    ("variant", "verdict"), [("solved", "pass"), ("sweep", "pass"), ("marginal", "fail")]
)
@pytest.mark.slow
def test_fully_factorised_gaussian(variant, verdict):
    design = np.vander(np.arange(5.0) / 4, 3)
    with pm.Model() as model:
        pm.Normal("y", design @ pm.Normal("w", shape=3), observed=Y)
    precision, shift = np.eye(3) + design.T @ design, design.T @ Y

    def update_w(w):
        mean = np.linalg.solve(precision, shift)
        if variant == "sweep":
            mean = w.mean()
            for i in range(3):
                mean[i] += (shift[i] - precision[i] @ mean) / precision[i, i]
        var = np.diag(np.linalg.inv(precision)) if variant == "marginal" else 1 / np.diag(precision)
        return stats.norm(mean, var**0.5)

    initial = {"w": stats.norm(np.zeros(3), 1)}
    assert cc.check_variational(model, {"w": update_w}, initial=initial, seed=1).verdict == verdict


@pytest.mark.parametrize(("uses_variance", "status"), [(True, "pass"), (False, "fail")])
def test_conjugate_update_beside_an_approximate_one(uses_variance, status):
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("mu"), tau=pm.math.exp(pm.Normal("s")), observed=Y)

    def update_mu(s):
        precision = np.exp(s.mean() + uses_variance * s.var() / 2)
        return stats.norm(precision * Y.sum() / (1 + 5 * precision), (1 + 5 * precision) ** -0.5)

    updates = {"mu": update_mu, "s": lambda mu: stats.norm(-np.log(1 + mu.var()), 0.5)}
    result = cc.check_variational(model, updates, initial={"s": stats.norm(0, 1)}, seed=1)
    statuses = get_statuses(result)
    assert (statuses["update of mu"], statuses["update of s"]) == (status, "inconclusive")
    assert result.verdict == ("inconclusive" if uses_variance else "fail")


@pytest.mark.parametrize("is_exact", [True, False])
def test_kink_in_the_tail_of_another_factor_is_inconclusive(is_exact):
    with pm.Model() as model:
        pm.Laplace("w", 0, 1 / pm.Gamma("rate", 2, 1))

    def update_rate(w):
        mean_size = stats.foldnorm(w.mean() / w.std()).mean() * w.std() if is_exact else w.mean()
        return stats.gamma(3, scale=1 / (1 + mean_size))

    initial = {"w": stats.norm(3, 1)}
    result = cc.check_variational(model, {"rate": update_rate}, initial=initial, seed=1)
    assert result.verdict == "inconclusive"


def test_second_mode_of_the_optimal_factor_prevents_a_pass():
    with pm.Model() as model:
        pm.NormalMixture("mu", [0.5, 0.5], [0, 40], 1)
        pm.Gamma("tau", 2, 1)
    updates = {"mu": stats.norm(0, 1), "tau": stats.gamma(2)}
    assert cc.check_variational(model, updates, seed=1).verdict == "inconclusive"


@pytest.mark.slow
def test_interacting_labels_are_inconclusive():
    with pm.Model() as model:
        z, coupling = pm.Bernoulli("z", 0.5, shape=12), pm.Normal("coupling")
        pm.Potential("chain", coupling * (z[1:] * z[:-1]).sum())
    updates = {"coupling": lambda z: stats.norm(z.mean()[1:] @ z.mean()[:-1], 1)}
    for p in (np.full(12, 0.5), np.linspace(0.1, 0.8, 12)):
        result = cc.check_variational(model, updates, initial={"z": stats.bernoulli(p)}, seed=1)
        assert result.verdict == "inconclusive"


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"initial": {}}, "takes 'tau', so `initial` must have"),
        ({"initial": [1]}, "`initial` must be a dict"),
        ({"initial": {("mu", "tau"): None}}, "belongs to the factor"),
        ({"initial": {"tau": 1.0}}, "must be a distribution"),
        ({"initial": {"tau": stats.poisson(2)}}, "is discrete"),
        ({"initial": {"tau": stats.multinomial(1, np.full((3, 2), 0.5))}}, "use Categorical"),
        ({"tua": stats.gamma(2)}, "Did you mean 'tau'"),
        ({"mu": lambda tau: tau.mean / 2}, "The update of 'mu' raised TypeError"),
        ({"mu": lambda sigma: None}, "takes 'sigma'"),
        ({"elbo": -3.0}, "`elbo` must be a function"),
        ({"elbo": lambda mu: [1, 2]}, "`elbo` must return one number"),
    ],
)
def test_invalid_input_is_rejected(changes, message):
    with pytest.raises(cc.InputError, match=message):
        check_example(NORMAL_GAMMA, **changes)


def test_missing_and_oversized_factors_are_rejected():
    with pytest.raises(cc.InputError, match="no factor for 'tau'"):
        cc.check_variational(NORMAL_GAMMA.model, {"mu": stats.norm()})
    with pm.Model() as model:
        pm.Categorical("z", np.full(4, 0.25), shape=3000)
    with pytest.raises(cc.InputError, match="the limit is 5,000"):
        cc.check_variational(model, {"z": cc.Categorical(p=np.full((3000, 4), 0.25))})


COUPLED_NORMALS = cc.FunctionModel(
    lambda a, b: 0.6 * a * b - (a**2 + b**2) / 2, initial_point={"a": 0.0, "b": 0.0}
)


@pytest.mark.parametrize("initial", [stats.norm(), stats.norm(scale=2), stats.Normal()])
@pytest.mark.parametrize(("slope", "verdict"), [(0.6, "pass"), (-0.6, "fail")])
def test_default_location_at_a_fixed_point_is_perturbed(initial, slope, verdict):
    updates = {
        "a": lambda b: stats.norm(0.6 * b.mean()),
        "b": lambda a: stats.norm(slope * a.mean()),
    }
    result = cc.check_variational(COUPLED_NORMALS, updates, initial={"b": initial}, seed=1)
    assert result.verdict == verdict


def test_pass_names_a_factor_that_was_never_varied():
    updates = {"a": lambda b: stats.norm(0.6 * b.mean())}
    result = cc.check_variational(COUPLED_NORMALS, updates, initial={"b": stats.norm(1)}, seed=1)
    assert "No update was given for b, so only" in result.message
