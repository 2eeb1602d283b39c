"""The targets of `check_kernel`'s exact methods.

python -m benchmarks.kernels [seeds | errors | speed | geweke] [--count N]
"""

import argparse
import sys
import time
from collections import Counter
from functools import cache, partial

import numpy as np
import pymc as pm
from scipy import linalg, special, stats

import conjucheck as cc
from benchmarks.measurement import ROOT, print_header, print_row
from conjucheck.backends.conversion import convert_model
from conjucheck.validation.formula_corrections import disable_symbolic_corrections
from conjucheck.validation.kernel import check_model_kernel
from conjucheck.validation.options import ComparisonOptions

sys.path.insert(0, str(ROOT / "tests"))

from sampler_errors import MISTAKES, SAMPLER_NAMES, list_parameter_errors, load_sampler

GEWEKE_LEVEL, GEWEKE_RUN_COUNT, OBSERVATION_COUNT = 0.01, 10, 10


@cache
def convert_example(name):
    return convert_model(load_sampler(name)["model"])


def check_example(name, step, seed):
    return check_model_kernel(convert_example(name), step, {}, 4, ComparisonOptions(seed), name)


def print_table(header, rows):
    print_header(*header)
    for row in rows:
        print_row(*row)
    print(flush=True)


def measure_false_failures(count):
    outcomes, seconds = {name: Counter() for name in SAMPLER_NAMES}, Counter()
    for seed in range(count or 200):
        for name in SAMPLER_NAMES:
            start = time.process_time()
            result = check_example(name, load_sampler(name)["step"], seed)
            seconds[name] += time.process_time() - start
            outcomes[name][result.verdict, result.method] += 1
            print(name, seed, result.verdict, result.method, file=sys.stderr, flush=True)
    rows = [
        (
            name,
            counts.total(),
            counts["pass", "exact"],
            counts["fail", "exact"] + counts["fail", "statistical"],
            f"{seconds[name] / counts.total():.2f}",
        )
        for name, counts in outcomes.items()
    ]
    print_table(("Sampler", "Seeds", "Exact passes", "Failures", "CPU s a check"), rows)


def measure_detection(count):
    rows = []
    for label, errors in [
        ("Realistic mistakes", list(MISTAKES.values())),
        ("One parameter times 1 + 1e-6", list_parameter_errors(1e-6)),
    ]:
        located_count = 0
        for seed in range(count or 1):
            for error in errors:
                result = check_example(error.sampler, error.create_step(), seed)
                found = [(item.variable, item.source_location) for item in result.corrections]
                if result.method == "exact" and found == [(error.variable, error.location)]:
                    located_count += 1
                else:
                    print("missed:", seed, error, result.verdict, found, file=sys.stderr)
        rows.append((label, len(errors) * (count or 1), located_count))
    print_table(("Errors", "Checks", "Exact failures with the variable and line"), rows)


def create_chain_sampler(size, style):
    """A Gaussian random walk that is observed with noise, and its precision."""
    length = size - 1
    y = np.cumsum(np.random.default_rng(0).normal(size=length))
    differences = np.diff(np.eye(length), axis=0)
    laplacian = differences.T @ differences
    with pm.Model() as model:
        tau, x = pm.Gamma("tau", 2, 2), pm.Normal("x", y, 1)
        pm.Potential("steps", pm.logp(pm.Normal.dist(x[:-1], tau=tau), x[1:]))

    def step(state, rng):
        x, tau = state["x"], state["tau"]
        if style == "one block":
            factor = linalg.cholesky(np.eye(length) + tau * laplacian)
            x = linalg.cho_solve((factor, False), y)
            x += linalg.solve_triangular(factor, rng.normal(size=length))
        for i in range(length * (style == "single sites")):
            neighbours = [x[j] for j in (i - 1, i + 1) if 0 <= j < length]
            precision = 1 + tau * len(neighbours)
            mean = (y[i] + tau * sum(neighbours)) / precision
            x[i] = mean + rng.standard_normal() / precision**0.5
        rate = 2 + np.sum(np.diff(x) ** 2) / 2
        return {"x": x, "tau": rng.gamma(2 + (length - 1) / 2, 1 / rate)}

    return model, step


def create_metropolis_sampler(size):
    """Binomial log odds with a common mean, and a vectorised random walk for each of them."""
    successes = np.random.default_rng(0).binomial(10, 0.4, size - 1)
    with pm.Model() as model:
        x = pm.Normal("x", pm.Normal("mu"), 1, shape=size - 1)
        pm.Binomial("y", 10, logit_p=x, observed=successes)

    def compute_terms(x, mu):
        return successes * x - 10 * np.logaddexp(0, x) - (x - mu) ** 2 / 2

    def step(state, rng):
        x = state["x"]
        mu = rng.normal(x.sum() / size, size**-0.5)
        proposal = rng.normal(x, 0.8)
        log_ratio = compute_terms(proposal, mu) - compute_terms(x, mu)
        return {"mu": mu, "x": np.where(np.log(rng.random(size - 1)) < log_ratio, proposal, x)}

    return model, step


def measure_speed(count):
    factories = {
        "Single-site Gibbs, in a Python loop": partial(create_chain_sampler, style="single sites"),
        "One Cholesky block": partial(create_chain_sampler, style="one block"),
        "Metropolis for each entry, vectorised": create_metropolis_sampler,
    }
    cc.check_kernel(*create_metropolis_sampler(3), seed=0)  # completes the imports
    print_header("Sweep", "50 unknowns", "500 unknowns")
    for label, create_sampler in factories.items():
        cells = []
        for size in (50, 500):
            model, step = create_sampler(size)
            start = time.process_time()
            result = cc.check_kernel(model, step, seed=1)
            cells.append(f"{time.process_time() - start:.1f} s ({result.method} {result.verdict})")
        print_row(label, *cells)
    print()


def update_normal_model(state, rng, y, error):
    """mu ~ N(0, 1), tau ~ Gamma(3, 3) and y ~ N(mu, 1 / tau); `error` scales the rate of tau."""
    precision = 1 + len(y) * state["tau"]
    mu = rng.normal(state["tau"] * y.sum() / precision, precision**-0.5)
    rate = (3 + np.sum((y - mu) ** 2) / 2) * (1 + error)
    return {"mu": mu, "tau": rng.gamma(3 + len(y) / 2, 1 / rate)}


def run_geweke_test(error, length, rng):
    """Return whether the successive-conditional chain's normal scores differ from the prior's."""
    state, draws = {"mu": rng.normal(), "tau": rng.gamma(3, 1 / 3)}, np.empty((2, length))
    for index in range(length):
        y = rng.normal(state["mu"], state["tau"] ** -0.5, OBSERVATION_COUNT)
        state = update_normal_model(state, rng, y, error)
        draws[:, index] = state["mu"], state["tau"]
    scores = np.array([draws[0], special.ndtri(special.gammainc(3, 3 * draws[1]))])
    batches = np.vstack([scores, scores**2 - 1])[:, : length // 30 * 30].reshape(4, 30, -1)
    p_values = stats.ttest_1samp(batches.mean(axis=2), 0, axis=1).pvalue
    return p_values.min() < GEWEKE_LEVEL / 4


def find_smallest_error(is_caught, sizes):
    """Return the last of the decreasing `sizes` before one that 9 of 10 runs do not catch."""
    smallest_size = None
    for size in sizes:
        if sum(is_caught(size, seed) for seed in range(GEWEKE_RUN_COUNT)) < 9:
            break
        smallest_size = size
    return smallest_size


def compare_with_geweke(count):
    y = np.random.default_rng(0).normal(0.5, 1, OBSERVATION_COUNT)
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("mu"), tau=pm.Gamma("tau", 3, 3), observed=y)

    def run_check(error, seed):
        return cc.check_kernel(model, partial(update_normal_model, y=y, error=error), seed=seed)

    run_check(1e-3, 0)  # completes the imports
    start = time.process_time()
    assert [run_check(error, 0).verdict for error in (0, 1e-3)] == ["pass", "fail"]
    seconds, start = (time.process_time() - start) / 2, time.process_time()
    run_geweke_test(0, 20_000, np.random.default_rng(0))
    length = int(20_000 * seconds / (time.process_time() - start))
    exact_size = find_smallest_error(
        lambda size, seed: run_check(size, seed).verdict == "fail", [1e-8, 3e-9, 1e-9, 3e-10]
    )
    geweke_size = find_smallest_error(
        lambda size, seed: run_geweke_test(size, length, np.random.default_rng(seed)),
        [1e-1, 3e-2, 1e-2, 3e-3, 1e-3],
    )
    rows = [
        ("`check_kernel`", f"{seconds:.2f}", exact_size),
        (f"Geweke, {length:,} iterations", f"{seconds:.2f}", geweke_size),
    ]
    print_table(("Test", "CPU s", "Smallest relative error caught in 9 of 10 runs"), rows)


def main():
    studies = {
        "seeds": measure_false_failures,
        "errors": measure_detection,
        "speed": measure_speed,
        "geweke": compare_with_geweke,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("studies", nargs="*", choices=studies, default=None)
    parser.add_argument("--count", type=int, help="the number of seeds")
    arguments = parser.parse_args()
    with disable_symbolic_corrections():
        for name in arguments.studies or studies:
            studies[name](arguments.count)


if __name__ == "__main__":
    main()
