"""`derive`: a conjugate model's posterior in symbols, from the graph of its log density."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import sympy

from conjucheck.analytic.distributions import MultivariateNormal
from conjucheck.backends.conversion import convert_model
from conjucheck.backends.expression_graph import complete_values, read_expression_graph
from conjucheck.backends.protocol import Model
from conjucheck.errors import InputError, format_unknown_variable
from conjucheck.symbolic import steps as layout
from conjucheck.symbolic.confirmation import Confirmation, confirm_solutions
from conjucheck.symbolic.elimination import Cause, Eliminator, NoClosedFormError
from conjucheck.symbolic.formulas import ArrayFormula, Solution, substitute_definitions
from conjucheck.symbolic.log_joint import LogJoint
from conjucheck.symbolic.matrices import invert_matrix
from conjucheck.symbolic.posterior import build_posterior, create_evaluator
from conjucheck.symbolic.printing import format_text
from conjucheck.symbolic.steps import Step
from conjucheck.validation.formula_claims import FamilyParameters

_GENERATED_INPUT_COUNT = 2


@dataclass(frozen=True, repr=False, eq=False)
class Derivation:
    """A posterior or a full conditional in symbols. It is false if there is no closed form.

    Attributes
    ----------
    parameters : dict
        For each variable, a SymPy expression for each parameter of its distribution.
    families : dict
        The distribution class of each variable.
    log_evidence : sympy.Expr or None
        The log marginal likelihood, if the prior is proper and the formula was confirmed.
    conditionals : dict
        If there is no closed form, the `Derivation` of each full conditional that has one.
    message : str
        How the formulas were confirmed, or why there are none.
    steps : tuple
        The steps, each with a `title` and `lines`.
    """

    log_joint: LogJoint
    solution: Solution | None
    message: str
    variable: str | None = None
    conditionals: Mapping[str, Derivation] = field(default_factory=dict)

    def __bool__(self) -> bool:
        return self.solution is not None

    @cached_property
    def parameters(self) -> dict[str, dict[str, sympy.Expr]]:
        parameters: dict[str, dict[str, sympy.Expr]] = {}
        for factor in reversed(self.solution.factors) if self.solution else ():
            formulas = parameters[factor.name] = FamilyParameters(
                (name, self._expand_definitions(formula.expression))
                for name, formula in factor.parameters.items()
            )
            formulas.distribution_type = factor.distribution_type
            if factor.distribution_type is MultivariateNormal:
                formulas["precision"] = invert_matrix(formulas["cov"])
        return parameters

    @property
    def families(self) -> dict[str, type]:
        factors = reversed(self.solution.factors) if self.solution else ()
        return {factor.name: factor.distribution_type for factor in factors}

    @cached_property
    def log_evidence(self) -> sympy.Expr | None:
        if self.solution is None or self.solution.log_evidence is None:
            return None
        return self._expand_definitions(self.solution.log_evidence)

    def _expand_definitions(self, expression: sympy.Expr) -> sympy.Expr:
        return substitute_definitions(expression, self._require_solution().definitions)

    def _require_solution(self) -> Solution:
        if self.solution is None:
            raise InputError(f"There is no formula to evaluate. {self.message}")
        return self.solution

    def evaluate(self, /, **values: Any) -> dict[str, Any]:
        """Return the posterior, in the form that `check` takes.

        Parameters
        ----------
        **values : array_like
            Values of hyperparameters and data, of any length; the others keep the model's values.
            A factor is a function of those parent variables that have no value here.
        """
        solution, arrays = self._require_solution(), self._convert_values(values)
        evaluator = create_evaluator(self.log_joint, solution, arrays)
        return build_posterior(self.log_joint, solution, evaluator, arrays)

    def evaluate_log_evidence(self, /, **values: Any) -> float:
        """Return the log evidence at `values`, which are as for `evaluate`."""
        solution = self._require_solution()
        if solution.log_evidence is None:
            raise InputError("The derivation has no formula for the log evidence.")
        evaluator = create_evaluator(self.log_joint, solution, self._convert_values(values))
        return float(evaluator.evaluate_formula(ArrayFormula(solution.log_evidence)))

    def _convert_values(self, values: Mapping[str, Any]) -> dict[str, np.ndarray]:
        graph = self.log_joint.graph
        entries = {name: entry for entry in graph.inputs for name in (entry.name, *entry.aliases)}
        arrays = {}
        for keyword, value in values.items():
            if keyword not in entries and keyword not in graph.variables:
                clause = format_unknown_variable(keyword, [*entries, *graph.variables])
                raise InputError(f"`evaluate` got {keyword!r}, {clause}")
            name = entries[keyword].name if keyword in entries else keyword
            axes = entries[keyword].axes if keyword in entries else graph.variables[keyword]
            try:
                array = np.asarray(value, float)
            except TypeError, ValueError:
                raise InputError(f"{keyword!r} must be numeric; got {value!r:.60}.") from None
            if array.ndim != len(axes):
                raise InputError(
                    f"{keyword!r} must have {len(axes)} dimensions, as in the model; "
                    f"got shape {array.shape}."
                )
            bound = entries[keyword].index_bound if keyword in entries else None
            if bound is not None and not np.isin(array, np.arange(bound)).all():
                raise InputError(f"{keyword!r} must have integers from 0 to {bound - 1}.")
            arrays[name] = array
        inputs = {name: array for name, array in arrays.items() if name not in graph.variables}
        return arrays | complete_values(graph.inputs, inputs)

    @cached_property
    def steps(self) -> tuple[Step, ...]:
        if self.solution is None:
            return self._summary
        solution = self.solution
        steps = [layout.build_log_joint_step(solution.log_terms)]
        steps += layout.generate_factor_steps(solution)
        if solution.log_evidence is not None:
            steps.append(layout.build_evidence_step(solution.log_evidence))
        expressions = [*solution.log_terms.values(), solution.log_evidence or sympy.S.Zero]
        names = layout.get_solution_names(solution).union(
            *map(layout.get_visible_names, expressions)
        )
        return (*steps, self._summary[0], *self._build_legend(names), Step(self.message, ()))

    @cached_property
    def _summary(self) -> tuple[Step, ...]:
        if self.solution is not None:
            title = f"The full conditional of {self.variable}" if self.variable else "The posterior"
            result = Step(title, layout.build_result_lines(self.solution))
            return result, *self._build_legend(layout.get_solution_names(self.solution))
        solutions = [entry.solution for entry in self.conditionals.values() if entry.solution]
        return (
            Step(self.message, ()),
            *(entry._summary[0] for entry in self.conditionals.values()),
            *self._build_legend(frozenset().union(*map(layout.get_solution_names, solutions))),
        )

    def _build_legend(self, names: frozenset[str]) -> list[Step]:
        clauses = layout.describe_generated_names(self.log_joint, names)
        return [Step(f"Here {'; '.join(clauses)}.", ())] if clauses else []

    def to_text(self, *, steps: bool = True) -> str:
        """Return the derivation as plain text; only its result if `steps` is false."""
        return layout.render_text(self.steps if steps else self._summary)

    def to_latex(self, *, steps: bool = True) -> str:
        """Return an `aligned` environment; only the result if `steps` is false."""
        return layout.render_latex(self.steps if steps else self._summary)

    def __repr__(self) -> str:
        return self.to_text()

    def _repr_latex_(self) -> str:
        return f"$${self.to_latex()}$$"

    def _repr_html_(self) -> str:
        return layout.render_html(self.steps)


def derive(model: Any, variable: str | None = None) -> Derivation:
    """Derive a conjugate model's posterior, or one variable's full conditional, in symbols.

    The terms of the log joint are collected by sufficient statistic, which identifies an
    exponential family. The density identity confirms the result at the model's own inputs, and at
    generated hyperparameters, data and sizes.

    Parameters
    ----------
    model : pymc.Model
        The model. Symbols have the names of its `pm.Data` and observed variables, and literal
        hyperparameters get generated names.
    variable : str, optional
        The free variable whose full conditional to derive. The default is the joint posterior.

    Returns
    -------
    Derivation
        The formulas, with `parameters`, `log_evidence`, `evaluate`, `to_text` and `to_latex`. If
        there is no closed form, it is false, `message` names the term that breaks conjugacy, and
        `conditionals` has the full conditionals that exist.

    Raises
    ------
    InputError
        If `model` is not a valid PyMC model, or `variable` is not one of its free variables.

    Examples
    --------
    >>> import conjucheck as cc
    >>> import pymc as pm
    >>> with pm.Model() as model:
    ...     rate = pm.Gamma("rate", alpha=pm.Data("a", 2.0), beta=pm.Data("b", 1.0))
    ...     wait = pm.Exponential("wait", lam=rate, observed=[0.5, 1.5, 2.0])
    >>> derivation = cc.derive(model)
    >>> derivation.parameters["rate"]["shape"]
    a + n
    >>> print(derivation.evaluate(a=3.0, wait=[1.0, 4.0])["rate"])
    Gamma(shape 5, rate 6)
    """
    backend = convert_model(model)
    if variable is not None and (
        not isinstance(variable, str) or variable not in backend.free_names
    ):
        raise InputError(
            f"`variable` must name a free variable; got {variable!r:.60}, "
            f"{format_unknown_variable(variable, backend.free_names)}"
        )
    derivation = derive_formulas(backend, variable)
    if derivation or variable is not None or len(backend.free_names) == 1:
        return derivation
    return _add_conditionals(backend, derivation)


def derive_formulas(
    model: Model, variable: str | None, generated_count: int = _GENERATED_INPUT_COUNT
) -> Derivation:
    """Return the posterior or the full conditional, without a search for other conditionals."""
    derivation = _derive_from_graph(model, variable, generated_count, name_literals=True)
    log_joint = derivation.log_joint
    if derivation or log_joint.unsupported or not log_joint.graph.has_scalar_literals:
        return derivation
    # Conjugacy can depend on the values of literals, such as a Weibull shape and its reciprocal.
    numeric = _derive_from_graph(model, variable, generated_count, name_literals=False)
    return numeric or derivation


def _derive_from_graph(
    model: Model, variable: str | None, generated_count: int, *, name_literals: bool
) -> Derivation:
    log_joint = LogJoint(read_expression_graph(model, name_literals=name_literals))
    eliminator = Eliminator(log_joint, model.density.discrete_names)
    try:
        solution = (
            eliminator.derive_posterior()
            if variable is None
            else eliminator.derive_conditional(variable)
        )
    except NoClosedFormError as error:
        return Derivation(log_joint, None, _explain_failure(error), variable)
    confirmation = Confirmation(solution, is_conditional=variable is not None)
    confirm_solutions(model, log_joint, [confirmation], generated_count)
    return _build_derivation(log_joint, confirmation, variable)


def _build_derivation(
    log_joint: LogJoint, confirmation: Confirmation, variable: str | None
) -> Derivation:
    solution, count = confirmation.solution, confirmation.generated_count
    if not confirmation.is_confirmed:
        families = ", ".join(f"{f.name} ~ {f.distribution_type.__name__}" for f in solution.factors)
        reason = confirmation.failure or "It could not be tested at generated inputs."
        message = f"No closed form was confirmed. The candidate was {families}. {reason}"
        return Derivation(log_joint, None, message, variable)
    if not confirmation.is_evidence_confirmed:
        solution = replace(solution, log_evidence=None)
    message = (
        f"The density identity confirms this at {count} set{'s' * (count > 1)} of generated inputs."
    )
    return Derivation(log_joint, solution, message, variable)


def _add_conditionals(model: Model, failure: Derivation) -> Derivation:
    log_joint, confirmations, errors = failure.log_joint, {}, []
    for name in model.free_names:
        try:
            solution = Eliminator(log_joint, model.density.discrete_names).derive_conditional(name)
        except NoClosedFormError as error:
            errors.append(error)
            continue
        confirmations[name] = Confirmation(solution, is_conditional=True)
    confirm_solutions(model, log_joint, list(confirmations.values()), _GENERATED_INPUT_COUNT)
    conditionals = {
        name: _build_derivation(log_joint, confirmation, name)
        for name, confirmation in confirmations.items()
        if confirmation.is_confirmed
    }
    summary = (
        f"These variables have a closed-form full conditional: {', '.join(conditionals)}."
        if conditionals
        else "No variable has a closed-form full conditional."
    )
    # A term of the model itself is a clearer cause than one that an integral produced.
    cause = _explain_failure(errors[0]) if errors else failure.message
    return replace(failure, message=f"{cause} {summary}", conditionals=conditionals)


def _explain_failure(error: NoClosedFormError) -> str:
    name, source = error.variable, error.source
    if error.cause is Cause.UNSUPPORTED:
        return (
            f"No closed form was derived: the log density of {source} uses "
            f"{error.reason}, which has no symbolic form here."
        )
    eliminated_names = ", ".join(factor.name for factor in error.eliminated)
    prefix = "No closed form was found: "
    prefix += f"with {eliminated_names} integrated out, " if eliminated_names else ""
    if error.cause is Cause.SUPPORT:
        return f"{prefix}no supported family has the support and the statistics of {name}."
    definitions = {k: v for factor in error.eliminated for k, v in factor.definitions.items()}
    term = format_text(substitute_definitions(error.term, definitions))
    origin = (
        "that integral"
        if source in eliminated_names.split(", ")
        else f"the log density of {source}"
    )
    return f"{prefix}the term {term}, from {origin}, breaks conjugacy in {name}."
