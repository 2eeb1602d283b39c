"""Comparison of new draws with a `Reference`, allowing for the Monte Carlo error of both."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from math import inf
from typing import Any

import numpy as np

from conjucheck.draws import Draws
from conjucheck.result import ComparisonRow, Description, Resolution, Result
from conjucheck.validation import result_builder
from conjucheck.validation.comparison.evaluation import DrawEvaluation, evaluate_draws
from conjucheck.validation.comparison.protocol import ReferenceDistribution
from conjucheck.validation.comparison.score_statistics import ScoreStatistic
from conjucheck.validation.comparison.sequential_test import (
    DEFAULT_MAX_VALUE_COUNT,
    ComparisonOutcome,
    add_required_draw_count,
    compare_fixed_draws,
    run_sequential_test,
)
from conjucheck.validation.comparison.tables import add_reference_errors
from conjucheck.validation.options import DEFAULT_DRAWS, ComparisonOptions
from conjucheck.validation.references.record import Reference, describe_untested_variables
from conjucheck.validation.references.stored_run import StoredRunDistribution

_REFERENCE_NOTE = (
    "The values labelled exact are estimates from a stored reference. Monte Carlo errors include "
    "the error of the reference and that of the new draws."
)


def compare_with_reference(
    draws: Any, reference: Reference, options: ComparisonOptions, name: str
) -> Result:
    distribution, entry_count = StoredRunDistribution(reference), len(reference.names)
    evaluator = partial(_evaluate_new_draws, distribution)
    if callable(draws):
        # New draws cannot reduce the error of the reference, so only `detect` extends a run.
        max_length = DEFAULT_MAX_VALUE_COUNT // (options.chains * entry_count)
        run_options = replace(options, draws=min(DEFAULT_DRAWS, max_length))
        sampler = reference.create_sampler(draws)
        outcome = run_sequential_test(sampler, evaluator, run_options, entry_count)
    else:
        outcome = compare_fixed_draws(reference.read_draws(draws), evaluator, options)
    if options.detect is not None and outcome.draws_needed is not None:
        outcome = _add_draw_count_for_reference(outcome, reference, options.detect)
    empty_result = Result(
        name, None, None, "", provenance=result_builder.build_provenance(options.seed)
    )
    result = result_builder.add_comparison(empty_result, outcome, None)
    rows = tuple(add_reference_errors(result.rows, distribution, outcome.threshold or inf))
    summary = f"Draws against a reference of {reference.chains} x {reference.draws:,} draws."
    untested_note = describe_untested_variables(outcome.draw_evaluation.draws)
    return replace(
        result,
        message=f"{_format_message(outcome, rows) or result.message} {untested_note}".strip(),
        rows=rows,
        description=Description(summary=summary, notes=(_REFERENCE_NOTE,)),
        exhibits=replace(result.exhibits, covariances=None),  # a reference stores none
    )


def _evaluate_new_draws(
    distribution: ReferenceDistribution, draws: Draws, rng: np.random.Generator
) -> DrawEvaluation:
    # The result's message names the untested variables, so its advice must not repeat them.
    return replace(evaluate_draws(distribution, draws, rng), unclaimed_variables=())


def _add_draw_count_for_reference(
    outcome: ComparisonOutcome, reference: Reference, target: Resolution
) -> ComparisonOutcome:
    """Add the draw count that reaches `target`, given that the reference's error is fixed."""
    test_results, resolution = outcome.draw_evaluation.test_results, outcome.resolution
    assert test_results is not None
    assert resolution is not None
    ratios = {
        ScoreStatistic.LOCATION: resolution.mean_sd / target.mean_sd,
        ScoreStatistic.SPREAD: resolution.sd_percent / target.sd_percent,
    }
    growth_factor = 0.0
    for statistic, ratio in ratios.items():
        errors = np.concatenate(
            [group.standard_error for group in test_results.groups if group.statistic is statistic]
        )
        summary = reference.statistics[statistic]
        reference_variance = np.divide(summary.var, summary.ess)
        variance_budget = errors.max() ** 2 / ratio**2 - reference_variance
        if not variance_budget.min() > 0:
            growth_factor = inf
            break
        new_variance = errors**2 - reference_variance
        growth_factor = max(growth_factor, (new_variance / variance_budget).max())
    if growth_factor < inf:
        return add_required_draw_count(outcome, growth_factor)
    advice = "No number of new draws reaches `detect`: record the reference from a longer run."
    return replace(outcome, draws_needed=None, advice=(advice,))


def _format_message(outcome: ComparisonOutcome, rows: Sequence[ComparisonRow]) -> str | None:
    if outcome.verdict == "fail":
        confirmation = ", on fresh draws too" if outcome.is_confirmation else ""
        return (
            f"The draws disagree with the reference{confirmation}: {outcome.reason}. "
            f"{result_builder.describe_largest_error(rows)}"
        ).strip()
    if outcome.verdict == "pass" and outcome.resolution is not None:
        attempt = outcome.attempts[-1]
        return (
            f"The {attempt.chains} x {attempt.draws:,} draws agree with the reference. They would "
            f"have detected a change of {result_builder.format_resolution(outcome.resolution)}."
        )
    return None
