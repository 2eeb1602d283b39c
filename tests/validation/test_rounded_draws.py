"""Draws that were rounded, or that underflow or saturate at a bound of the support."""

import numpy as np
import pytest
from scipy import stats

import conjucheck as cc
from conjucheck.validation.comparison.rounding import detect_grid

SIZE = (4, 1000)
COV = np.array([[1, 0.8], [0.8, 1]])


def round_to_digits(digits):
    return lambda x: np.char.mod(f"%.{digits}g", x).astype(float)


def round_to_decimals(decimals):
    return lambda x: np.round(x, decimals)


def round_to_float32(x):
    return x.astype(np.float32)


def create_case(distribution, incorrect_distribution, round_values):
    def sample_draws(rng, is_incorrect=False):
        source = incorrect_distribution if is_incorrect else distribution
        return {"x": round_values(source.rvs(size=SIZE, random_state=rng))}

    return {"x": distribution}, sample_draws


def create_dirichlet_case(alpha, factor, round_values):
    def sample_draws(rng, is_incorrect=False):
        return {"x": round_values(rng.dirichlet(np.multiply(alpha, factor**is_incorrect), SIZE))}

    return {"x": stats.dirichlet(alpha)}, sample_draws


def draw_funnel(rng, is_incorrect=False):
    scale = rng.exponential(size=SIZE)
    return {"scale": scale.round(3), "x": rng.normal(0, scale * 1.2**is_incorrect).round(3)}


def create_singular_normal(scale):
    return stats.multivariate_normal(np.zeros(3), scale * (np.eye(3) - 1 / 3), allow_singular=True)


CASES = {
    "six digits": create_case(
        stats.norm(1000, 0.005), stats.norm(1000.0015, 0.005), round_to_digits(6)
    ),
    "exponential": create_case(stats.expon(), stats.expon(scale=1.2), round_to_decimals(3)),
    "tens": create_case(stats.norm(1000, 30), stats.norm(1010, 30), round_to_decimals(-1)),
    "one digit": create_case(stats.gamma(2), stats.gamma(2.3), round_to_digits(1)),
    "one decimal": create_case(stats.expon(), stats.expon(scale=1.2), round_to_decimals(1)),
    "decimals in float32": create_case(
        stats.expon(), stats.expon(scale=1.2), lambda x: x.astype(np.float32).round(2)
    ),
    "float32": create_case(stats.norm(1000, 1e-4), stats.norm(1000, 1.2e-4), round_to_float32),
    "underflow": create_case(stats.gamma(0.001), stats.gamma(0.002), np.asarray),
    "underflow, printed": create_case(stats.gamma(0.001), stats.gamma(0.004), round_to_digits(6)),
    "saturation": create_case(stats.beta(10, 0.01), stats.beta(10, 0.02), np.asarray),
    "saturation, float32": create_case(
        stats.beta(10, 0.01), stats.beta(10, 0.02), round_to_float32
    ),
    "large counts": create_case(stats.poisson(1e7), stats.poisson(1.0001e7), round_to_digits(6)),
    "thirds": create_case(
        stats.rv_discrete(values=([1 / 3, 2 / 3], [0.5, 0.5])),
        stats.rv_discrete(values=([1 / 3, 2 / 3], [0.6, 0.4])),
        round_to_digits(6),
    ),
    "angles": create_case(
        stats.vonmises(2, loc=3), stats.vonmises(2, loc=3.3), lambda x: (x % (2 * np.pi)).round(1)
    ),
    "correlated normal": create_case(
        stats.multivariate_normal([0, 0], COV),
        stats.multivariate_normal([0, 0], [[1, 0.7], [0.7, 1]]),
        round_to_decimals(1),
    ),
    "independent coarse entry": create_case(
        stats.multivariate_normal([1000, 0], np.diag([0.005**2, 1])),
        stats.multivariate_normal([1000, 0], [[0.005**2, 0.002], [0.002, 1]]),
        round_to_digits(6),
    ),
    "singular normal": create_case(
        create_singular_normal(1), create_singular_normal(1.4), round_to_decimals(2)
    ),
    "singular float32": create_case(
        create_singular_normal(1), create_singular_normal(1.4), round_to_float32
    ),
    "wishart": create_case(stats.wishart(4, COV), stats.wishart(4.5, COV), round_to_decimals(2)),
    "simplex": create_dirichlet_case([0.5, 2, 3], 1.4, round_to_decimals(3)),
    "sparse simplex": create_dirichlet_case([0.01] * 4, 2, np.asarray),
    "sparse simplex, printed": create_dirichlet_case([0.05] * 3, 2, round_to_digits(6)),
    "conditional": ({"scale": stats.expon(), "x": lambda scale: stats.norm(0, scale)}, draw_funnel),
}


@pytest.mark.parametrize("name", CASES)
def test_rounded_draws_pass_and_injected_error_fails(name):
    claim, sample_draws = CASES[name]
    for seed in range(3):
        result = cc.compare(sample_draws(np.random.default_rng(seed)), claim)
        assert result.verdict == "pass", result.message
    assert (
        cc.compare(sample_draws(np.random.default_rng(0), is_incorrect=True), claim).verdict
        == "fail"
    )


@pytest.mark.parametrize(
    ("round_values", "expected"),
    [
        (round_to_decimals(3), (3, 53)),
        (round_to_float32, (np.inf, 24)),
        (lambda x: x.astype(np.float32).round(3), (3, 24)),
        (np.asarray, (np.inf, 53)),
    ],
)
def test_detect_grid_finds_decimals_and_mantissa_bits(round_values, expected):
    values = round_values(np.random.default_rng(0).normal(size=(1, 4000))).astype(float)
    grid = detect_grid(values, np.array([False]))
    assert (grid.decimals[0], grid.bits[0]) == expected


def test_interval_at_a_power_of_ten_is_asymmetric():
    values = round_to_digits(6)(np.random.default_rng(0).normal(1000, 0.005, (1, 4000)))
    bounds = detect_grid(values, np.array([False])).get_intervals(np.array([1000.0]))
    np.testing.assert_allclose(np.ravel(bounds), [999.9995, 1000.005], rtol=1e-13)


@pytest.mark.parametrize(
    "distribution",
    [
        stats.norm(0.34, 0.001),
        stats.norm(0.35, 0.01),
        stats.norm(1e16, 3),
        stats.multivariate_normal([0, 0], [[1, 0.9999], [0.9999, 1]]),
    ],
    ids=["constant", "two values", "float64", "high correlation"],
)
def test_coarse_rounding_is_reported_as_inconclusive(distribution):
    result = cc.compare(distribution.rvs(SIZE, random_state=0).round(1), {"x": distribution})
    assert (result.verdict, result.resolution) == ("inconclusive", None)
    assert "rounding is too coarse" in result.message


def test_error_at_the_stated_resolution_fails_despite_rounding():
    claim, rng = {"x": stats.norm(0.5, 0.45)}, np.random.default_rng(0)
    resolution = cc.compare(rng.normal(0.5, 0.45, SIZE).round(), claim).resolution
    unrounded_resolution = cc.compare(rng.normal(0.5, 0.45, SIZE), claim).resolution
    assert resolution.sd_percent > 1.5 * unrounded_resolution.sd_percent
    errors = [
        (0.45 * resolution.mean_sd, 1),
        (0, 1 + resolution.sd_percent / 100),
        (0, 1 - resolution.sd_percent / 100),
    ]
    for shift, scale in errors:
        draws = rng.normal(0.5 + shift, 0.45 * scale, SIZE).round()
        assert cc.compare(draws, claim).verdict == "fail"


def test_csv_with_six_digits_passes(tmp_path):
    path = tmp_path / "draws.csv"
    values = np.random.default_rng(0).normal(1000, 0.005, 4000)
    np.savetxt(path, values, fmt="%.6g", header="x", comments="")
    assert cc.compare(path, {"x": stats.norm(1000, 0.005)}).verdict == "pass"


def draw_reference_values(seed, length, round_values, shift=0.0):
    z = np.random.default_rng(seed).normal(size=(4, length, 3))
    values = {
        "x": 1000 + 0.005 * (z[..., 0] + shift),
        "rate": np.exp(z[..., 1]),
        "y": 0.6 * z[..., 1] + 0.8 * z[..., 2],
        "third": np.full((4, length), 1 / 3),
    }
    return {name: round_values(value) for name, value in values.items()}


@pytest.mark.parametrize("round_new_values", [np.asarray, round_to_digits(6), round_to_float32])
@pytest.mark.parametrize("round_recorded_values", [np.asarray, round_to_digits(6)])
def test_either_run_of_a_reference_comparison_may_be_rounded(
    round_recorded_values, round_new_values
):
    reference = cc.Reference.record(draw_reference_values(0, 5000, round_recorded_values))
    for seed in (1, 2):
        result = cc.compare(draw_reference_values(seed, 2000, round_new_values), reference)
        assert result.verdict == "pass", result.message
    assert (
        cc.compare(draw_reference_values(3, 2000, round_new_values, 0.3), reference).verdict
        == "fail"
    )
