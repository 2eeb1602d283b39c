"""The choice of method for a step: exact for each update that can be replayed, else statistical."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from conjucheck.backends.density import Density
from conjucheck.result import Check, Correction, Resolution
from conjucheck.validation.kernels.diagnosis import UpdateDiagnosis, diagnose_update
from conjucheck.validation.kernels.exact import ExactCheck, ExactOutcome
from conjucheck.validation.kernels.findings import UpdateKind
from conjucheck.validation.kernels.flux_statistics import Chart
from conjucheck.validation.kernels.layout import StateLayout, Target
from conjucheck.validation.kernels.pilot import InvalidStep, Pilot
from conjucheck.validation.kernels.statistical import (
    ExactSampler,
    StatisticalCheck,
    StatisticalOutcome,
)
from conjucheck.validation.kernels.transition import Transition


@dataclass(frozen=True)
class InspectionOptions:
    sweep_count: int
    false_alarm: float
    detect: Resolution | None = None
    has_single_precision_data: bool = False
    # These are called only if the statistical test is needed, which requires a chart.
    create_chart: Callable[[], Chart] | None = None
    find_exact_sampler: Callable[[], ExactSampler | None] = lambda: None


@dataclass
class Inspection:
    """`checks` has the status and the detail for each variable."""

    checks: dict[str, Check] = field(default_factory=dict)
    diagnoses: list[UpdateDiagnosis] = field(default_factory=list)
    exact_resolution: Resolution | None = None
    statistical_outcome: StatisticalOutcome | None = None


def inspect_step(
    transition: Transition,
    density: Density,
    pilot: Pilot,
    is_required: np.ndarray,
    options: InspectionOptions,
    rng: np.random.Generator,
) -> Inspection:
    """Check the updates of the entries in the mask `is_required`."""
    layout, inspection = transition.layout, Inspection()
    target, names = layout.create_target(density), layout.get_names(is_required)
    exact = ExactOutcome(np.zeros(layout.size, int))
    if pilot.has_hidden_state:
        exact.reasons = dict.fromkeys(names, "the step reads items that it adds to the state")
    elif not pilot.is_reproducible:
        exact.reasons = dict.fromkeys(names, "the step has randomness that cannot be seeded")
    else:
        exact = ExactCheck(
            transition, target, pilot.states, is_required, rng, options.has_single_precision_data
        ).check_sweeps(options.sweep_count)
    transition.update_order = list(dict.fromkeys([*exact.order, *layout.names]))
    is_frozen = is_required & ~pilot.has_moved & (exact.test_counts == 0)
    for name in layout.get_names(layout.is_discrete):
        # One discrete entry may rarely change, which the statistical test allows for.
        is_frozen[layout.entries[name]] &= not pilot.has_moved[layout.entries[name]].any()

    def add_check(name: str, status: str, detail: str, *numbers: float) -> None:
        inspection.checks[name] = Check(name, status, detail, *numbers)  # type: ignore[arg-type]

    def add_failure(diagnosis: UpdateDiagnosis) -> None:
        inspection.diagnoses.append(diagnosis)
        add_check(diagnosis.correction.variable, "fail", diagnosis.detail)

    for name in names:
        if name in exact.errors:
            add_failure(diagnose_update(name, exact.errors[name], density, rng))
        elif (entries := layout.entries[name][is_frozen[layout.entries[name]]]).size:
            detail = (
                f"The step never changes {layout.format_entries(entries)}, so it is not sampled."
            )
            add_check(name, "inconclusive", detail)
        elif name not in exact.reasons:
            add_check(name, "pass", *_summarise_findings(exact, name))
    tolerances = [c.tolerance for c in inspection.checks.values() if c.tolerance is not None]
    if tolerances:
        inspection.exact_resolution = Resolution(2 * max(tolerances), 200 * max(tolerances))
    suspect_names = [name for name in names if name not in inspection.checks]
    invalid_step = next((s for s in pilot.invalid_steps if not _is_rounded(s)), None)
    can_test = not inspection.diagnoses and not is_frozen.any() and invalid_step is None
    if suspect_names and can_test and options.create_chart is not None:
        sampler = None if pilot.has_hidden_state else options.find_exact_sampler()
        chart = options.create_chart()
        test = StatisticalCheck(
            transition, target, chart, pilot.final_states, is_required, sampler, rng
        )
        outcome = test.run_test(options.false_alarm, options.detect, suspect_names)
        inspection.statistical_outcome, invalid_step = outcome, outcome.invalid_step
        for name in outcome.wrong_names:
            claimed = "a move that does not leave the posterior invariant"
            correction = Correction(name, claimed, None, (), exact.locations.get(name))
            detail = f"No exact method applies to it, because {exact.reasons[name]}."
            add_failure(UpdateDiagnosis(correction, detail))
    if invalid_step and not inspection.diagnoses and not _is_rounded(invalid_step):
        inspection.statistical_outcome = None
        add_failure(_diagnose_invalid_step(invalid_step, transition, target, exact))
    statistical_outcome = inspection.statistical_outcome
    for name in suspect_names:
        if name not in inspection.checks:
            is_passing = statistical_outcome is not None and statistical_outcome.verdict == "pass"
            detail = f"No exact method applies, because {exact.reasons[name]}."
            detail += " The statistical test covers it." * is_passing
            add_check(name, "pass" if is_passing else "skipped", detail)
    inspection.checks = {
        name: inspection.checks[name] for name in layout.names if name in inspection.checks
    }
    return inspection


def _summarise_findings(exact: ExactOutcome, name: str) -> tuple[str, float, float]:
    findings = exact.verified_findings[name]
    kinds = [kind for kind in UpdateKind if any(finding.kind is kind for finding in findings)]
    if UpdateKind.COLLAPSED in kinds and UpdateKind.CONDITIONAL in kinds:
        kinds.remove(UpdateKind.CONDITIONAL)  # they coincide where the variables are independent
    deviation = float(max(finding.deviation for finding in findings))
    tolerance = float(max(finding.tolerance for finding in findings))
    detail = (
        f"It is {', or '.join(kind.value for kind in kinds)}, to {deviation:.1e} in the log "
        f"density (tolerance {tolerance:.1e})."
    )
    return detail, deviation, tolerance


def _is_rounded(step: InvalidStep) -> bool:
    """Return whether a value has underflowed or overflowed, which a correct draw can do."""
    values = step.output[step.output != step.start]
    is_edge = (np.abs(values) < 1e-150) | (np.abs(values) > 1e150) | (np.abs(values) == 1)
    return bool((is_edge & (step.start[step.output != step.start] % 1 != 0)).any())


def _diagnose_invalid_step(
    step: InvalidStep, transition: Transition, target: Target, exact: ExactOutcome
) -> UpdateDiagnosis:
    """Blame the first variable, in the order of the updates, that makes the state invalid."""
    layout: StateLayout = transition.layout
    states = np.tile(step.start, (len(layout.names), 1))
    for index, name in enumerate(transition.update_order):
        states[index:, layout.entries[name]] = step.output[layout.entries[name]]
    name = transition.update_order[int(np.isfinite(target(states)[0]).argmin())]
    seed_clause = "" if step.seed is None else f" with the seed {step.seed}"
    detail = (
        f"From the state {layout.format_state(step.start)}{seed_clause}, the step returns "
        f"{layout.format_state(step.output)}."
    )
    claimed = "a move to a value at which the model's log density is not finite"
    return UpdateDiagnosis(Correction(name, claimed, None, (), exact.locations.get(name)), detail)
