"""The verdict of a calibration, from its rank histograms."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from conjucheck.result import (
    Blame,
    Check,
    ComparisonRow,
    PlotData,
    RankEcdf,
    Result,
    RowStatus,
    Verdict,
)
from conjucheck.validation import result_builder
from conjucheck.validation.calibration import uniformity
from conjucheck.validation.calibration.rank_histogram import RankHistogram
from conjucheck.validation.calibration.replicates import (
    DISTANCE,
    LOG_LIKELIHOOD,
    THINNED_DRAW_COUNT,
)
from conjucheck.validation.calibration.uniformity import GRID, MOMENTS, UniformityTests

MAX_FAILED_FRACTION = 0.01
_MAX_SHOWN_COUNT = 30
RANK_CHECK = "uniformity of ranks"
_ERROR_DESCRIPTIONS = {
    ("location", True): "too low",
    ("location", False): "too high",
    ("spread", True): "too narrow",
    ("spread", False): "too wide",
}


def build_result(
    base_result: Result,
    totals: RankHistogram,
    names: Sequence[str],
    false_alarm: float,
    blame: Blame | None,
    omitted_variables: Sequence[str],
) -> Result:
    """Add the verdict to `base_result`. `blame` applies to a failure.

    `omitted_variables` are free variables that have no ranks.
    """
    ranked_count, fit_check = totals.ranked_count, _check_fits(totals)
    result = replace(
        base_result, verdict="inconclusive", false_alarm=false_alarm, checks=(fit_check,)
    )
    fit_advice = (
        "Fix the cause of the failed fits, or narrow a prior that reaches extreme values.",
    )
    if not ranked_count:
        return replace(
            result, message=f"Calibration cannot decide. {fit_check.detail}", advice=fit_advice
        )
    counts = np.array(totals.counts)
    tests = uniformity.run_uniformity_tests(counts, false_alarm)
    # Fits do not fail at random, so the verdict is fail only if it holds for every possible rank
    # of the failed fits.
    conservative_tests = uniformity.run_uniformity_tests(counts, false_alarm, totals.failure_count)
    order = np.lexsort((-tests.largest_z, ~tests.is_rejected, ~conservative_tests.is_rejected))
    resolution = uniformity.compute_rank_resolution(ranked_count, tests.threshold)
    if conservative_tests.is_rejected.any():
        message = _describe_miscalibration(names, tests, conservative_tests.is_rejected, order)
        result = replace(result, verdict="fail", blame=blame, message=message)
    elif fit_check.status != "pass" or tests.is_rejected.any():
        message = (
            f"Calibration cannot decide, as the failed fits could change it. {fit_check.detail}"
        )
        result = replace(result, message=message, advice=fit_advice)
    elif resolution is not None and not totals.likelihood_varied:
        message = "The model ignores its data: no parameter ever changes its likelihood."
        result = replace(result, verdict="fail", message=message)
    elif omitted_variables:
        listed_names = ", ".join(omitted_variables)
        message = (
            f"Calibration cannot decide: the closed form leaves out {listed_names}, so the joint "
            "posterior was not tested. The ranks of the other quantities are uniform."
        )
        result = replace(result, message=message, advice=(f"Add a claim for {listed_names}.",))
    elif resolution is None or not uniformity.is_sufficient_resolution(resolution):
        limit = uniformity.COARSEST_RESOLUTION
        message = (
            f"Calibration cannot decide: {ranked_count:,} replicates are too few to detect "
            f"{limit.mean_sd:g} sd in a mean and {limit.sd_percent:g}% in an sd. That needs at "
            f"least {uniformity.find_required_count(tests.threshold):,} replicates."
        )
        result = replace(result, message=message, advice=("Run the default of 1,000 replicates.",))
    else:
        message = (
            f"The ranks of {len(names):,} quantities are uniform over {ranked_count:,} replicates. "
            "They would have detected a systematic error "
            f"of {result_builder.format_resolution(resolution)}."
        )
        message += f" {fit_check.detail}" * bool(totals.failure_count or totals.divergent_count)
        result = replace(result, verdict="pass", message=message, resolution=resolution)
    shown_indices = order[:_MAX_SHOWN_COUNT]
    return replace(
        result,
        checks=(fit_check, *_build_checks(result, names, tests)),
        rows=tuple(_build_rows(names, counts, tests, shown_indices, result.verdict == "fail")),
        exhibits=PlotData(
            rank_ecdfs=tuple(
                _build_ecdf(names[k], counts[k], tests) for k in np.sort(shown_indices)
            )
        ),
    )


def _check_fits(totals: RankHistogram) -> Check:
    detail = f"{totals.failure_count:,} of {totals.replicate_count:,} fits failed"
    if totals.failures:
        reasons = sorted(totals.failures.items(), key=lambda item: -item[1])
        detail += f" ({'; '.join(f'{count:,}: {text}' for text, count in reasons)})"
    if totals.rerun_count:
        detail += f", and {totals.rerun_count:,} needed another run"
    if totals.divergent_count:
        detail += (
            f"; {totals.divergent_count:,} were ranked although over 1% of their steps diverged"
        )
    failed_fraction = totals.failure_count / totals.replicate_count
    status: Verdict = "pass" if failed_fraction <= MAX_FAILED_FRACTION else "inconclusive"
    return Check("fits", status, f"{detail}.", failed_fraction, MAX_FAILED_FRACTION)


def _build_checks(result: Result, names: Sequence[str], tests: UniformityTests) -> Iterator[Check]:
    largest = float(tests.largest_z.max())
    detail = (
        f"Each true value was ranked among {THINNED_DRAW_COUNT} draws. "
        f"{(tests.band_excess > 0).sum()} of {len(names):,} ECDFs leave their bands, "
        f"and the largest |z| is {largest:.1f}, against a threshold of {tests.threshold:.1f}."
    )
    assert result.verdict is not None
    ignores_data = result.verdict == "fail" and not tests.is_rejected.any()
    yield Check(
        RANK_CHECK, "pass" if ignores_data else result.verdict, detail, largest, tests.threshold
    )
    if LOG_LIKELIHOOD not in names:
        reason = "The likelihood reads a free variable that the closed form does not give."
        yield Check(LOG_LIKELIHOOD, "skipped", reason)
    elif ignores_data:
        yield Check(LOG_LIKELIHOOD, "fail", "It is the same at the true value and at every draw.")


def _describe_miscalibration(
    names: Sequence[str], tests: UniformityTests, is_rejected: np.ndarray, order: np.ndarray
) -> str:
    rejected_indices = [index for index in order if is_rejected[index]]
    listed_names = ", ".join(names[index] for index in rejected_indices[:5])
    listed_names += f" and {len(rejected_indices) - 5:,} more" * (len(rejected_indices) > 5)
    message = f"The posterior is not calibrated: the ranks of {listed_names} are not uniform."
    parameters = [
        index for index in rejected_indices if names[index] not in (LOG_LIKELIHOOD, DISTANCE)
    ]
    if not parameters:
        return (
            f"{message} The ranks of each parameter are uniform, as when a fit ignores some of "
            "its data or has the wrong dependence between parameters."
        )
    z = {moment: float(values[parameters[0]]) for moment, values in tests.z.items()}
    moment = max(z, key=lambda key: abs(z[key]))
    description = _ERROR_DESCRIPTIONS[moment, z[moment] > 0]
    return (
        f"{message} The posterior of {names[parameters[0]]} is {description} (z = {z[moment]:.1f})."
    )


def _build_rows(
    names: Sequence[str],
    counts: np.ndarray,
    tests: UniformityTests,
    shown_indices: np.ndarray,
    is_failure: bool,
) -> Iterator[ComparisonRow]:
    size = counts[0].sum()
    for index in shown_indices:
        for moment, values in MOMENTS.items():
            z, estimate = float(tests.z[moment][index]), float(counts[index] @ values / size)
            status: RowStatus = (
                "agrees" if abs(z) <= tests.threshold else "differs" if is_failure else "shown"
            )
            error = float(size**-0.5)
            yield ComparisonRow(
                "test", names[index], 0.0, estimate, error, z, status, f"{moment} of ranks"
            )


def _build_ecdf(name: str, histogram: np.ndarray, tests: UniformityTests) -> RankEcdf:
    fractions = np.array([histogram.cumsum()[:-1], tests.lower, tests.upper]) / histogram.sum()
    return RankEcdf(
        name, *((0.0, *series, 1.0) for series in np.vstack([GRID, fractions]).tolist())
    )
