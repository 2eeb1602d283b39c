"""The correction of a predictive: the moments that the model implies, at each future input."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from conjucheck.analytic.distributions import format_distribution
from conjucheck.draws import format_entry_names
from conjucheck.result import Check, Correction
from conjucheck.validation.claims.claim import Claim
from conjucheck.validation.corrections.diagnosis import ClaimDiagnosis
from conjucheck.validation.corrections.marginal_pairs import EntryMoments, add_marginals
from conjucheck.validation.derivations.predictive import Predictive
from conjucheck.validation.derivations.predictive_moments import (
    PredictiveMoments,
    compute_predictive_moments,
)

_MAX_LISTED_COUNT = 4


def diagnose_predictive(
    predictive: Predictive,
    posterior: Claim,
    new_data: Any,
    failures: Sequence[Check],
    rng: np.random.Generator,
) -> ClaimDiagnosis | None:
    """Return the diagnosis of an incorrect predictive, or None if its moments are unknown."""
    moments = compute_predictive_moments(predictive.likelihood, posterior, rng)
    if moments is None:
        return None
    shape, block = predictive.likelihood.shape, predictive.block
    values = {"mean": moments.mean.reshape(shape), "sd": moments.sd.reshape(shape)}
    if moments.cov is not None and len(moments.cov) > 1:
        values["cov"] = moments.cov
    digits = int(np.clip(-np.log10(moments.relative_error) + 1, 3, 6))
    implied = format_distribution("Moments", values, digits)
    inputs = _get_inputs(new_data, shape)
    if inputs:
        implied += " at " + ", ".join(f"{name} = {_format_value(x)}" for name, x in inputs.items())
    correction = Correction(
        f"the predictive of {predictive.name}",
        str(block.distribution) if block else "a log density",
        implied if digits > 3 else f"approximately {implied}",
    )
    if block is not None:
        names = (predictive.labels or {}).get(predictive.name)
        correction = add_marginals(
            correction,
            [*map(str, names or format_entry_names(predictive.name, shape))],
            replace(EntryMoments.from_block(block), cov=None),
            EntryMoments(moments.mean.ravel(), moments.sd.ravel()),
        )
    sentences = _describe_errors(predictive, moments, inputs)
    return ClaimDiagnosis(correction, " ".join([*sentences, *(check.detail for check in failures)]))


def _get_inputs(new_data: Any, shape: tuple[int, ...]) -> dict[str, np.ndarray]:
    """Return the arrays in `new_data` that have one row for each row of the future value."""
    if not isinstance(new_data, Mapping):
        return {}
    arrays = {name: np.asarray(value) for name, value in new_data.items()}
    row_count = shape[0] if shape else 1
    return {
        name: array if array.ndim and len(array) == row_count else array[None]
        for name, array in arrays.items()
        if row_count == 1 or array.shape[:1] == (row_count,)
    }


def _format_value(value: np.ndarray) -> str:
    return format_distribution("", {"": value}).strip("( )")


def _join_items(items: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(items[:-1]), items[-1]]))


def _format_pairs(expected: np.ndarray, actual: np.ndarray) -> str:
    """Return "0.601, not 3.31", with as many digits as distinguish the values."""
    for digits in range(3, 10):
        texts = [[f"{x:#.{digits}g}".rstrip(".") for x in values] for values in (expected, actual)]
        if all(first != second for first, second in zip(*texts, strict=True)):
            break
    return ", not ".join(map(_join_items, texts))


def _format_location(
    predictive: Predictive, inputs: Mapping[str, np.ndarray], entries: np.ndarray
) -> str:
    shape = predictive.likelihood.shape
    clauses = []
    if len(shape) > 1 or (shape and not inputs):
        names = (predictive.labels or {}).get(predictive.name)
        names = names or format_entry_names(predictive.name, shape)
        clauses.append(f"for {_join_items([str(names[entry]) for entry in entries])}")
    rows = np.unravel_index(entries, shape or (1,))[0]
    for name, array in inputs.items():
        texts = [_format_value(array[row]) for row in rows]
        clauses.append(f"at {name} = {_join_items(texts)}")
    return "".join(f", {clause}" for clause in clauses)


def _describe_errors(
    predictive: Predictive, moments: PredictiveMoments, inputs: Mapping[str, np.ndarray]
) -> Iterator[str]:
    """Yield a sentence for each kind of moment that is incorrect, with its worst entries."""
    if (block := predictive.block) is None:
        return
    subject, tolerance = f"The predictive of {predictive.name} has", moments.relative_error
    with np.errstate(all="ignore"):
        sd = np.sqrt(block.var)
        pairs = {"mean": (moments.mean, block.mean), "sd": (moments.sd, sd)}
        for name, (expected, actual) in pairs.items():
            errors = np.nan_to_num(np.abs(actual - expected) / moments.sd)
            entries = np.sort(np.argsort(-errors)[:_MAX_LISTED_COUNT])
            if (entries := entries[errors[entries] > tolerance]).size:
                location = _format_location(predictive, inputs, entries)
                values = _format_pairs(expected[entries], actual[entries])
                yield f"{subject} {name} {values}{location}."
        if predictive.is_pointwise or moments.cov is None or len(sd) < 2:
            return
        errors = np.triu(np.abs(block.cov - moments.cov) / np.outer(moments.sd, moments.sd), 1)
        entries = np.array(np.unravel_index(np.nan_to_num(errors).argmax(), errors.shape))
        if errors[*entries] > 2 * tolerance:
            values = _format_pairs(moments.cov[*entries, None], block.cov[*entries, None])
            yield f"{subject} covariance {values}{_format_location(predictive, inputs, entries)}."
