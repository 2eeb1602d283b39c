"""The stage of `check` that tests marginals, and a log evidence that needs no claimed posterior."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from conjucheck.analytic import inputs
from conjucheck.backends.protocol import Model
from conjucheck.errors import InputError
from conjucheck.random_streams import Stream, create_generator
from conjucheck.result import Check, Method, Resolution, Result
from conjucheck.validation.claims.claim import EntryLabels
from conjucheck.validation.claims.partial import Estimate
from conjucheck.validation.comparison.claim_distribution import ClaimDistribution
from conjucheck.validation.comparison.protocol import ReferenceDistribution
from conjucheck.validation.coverage import Requirement
from conjucheck.validation.derivations.posterior import LOG_EVIDENCE_CHECK, PosteriorOutcome
from conjucheck.validation.formula_claims import is_expression
from conjucheck.validation.model_reference import ModelReference, find_model_reference
from conjucheck.validation.options import FIXED_FALSE_ALARM, ComparisonOptions
from conjucheck.validation.partial_claims.evidence import (
    KnownEvidence,
    check_estimate,
    check_exact_evidence,
)
from conjucheck.validation.partial_claims.known_posterior import KnownPosterior
from conjucheck.validation.partial_claims.marginal_claims import parse_marginals
from conjucheck.validation.partial_claims.marginals import check_marginal
from conjucheck.validation.partial_claims.outcome import PartialOutcome
from conjucheck.validation.result_builder import build_exact_result, format_resolution

_METHODS: tuple[Method, ...] = ("exact", "numerical", "statistical")


class PartialClaims:
    """The parsed `marginals` of `check`, and its `log_evidence` unless the identity tests that."""

    def __init__(
        self, model: Model, marginals: Any, log_evidence: Any, labels: EntryLabels | None
    ) -> None:
        self.model = model
        self.marginals = [] if marginals is None else parse_marginals(model, marginals, labels)
        if is_expression(log_evidence) and not getattr(log_evidence, "is_number", False):
            raise InputError(
                "`log_evidence` may be a formula only if `posterior` is a dict of formulas, such "
                f"as derive(model).parameters; got {log_evidence!r:.60}."
            )
        if log_evidence is not None and not isinstance(log_evidence, Estimate):
            log_evidence = float(inputs.finite("`log_evidence`", log_evidence, 0))
        self.log_evidence: Estimate | float | None = log_evidence

    @property
    def requirements(self) -> list[Requirement]:
        names = [claim.check_name for claim in self.marginals]
        names += [LOG_EVIDENCE_CHECK] * (self.log_evidence is not None)
        return [Requirement(f"The {name}", (name,)) for name in names]


@dataclass
class _References:
    """The user's posterior if the identity confirmed it, and then the one found from the model."""

    model: Model
    posterior: PosteriorOutcome | None
    rng: np.random.Generator

    @cached_property
    def _model_reference(self) -> ModelReference:
        return find_model_reference(self.model, self.rng)

    def generate_posteriors(self) -> Iterator[KnownPosterior]:
        posterior, known_posterior = self.posterior, None
        distribution: ReferenceDistribution | None
        if posterior and posterior.claim and posterior.identity.status == "pass":
            claim = posterior.claim
            distribution = ClaimDistribution(claim, claim.get_entry_names())
            error = posterior.identity.constant_error
            known_posterior = KnownPosterior(distribution, "exact", claim.sample, error)
            # The moments of conditional factors come from a quadrature with no error bound.
            if claim.is_factorised:
                yield known_posterior
            else:
                known_posterior = replace(known_posterior, is_sampling_only=True)
        reference = self._model_reference
        if (distribution := reference.distribution) is not None:
            error = (reference.log_evidence_error or 0.0) * (reference.method == "exact")
            yield KnownPosterior(
                distribution, reference.method, reference.sample, error, reference.cdf_error
            )
        if known_posterior and known_posterior.is_sampling_only:
            yield known_posterior

    def find_evidence(self) -> KnownEvidence | None:
        if self.posterior and self.posterior.log_evidence is not None:
            error = self.posterior.identity.constant_error
            return KnownEvidence(self.posterior.log_evidence, error, "exact")
        reference = self._model_reference
        if reference.log_evidence is None:
            return None
        error = reference.log_evidence_error or 0.0
        return KnownEvidence(reference.log_evidence, error, reference.method)


def add_partial_checks(
    result: Result | None,
    claims: PartialClaims,
    posterior: PosteriorOutcome | None,
    options: ComparisonOptions,
    name: str,
) -> Result:
    """Return `result`, which is None if no posterior was claimed, with the checks of `claims`."""
    if result is not None and not claims.requirements:
        return result
    rng = create_generator(options.seed, Stream.IDENTITY, 1)
    references = _References(claims.model, posterior, rng)
    outcomes = [
        check_marginal(claims.model, claim, references.generate_posteriors(), options, rng)
        for claim in claims.marginals
    ]
    evidence = None if claims.log_evidence is None else references.find_evidence()
    if isinstance(claims.log_evidence, Estimate) and evidence:
        false_alarm = options.false_alarm or FIXED_FALSE_ALARM
        outcomes.append(check_estimate(claims.log_evidence, evidence, false_alarm))
    elif isinstance(claims.log_evidence, float) and evidence:
        outcomes.append(check_exact_evidence(claims.log_evidence, evidence))
    elif claims.log_evidence is not None:
        reason = "No closed form was found for the posterior, and quadrature does not apply."
        outcomes.append(PartialOutcome(Check(LOG_EVIDENCE_CHECK, "skipped", reason)))
    partial_result = _build_result(outcomes, name, options.seed)
    partial_result = replace(partial_result, log_evidence=evidence.value if evidence else None)
    return partial_result if result is None else _merge_results(result, partial_result)


def _get_coarsest(resolutions: list[Resolution | None]) -> Resolution | None:
    if not (known := [resolution for resolution in resolutions if resolution]):
        return None
    return Resolution(max(r.mean_sd for r in known), max(r.sd_percent for r in known))


def _build_result(outcomes: list[PartialOutcome], name: str, seed: int) -> Result:
    checks = [outcome.check for outcome in outcomes]
    failures = [outcome for outcome in outcomes if outcome.check.status == "fail"]
    resolution = _get_coarsest([outcome.resolution for outcome in outcomes])
    sentences = [check.detail for check in checks if check.name == LOG_EVIDENCE_CHECK]
    if resolution:
        sentences.insert(
            0,
            "The marginals agree with the model. An error of "
            f"{format_resolution(resolution)} would have been detected.",
        )
    diagnoses = [outcome.diagnosis for outcome in failures if outcome.diagnosis]
    result = build_exact_result(name, seed, checks, " ".join(sentences), diagnoses)
    false_alarm = sum(outcome.false_alarm or 0 for outcome in outcomes) or None
    if not failures:
        method = max((outcome.method for outcome in outcomes), key=_METHODS.index)
        resolution = resolution if result.verdict == "pass" else None
        return replace(
            result, method=method, resolution=resolution, false_alarm=false_alarm, advice=()
        )
    if all(outcome.blame == "sampler" for outcome in failures):
        paragraphs = [diagnosis.format_paragraph() for diagnosis in diagnoses]
        message = "\n\n".join(["The Monte Carlo estimate disagrees with the model.", *paragraphs])
        result = replace(result, blame="sampler", message=message)
    method = min((outcome.method for outcome in failures), key=_METHODS.index)
    return replace(result, method=method, false_alarm=false_alarm)


def _merge_results(result: Result, partial_result: Result) -> Result:
    """Return the more severe of the two results, with the checks and messages of both."""
    severity = ("pass", "inconclusive", "fail").index
    first, second = sorted([result, partial_result], key=lambda r: -severity(r.verdict or "pass"))
    method = first.method
    if first.verdict == "pass":
        method = max(first.method or "exact", second.method or "exact", key=_METHODS.index)
    if first.verdict == second.verdict:
        paragraphs = [*first.message.split("\n\n"), *second.message.split("\n\n")]
        first = replace(first, message="\n\n".join(filter(None, dict.fromkeys(paragraphs))))
    resolution = _get_coarsest([result.resolution, partial_result.resolution])
    return replace(
        result,
        verdict=first.verdict,
        blame=first.blame,
        message=first.message,
        method=method,
        checks=(*result.checks, *partial_result.checks),
        corrections=(*result.corrections, *partial_result.corrections),
        resolution=resolution if first.verdict == "pass" else None,
        false_alarm=partial_result.false_alarm,
        log_evidence=partial_result.log_evidence
        if result.log_evidence is None
        else result.log_evidence,
    )
