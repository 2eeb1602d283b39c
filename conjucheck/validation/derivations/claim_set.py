"""The exact checks of a posterior, its log evidence and its predictive distributions."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from conjucheck.backends.protocol import Model
from conjucheck.errors import InputError
from conjucheck.result import Check
from conjucheck.validation.claims.claim import EntryLabels
from conjucheck.validation.coverage import Requirement
from conjucheck.validation.derivations.posterior import (
    LOG_EVIDENCE_CHECK,
    NORMALISATION_CHECK,
    PosteriorOutcome,
    check_derivation,
    check_evidence,
)
from conjucheck.validation.derivations.predictive import Predictive, parse_predictives
from conjucheck.validation.derivations.predictive_correction import diagnose_predictive
from conjucheck.validation.derivations.predictive_density import (
    UpdateFunction,
    check_predictive,
    check_updated_posterior,
    get_density_check_name,
)
from conjucheck.validation.derivations.predictive_mass import get_mass_check_name
from conjucheck.validation.identity.density_identity import IDENTITY_CHECK

PREDICTIVE_INTERVALS = "predictive intervals"
_PREDICTIVE_CHECK = "predictive"


@dataclass(frozen=True)
class ClaimSet:
    """The arguments of `check` that state closed forms."""

    posterior: Any
    predictive: Any = None
    new_data: Any = None
    updated: UpdateFunction | None = None
    log_evidence: float | None = None
    labels: EntryLabels | None = None

    def __post_init__(self) -> None:
        if isinstance(self.predictive, Mapping) and not self.predictive:
            raise InputError(
                "`predictive` must name at least one observed variable; got an empty dict."
            )
        if self.posterior is None and self.predictive is not None:
            raise InputError("`predictive` needs `posterior`, which may be identify(model).")
        for keyword, value in {"new_data": self.new_data, "updated": self.updated}.items():
            if self.predictive is None and value is not None:
                raise InputError(
                    f"`{keyword}` describes a predictive, but `predictive` was not given."
                )


@dataclass
class ClaimSetOutcome:
    """The checks that were run, and the requirements that a pass must meet."""

    posterior: PosteriorOutcome
    labels: EntryLabels | None
    checks: list[Check]
    requirements: list[Requirement]
    predictives: list[Predictive] = field(default_factory=list)


def check_claim_set(model: Model, claims: ClaimSet, rng: np.random.Generator) -> ClaimSetOutcome:
    posterior = check_derivation(model, claims.posterior, rng)
    outcome = ClaimSetOutcome(
        posterior,
        claims.labels,
        [posterior.identity.to_check(), *posterior.checks],
        [Requirement("The posterior", (IDENTITY_CHECK,))],
    )
    if posterior.is_normalised_formula:
        outcome.requirements.append(Requirement("The normalisation", (NORMALISATION_CHECK,)))
    if claims.log_evidence is not None:
        outcome.checks.append(check_evidence(claims.log_evidence, posterior))
        outcome.requirements.append(Requirement("The log evidence", (LOG_EVIDENCE_CHECK,)))
    if claims.predictive is not None:
        _add_predictive_checks(outcome, model, claims, rng)
    return outcome


def _add_predictive_checks(
    outcome: ClaimSetOutcome, model: Model, claims: ClaimSet, rng: np.random.Generator
) -> None:
    claim, identity = outcome.posterior.claim, outcome.posterior.identity
    checks, requirements = outcome.checks, outcome.requirements
    if claim is None or identity.status != "pass":
        reason = "It needs a closed-form posterior that the identity confirms."
        checks.append(Check(_PREDICTIVE_CHECK, "skipped", reason))
        requirements.append(Requirement("The predictive", (_PREDICTIVE_CHECK,)))
        return
    outcome.predictives = parse_predictives(
        model, claims.predictive, list(claim.shapes), claims.new_data, claims.labels
    )
    for predictive in outcome.predictives:
        name = predictive.name
        predictive_checks = check_predictive(predictive, claim, identity, claims.updated, rng)
        checks += predictive_checks
        if failures := [check for check in predictive_checks if check.status == "fail"]:
            diagnosis = diagnose_predictive(predictive, claim, claims.new_data, failures, rng)
            diagnoses = [*outcome.posterior.diagnoses, *filter(None, [diagnosis])]
            outcome.posterior = replace(outcome.posterior, diagnoses=diagnoses)
        names = (get_density_check_name(name), *[PREDICTIVE_INTERVALS] * predictive.has_scores)
        requirements.append(Requirement(f"The predictive of {name!r}", names))
        if predictive.is_pointwise:
            subject = f"The total mass of the predictive of {name!r}"
            requirements.append(Requirement(subject, (get_mass_check_name(name),)))
    if claims.updated is not None:
        checks.append(
            check_updated_posterior(outcome.predictives, claim, identity, claims.updated, rng)
        )
