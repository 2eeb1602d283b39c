"""The claimed and the implied distributions of a result, for its tables and figures."""

from dataclasses import replace

from conjucheck.result_records import Correction, MarginalPair, MarginalSummary, ResultRecord

IDENTITY_CHECK = "density identity"
PREDICTIVE_CHECK_PREFIX, CONDITIONAL_CHECK_PREFIX = "predictive", "conditional of "
DIAGNOSTICS_CHECK = "sampler diagnostics"
INTERVAL_LEVEL = 0.95
_MAX_TEST_ROW_COUNT = 60  # the number of tests that a result stores


def has_omitted_tests(result: ResultRecord) -> bool:
    return sum(row.kind == "test" for row in result.rows) >= _MAX_TEST_ROW_COUNT


def has_unreliable_draws(result: ResultRecord) -> bool:
    """Return whether the diagnostics are too poor for a small |z| to establish agreement."""
    return any(
        (check.name, check.status) == (DIAGNOSTICS_CHECK, "inconclusive") for check in result.checks
    )


def has_unconfirmed_claim(result: ResultRecord) -> bool:
    """Return whether the "exact" values of `result` are a claim that the model does not confirm."""
    statuses = {check.status for check in result.checks if check.name == IDENTITY_CHECK}
    return "pass" not in statuses and (bool(statuses) or result.blame == "derivation")


def has_unconfirmed_predictive(result: ResultRecord) -> bool:
    return has_unconfirmed_claim(result) or any(
        check.name.startswith(PREDICTIVE_CHECK_PREFIX) and check.status == "fail"
        for check in result.checks
    )


def has_conditional_corrections(result: ResultRecord) -> bool:
    """Return whether the corrections depend on the state of the other variables or factors."""
    return bool(result.description.algorithm) or any(
        check.name.startswith(CONDITIONAL_CHECK_PREFIX) for check in result.checks
    )


def get_claim_label(result: ResultRecord) -> str:
    """Return the adjective for the incorrect side of a correction: sampler code claims nothing."""
    return "drawn" if any(item.source_location for item in result.corrections) else "claimed"


def list_marginal_pairs(result: ResultRecord, correction: Correction) -> list[MarginalPair]:
    """Return the pairs of `correction`, with the claim's own marginals where it has none."""
    return [
        replace(pair, claimed=_summarise_claim(result, pair.name))
        if pair.claimed == MarginalSummary() and has_unconfirmed_claim(result)
        else pair
        for pair in correction.marginals
    ]


def _summarise_claim(result: ResultRecord, name: str) -> MarginalSummary:
    summary = MarginalSummary()
    for parameter in result.parameters:
        if parameter.name == name:
            summary = replace(summary, mean=parameter.exact_mean, sd=parameter.exact_sd)
    for interval in result.intervals:
        if (interval.kind, interval.name, interval.level) == ("posterior", name, INTERVAL_LEVEL):
            summary = replace(summary, interval=interval.exact)
    for curve in result.exhibits.marginals:
        if curve.name == name:
            summary = replace(summary, grid=curve.grid, density=curve.density)
    return summary
