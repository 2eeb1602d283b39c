"""The construction of a `Result`, and of its message, from the outcomes of checks."""

import platform
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache
from importlib import metadata

from conjucheck.result import Blame, Check, ComparisonRow, Provenance, Resolution, Result
from conjucheck.validation.comparison.plot_data import build_plot_data
from conjucheck.validation.comparison.protocol import ReferenceDistribution
from conjucheck.validation.comparison.sequential_test import ComparisonOutcome
from conjucheck.validation.comparison.tables import build_comparison_tables, build_exact_tables
from conjucheck.validation.corrections.search import ClaimDiagnosis
from conjucheck.validation.derivations.claim_set import ClaimSetOutcome

DRAWS_CHECK, _DIAGNOSTICS_CHECK = "comparison of draws", "sampler diagnostics"
_PACKAGES = ("conjucheck", "pymc", "pytensor", "nutpie", "arviz-stats", "numpy", "scipy")
_PRECISION_ADVICE = (
    "Compute the posterior by a Cholesky or QR factorisation in float64, on centred and scaled "
    "data, and check again."
)


@cache
def _get_versions() -> dict[str, str]:
    versions = {"python": platform.python_version()}
    for package in _PACKAGES:
        try:
            versions[package] = metadata.version(package)
        except metadata.PackageNotFoundError:  # run from a checkout that is not installed
            continue
    return versions


def build_provenance(seed: int | None) -> Provenance:
    return Provenance(seed=seed, versions=dict(_get_versions()))


def format_resolution(resolution: Resolution) -> str:
    return f"{resolution.mean_sd:.2g} sd in a mean or {resolution.sd_percent:.2g}% in an sd"


def build_exact_result(
    name: str,
    seed: int,
    checks: Sequence[Check],
    agreement: str,
    diagnoses: Sequence[ClaimDiagnosis] = (),
    resolution: Resolution | None = None,
) -> Result:
    """Return the verdict of exact checks. `agreement` is the message for a pass."""
    failed_checks = [check for check in checks if check.status == "fail"]
    inconclusive_checks = [check for check in checks if check.status == "inconclusive"]
    base = Result(
        name, "pass", None, agreement, checks=tuple(checks), provenance=build_provenance(seed)
    )
    if failed_checks:
        paragraphs = [diagnosis.format_paragraph() for diagnosis in diagnoses]
        is_quantified = bool(diagnoses) and all(diagnosis.is_quantified for diagnosis in diagnoses)
        details = [] if is_quantified else [check.detail for check in failed_checks]
        message = "\n\n".join(["The derivation disagrees with the model.", *paragraphs, *details])
        corrections = tuple(diagnosis.correction for diagnosis in diagnoses)
        return replace(
            base, verdict="fail", blame="derivation", message=message, corrections=corrections
        )
    if inconclusive_checks:
        message = (
            f"The derivation can be neither confirmed nor refuted. {inconclusive_checks[0].detail}"
        )
        return replace(base, verdict="inconclusive", message=message, advice=(_PRECISION_ADVICE,))
    if resolution is not None:
        agreement += f" An error of {format_resolution(resolution)} would have been detected."
    return replace(base, message=agreement, resolution=resolution, identity_resolution=resolution)


def build_claim_set_result(name: str, seed: int, outcome: ClaimSetOutcome) -> Result:
    """Return the result of the exact stage of `check`."""
    posterior, agreement = outcome.posterior, "The derivation agrees with the model."
    if posterior.claim is None:
        agreement += " The posterior was assumed to be proper; that was not tested."
    result = build_exact_result(
        name, seed, outcome.checks, agreement, posterior.diagnoses, posterior.identity.resolution
    )
    return replace(result, log_evidence=posterior.log_evidence)


def build_transform_failure(name: str, seed: int, errors: Mapping[str, str]) -> Result:
    """Blame the sampler: an incorrect transform changes the distribution of its draws."""
    checks = tuple(
        Check(f"transform of {variable}", "fail", detail) for variable, detail in errors.items()
    )
    summary = "The model cannot be sampled correctly, so the derivation was not checked."
    message = "\n\n".join([summary, *errors.values()])
    return Result(
        name, "fail", "sampler", message, checks=checks, provenance=build_provenance(seed)
    )


def add_exact_summary(
    result: Result,
    reference: ReferenceDistribution,
    predictive_references: Sequence[ReferenceDistribution] = (),
) -> Result:
    """Add the moments, intervals and plot data of the closed form."""
    tables = build_exact_tables(reference, tuple(predictive_references))
    return replace(
        result,
        parameters=tables.parameters,
        intervals=tables.intervals,
        exhibits=build_plot_data(reference, tables.detailed_rows, None),
        description=replace(result.description, claims=reference.describe_factors()),
    )


def add_comparison(result: Result, comparison: ComparisonOutcome, blame: Blame | None) -> Result:
    """Add a comparison of draws and adopt its verdict. `blame` applies to a failure."""
    evaluation, verdict = comparison.draw_evaluation, comparison.verdict
    reference, last_attempt = evaluation.distribution, comparison.attempts[-1]
    result = replace(
        result,
        verdict=verdict,
        blame=blame if verdict == "fail" else None,
        message=_build_comparison_message(comparison, blame, result.identity_resolution),
        advice=comparison.advice,
        resolution=comparison.resolution,
        false_alarm=comparison.false_alarm,
        draws_needed=comparison.draws_needed,
        checks=(*result.checks, *_build_comparison_checks(comparison)),
        attempts=comparison.attempts,
        draws=evaluation.draws,
    )
    if last_attempt.threshold_z is None:
        return add_exact_summary(result, reference)
    tables = build_comparison_tables(evaluation, last_attempt.threshold_z, verdict == "fail")
    if verdict == "fail":
        result = replace(
            result, message=f"{result.message} {describe_largest_error(tables.rows)}".strip()
        )
    return replace(
        result,
        parameters=tables.parameters,
        rows=tables.rows,
        intervals=tables.intervals,
        exhibits=build_plot_data(reference, tables.detailed_rows, evaluation),
        description=replace(result.description, claims=reference.describe_factors()),
    )


def _build_comparison_message(
    comparison: ComparisonOutcome, blame: Blame | None, identity_resolution: Resolution | None
) -> str:
    last_attempt = comparison.attempts[-1]
    draws_label = f"{last_attempt.chains} x {last_attempt.draws:,} draws"
    if comparison.verdict == "inconclusive":
        message_prefix = "The derivation agrees with the model, but the" if blame else "The"
        return f"{message_prefix} draws cannot decide: {comparison.reason}."
    if comparison.verdict == "fail":
        confirmation_note = " (confirmed on new draws)" if comparison.is_confirmation else ""
        if blame == "sampler":
            return (
                "The derivation agrees with the model, "
                f"but the sampler does not{confirmation_note}: {comparison.reason}."
            )
        if blame == "derivation":
            return (
                f"The claimed predictive disagrees with the model{confirmation_note}: "
                f"{comparison.reason}."
            )
        return (
            f"The draws disagree with the exact distribution"
            f"{confirmation_note}: {comparison.reason}. "
            "No model was given to check that distribution, so either could be wrong."
        )
    detectable_error = (
        f"an error of {format_resolution(comparison.resolution)}" if comparison.resolution else ""
    )
    if not blame:
        return (
            f"The {draws_label} agree with the exact distribution. They would have detected "
            f"{detectable_error}."
        )
    identity_clause = (
        f", and the density identity an error of {identity_resolution.mean_sd:.0e} sd"
        if identity_resolution
        else ""
    )
    return (
        f"The closed form, the model and the {draws_label} all agree. "
        f"The draws would have detected {detectable_error}{identity_clause}."
    )


def describe_largest_error(rows: Sequence[ComparisonRow]) -> str:
    """Return a sentence on the mean or sd that differs most significantly, if any does."""
    sds = {row.name: row.exact for row in rows if row.kind == "sd"}
    differing_rows = [row for row in rows if row.kind in ("mean", "sd") and row.status == "differs"]
    if not differing_rows:
        return ""
    row = max(differing_rows, key=lambda row: abs(row.z or 0))
    relative_error = ((row.estimate or 0) - (row.exact or 0)) / (sds[row.name] or 1)
    if row.kind == "mean":
        return (
            f"The mean of {row.name} is {abs(relative_error):.2g} sd too "
            f"{'high' if relative_error > 0 else 'low'}."
        )
    return (
        f"The sd of {row.name} is {100 * abs(relative_error):.3g}% too "
        f"{'wide' if relative_error > 0 else 'narrow'}."
    )


def _build_comparison_checks(comparison: ComparisonOutcome) -> list[Check]:
    evaluation, last_attempt = comparison.draw_evaluation, comparison.attempts[-1]
    if evaluation.diagnostics is None or evaluation.test_results is None:
        return [Check(DRAWS_CHECK, "inconclusive", f"Not tested: {evaluation.skip_reason}.")]
    problems = evaluation.diagnostics.describe_problems()
    diagnostics_detail = (
        f"R-hat is at most {evaluation.diagnostics.rhat.max():.3f}, and every ESS is at least "
    )
    diagnostics_detail += f"{evaluation.diagnostics.ess.min():,.0f}."
    test_detail = (
        f"The largest of {evaluation.test_results.test_count:,} tests has "
        f"|z| = {last_attempt.max_z:.1f}, "
        f"against a threshold of {last_attempt.threshold_z:.1f}."
    )
    return [
        Check(
            _DIAGNOSTICS_CHECK,
            "inconclusive" if problems else "pass",
            f"{'; '.join(problems)}." if problems else diagnostics_detail,
        ),
        Check(
            DRAWS_CHECK,
            comparison.verdict,
            test_detail,
            last_attempt.max_z,
            last_attempt.threshold_z,
        ),
    ]
