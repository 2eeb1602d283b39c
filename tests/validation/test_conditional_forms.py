"""The forms of `check_conditionals` beyond one distribution for each variable."""

import numpy as np
import pymc as pm
import pytest
import sampler_styles as styles
from scipy import stats

import conjucheck as cc


def check(model, conditionals):
    return cc.check_conditionals(model, conditionals, states=3, seed=1)


def assert_passes_exactly(model, conditionals):
    result = check(model, conditionals)
    assert (result.verdict, result.method) == ("pass", "exact"), result.message
    return result


def get_correction(model, conditionals, blame="derivation"):
    result = check(model, conditionals)
    assert (result.verdict, result.blame) == ("fail", blame), result.message
    (correction,) = result.corrections
    return correction


def create_draws(error):
    return {
        "mu": lambda tau, rng: rng.normal(*styles.get_mu_parameters(tau)),
        "tau": lambda mu, rng: styles.draw_tau(mu, rng, error),
    }


def test_functions_that_draw_are_tested_exactly():
    assert_passes_exactly(styles.NORMAL(), create_draws(0))
    correction = get_correction(styles.NORMAL(), create_draws(1e-6), "sampler")
    assert correction.variable == "tau"
    assert "sampler_styles.py:" in correction.source_location
    assert correction.implied.startswith("Gamma(shape 5, ")


@pytest.mark.slow
def test_rejection_sampler_is_tested_statistically():
    def draw_x(rng):
        return styles.use_rejection_sampler({}, rng, 0)["x"]

    result = check(styles.HALF_NORMAL(), {"x": draw_x})
    assert (result.verdict, result.method) == ("pass", "statistical")


ADJACENCY = np.array([[0, 1, 1, 0], [1, 0, 1, 0], [1, 1, 0, 1], [0, 0, 1, 0]])
MEANS, DEGREES = np.array([0.5, -1.0, 3.0, 1.2]), ADJACENCY.sum(axis=1)
CAR_PRECISION = 1.8 * (np.diag(DEGREES) - 0.7 * ADJACENCY)


def create_car_model():
    return cc.FunctionModel(
        lambda phi: -(phi - MEANS) @ CAR_PRECISION @ (phi - MEANS) / 2, {"phi": np.zeros(4)}
    )


def get_car_parameters(phi, centres):
    return MEANS + 0.7 * ADJACENCY @ (phi - centres) / DEGREES, (1.8 * DEGREES) ** -0.5


CAR_FORMS = {
    "entry": lambda c: {
        "phi[0]": lambda phi: stats.norm(*np.array(get_car_parameters(phi, c))[:, 0])
    },
    "index": lambda c: {
        "phi[i]": lambda i, phi: stats.norm(*np.array(get_car_parameters(phi, c))[:, i])
    },
    "vector": lambda c: {"phi": lambda phi: stats.norm(*get_car_parameters(phi, c))},
    "draw": lambda c: {
        "phi[i]": lambda i, phi, rng: rng.normal(*np.array(get_car_parameters(phi, c))[:, i])
    },
}


@pytest.mark.parametrize("form", CAR_FORMS)
def test_single_site_conditional(form):
    assert_passes_exactly(create_car_model(), CAR_FORMS[form](MEANS))
    blame = "sampler" if form == "draw" else "derivation"
    correction = get_correction(create_car_model(), CAR_FORMS[form](MEANS[0]), blame)
    assert correction.variable == ("phi" if form == "draw" else "phi[0]")
    if form != "draw":
        # The neighbours' means are -1 and 3, so centring both on 0.5 adds 0.7 * (2 - 1) / 2.
        claimed, implied = (
            float(text.split()[1].strip("[],")) for text in (correction.claimed, correction.implied)
        )
        assert claimed - implied == pytest.approx(0.35, abs=1e-4)


def test_discrete_entries():
    def create_conditional(error):
        def derive_label(i, means, weights):
            state = {"means": means, "weights": weights}
            return cc.Categorical(p=styles.compute_label_probabilities(state, error * (i == 4))[i])

        return {"z[i]": derive_label}

    assert_passes_exactly(styles.MIXTURE(), create_conditional(0))
    assert get_correction(styles.MIXTURE(), create_conditional(0.01)).variable == "z[4]"


ROWS = np.array([[0.5, -1.0, 0.2], [1.5, 0.3, -0.7]])
ROW_FORMS = {
    "index": lambda cov: {"w[i]": lambda i: stats.multivariate_normal(ROWS[i], cov)},
    "list": lambda cov: {"w": lambda: [stats.multivariate_normal(row, cov) for row in ROWS]},
    "batch": lambda cov: {"w": pm.MvNormal.dist(ROWS, cov)},
}


@pytest.mark.parametrize("form", ROW_FORMS)
def test_rows_of_a_matrix(form):
    model = cc.FunctionModel(
        lambda w: -np.sum((w - ROWS) @ styles.PRECISION * (w - ROWS)) / 2, {"w": np.zeros((2, 3))}
    )
    assert_passes_exactly(model, ROW_FORMS[form](styles.COV))
    assert get_correction(model, ROW_FORMS[form](styles.PRECISION)).variable.startswith("w")


def test_log_density():
    def create_conditional(error):
        return {"tau": lambda tau, mu: styles.compute_tau_log_density(mu, tau, error) + mu}

    assert_passes_exactly(styles.NORMAL(), create_conditional(0))
    assert get_correction(styles.NORMAL(), create_conditional(1e-5)).implied.startswith("Gamma(")


@pytest.mark.slow
@pytest.mark.parametrize("is_draw", [False, True])
def test_covariance_for_a_precision(is_draw):
    data = np.array([[0.3, 1.1], [-0.8, 0.2], [1.4, 0.9]])
    with pm.Model() as model:
        precision = pm.Wishart("precision", nu=4, V=np.eye(2))
        pm.Deterministic("cov", pm.math.matrix_inverse(precision))
        pm.MvNormal("y", pm.Normal("mu", shape=2), tau=precision, observed=data)

    def create_conditional(df):
        def derive_cov(mu):
            return stats.invwishart(df, np.eye(2) + (data - mu).T @ (data - mu))

        return {
            "cov": (lambda mu, rng: derive_cov(mu).rvs(random_state=rng)) if is_draw else derive_cov
        }

    result = assert_passes_exactly(model, create_conditional(7))
    assert [check.name for check in result.checks] == ["conditional of cov", "conditional of mu"]
    correction = get_correction(
        model, create_conditional(8), "sampler" if is_draw else "derivation"
    )
    assert correction.implied.startswith("InverseWishart(df 7,")


MARGINAL_RATE = 1 + (styles.y @ styles.y - styles.y.sum() ** 2 / 7) / 2


def derive_mu(tau):
    return stats.norm(styles.y.sum() / 7, (7 * tau) ** -0.5)


@pytest.mark.parametrize(
    "marginal",
    [stats.gamma(5, scale=1 / MARGINAL_RATE), lambda rng: rng.gamma(5) / MARGINAL_RATE],
    ids=["distribution", "draw"],
)
def test_collapsed_step_is_recognised_as_a_marginal(marginal):
    result = assert_passes_exactly(styles.CONJUGATE(), {"tau": marginal, "mu": derive_mu})
    assert "its marginal, with mu integrated out" in result.message


def test_wrong_marginal_fails():
    conditionals = {"tau": stats.gamma(5.5, scale=1 / MARGINAL_RATE), "mu": derive_mu}
    assert get_correction(styles.CONJUGATE(), conditionals).variable == "tau"


def test_marginal_is_not_blamed_for_a_wrong_conditional_after_it():
    conditionals = {
        "tau": stats.gamma(5, scale=1 / MARGINAL_RATE),
        "mu": lambda tau: derive_mu(2 * tau),
    }
    assert get_correction(styles.CONJUGATE(), conditionals).variable == "mu"


@pytest.mark.parametrize(
    ("conditionals", "message"),
    [
        ({"phi[4]": stats.norm()}, "an integer below 4"),
        ({"phi[0,1]": stats.norm()}, "has 2 indices"),
        ({"psi[0]": stats.norm()}, "Did you mean 'phi'"),
        ({"phi": [stats.norm()]}, "one for each row"),
        ({"phi": lambda rng: stats.norm()}, "must return a drawn value"),
        ({"phi": lambda rng: rng.normal()}, "returned 1 values; expected 4"),
    ],
)
def test_invalid_conditional_raises(conditionals, message):
    with pytest.raises(cc.InputError, match=message):
        check(create_car_model(), conditionals)
