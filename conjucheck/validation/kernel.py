"""`check_kernel`: one transition of an MCMC sampler, as written, against its model."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from conjucheck.backends.conversion import convert_model
from conjucheck.backends.density import JointDensity
from conjucheck.backends.protocol import Model
from conjucheck.draws import Draws
from conjucheck.errors import InputError
from conjucheck.random_streams import Stream, create_generator
from conjucheck.result import Description, Result
from conjucheck.validation.coverage import Requirement, finalise_result
from conjucheck.validation.formula_corrections import add_conditional_formulas
from conjucheck.validation.kernels.flux_statistics import Chart
from conjucheck.validation.kernels.inspection import Inspection, InspectionOptions, inspect_step
from conjucheck.validation.kernels.layout import StateLayout
from conjucheck.validation.kernels.pilot import run_pilot
from conjucheck.validation.kernels.statistical import ExactSampler
from conjucheck.validation.kernels.transition import Step, Transition, isolate_global_state
from conjucheck.validation.model_reference import ModelReference, find_model_reference
from conjucheck.validation.options import (
    CONFIRMED_FALSE_ALARM,
    ComparisonOptions,
    DetectOption,
    parse_comparison_options,
    validate_integer,
)
from conjucheck.validation.result_builder import build_provenance, format_resolution

MAX_STATE_SIZE = 5000
_START_COUNT, _PROBE_COUNT = 4, 32
_STATISTICAL_CHECK = "statistical test"


def check_kernel(
    model: Any,
    step: Step,
    *,
    initial: Mapping[str, Any] | None = None,
    sweeps: int = 4,
    false_alarm: float | None = None,
    detect: DetectOption = None,
    seed: int | None = None,
    name: str = "kernel",
) -> Result:
    """Check that one transition of a sampler leaves the posterior invariant.

    The step's calls to `rng` are recorded and replayed. Gibbs draws are then tested exactly with
    the density identity, and Metropolis-Hastings moves with detailed balance. If any update cannot
    be replayed, the step is also tested statistically.

    Parameters
    ----------
    model : pymc.Model, FunctionModel or NumPyroModel
        The model, with its observed data.
    step : callable
        `step(state, rng)` takes a dict with a value for each free variable of the model, and a
        `numpy.random.Generator`. It returns the new state, and may modify `state` in place.
    initial : dict, optional
        Start values for any of the variables, and any other items that `step` reads from `state`.
        By default the chains start at dispersed points.
    sweeps : int, default 4
        The number of states from which each update is tested exactly. A large model uses two.
    false_alarm : float, optional
        The probability that the statistical test fails a correct step. The default is 1e-6.
    detect : float or (float, float), optional
        The resolution that a pass requires, as a fraction or a pair (mean, sd).
    seed : int, optional
        The random seed. By default one is generated and stored in `result.provenance.seed`.
    name : str, default "kernel"
        The name of the result.

    Returns
    -------
    Result
        The verdict, with an entry in `corrections` for each variable whose update is wrong.
        `method` is "exact" or "statistical".

    Raises
    ------
    InputError
        If an argument is invalid, or if `step` raises. The message then gives the state and the
        seed that reproduce the exception.

    Examples
    --------
    >>> import conjucheck as cc
    >>> model = cc.FunctionModel(
    ...     lambda x, y: -(x**2) / 2 - (y - x) ** 2 / 2, initial_point={"x": 0.0, "y": 0.0}
    ... )
    >>> def step(state, rng):
    ...     x = rng.normal(state["y"] / 2, 0.5)  # a variance where NumPy expects an sd
    ...     return {"x": x, "y": rng.normal(x, 1)}
    >>> result = cc.check_kernel(model, step, seed=1)
    >>> result.verdict, result.method, [item.variable for item in result.corrections]
    ('fail', 'exact', ['x'])
    """
    options = parse_comparison_options(seed, false_alarm=false_alarm, detect=detect)
    sweeps = validate_integer("sweeps", sweeps, 1)
    if not callable(step):
        raise InputError(f"`step` must be a function of (state, rng); got {type(step).__name__}.")
    if not isinstance(initial, Mapping | None):
        raise InputError(f"`initial` must be a dict; got {type(initial).__name__}.")
    return check_model_kernel(convert_model(model), step, initial or {}, sweeps, options, name)


def check_model_kernel(
    model: Model,
    step: Step,
    initial: Mapping[str, Any],
    sweep_count: int,
    options: ComparisonOptions,
    name: str,
) -> Result:
    """Run `check_kernel` on a converted model and validated options."""
    rng, density = create_generator(options.seed, Stream.IDENTITY), model.density
    layout, starts = _generate_starts(density, initial, rng)
    extras = {key: value for key, value in initial.items() if key not in layout.shapes}
    transition = Transition(step, layout, extras)
    inspection_options = InspectionOptions(
        sweep_count,
        options.false_alarm or CONFIRMED_FALSE_ALARM,
        options.detect,
        density.has_single_precision_data,
        partial(Chart, density, layout),
        partial(_find_exact_sampler, model, layout, rng),
    )
    with isolate_global_state(rng):
        is_required = np.ones(layout.size, dtype=bool)
        pilot = run_pilot(transition, layout.create_target(density), starts, is_required, rng)
        inspection = inspect_step(transition, density, pilot, is_required, inspection_options, rng)
    result = replace(
        _build_result(name, inspection, inspection_options.false_alarm),
        description=Description(model=model.describe_variables(), algorithm="kernel"),
        provenance=build_provenance(options.seed),
    )
    if any(item.implied for item in result.corrections):
        result = add_conditional_formulas(result, model)
    check_names = [f"update of {variable}" for variable in layout.names]
    return finalise_result(
        result,
        "exact" if inspection.statistical_outcome is None else "statistical",
        [Requirement(f"The {check_name}", (check_name,)) for check_name in check_names],
        options.detect,
    )


def _generate_starts(
    density: JointDensity, initial: Mapping[str, Any], rng: np.random.Generator
) -> tuple[StateLayout, np.ndarray]:
    """Return the layout, and the most probable of some dispersed states."""
    if (size := sum(map(np.prod, density.shapes.values()))) > MAX_STATE_SIZE:
        raise InputError(
            f"The state has {size:,.0f} entries; `check_kernel` accepts at most "
            f"{MAX_STATE_SIZE:,}. Check the sampler on a smaller data set."
        )
    probes = density.generate_probe_points(_PROBE_COUNT, rng)
    layout = StateLayout(probes, density.discrete_names)
    # The first probe is the initial point, whose symmetry could hide an error.
    states = np.roll(layout.flatten_points(probes), -1, axis=0)
    given_values = {key: value for key, value in initial.items() if key in layout.shapes}
    for index, state in enumerate(states):
        states[index] = layout.flatten_state(
            layout.create_state(state) | given_values, "`initial` has"
        )
    log_densities = layout.create_target(density)(states)[0]
    if not np.isfinite(log_densities).any():
        if given_values:
            raise InputError("The model's log density is not finite at `initial`.")
        raise density.build_non_finite_error()
    indices = np.flatnonzero(np.isfinite(log_densities))
    indices = indices[np.argsort(-log_densities[indices])][: 2 * _START_COUNT]
    return layout, states[np.resize(rng.permutation(indices), _START_COUNT)]


class _ReferenceSampler:
    """Exact posterior draws, from a closed form or from quadrature."""

    def __init__(self, reference: ModelReference, layout: StateLayout) -> None:
        self._reference, self._layout = reference, layout

    def sample_states(self, count: int, rng: np.random.Generator) -> np.ndarray:
        return self._layout.flatten_points(self._reference.sample(count, rng))

    def revise_posterior(self, states: np.ndarray, rng: np.random.Generator) -> bool:
        points = self._layout.create_points(states)
        self._reference.evaluate_draws(Draws({name: x[None] for name, x in points.items()}), rng)
        return self._reference.distribution is not None


def _find_exact_sampler(
    model: Model, layout: StateLayout, rng: np.random.Generator
) -> ExactSampler | None:
    reference = find_model_reference(model, rng, include_deterministics=False)
    return None if reference.distribution is None else _ReferenceSampler(reference, layout)


def _build_result(name: str, inspection: Inspection, false_alarm: float) -> Result:
    checks = [replace(check, name=f"update of {key}") for key, check in inspection.checks.items()]
    outcome = inspection.statistical_outcome
    result = Result(name, "pass", None, "", checks=tuple(checks))
    if outcome is not None:
        result = replace(
            result, checks=(*checks, outcome.to_check(_STATISTICAL_CHECK)), false_alarm=false_alarm
        )
    if inspection.diagnoses or (outcome and outcome.verdict == "fail"):
        paragraphs = ["The step does not leave the posterior invariant."]
        paragraphs += [result.checks[-1].detail] if outcome else []
        paragraphs += [diagnosis.format_paragraph() for diagnosis in inspection.diagnoses]
        return replace(
            result,
            verdict="fail",
            blame="sampler",
            message="\n\n".join(paragraphs),
            corrections=tuple(diagnosis.correction for diagnosis in inspection.diagnoses),
        )
    if details := [check.detail for check in result.checks if check.status == "inconclusive"]:
        message = " ".join(["The step can be neither confirmed nor refuted.", *details])
        return replace(result, verdict="inconclusive", message=message)
    exact_names = [key for key, check in inspection.checks.items() if check.tolerance is not None]
    sentences, resolution = [], inspection.exact_resolution
    if exact_names and resolution:
        sentences.append(
            f"The updates of {', '.join(exact_names)} agree with the model exactly: an error of "
            f"{format_resolution(resolution)} in one of them would have been detected."
        )
    if outcome is not None and (resolution := outcome.resolution):
        other_names = [key for key in inspection.checks if key not in exact_names]
        sentences.append(
            f"The updates of {', '.join(other_names)} were tested statistically. "
            f"{result.checks[-1].detail} An error of {format_resolution(resolution)} would have "
            "been detected."
        )
    return replace(
        result,
        message=" ".join(sentences),
        resolution=resolution,
        identity_resolution=inspection.exact_resolution,
    )
