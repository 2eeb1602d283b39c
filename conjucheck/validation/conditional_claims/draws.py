"""The test of a conditional that draws, as a step that changes only its own variable."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial, reduce
from typing import Any

import numpy as np

from conjucheck.backends.density import Points
from conjucheck.backends.points import concatenate_points
from conjucheck.errors import InputError
from conjucheck.validation.conditional_claims.conditional import Conditional
from conjucheck.validation.kernels.exact import ExactCheck
from conjucheck.validation.kernels.findings import UnresolvedError, UpdateKind
from conjucheck.validation.kernels.flux_statistics import Chart
from conjucheck.validation.kernels.inspection import Inspection, InspectionOptions, inspect_step
from conjucheck.validation.kernels.layout import StateLayout
from conjucheck.validation.kernels.pilot import run_pilot
from conjucheck.validation.kernels.transition import StepError, Transition, isolate_global_state
from conjucheck.validation.options import CONFIRMED_FALSE_ALARM

_PROBE_COUNT, _MAX_START_COUNT, _COLLAPSED_SWEEP_COUNT = 8, 16, 3


def _create_transition(
    conditionals: Sequence[Conditional], states: Sequence[Points], rng: np.random.Generator
) -> tuple[Transition, np.ndarray, np.ndarray]:
    """Return the step that applies `conditionals` in order, its start states and its entries."""
    first, joint = conditionals[0], conditionals[0].model.density
    probes = joint.generate_probe_points(_PROBE_COUNT, rng, first.state_names)
    layout = StateLayout(probes, joint.discrete_names)

    def step(state: dict[str, Any], rng: np.random.Generator) -> dict[str, Any]:
        for conditional in conditionals:
            state = conditional.update_state(state, rng)
        return state

    starts = layout.flatten_points(concatenate_points(map(first.complete_state, states)))
    starts = starts[np.isfinite(layout.create_target(first.density)(starts)[0])]
    is_required = reduce(np.logical_or, (other.get_mask(layout) for other in conditionals))
    return Transition(step, layout, {}, f"The function for {first.label!r}"), starts, is_required


def check_draws(
    conditional: Conditional, states: Sequence[Points], sweep_count: int, rng: np.random.Generator
) -> Inspection:
    """Test the function as a step that holds the other variables fixed."""
    transition, starts, is_required = _create_transition([conditional], states, rng)
    joint, layout = conditional.model.density, transition.layout
    options = InspectionOptions(
        sweep_count,
        CONFIRMED_FALSE_ALARM,
        has_single_precision_data=joint.has_single_precision_data,
        create_chart=None if conditional.replaced_names else partial(Chart, joint, layout),
    )
    with isolate_global_state(rng):
        try:
            target = layout.create_target(conditional.density)
            pilot = run_pilot(transition, target, starts[:_MAX_START_COUNT], is_required, rng, 2)
        except StepError as error:
            if isinstance(error.__cause__, InputError):
                raise error.__cause__ from None
            raise
        # Statistical chains must share the values of the other variables.
        pilot = replace(pilot, final_states=pilot.final_states[1 % len(pilot.final_states) :][:1])
        return inspect_step(transition, conditional.density, pilot, is_required, options, rng)


def check_collapsed_draws(
    conditionals: Sequence[Conditional], states: Sequence[Points], rng: np.random.Generator
) -> float | None:
    """Return the tolerance with which the first draw is a marginal that the others complete."""
    transition, starts, is_required = _create_transition(conditionals, states, rng)
    target = transition.layout.create_target(conditionals[0].density)
    with isolate_global_state(rng):
        check = ExactCheck(transition, target, starts, is_required, rng)
        outcome = check.check_sweeps(_COLLAPSED_SWEEP_COUNT)
    if outcome.errors:
        return None
    for reason in outcome.reasons.values():
        raise UnresolvedError(reason)
    findings = [f for name in conditionals[0].shapes for f in outcome.verified_findings[name]]
    is_collapsed = any(finding.kind is UpdateKind.COLLAPSED for finding in findings)
    return max(finding.tolerance for finding in findings) if is_collapsed else None
