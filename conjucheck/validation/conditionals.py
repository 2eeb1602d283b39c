"""`check_conditionals`: the full conditionals of a Gibbs sampler, each against the joint.

p(x | rest) is proportional to p(x, rest), so the identity holds in x at any value of the others
(Grosse and Duvenaud 2014, "Testing MCMC code").
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from conjucheck.backends.conversion import convert_model
from conjucheck.backends.density import Points
from conjucheck.random_streams import Stream, create_generator
from conjucheck.result import Check, Correction, Description, Resolution, Result
from conjucheck.validation.claims.claim import ClaimKey
from conjucheck.validation.conditional_claims.conditional import Conditional, parse_conditionals
from conjucheck.validation.conditional_claims.draws import check_draws
from conjucheck.validation.conditional_claims.formulas import check_formula
from conjucheck.validation.conditional_claims.marginals import Marginalisation, find_marginalisation
from conjucheck.validation.conditional_claims.states import generate_states
from conjucheck.validation.coverage import Requirement, finalise_result
from conjucheck.validation.formula_corrections import add_conditional_formulas
from conjucheck.validation.options import CONFIRMED_FALSE_ALARM, resolve_seed, validate_integer
from conjucheck.validation.result_builder import build_exact_result

_STATUS_ORDER = ("fail", "inconclusive", "skipped", "pass")


@dataclass(frozen=True)
class _Outcome:
    """The test of one conditional. `paragraphs` explain a failure, or qualify a pass."""

    check: Check
    resolution: Resolution | None = None
    corrections: Sequence[Correction] = ()
    paragraphs: Sequence[str] = ()
    is_statistical: bool = False


def check_conditionals(
    model: Any,
    conditionals: Mapping[ClaimKey, Any],
    *,
    states: int = 12,
    seed: int | None = None,
    name: str = "conditionals",
) -> Result:
    """Check the full conditionals of a Gibbs sampler, and name the incorrect ones.

    Parameters
    ----------
    model : pymc.Model, FunctionModel or NumPyroModel
        The model, with its observed data.
    conditionals : dict
        Each key is a variable, a Deterministic, a tuple of them, an entry such as "x[0]", or
        each entry or row, as in "z[i]". Each value is a function whose arguments are named after
        variables and indices. It returns a distribution, a list with one for each row, or the log
        density. With a parameter `rng`, it returns a drawn value. A variable with no
        conditional, such as one that Metropolis updates, is listed as skipped.
    states : int, default 12
        The number of values of the other variables at which each conditional is checked.
    seed : int, optional
        The random seed. By default one is generated and stored in `result.provenance.seed`.
    name : str, default "conditionals"
        The name of the result.

    Returns
    -------
    Result
        The verdict, with an entry in `corrections` for each incorrect conditional.

    Examples
    --------
    >>> import conjucheck as cc
    >>> import pymc as pm
    >>> with pm.Model() as model:
    ...     x = pm.Normal("x", 0, 1)
    ...     y = pm.Normal("y", x, 1)
    >>> conditionals = {
    ...     "x": lambda y: cc.Normal(mean=y / 2, sd=0.5**0.5),
    ...     "y": lambda x: cc.Normal(mean=x, sd=1),
    ... }
    >>> cc.check_conditionals(model, conditionals, seed=1).verdict
    'pass'
    """
    seed, states = resolve_seed(seed), validate_integer("states", states, 1)
    rng = create_generator(seed, Stream.IDENTITY)
    backend = convert_model(model)
    items = parse_conditionals(backend, conditionals, rng)
    test_states = generate_states(backend.density, items, states, rng)
    outcomes = [
        _test_draws(item, test_states, states, rng)
        if item.is_draw
        else _test_formula(item, test_states, rng)
        for item in items
    ]
    failed_items = [i for i, o in zip(items, outcomes, strict=True) if o.check.status == "fail"]
    for item in failed_items:
        if marginal := find_marginalisation(item, items, failed_items, test_states, rng):
            outcomes[items.index(item)] = _describe_marginal(item, marginal)
    covered_names = {name for item in items for name in (*item.shapes, *item.replaced_names)}
    checks = [outcome.check for outcome in outcomes] + [
        Check(f"conditional of {variable}", "skipped", "None was given.")
        for variable in backend.free_names
        if variable not in covered_names
    ]
    agreement = (
        f"The conditionals of {', '.join(item.label for item in items)} agree with the model, "
        f"at {len(test_states)} values of the other variables."
    )
    resolutions = [outcome.resolution for outcome in outcomes if outcome.resolution]
    coarsest_resolution = max(resolutions, key=lambda resolution: resolution.mean_sd, default=None)
    result = build_exact_result(name, seed, checks, agreement, (), coarsest_resolution)
    result = _add_outcomes(result, items, outcomes)
    result = replace(result, description=Description(model=backend.describe_variables()))
    # An exact failure decides the verdict, whatever else was tested.
    decisive_outcomes = [o for o in outcomes if o.check.status == "fail"] or outcomes
    combine = all if result.verdict == "fail" else any
    is_statistical = combine(outcome.is_statistical for outcome in decisive_outcomes)
    return finalise_result(
        add_conditional_formulas(result, backend),
        "statistical" if is_statistical else "exact",
        [Requirement(f"The {o.check.name}", (o.check.name,)) for o in outcomes],
    )


def _add_outcomes(
    result: Result, items: Sequence[Conditional], outcomes: Sequence[_Outcome]
) -> Result:
    paragraphs = [paragraph for outcome in outcomes for paragraph in outcome.paragraphs]
    if any(outcome.is_statistical for outcome in outcomes):
        result = replace(result, false_alarm=CONFIRMED_FALSE_ALARM, identity_resolution=None)
    if result.verdict != "fail":
        return replace(result, message="\n\n".join([result.message, *paragraphs]))
    is_sampler = all(
        item.is_draw for item, o in zip(items, outcomes, strict=True) if o.check.status == "fail"
    )
    subject = "sampler" if is_sampler else "derivation"
    return replace(
        result,
        blame="sampler" if is_sampler else "derivation",
        message="\n\n".join([f"The {subject} disagrees with the model.", *paragraphs]),
        corrections=tuple(item for outcome in outcomes for item in outcome.corrections),
    )


def _get_check_name(conditional: Conditional) -> str:
    return f"conditional of {conditional.label}"


def _describe_marginal(conditional: Conditional, marginal: Marginalisation) -> _Outcome:
    check_name = _get_check_name(conditional)
    others = " and ".join(marginal.labels)
    if (tolerance := marginal.tolerance) is None:
        detail = (
            f"The distribution of {conditional.label} is not its full conditional. It may be the "
            f"marginal over {others}, but that conditional was not verified exactly."
        )
        return _Outcome(Check(check_name, "inconclusive", detail))
    detail = (
        f"The distribution of {conditional.label} is its marginal, with {others} integrated out. "
        f"That is a valid collapsed step if the draw of {others} follows it directly."
    )
    resolution = Resolution(2 * tolerance, 200 * tolerance)
    return _Outcome(Check(check_name, "pass", detail, None, tolerance), resolution, (), [detail])


def _test_formula(
    conditional: Conditional, states: Sequence[Points], rng: np.random.Generator
) -> _Outcome:
    check_name = _get_check_name(conditional)
    identity, label, diagnosis = check_formula(conditional, states, rng)
    if diagnosis is None:
        return _Outcome(identity.to_check(check_name), identity.resolution)
    paragraphs = [diagnosis.format_paragraph(), *[identity.detail] * (not diagnosis.is_quantified)]
    corrections = [replace(diagnosis.correction, variable=label)]
    return _Outcome(identity.to_check(check_name), None, corrections, paragraphs)


def _test_draws(
    conditional: Conditional,
    states: Sequence[Points],
    sweep_count: int,
    rng: np.random.Generator,
) -> _Outcome:
    check_name = _get_check_name(conditional)
    inspection = check_draws(conditional, states, sweep_count, rng)
    check = min(inspection.checks.values(), key=lambda other: _STATUS_ORDER.index(other.status))
    paragraphs = [diagnosis.format_paragraph() for diagnosis in inspection.diagnoses]
    resolution = inspection.exact_resolution
    if (outcome := inspection.statistical_outcome) is not None:
        summary = outcome.to_check(check_name)
        check = replace(summary, detail=f"{check.detail} {summary.detail}")
        paragraphs.append(
            f"The draw of {conditional.label} was tested statistically. {summary.detail}"
        )
        resolution = outcome.resolution
    return _Outcome(
        replace(check, name=check_name),
        resolution,
        [diagnosis.correction for diagnosis in inspection.diagnoses],
        paragraphs,
        outcome is not None,
    )
