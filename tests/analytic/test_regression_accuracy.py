"""Accuracy tests of the regression closed forms against NIST values and 200-digit arithmetic."""

import json
import tracemalloc

import mpmath
import numpy as np
import pytest

import conjucheck as cc

# Correct digits of the least accurate coefficient when the float64 design is solved exactly.
NIST_ATTAINABLE_DIGITS = {
    "Norris": 14.1,
    "Longley": 14.6,
    "Filip": 7.6,
    "Wampler3": 15.0,
    "NoInt1": 14.7,
}


def count_correct_digits(actual, expected):
    expected = np.asarray(expected, dtype=float)
    return -np.log10(max(np.max(np.abs((actual - expected) / expected)), 1e-17))


def solve_with_mpmath(design, t):
    """Return the coefficients, their standard errors and the residual sd, at 200 digits."""
    with mpmath.workdps(200):
        columns = [[mpmath.mpf(v) for v in column] for column in design.T.tolist()]
        gram = mpmath.matrix([[mpmath.fdot(a, b) for a in columns] for b in columns])
        target_products = mpmath.matrix([mpmath.fdot(a, t.tolist()) for a in columns])
        inverse = gram**-1
        w = inverse * target_products
        sum_of_squares = mpmath.fdot(t.tolist(), t.tolist()) - mpmath.fdot(w, target_products)
        sd = mpmath.sqrt(sum_of_squares / (len(t) - len(columns)))
        standard_errors = [float(sd * mpmath.sqrt(inverse[j, j])) for j in range(len(columns))]
        return [float(v) for v in w], standard_errors, float(sd)


def assert_correct_digits(fitted_model, design, expected, min_digits):
    """Assert that the coefficients and the residual sd have more than `min_digits` correct digits.

    Standard errors come from a float64 factor, so the condition number limits their accuracy.
    """
    w = fitted_model.posterior.coefficients
    condition_number = np.linalg.cond(design / np.linalg.norm(design, axis=0))
    assert count_correct_digits(w.loc, expected[0]) > min_digits
    assert count_correct_digits(np.sqrt(np.diag(w.scale)), expected[1]) > min(
        min_digits, 16 - np.log10(condition_number)
    )
    assert count_correct_digits(fitted_model.noise_scale, expected[2]) > min_digits


@pytest.mark.parametrize("batch_size", [1000, 1], ids=["batch", "row by row"])
@pytest.mark.parametrize("name", NIST_ATTAINABLE_DIGITS)
def test_fit_matches_nist_certified_values(reference_data, name, batch_size):
    reference = json.loads((reference_data / "nist/certified.json").read_text())["linear"][name]
    table = np.loadtxt(reference_data / "nist" / reference["file"], delimiter=",", skiprows=1)
    basis = cc.PolynomialBasis(degree=reference["degree"] or 1, intercept=reference["intercept"])
    fitted_model = cc.UnknownNoiseRegression(basis=basis)
    for start in range(0, len(table), batch_size):
        fitted_model = fitted_model.update(
            table[start : start + batch_size, 1:], table[start : start + batch_size, 0]
        )
    keys = ("estimates", "standard_deviations", "residual_standard_deviation")
    assert_correct_digits(
        fitted_model,
        basis(table[:, 1:]),
        [reference[key] for key in keys],
        NIST_ATTAINABLE_DIGITS[name] - 1,
    )


def build_designs(row_count):
    rng = np.random.default_rng(row_count)
    x, second_predictor, noise = rng.normal(size=(3, row_count))
    ones = np.ones(row_count)
    return {
        "well conditioned": (np.c_[ones, x, second_predictor], 2 + x - second_predictor + noise),
        "small residuals": (np.c_[ones, x], 3 + 50 * x + 1e-2 * noise),
        "t with large offset": (np.c_[ones, x], 1e8 + x + 0.1 * noise),
        "x with large offset": (np.c_[ones, 1e8 + x], 3 + x + noise),
        "mixed scales": (
            np.c_[ones, 1e-30 * x, 1e30 * second_predictor],
            2 + x - second_predictor + noise,
        ),
        "nearly collinear": (np.c_[ones, x, x + 1e-7 * second_predictor], 2 + x + noise),
        "sorted groups": (np.c_[ones, x, np.arange(row_count) > row_count - 3], 2 + x + noise),
    }


@pytest.mark.parametrize("row_count", [40, 5000], ids=["one block", "several blocks"])
@pytest.mark.parametrize("name", build_designs(4))
def test_ill_conditioned_designs_match_high_precision_solution(name, row_count):
    design, t = build_designs(row_count)[name]
    fitted_model = cc.UnknownNoiseRegression().update(design, t)
    assert_correct_digits(fitted_model, design, solve_with_mpmath(design, t), 11)


def test_oracle_detects_precision_loss_of_normal_equations():
    design, t = build_designs(40)["nearly collinear"]
    naive_coefficients = np.linalg.solve(design.T @ design, design.T @ t)
    assert count_correct_digits(naive_coefficients, solve_with_mpmath(design, t)[0]) < 5


@pytest.mark.parametrize("offset", [0, 1e8], ids=["float64", "compensated"])
def test_update_memory_is_independent_of_row_count(offset):
    rng = np.random.default_rng(0)
    x = (rng.normal(size=(400_000, 5)) + offset * np.eye(5)[0] * 1e-5).astype(np.float32)
    t = rng.normal(size=len(x)) + offset
    prior_model = cc.UnknownNoiseRegression(basis=cc.IdentityBasis())
    tracemalloc.start()
    prior_model.update(x, t)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < t.nbytes / 2
