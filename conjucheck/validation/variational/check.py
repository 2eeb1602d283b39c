"""`check_variational`: coordinate-ascent updates and the ELBO, against the model's log density."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from conjucheck.arguments import bind_function
from conjucheck.backends.conversion import convert_model
from conjucheck.backends.protocol import Model
from conjucheck.errors import FormulaError, InputError
from conjucheck.random_streams import Stream, create_generator
from conjucheck.result import Check, Description, Result
from conjucheck.validation.claims.claim import ClaimKey
from conjucheck.validation.claims.factors import is_function
from conjucheck.validation.coverage import Requirement, finalise_result
from conjucheck.validation.formula_corrections import add_conditional_formulas
from conjucheck.validation.model_reference import find_model_reference
from conjucheck.validation.options import resolve_seed
from conjucheck.validation.result_builder import build_exact_result
from conjucheck.validation.variational.cubature import NoExactRuleError
from conjucheck.validation.variational.elbo import (
    KL_CHECK,
    build_divergence_check,
    check_elbo,
    compute_state_elbo,
)
from conjucheck.validation.variational.integration import Integrator
from conjucheck.validation.variational.sweeps import CoordinateAscent, State, Step, format_key
from conjucheck.validation.variational.updates import check_update

_MAX_SWEEP_COUNT = 500


@dataclass(frozen=True)
class _Trajectory:
    """The sweeps to test. `error` interrupted them, possibly because of an incorrect update."""

    sweeps: list[list[Step]]
    error: FormulaError | None = None


def check_variational(
    model: Any,
    updates: Mapping[ClaimKey, Any],
    *,
    initial: Mapping[ClaimKey, Any] | None = None,
    elbo: Callable[..., float] | None = None,
    seed: int | None = None,
    name: str = "variational",
) -> Result:
    """Check the updates and the ELBO of coordinate-ascent variational inference.

    The optimal factor satisfies log q_j = E[log p(theta, y)] + constant, where the expectation is
    under the other factors. In a conditionally conjugate model it is computed to rounding error.

    Parameters
    ----------
    model : pymc.Model, FunctionModel or NumPyroModel
        The model, with its observed data.
    updates : dict
        For each variable, or tuple of variables, a function that returns its updated factor. The
        function's arguments are named after variables, and receive their current factors: the
        objects in `initial`, and those that the updates returned.
    initial : dict, optional
        The initial distribution of each factor that is read before it is updated. A factor with
        no update stays fixed.
    elbo : callable, optional
        A function of the factors that returns E[log p(theta, y)] - E[log q(theta)].
    seed : int, optional
        The random seed. By default one is generated and stored in `result.provenance.seed`.
    name : str, default "variational"
        The name of the result.

    Returns
    -------
    Result
        The verdict, with an entry in `corrections` for each incorrect update and for an incorrect
        ELBO. If the log evidence is known, the check "KL divergence" has KL(q || p) as `measured`.
        The verdict is inconclusive if the optimal factors have no closed form.

    Raises
    ------
    InputError
        If the model, an update or an initial factor is invalid.

    Examples
    --------
    >>> import conjucheck as cc
    >>> import pymc as pm
    >>> with pm.Model() as model:
    ...     x = pm.Normal("x", 0, 1)
    ...     y = pm.Normal("y", x, 1)
    >>> updates = {
    ...     "x": lambda y: cc.Normal(mean=y.mean / 2, sd=0.5**0.5),
    ...     "y": lambda x: cc.Normal(mean=x.mean, sd=1),
    ... }
    >>> cc.check_variational(model, updates, initial={"y": cc.Normal(mean=3, sd=1)}).verdict
    'pass'
    """
    seed = resolve_seed(seed)
    rng = create_generator(seed, Stream.IDENTITY)
    backend = convert_model(model)
    if elbo is not None and not is_function(elbo):
        raise InputError(f"`elbo` must be a function of the factors; got {elbo!r:.60}.")
    elbo_function = elbo and bind_function(elbo, backend.free_names, "`elbo`")
    ascent = CoordinateAscent(backend, updates, {} if initial is None else initial)
    backend.density.require_finite_points(rng)
    trajectory = _generate_trajectory(ascent, rng)
    steps = [step for sweep in trajectory.sweeps for step in sweep]
    states = [[factor.claim for factor in step.updated_state.values()] for step in steps]
    integrator = Integrator(backend.density, states, rng)

    outcomes = {
        key: check_update(integrator, [step for step in steps if step.key == key])
        for key in ascent.updates
    }
    identities = [outcome.identity for outcome in outcomes.values()]
    checks = [outcomes[key].identity.to_check(f"update of {format_key(key)}") for key in outcomes]
    diagnoses = [diagnosis for outcome in outcomes.values() for diagnosis in outcome.diagnoses]
    is_numerical = any(outcome.uses_quadrature for outcome in outcomes.values())
    if trajectory.error is not None and not diagnoses:
        raise trajectory.error
    subject = f"The updates of {'; '.join(map(format_key, outcomes))}"
    if elbo_function:
        elbo_outcome = check_elbo(
            integrator,
            elbo_function,
            _get_final_states(trajectory),
            steps[0].updated_state,
            max(identity.instability_bound for identity in identities),
        )
        checks.append(elbo_outcome.check)
        diagnoses += [elbo_outcome.diagnosis] if elbo_outcome.diagnosis else []
        is_numerical |= elbo_outcome.uses_quadrature
        subject += ", and the ELBO,"
    requirements = [Requirement(f"The {check.name}", (check.name,)) for check in checks]
    fixed_names = [format_key(key) for key in ascent.initial_state if key not in outcomes]
    checks += [Check(f"update of {name}", "skipped", "None was given.") for name in fixed_names]
    summary = f"{subject} agree with the model, in {len(trajectory.sweeps)} sweeps."
    if fixed_names:
        summary += (
            f" No update was given for {'; '.join(fixed_names)}, so only the distribution in "
            "`initial` was used."
        )
    resolutions = [identity.resolution for identity in identities if identity.resolution]
    result = build_exact_result(
        name,
        seed,
        checks,
        summary,
        diagnoses,
        max(resolutions, key=lambda resolution: resolution.mean_sd, default=None),
    )
    if result.verdict == "inconclusive" and not any(i.is_precision_limited for i in identities):
        result = replace(result, advice=())
    if result.verdict == "pass":
        result = _add_divergence(result, backend, ascent, trajectory.sweeps[1], rng)
    description = Description(model=backend.describe_variables(), algorithm="variational")
    result = replace(_add_formulas(result, backend), description=description)
    return finalise_result(result, "numerical" if is_numerical else "exact", requirements)


def _add_formulas(result: Result, model: Model) -> Result:
    """Restate each correction through its full conditional, if that can be derived."""
    result = add_conditional_formulas(result, model)
    if not any(correction.symbolic for correction in result.corrections):
        return result
    corrections = tuple(
        replace(correction, symbolic=correction.symbolic and f"exp E[log {correction.symbolic}]")
        for correction in result.corrections
    )
    note = (
        "The optimal factor has the expected natural parameters of that full conditional, under "
        "the other factors."
    )
    return replace(result, corrections=corrections, message=f"{result.message} {note}")


def _generate_trajectory(ascent: CoordinateAscent, rng: np.random.Generator) -> _Trajectory:
    """Return two sweeps from the initial state, and the second sweep from a perturbed one.

    A symmetric initial state stays symmetric, which hides the terms that distinguish components.
    """
    sweeps = [ascent.run_first_sweep()]
    try:
        sweeps.append(list(ascent.run_sweep(_get_final_state(sweeps[0]), "in the second sweep")))
    except FormulaError as error:
        return _Trajectory(sweeps, error)
    # The updates need not be defined at a state that they did not produce.
    with suppress(ValueError):
        location = "in the second sweep from a perturbed initial state"
        *_, last_step = ascent.run_sweep(ascent.perturb_initial_state(rng), "")
        sweeps.append(list(ascent.run_sweep(last_step.updated_state, location)))
    return _Trajectory(sweeps)


def _get_final_state(sweep: list[Step]) -> State:
    return {**sweep[-1].state, **{step.key: step.factor for step in sweep}}


def _get_final_states(trajectory: _Trajectory) -> dict[str, State]:
    return {
        sweep[0].location.replace("in the", "after the"): _get_final_state(sweep)
        for sweep in trajectory.sweeps
    }


def _add_divergence(
    result: Result,
    model: Model,
    ascent: CoordinateAscent,
    sweep: list[Step],
    rng: np.random.Generator,
) -> Result:
    """Add the KL divergence to the posterior at the fixed point of the updates, if it is known."""
    reference = find_model_reference(model, rng)
    log_evidence = reference.log_evidence
    check = Check(KL_CHECK, "skipped", "The log evidence of the model is unknown.")
    if log_evidence is not None:
        try:
            state, location = _run_to_convergence(ascent, _get_final_state(sweep))
            integrator = Integrator(model.density, [[f.claim for f in state.values()]], rng)
            elbo, error_bound = compute_state_elbo(integrator, state), reference.log_evidence_error
            check = build_divergence_check(elbo, log_evidence, error_bound or 0.0, location)
        except (NoExactRuleError, FormulaError) as error:
            check = Check(KL_CHECK, "skipped", f"The ELBO at convergence is unknown: {error}.")
    message = f"{result.message}\n\n{check.detail}" if check.status == "pass" else result.message
    return replace(
        result, message=message, checks=(*result.checks, check), log_evidence=log_evidence
    )


def _run_to_convergence(ascent: CoordinateAscent, state: State) -> tuple[State, str]:
    """Stop when the log density of every factor at fixed points no longer changes."""
    rng = np.random.default_rng(0)
    points = {key: factor.claim.sample_interior(4, rng) for key, factor in state.items()}
    previous_values = np.full((len(points), 4), np.nan)
    for _ in range(_MAX_SWEEP_COUNT):
        state = _get_final_state(list(ascent.run_sweep(state, "")))
        values = np.array([state[key].claim.logpdf(points[key]) for key in points])
        if np.allclose(values, previous_values, rtol=1e-9, atol=1e-9):
            return state, "at convergence"
        previous_values = values
    return state, f"after {_MAX_SWEEP_COUNT} further sweeps, which did not converge"
