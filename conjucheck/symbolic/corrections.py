"""Corrections in symbols for a claim that failed."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np
import sympy

from conjucheck.backends.protocol import Model, Values
from conjucheck.result import Result
from conjucheck.symbolic import steps
from conjucheck.symbolic.algebra import raise_power
from conjucheck.symbolic.derivation import Derivation, derive_formulas
from conjucheck.symbolic.formulas import ArrayFormula, Factor, Solution
from conjucheck.symbolic.matrices import invert_matrix
from conjucheck.symbolic.posterior import create_evaluator
from conjucheck.symbolic.printing import format_text
from conjucheck.validation.formula_claims import DistributionFormula

# A longer formula is shown with the names of its intermediate results.
_MAX_EXPANDED_LENGTH = 120


def correct_posterior(
    result: Result, model: Model, formulas: Mapping[str, DistributionFormula], values: Values
) -> Result:
    """Add the derived posterior to `result`. `formulas` are the claims, which fail at `values`."""
    derivation = derive_formulas(model, None, generated_count=1)
    if derivation.solution is None:
        return result
    solution = _simplify_solution(derivation, derivation.solution)
    corrections = []
    for correction in result.corrections:
        factors = [f for f in solution.factors if f.name in correction.variable.split(", ")]
        text = _format_factors(factors or solution.factors, solution, is_labelled=not factors)
        tex = _format_latex(factors or solution.factors, solution)
        corrections.append(replace(correction, symbolic=text, symbolic_tex=tex))
    sentences = [
        sentence
        for factor in reversed(solution.factors)
        if factor.name in formulas
        for sentence in _compare_parameters(
            derivation, solution, factor, formulas[factor.name], values
        )
    ]
    sentences.append(_describe_solution(derivation, solution))
    return _append_paragraph(replace(result, corrections=tuple(corrections)), sentences)


def correct_log_evidence(result: Result, model: Model) -> Result:
    derivation = derive_formulas(model, None, generated_count=1)
    if derivation.solution is None or (evidence := derivation.solution.log_evidence) is None:
        return result
    definitions = derivation.solution.definitions
    clauses = [steps.build_definition(*item).text for item in definitions.items()]
    names = steps.get_solution_names(derivation.solution) | steps.get_visible_names(evidence)
    clauses += steps.describe_generated_names(derivation.log_joint, names)
    sentence = f"In symbols, the log evidence is {format_text(evidence)}{_join_clauses(clauses)}."
    return _append_paragraph(result, [sentence])


def correct_conditionals(result: Result, model: Model) -> Result:
    """Add the derived full conditional of each variable in `result.corrections`."""
    corrections, sentences = [], []
    for correction in result.corrections:
        if correction.variable in model.free_names:
            derivation = derive_formulas(model, correction.variable, generated_count=1)
            if derivation.solution is not None:
                solution = _simplify_solution(derivation, derivation.solution)
                text = _format_factors(solution.factors, solution, is_labelled=False)
                tex = _format_latex(solution.factors, solution)
                correction = replace(correction, symbolic=text, symbolic_tex=tex)
                sentences.append(_describe_solution(derivation, solution))
        corrections.append(correction)
    return _append_paragraph(replace(result, corrections=tuple(corrections)), sentences)


def _append_paragraph(result: Result, sentences: Sequence[str]) -> Result:
    return replace(result, message=f"{result.message}\n\n{' '.join(sentences)}".rstrip())


def _simplify_solution(derivation: Derivation, solution: Solution) -> Solution:
    """Return `solution` without intermediate names, if its formulas are then still short."""
    factors = [
        replace(
            factor,
            definitions={},
            parameters={
                name: replace(
                    formula, expression=_cancel_factors(derivation.parameters[factor.name][name])
                )
                for name, formula in factor.parameters.items()
            },
        )
        for factor in solution.factors
    ]
    is_short = all(len(steps.format_distribution(f)) <= _MAX_EXPANDED_LENGTH for f in factors)
    return replace(solution, factors=factors) if is_short else solution


def _cancel_factors(expression: sympy.Expr) -> sympy.Expr:
    """Return a scalar expression with its common factors extracted, if that repeats fewer names."""
    if expression.has(sympy.MatrixExpr):
        return expression
    placeholders = {total: sympy.Dummy() for total in expression.atoms(sympy.Sum)}
    original = expression.xreplace(placeholders)
    factored = sympy.factor_terms(original)
    if factored.count(sympy.Symbol) >= original.count(sympy.Symbol):
        return expression
    return factored.xreplace({symbol: total for total, symbol in placeholders.items()})


def _join_clauses(clauses: Sequence[str]) -> str:
    return f", where {'; '.join(clauses)}" if clauses else ""


def _format_factors(factors: Sequence[Factor], solution: Solution, *, is_labelled: bool) -> str:
    if (
        len(factors) == 1
        and not is_labelled
        and (len(solution.factors) == 1 or not factors[0].parents)
    ):
        text = steps.format_distribution(factors[0])
    else:
        text = " and ".join(steps.build_factor_line(factor).text for factor in reversed(factors))
    definitions = [steps.build_definition(*item).text for item in solution.definitions.items()]
    return text + _join_clauses(definitions)


def _format_latex(factors: Sequence[Factor], solution: Solution) -> tuple[str, ...]:
    lines = [steps.build_factor_line(factor) for factor in reversed(factors)]
    lines += [steps.build_definition(*item) for item in solution.definitions.items()]
    return tuple(line.latex for line in lines if line.latex)


def _describe_solution(derivation: Derivation, solution: Solution) -> str:
    text = _format_factors(solution.factors, solution, is_labelled=True)
    clauses = steps.describe_generated_names(
        derivation.log_joint, steps.get_solution_names(solution)
    )
    return f"In symbols, the model implies {text}." + f" Here {'; '.join(clauses)}." * bool(clauses)


def _compare_parameters(
    derivation: Derivation,
    solution: Solution,
    factor: Factor,
    formula: DistributionFormula,
    values: Values,
) -> Iterator[str]:
    """Yield a sentence for each argument of `formula` that differs from the derived one."""
    parents = formula.names & derivation.log_joint.graph.variables.keys()
    # Another order of factorisation has other parameters, which may be correct.
    if formula.distribution_type is not factor.distribution_type or not parents <= set(
        factor.parents
    ):
        return
    inputs = {
        entry.name: values.get(entry.name, entry.value)
        for entry in derivation.log_joint.graph.inputs
    }
    evaluator = create_evaluator(derivation.log_joint, solution, {**values, **inputs})
    parameters = dict(factor.parameters)
    if "cov" in parameters:
        parameters["precision"] = ArrayFormula(invert_matrix(parameters["cov"].expression))
    for argument_name, claimed in formula.arguments.items():
        name, exponent = formula.get_conversion(argument_name)
        if (implied := parameters.get(name)) is None:
            continue
        if exponent != 1:
            power = raise_power(implied.expression, 1 / sympy.Rational(exponent))
            implied = replace(implied, expression=power)
        actual, expected = claimed.evaluate(values), evaluator.evaluate_formula(implied)
        if np.size(actual) not in (1, expected.size) or not np.allclose(
            np.ravel(actual), expected.ravel(), rtol=1e-9, atol=1e-12 * np.abs(expected).max()
        ):
            yield (
                f"For {factor.name}, your {argument_name} is {claimed.text}; "
                f"the model implies {format_text(implied.expression)}."
            )
