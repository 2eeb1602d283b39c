"""`identify`: the closed-form posterior of a conjugate model, found from the model alone."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from conjucheck.analytic.distributions import Distribution, Joint
from conjucheck.backends.conversion import convert_model
from conjucheck.backends.protocol import Model
from conjucheck.random_streams import Stream, create_generator
from conjucheck.validation.claims.claim import Claim, ClaimKey
from conjucheck.validation.corrections.identification import (
    SearchOutcome,
    SearchStatus,
    build_claim,
)
from conjucheck.validation.corrections.model_search import search_model
from conjucheck.validation.identity.density_identity import IdentityOutcome
from conjucheck.validation.options import resolve_seed

_MAX_LISTED_NAMES = 6


@dataclass(frozen=True)
class ConfirmedPosterior:
    """A closed form, and the density identity that it passed."""

    claim: Claim
    identity: IdentityOutcome


@dataclass(frozen=True, repr=False, eq=False)
class IdentifiedPosterior(Mapping[ClaimKey, Distribution | Joint]):
    """A posterior in the form that `check` accepts. It is empty if none was found."""

    posterior: Mapping[ClaimKey, Distribution | Joint]
    log_evidence: float | None
    message: str

    def __getitem__(self, key: ClaimKey) -> Distribution | Joint:
        return self.posterior[key]

    def __iter__(self) -> Iterator[ClaimKey]:
        return iter(self.posterior)

    def __len__(self) -> int:
        return len(self.posterior)

    def __repr__(self) -> str:
        return self.message


def identify(model: Any, *, seed: int = 0) -> IdentifiedPosterior:
    """Find the closed-form posterior of a conjugate model.

    Each known family is fitted to the model's log density, and the density identity confirms the
    fit at new points. If the free variables have no closed form, Deterministics that determine
    them are tried, such as a covariance matrix that is built from its Cholesky factor.

    Parameters
    ----------
    model : pymc.Model, FunctionModel or NumPyroModel
        The model, with its observed data.
    seed : int, default 0
        The random seed.

    Returns
    -------
    mapping
        The distribution of each variable, with the attributes `log_evidence` and `message`. It is
        empty if no closed form was found, and `message` then gives the reason.

    Examples
    --------
    >>> import conjucheck as cc
    >>> import pymc as pm
    >>> with pm.Model() as model:
    ...     rate = pm.Gamma("rate", alpha=2, beta=1)
    ...     wait = pm.Exponential("wait", lam=rate, observed=[0.5, 1.5, 2.0])
    >>> print(cc.identify(model)["rate"])
    Gamma(shape 5, rate 5)
    """
    rng = create_generator(resolve_seed(seed), Stream.IDENTITY)
    backend = convert_model(model)
    outcome = search_model(backend, rng)
    if outcome.identity is None:
        if outcome.status is SearchStatus.UNCONFIRMED:
            backend.density.require_finite_points(rng)
        return IdentifiedPosterior(
            {}, None, f"No closed form was found. {_explain_absence(outcome)}"
        )
    posterior: dict[ClaimKey, Distribution | Joint] = {
        tuple(block.shapes)
        if len(block.shapes) > 1
        else next(iter(block.shapes)): block.distribution
        for block in outcome.blocks
    }
    lines = [
        *build_claim(outcome.blocks).describe_factors(),
        f"Confirmed: {outcome.identity.detail}",
    ]
    return IdentifiedPosterior(posterior, outcome.identity.constant, "\n".join(lines))


def find_confirmed_posterior(
    model: Model, rng: np.random.Generator, *, include_deterministics: bool = True
) -> ConfirmedPosterior | None:
    """Return the closed-form posterior of `model`, or None.

    If `include_deterministics`, the claim may be for Deterministics that replace free variables.
    """
    outcome = search_model(model, rng, include_deterministics=include_deterministics)
    if outcome.identity is None:
        return None
    return ConfirmedPosterior(build_claim(outcome.blocks), outcome.identity)


def _explain_absence(outcome: SearchOutcome) -> str:
    names = ", ".join(map(repr, outcome.failed_names[:_MAX_LISTED_NAMES]))
    if (omitted_count := len(outcome.failed_names) - _MAX_LISTED_NAMES) > 0:
        names += f" and {omitted_count:,} more variables"
    family_names = ", ".join(outcome.family_names)
    if outcome.status is SearchStatus.TOO_LARGE:
        return f"There may be one beyond the limits of the search: for {names}, {outcome.detail}."
    if outcome.status is SearchStatus.UNCONFIRMED:
        return outcome.detail or (
            f"For {names}, some slices of the density match these families, but no proper member "
            f"was found: {family_names}."
        )
    if not family_names:
        return f"No supported family applies to the dependent variables {names}."
    return f"The posterior of {names} is in none of these families: {family_names}."
