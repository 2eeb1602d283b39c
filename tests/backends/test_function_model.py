"""A `FunctionModel` works in every check, and its faults are reported with their point."""

import math

import cloudpickle
import numpy as np
import pytest
from scipy import special, stats

import conjucheck as cc
from conjucheck.backends.conversion import convert_model
from conjucheck.backends.function.supports import parse_support

WAITS = np.array([0.5, 1.5, 2.0])
POSTERIOR = {"rate": cc.Gamma(shape=5, rate=5)}


def compute_waiting_log_joint(rate, wait):
    return np.log(rate) - rate + np.sum(np.log(rate) - rate * wait)


def simulate_waits(rng):
    rate = rng.gamma(2)
    return {"rate": rate, "wait": rng.exponential(1 / rate, 3)}


def build_waiting_model(log_joint=compute_waiting_log_joint, **options):
    return cc.FunctionModel(
        log_joint, {"rate": 1.0}, {"rate": "positive"}, observed={"wait": WAITS}, **options
    )


def test_identity_confirms_the_posterior_and_corrects_an_error():
    result = cc.check(build_waiting_model(), POSTERIOR, sampler=None, seed=1)
    assert result.verdict == "pass"
    assert result.log_evidence == pytest.approx(math.log(24 / 5**5), abs=1e-10)
    claim = {"rate": cc.Gamma(shape=5, rate=5.000005)}
    result = cc.check(build_waiting_model(), claim, sampler=None, seed=1)
    assert (result.verdict, result.blame) == ("fail", "derivation")
    assert result.corrections[0].implied == "Gamma(shape 5, rate 5)"


@pytest.mark.parametrize("sampler", ["auto", "pymc"])
@pytest.mark.parametrize("gradient", [None, lambda rate, wait: {"rate": 4 / rate - 1 - wait.sum()}])
def test_nuts_agrees_with_the_closed_form(sampler, gradient):
    model = build_waiting_model(gradient=gradient)
    result = cc.check(model, POSTERIOR, sampler=sampler, chains=2, draws=1000, tune=200, seed=1)
    assert (result.verdict, result.method) == ("pass", "statistical")


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    "add_noise", [lambda x: (x + 1e9) - 1e9, np.float32], ids=["cancellation", "float32"]
)
def test_measured_noise_widens_the_tolerance_only_as_far_as_needed(add_noise, seed):
    model = build_waiting_model(lambda rate, wait: add_noise(compute_waiting_log_joint(rate, wait)))
    result = cc.check(model, POSTERIOR, sampler=None, seed=seed)
    assert result.verdict == "pass"
    assert result.resolution.mean_sd < 1e-3
    claim = {"rate": cc.Gamma(shape=5, rate=5.01)}
    assert cc.check(model, claim, sampler=None, seed=seed).verdict == "fail"


SUPPORTS = [
    ("positive", (2,)),
    ("unit_interval", ()),
    ((-1.0, 3.0), (2,)),
    ((None, 2), ()),
    ((np.array([1.0, 2.0]), np.inf), (2,)),
    ("simplex", (2, 3)),
    ("positive_definite", (3, 3)),
]


@pytest.mark.parametrize(("specification", "shape"), SUPPORTS, ids=str)
def test_transform_matches_numerical_derivatives(specification, shape):
    support, rng = parse_support("x", specification, shape), np.random.default_rng(0)
    is_free = np.ones(shape, bool)
    if specification == "simplex":
        is_free[..., -1] = False
    elif specification == "positive_definite":
        is_free = np.tril(is_free)
    free_shape = {"simplex": (2, 2), "positive_definite": (6,)}.get(str(specification), shape)
    point, weights = rng.normal(size=free_shape), rng.normal(size=shape)
    steps = 1e-6 * np.eye(point.size).reshape(-1, *free_shape)
    (forward, forward_term), (backward, backward_term) = (
        support.constrain_values(point + sign * steps) for sign in (1, -1)
    )
    derivatives = ((forward - backward) / 2e-6).reshape(point.size, -1)
    value, log_determinant = support.constrain_values(point[None])
    assert support.test_entries(value).all()
    with np.errstate(invalid="ignore"):
        assert support.unconstrain_values(value)[0] == pytest.approx(point)
    expected = np.linalg.slogdet(derivatives[:, is_free.ravel()])[1]
    assert log_determinant[0] == pytest.approx(expected, abs=1e-7)
    expected = derivatives @ weights.ravel() + (forward_term - backward_term) / 2e-6
    actual = support.transform_gradient(point[None], weights[None])
    assert actual.ravel() == pytest.approx(expected, abs=1e-6)


def test_simplex_matrix_and_discrete_variables():
    scale = np.array([[2.0, 0.5], [0.5, 1.0]])
    precision = np.linalg.inv(scale)

    def log_joint(weights, matrix, label):
        log_wishart = np.linalg.slogdet(matrix)[1] - np.trace(precision @ matrix) / 2
        return np.log(weights) @ [1, 2, 3] + log_wishart + np.log([0.2, 0.3, 0.5])[label]

    model = cc.FunctionModel(
        log_joint,
        {"weights": np.ones(3) / 3, "matrix": np.eye(2), "label": 0},
        {"weights": "simplex", "matrix": "positive_definite", "label": range(3)},
    )
    claim = {
        "weights": stats.dirichlet([2, 3, 4]),
        "matrix": stats.wishart(5, scale),
        "label": cc.Categorical(p=[0.2, 0.3, 0.5]),
    }
    assert cc.check(model, claim, seed=1).verdict == "pass"
    claim["matrix"] = stats.wishart(6, scale)
    assert cc.check(model, claim, seed=1).verdict == "fail"


def test_conditionals_and_sweep():
    model = cc.FunctionModel(lambda x, y: -(x**2) / 2 - (y - x) ** 2 / 2, {"x": 0.0, "y": 0.0})
    conditionals = {"x": lambda y: cc.Normal(mean=y / 2, sd=0.5**0.5)}
    assert cc.check_conditionals(model, conditionals, states=3, seed=1).verdict == "pass"
    conditionals = {"x": lambda y: cc.Normal(mean=y / 2, sd=0.5)}
    assert cc.check_conditionals(model, conditionals, states=3, seed=1).verdict == "fail"

    def build_model(shape):
        return cc.FunctionModel(lambda x: shape * np.log(x) - x, {"x": 1}, {"x": "positive"})

    for offset, expected in ((1, "pass"), (0, "fail")):
        result = cc.sweep(
            build_model,
            lambda shape, offset=offset: {"x": cc.Gamma(shape=shape + offset, rate=1)},
            {"shape": cc.strategies.positive()},
            examples=4,
            seed=1,
        )
        assert result.verdict == expected


def test_sbc_of_a_closed_form():
    model = cloudpickle.loads(cloudpickle.dumps(build_waiting_model(simulate=simulate_waits)))
    for shape, expected in ((5, "pass"), (7, "fail")):
        result = cc.sbc(
            model,
            lambda wait, shape=shape: {"rate": cc.Gamma(shape=shape, rate=1 + wait.sum())},
            replicates=200,
            seed=1,
        )
        assert result.verdict == expected
    with pytest.raises(cc.InputError, match="requires `simulate`"):
        cc.sbc(build_waiting_model())


@pytest.mark.slow
def test_sbc_of_nuts_detects_a_density_that_differs_from_the_simulator():
    # So few replicates can show a failure, but not a pass.
    result = cc.sbc(build_waiting_model(simulate=simulate_waits), replicates=12, seed=1)
    assert result.verdict == "inconclusive"
    model = build_waiting_model(
        lambda rate, wait: compute_waiting_log_joint(rate, 30 * wait), simulate=simulate_waits
    )
    assert cc.sbc(model, replicates=12, seed=1).verdict == "fail"


@pytest.mark.parametrize(
    "gradient",
    [
        lambda rate, wait: {"rate": 4 / rate - wait.sum()},
        lambda rate, wait: (4 / rate - 1 - wait.sum()) * 1.001,
        lambda rate, wait: np.nan,
    ],
)
def test_wrong_gradient_is_reported(gradient):
    with pytest.raises(cc.InputError, match=r"`gradient` is wrong for 'rate' at rate = \d"):
        cc.check(build_waiting_model(gradient=gradient), POSTERIOR, sampler=None)


def test_correct_gradient_is_accepted_at_a_kink_and_at_any_scale():
    model = cc.FunctionModel(
        lambda x, y: -np.abs(x).sum() - (y / 1e-7 - 3) ** 4,
        {"x": np.zeros(20), "y": 0.0},
        gradient=lambda x, y: (-np.sign(x), -4e7 * (y / 1e-7 - 3) ** 3),
    )
    gradients = convert_model(model).density.compute_gradient(
        {"x": np.ones((1, 20)), "y": np.zeros(1)}
    )
    assert gradients["y"] == pytest.approx([1.08e9])


def raise_above_threshold(x):
    if x > 4:
        raise KeyError("lookup")
    return -(x**2) / 2


@pytest.mark.parametrize(
    ("log_joint", "pattern"),
    [
        (raise_above_threshold, r"raised KeyError: 'lookup' at x = 4"),
        (lambda x: np.nan if x < -9 else -(x**2) / 2, r"returned NaN at x = -9"),
        (lambda x: np.log(x + 1) - x**2, r"returned NaN at x = -1"),
        (lambda x: 1 / 0, r"raised ZeroDivisionError: .* at x = 0"),
        (lambda x: -(np.array([x, x]) ** 2), r"at x = 0 it returned an array of shape \(2,\)"),
        (lambda x: None, r"at x = 0 it returned None"),
        (lambda x: np.random.default_rng().normal(), "must not be random"),
        (lambda x: -np.inf, "-inf at the initial point, x = 0"),
    ],
)
def test_faulty_function_is_reported_with_its_point(log_joint, pattern):
    with pytest.raises(cc.InputError, match=pattern):
        cc.check(cc.FunctionModel(log_joint, {"x": 0.0}), {"x": stats.norm()}, sampler=None, seed=1)


def test_saturation_far_from_the_posterior_is_not_an_error():
    def log_joint(x):
        p = special.expit(x)
        return -(x**2) / 2 + 0 * np.log(1 - p) + 0 * math.exp(x)

    model = cc.FunctionModel(log_joint, {"x": 0.0})
    assert cc.check(model, {"x": stats.norm()}, sampler=None, seed=1).verdict == "pass"


def test_exception_during_nuts_keeps_its_message():
    call_count = 0

    def log_joint(x):
        nonlocal call_count
        call_count += 1
        return [x, x] if call_count > 30_000 else -(x**2) / 2

    with pytest.raises(cc.InputError, match=r"^`log_joint` must return a real scalar"):
        cc.check(cc.FunctionModel(log_joint, {"x": 0.0}), {"x": stats.norm()}, seed=1)


@pytest.mark.parametrize(
    ("arguments", "pattern"),
    [
        (({"x": 1.0}, {"x": "postive"}), "must be one of"),
        (({"x": 1.0}, {"y": "positive"}), "`support` names 'y'"),
        (({"x": 0.0}, {"x": "positive"}), "must lie inside its support, positive"),
        (({"x": 0.5}, {"x": (1, 0)}), "lower < upper"),
        (({"x": 0.5}, {"x": range(2)}), r"inside its support, range\(0, 2\)"),
        (({"x": [0.5, 0.6]}, {"x": "simplex"}), "inside its support"),
        (({"x": [[1, 2], [2, 1]]}, {"x": "positive_definite"}), "inside its support"),
        (({"y": 1.0},), "`log_joint` takes 'x'"),
        (({"x": 1.0, "y": 1.0},), "does not take it"),
        (({"x": "one"},), "must be numerical"),
        (([1.0],), "must be a dict"),
    ],
)
def test_invalid_arguments_are_rejected(arguments, pattern):
    with pytest.raises(cc.InputError, match=pattern):
        cc.FunctionModel(lambda x: 0.0, *arguments)
