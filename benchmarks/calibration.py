"""Type I error rates on correct draws, and power against injected errors.

The study calls the verdict functions of `check` and `compare`, and builds no report tables.
"""

import multiprocessing
import secrets
from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import cache, lru_cache, partial

import numpy as np
from scipy import signal, stats

from benchmarks.measurement import print_header, print_row
from benchmarks.targets import TARGETS, prepare_target
from conjucheck.draws import Draws
from conjucheck.parallel import get_core_count
from conjucheck.samplers.protocol import Sampler, SamplerConfig
from conjucheck.validation.comparison.claim_distribution import ClaimDistribution
from conjucheck.validation.comparison.evaluation import create_claim_distribution, evaluate_draws
from conjucheck.validation.comparison.sequential_test import (
    ComparisonOutcome,
    compare_fixed_draws,
    run_sequential_test,
)
from conjucheck.validation.options import ComparisonOptions

SIGNIFICANCE_LEVELS = (1e-2, 1e-3)
# A shift in sd, and a factor on the sd.
InjectedError = tuple[float, float]
DEFAULT_ERRORS: dict[str, InjectedError] = {
    "mean off by 0.05 sd": (0.05, 1),
    "sd 5% low": (0, 0.95),
}

# A claim, and the decimal places that its draws are rounded to.
ROUNDED_CLAIMS = {
    "N(1000, 0.005); 2 decimals": (stats.norm(1000, 0.005), 2),
    "gamma, shape 0.001; 6 decimals": (stats.gamma(0.001), 6),
    "Dirichlet(0.5, 2, 3); 3 decimals": (stats.dirichlet([0.5, 2, 3]), 3),
    "Wishart, 4 degrees; 2 decimals": (stats.wishart(4, [[1, 0.8], [0.8, 1]]), 2),
}


@cache
def _get_cached_target(name: str) -> tuple[ClaimDistribution, Sampler]:
    exact, nuts = prepare_target(name)
    # Sampling dominates the cost, so all injected errors reuse the runs of a seed.
    run_cached = lru_cache(8)(lambda settings: nuts.run_chains(replace(settings, cores=1)))
    return exact, replace(nuts, run_chains=run_cached)


def _inject_error(draws: Draws, exact: ClaimDistribution, error: InjectedError) -> Draws:
    """Return `draws` with `error` applied to the first entry of the first variable."""
    (mean, *_), (var, *_) = exact.claim.compute_moments()
    name = next(iter(exact.claim.shapes))
    values = np.array(draws.values[name], order="C")
    entry = values.reshape(draws.chains, draws.length, -1)[..., 0]
    entry[:] = mean + error[0] * np.sqrt(var) + error[1] * (entry - mean)
    return Draws({**draws.values, name: values}, draws.stats)


def _test_sampler(name: str, seed: int, error: InjectedError | None = None) -> str:
    exact, nuts = _get_cached_target(name)
    if error is not None:
        run_nuts = nuts.run_chains
        nuts = replace(
            nuts, run_chains=lambda settings: _inject_error(run_nuts(settings), exact, error)
        )
    return run_sequential_test(
        nuts, partial(evaluate_draws, exact), ComparisonOptions(seed), exact.claim.size
    ).verdict


def _test_default_errors(name: str, seed: int) -> list[str]:
    return [_test_sampler(name, seed, error) for error in DEFAULT_ERRORS.values()]


def _generate_fixed_draws(
    name: str, autocorrelation: float | None, seed: int, length: int = 1000
) -> Draws:
    """Return exact draws whose normal scores have `autocorrelation`, or NUTS draws if None."""
    exact, nuts = _get_cached_target(name)
    if autocorrelation is None:
        return nuts.run_chains(SamplerConfig(seed, draws=length, target_accept=0.9))
    innovations = np.random.default_rng(seed).standard_normal((4, length, exact.claim.dimension))
    innovations[:, 1:] *= np.sqrt(1 - autocorrelation**2)
    scores = signal.lfilter([1], [1, -autocorrelation], innovations, axis=1).reshape(4 * length, -1)
    points = exact.claim.invert_scores(scores)
    return Draws(
        {key: values.reshape(4, length, *values.shape[1:]) for key, values in points.items()}
    )


def _evaluate_fixed_draws(
    name: str, draws: Draws, levels: Sequence[float] = (1e-3,)
) -> list[ComparisonOutcome]:
    evaluation = evaluate_draws(_get_cached_target(name)[0], draws, np.random.default_rng(0))
    return [
        compare_fixed_draws(draws, lambda *_: evaluation, ComparisonOptions(0, false_alarm=level))
        for level in levels
    ]


def _test_correct_draws(name: str, autocorrelation: float | None, seed: int) -> list[str]:
    return [
        outcome.verdict
        for outcome in _evaluate_fixed_draws(
            name, _generate_fixed_draws(name, autocorrelation, seed), SIGNIFICANCE_LEVELS
        )
    ]


def _test_errors_at_resolution(name: str, seed: int) -> list[str | None]:
    """Measure the resolution on one run, and test errors of that size in an independent run."""
    (first_outcome,) = _evaluate_fixed_draws(name, _generate_fixed_draws(name, 0.5, 2 * seed))
    if first_outcome.resolution is None:
        return [None] * 3
    shift, scale = first_outcome.resolution.mean_sd, first_outcome.resolution.sd_percent / 100
    draws, exact = _generate_fixed_draws(name, 0.5, 2 * seed + 1), _get_cached_target(name)[0]
    errors = ((shift, 1), (0, 1 - scale), (0, 1 + scale))
    return [
        _evaluate_fixed_draws(name, _inject_error(draws, exact, error))[0].verdict
        for error in errors
    ]


def _compare_draws(claim: object, draws: Draws, false_alarm: float) -> str:
    evaluator = partial(evaluate_draws, create_claim_distribution({"x": claim}, None))
    return compare_fixed_draws(
        draws, evaluator, ComparisonOptions(0, false_alarm=false_alarm)
    ).verdict


def _compare_slow_chains(chain_count: int, autocorrelation: float, shift: float, seed: int) -> str:
    innovations = np.random.default_rng(seed).standard_normal((chain_count, 500))
    innovations[:, 1:] *= np.sqrt(1 - autocorrelation**2)
    values = shift + signal.lfilter([1], [1, -autocorrelation], innovations, axis=1)
    return _compare_draws(
        stats.norm(), Draws({"x": values}), 1e-3 if shift else SIGNIFICANCE_LEVELS[0]
    )


def _compare_rounded_draws(name: str, seed: int) -> str:
    claim, decimals = ROUNDED_CLAIMS[name]
    values = claim.rvs((4, 1000), random_state=np.random.default_rng(seed)).round(decimals)
    return _compare_draws(claim, Draws({"x": values}), SIGNIFICANCE_LEVELS[0])


def _compare_walkers(seed: int) -> list[str]:
    """Return the verdicts on emcee's walkers as plain chains, and as an ensemble."""
    import emcee

    sampler = emcee.EnsembleSampler(32, 2, lambda x: -0.5 * (x**2).sum(axis=1), vectorize=True)
    sampler.random_state = np.random.RandomState(seed).get_state()
    sampler.run_mcmc(np.random.default_rng(seed).normal(size=(32, 2)), 1500)
    values, claim = {"x": sampler.get_chain().swapaxes(0, 1)}, stats.norm(np.zeros(2))
    return [
        _compare_draws(claim, Draws(values, is_ensemble=is_ensemble), SIGNIFICANCE_LEVELS[0])
        for is_ensemble in (False, True)
    ]


def _report_irregular_draws(run_trials: Callable[..., list]) -> None:
    print_header("Correct irregular draws", f"Failed at {SIGNIFICANCE_LEVELS[0]:g}", "Inconclusive")
    verdicts = {name: run_trials(300, _compare_rounded_draws, name) for name in ROUNDED_CLAIMS}
    labels = ("emcee, 32 x 1500, as an array", "emcee, 32 x 1500, as an ensemble")
    verdicts |= dict(zip(labels, zip(*run_trials(300, _compare_walkers), strict=True), strict=True))
    for chain_count in (1, 4, 32):
        for autocorrelation in (0.99, 0.99999999):
            label = f"{chain_count} x 500; autocorrelation {autocorrelation}"
            verdicts[label] = run_trials(
                1000, _compare_slow_chains, chain_count, autocorrelation, 0.0
            )
    for label, column in verdicts.items():
        print_row(
            label,
            _format_verdict_rate(column, "fail"),
            _format_verdict_rate(column, "inconclusive"),
        )

    print()
    print_header("Shifted chains of 500 draws, autocorrelation 0.999", "Failed")
    for chain_count, shift in ((1, 6.0), (4, 3.0), (32, 1.5)):
        column = run_trials(300, _compare_slow_chains, chain_count, 0.999, shift)
        print_row(f"{chain_count} chains; {shift:g} sd", _format_verdict_rate(column, "fail"))


def _format_verdict_rate(verdicts: Sequence[str | None], expected_verdict: str) -> str:
    counts = Counter(verdicts)
    count, total = counts[expected_verdict], len(verdicts) - counts[None]
    low, high = stats.binomtest(count, total).proportion_ci()
    return f"{count:,} of {total:,} ({100 * low:.3g} to {100 * high:.3g}%)"


def _run_study(run_trials: Callable[..., list]) -> None:
    print_header(
        "Correct fixed draws, 4 x 1000",
        *(f"Failed at {level:g}" for level in SIGNIFICANCE_LEVELS),
        "Inconclusive",
    )
    for name, autocorrelation, count in [
        *(("normal", autocorrelation, 10_000) for autocorrelation in (-0.7, 0.0, 0.7)),
        ("line, N = 2", -0.5, 5000),
        ("line, N = 2", 0.7, 5000),
        ("inverse gamma, shape 3.5", None, 3000),
        ("Student t, 3 degrees", None, 3000),
    ]:
        columns = list(
            zip(*run_trials(count, _test_correct_draws, name, autocorrelation), strict=True)
        )
        source_label = "NUTS" if autocorrelation is None else f"autocorrelation {autocorrelation:g}"
        failure_rates = (_format_verdict_rate(column, "fail") for column in columns)
        print_row(
            f"{name}; {source_label}",
            *failure_rates,
            _format_verdict_rate(columns[-1], "inconclusive"),
        )

    print()
    _report_irregular_draws(run_trials)

    print()
    print_header("Planted at the stated resolution", "mean shifted", "sd too small", "sd too large")
    for name in ("normal", "line, N = 2", "gamma, shape 6", "Student t, 3 degrees"):
        columns = list(zip(*run_trials(1000, _test_errors_at_resolution, name), strict=True))
        print_row(name, *(_format_verdict_rate(column, "fail") for column in columns))

    print()
    print_header("Planted in NUTS draws, at defaults", *DEFAULT_ERRORS)
    for name in ("normal", "line, N = 2", "gamma, shape 6"):
        columns = list(zip(*run_trials(100, _test_default_errors, name), strict=True))
        print_row(name, *(_format_verdict_rate(column, "fail") for column in columns))

    print()
    print_header("Correct NUTS draws, confirmed", "Failed", "Inconclusive")
    all_verdicts = []
    for name in TARGETS:
        all_verdicts += (verdicts := run_trials(3000 // len(TARGETS), _test_sampler, name))
        print_row(
            name,
            _format_verdict_rate(verdicts, "fail"),
            _format_verdict_rate(verdicts, "inconclusive"),
        )
    print_row(
        "**All**",
        _format_verdict_rate(all_verdicts, "fail"),
        _format_verdict_rate(all_verdicts, "inconclusive"),
    )


def main() -> None:
    next_seed = secrets.randbelow(10**8)
    print(f"The first seed is {next_seed}. Ranges are exact 95% confidence intervals.\n")
    with ProcessPoolExecutor(get_core_count(), multiprocessing.get_context("spawn")) as pool:

        def run_trials(count: int, run_trial: Callable[..., object], *arguments: object) -> list:
            nonlocal next_seed
            seeds = range(next_seed, next_seed := next_seed + count)
            return list(pool.map(partial(run_trial, *arguments), seeds, chunksize=10))

        _run_study(run_trials)
