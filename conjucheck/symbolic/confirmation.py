"""The confirmation of derived formulas by the density identity, at several sets of inputs."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import sympy

from conjucheck.backends.density import Density
from conjucheck.backends.expression_graph import ModelInstance, complete_values, find_finite_points
from conjucheck.backends.points import count_points, select_points
from conjucheck.backends.protocol import Model
from conjucheck.errors import InputError, get_first_line
from conjucheck.symbolic.evaluation import Evaluator
from conjucheck.symbolic.formulas import ArrayFormula, Solution
from conjucheck.symbolic.log_joint import LogJoint
from conjucheck.symbolic.posterior import build_posterior, create_evaluator
from conjucheck.validation.claims.claim import parse_claim
from conjucheck.validation.identity.conditional_density import ConditionalDensity
from conjucheck.validation.identity.density_identity import (
    IdentityOutcome,
    NowhereFiniteError,
    check_identity,
)

_EVIDENCE_TOLERANCE = 1e-8
_EVALUATION_ERRORS = (InputError, NowhereFiniteError, np.linalg.LinAlgError, IndexError)


@dataclass
class Confirmation:
    """The outcome for one solution. `failure` is the first disagreement that was found."""

    solution: Solution
    is_conditional: bool
    generated_count: int = 0  # the number of generated inputs at which the identity passed
    is_evidence_confirmed: bool = True
    failure: str | None = None

    @property
    def is_confirmed(self) -> bool:
        return self.failure is None and self.generated_count > 0


def confirm_solutions(
    model: Model, log_joint: LogJoint, confirmations: Sequence[Confirmation], count: int
) -> None:
    """Update `confirmations` with tests at the model's inputs and at `count` generated ones."""
    rng, graph = np.random.default_rng(0), log_joint.graph
    original = ModelInstance(model, complete_values(graph.inputs, {}))
    for confirmation in confirmations:
        _test_instance(confirmation, original, log_joint, rng)
    if all(confirmation.failure for confirmation in confirmations):
        return
    for instance in graph.generate_instances(count, rng):
        for confirmation in confirmations:
            if not confirmation.failure:
                confirmation.generated_count += _test_instance(
                    confirmation, instance, log_joint, rng
                )


def _test_instance(
    confirmation: Confirmation,
    instance: ModelInstance,
    log_joint: LogJoint,
    rng: np.random.Generator,
) -> bool:
    """Record a failure, and return whether the identity passed."""
    solution, joint = confirmation.solution, instance.model.density
    names, values = [factor.name for factor in solution.factors], dict(instance.values)
    density: Density = joint
    try:
        if confirmation.is_conditional:
            points = find_finite_points(instance.model, rng)
            # The first point is the initial one, whose symmetry could hide an error.
            state = select_points(points, [min(2, count_points(points) - 1)])
            density = ConditionalDensity(joint, names, state)
            values |= {name: value[0] for name, value in state.items() if name not in names}
        evaluator = create_evaluator(log_joint, solution, values)
        posterior = build_posterior(log_joint, solution, evaluator, values)
        shapes = {name: joint.shapes[name] for name in names}
        claim = parse_claim(posterior, shapes, joint.discrete_names)  # type: ignore[arg-type]
        identity = check_identity(density, claim, rng, budget=0)
    except _EVALUATION_ERRORS as error:
        confirmation.failure = get_first_line(error)
        return False
    if identity.status == "fail":
        confirmation.failure = identity.detail
    elif identity.status == "pass" and solution.log_evidence is not None:
        confirmation.is_evidence_confirmed &= _test_evidence(
            solution.log_evidence, evaluator, identity
        )
    return identity.status == "pass"


def _test_evidence(evidence: sympy.Expr, evaluator: Evaluator, identity: IdentityOutcome) -> bool:
    assert identity.constant is not None
    try:
        value = float(evaluator.evaluate_formula(ArrayFormula(evidence)))
    except _EVALUATION_ERRORS:
        return False
    tolerance = _EVIDENCE_TOLERANCE * max(1, abs(identity.constant))
    tolerance += 10 * identity.constant_error + identity.instability_bound
    return abs(value - identity.constant) <= tolerance
