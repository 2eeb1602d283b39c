"""False failures and power of tests against a model with no closed form."""

import secrets
from collections import Counter
from collections.abc import Callable

import numpy as np
import pymc as pm

from benchmarks.measurement import print_header, print_row
from benchmarks.nonconjugate_models import TARGETS, Target, inject_error
from conjucheck.backends.conversion import convert_model
from conjucheck.draws import Draws
from conjucheck.samplers.model_samplers import create_model_sampler
from conjucheck.samplers.protocol import SamplerConfig
from conjucheck.samplers.registry import DEFAULT_SAMPLER
from conjucheck.validation.comparison.sequential_test import ComparisonOutcome, compare_fixed_draws
from conjucheck.validation.model_reference import ModelReference, find_model_reference
from conjucheck.validation.options import ComparisonOptions

_SHORT_LENGTH, _LONG_LENGTH = 1000, 10_000
_POWER_RUN_COUNT = 13
_ERRORS = {"0.05 sd shift": (0.05, 1.0), "sd 5% low": (0.0, 0.95)}


def _create_sampler(target: Target, model: pm.Model) -> Callable[[int, int], Draws]:
    def sample_exactly(length: int, seed: int) -> Draws:
        points = target.sample_exactly(4 * length, np.random.default_rng(seed))
        return Draws({name: x.reshape(4, length, *x.shape[1:]) for name, x in points.items()})

    if target.sample_exactly is not None:
        return sample_exactly
    backend = convert_model(model)
    nuts = create_model_sampler(backend, DEFAULT_SAMPLER, backend.free_names)
    return lambda length, seed: nuts.run_chains(
        SamplerConfig(seed, draws=length, tune=400, target_accept=0.9, cores=1)
    )


def _test_draws(reference: ModelReference, draws: Draws, seed: int) -> ComparisonOutcome:
    return compare_fixed_draws(draws, reference.evaluate_draws, ComparisonOptions(seed))


def _measure_target(target: Target, seeds: range, power_count: int) -> list[object]:
    model = target.build_model()
    reference = find_model_reference(convert_model(model), np.random.default_rng(seeds[0]))
    sample_draws, verdicts, exceedance_count = _create_sampler(target, model), Counter(), 0
    for seed in seeds:
        outcome = _test_draws(reference, sample_draws(_SHORT_LENGTH, seed), seed)
        verdicts[outcome.verdict] += 1
        test_results = outcome.draw_evaluation.test_results
        exceedance_count += test_results.max_z > test_results.compute_threshold(0.05)
    detections = Counter()
    for seed in seeds[:power_count]:
        draws = sample_draws(_LONG_LENGTH, seed)
        for name, error in _ERRORS.items():
            values = inject_error(draws.values, target.variable, *error)
            detections[name] += _test_draws(reference, Draws(values), seed).verdict == "fail"
    jacobian_cell = ""
    if target.scale is not None:
        with target.build_model() as biased_model:
            pm.Potential("omitted Jacobian", -pm.math.log(biased_model[target.scale]))
        sample_draws = _create_sampler(target, biased_model)
        outcomes = [
            _test_draws(reference, sample_draws(_SHORT_LENGTH, s), s) for s in seeds[:power_count]
        ]
        jacobian_cell = f"{sum(outcome.verdict == 'fail' for outcome in outcomes)} of {power_count}"
    counts = (len(seeds), verdicts["fail"], verdicts["inconclusive"], exceedance_count)
    powers = (f"{detections[name]} of {power_count}" for name in _ERRORS)
    return [reference.kind, *counts, *powers, jacobian_cell]


def main() -> None:
    start = secrets.randbelow(10**9)
    print(f"Seeds from {start}.\n")
    columns = ("Runs", "Failed", "Inconclusive", "Significant at 5%", *_ERRORS, "No Jacobian")
    print_header("Model", "Reference", *columns)
    for name, target in TARGETS.items():
        print_row(
            name, *_measure_target(target, range(start, start + target.run_count), _POWER_RUN_COUNT)
        )
