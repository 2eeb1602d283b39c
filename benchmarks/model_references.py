"""Accuracy and speed of quadrature, and the memory of score identities."""

import time

import numpy as np
from scipy import special

import conjucheck as cc
from benchmarks.measurement import format_duration, measure_peak_megabytes, print_header, print_row
from benchmarks.nonconjugate_models import build_student_model
from conjucheck.backends.conversion import convert_model
from conjucheck.backends.points import flatten_points
from conjucheck.catalogue import FAMILIES
from conjucheck.validation.derivations.posterior import check_derivation
from conjucheck.validation.model_reference.selection import find_numerical_reference


def _measure_case(case: object) -> tuple[int, float, float, float, float] | None:
    """Return the dimension, the CPU seconds, and the errors in a mean, an sd and the evidence."""
    problem, rng = case.problem(), np.random.default_rng(0)
    model = convert_model(problem.build_model())
    if (dimension := int((~model.density.is_discrete).sum())) > 3:
        return None
    start_time = time.process_time()
    reference = find_numerical_reference(model, None, rng)
    seconds, quadrature = time.process_time() - start_time, reference.distribution.quadrature
    exact = check_derivation(model, problem.posterior, rng)
    # A catalogue claim may be for Deterministics, so they are evaluated at the nodes.
    points = model.density.constrain_vectors(quadrature.vectors, list(exact.claim.shapes))
    values = flatten_points(points, exact.claim.shapes)
    mean = quadrature.weights @ values
    sd = np.sqrt(quadrature.weights @ (values - mean) ** 2)
    exact_mean, exact_var = exact.claim.compute_moments()
    has_variance = np.isfinite(exact_var)
    units = np.where(has_variance, np.sqrt(exact_var), np.abs(exact_mean))
    mean_error = np.max(np.abs(mean - exact_mean) / units, where=np.isfinite(units), initial=0)
    sd_error = np.max(np.abs(sd / units - 1), where=has_variance, initial=0)
    return (
        dimension,
        seconds,
        mean_error,
        sd_error,
        abs(reference.log_evidence - exact.log_evidence),
    )


def _build_logistic_function(size: int) -> cc.FunctionModel:
    rng = np.random.default_rng(size)
    x = rng.normal(size=(50, size))
    signs = np.where(rng.random(50) < special.expit(x.sum(axis=1)), 1, -1)
    return cc.FunctionModel(
        lambda w: -np.logaddexp(0, -signs * (x @ w)).sum() - w @ w / 50, {"w": np.zeros(size)}
    )


def main() -> None:
    cases = [case for family in FAMILIES for case in family.cases]
    rows = np.array([*filter(None, map(_measure_case, cases))])
    print_header("Parameters", "Cases", "Median time", "Maximum time", "Mean", "sd", "Log evidence")
    for dimension in range(4):
        _, seconds, *errors = rows[rows[:, 0] == dimension].T
        times = map(format_duration, (np.median(seconds), seconds.max()))
        print_row(dimension, len(seconds), *times, *(f"{error.max():.0e}" for error in errors))
    print()
    print_header("Logistic regression as a FunctionModel", "Time")
    for size in (2, 3):
        start_time, model = time.process_time(), convert_model(_build_logistic_function(size))
        find_numerical_reference(model, None, np.random.default_rng(0))
        print_row(size, format_duration(time.process_time() - start_time))
    print()
    print_header("Draws", "Parameters", "Peak memory", "Over the size of the draws", "Time")
    for length, size in ((1000, 200), (10_000, 200), (1000, 2000)):
        draws = {"x": np.random.default_rng(0).standard_t(3, (4, length, size))}
        model, start_time = build_student_model(size), time.process_time()
        megabytes = measure_peak_megabytes(lambda: cc.compare(draws, model=model))  # noqa: B023
        ratio, seconds = 1e6 * megabytes / draws["x"].nbytes, time.process_time() - start_time
        print_row(
            f"4 x {length:,}",
            size,
            f"{megabytes:.0f} MB",
            f"{ratio:.1f}x",
            format_duration(seconds),
        )
