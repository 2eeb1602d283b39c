"""Conversion of derived formulas to the distributions that `check` takes."""

from collections.abc import Mapping
from functools import partial
from typing import Any

from sympy import MatrixExpr

from conjucheck.analytic.distributions import MultivariateNormal
from conjucheck.backends.expression_graph import get_dimension_lengths
from conjucheck.backends.protocol import Values
from conjucheck.symbolic.evaluation import Evaluator
from conjucheck.symbolic.formulas import ArrayFormula, Factor, Solution
from conjucheck.symbolic.log_joint import LogJoint
from conjucheck.symbolic.matrices import invert_matrix
from conjucheck.validation.formula_claims import create_conditional_function


def create_evaluator(log_joint: LogJoint, solution: Solution, values: Values) -> Evaluator:
    """Return the evaluator at `values`, which has every input and any of the free variables."""
    lengths = get_dimension_lengths(log_joint.graph.inputs, values)
    sizes = {
        symbol.name: lengths.get(dimension.root, dimension.length)
        for dimension, symbol in log_joint.sizes.items()
    }
    unknown_names = [name for name in log_joint.graph.variables if name not in values]
    return Evaluator({**values, **sizes}, solution.definitions, unknown_names)


def build_posterior(
    log_joint: LogJoint, solution: Solution, evaluator: Evaluator, values: Values
) -> dict[str, Any]:
    """Return a distribution for each variable, or a function of the parents not in `values`."""
    posterior = {}
    for factor in reversed(solution.factors):
        build = partial(_build_distribution, factor, _get_arguments(factor), evaluator)
        parents = {
            name: len(log_joint.graph.variables[name])
            for name in factor.parents
            if name not in values
        }
        posterior[factor.name] = (
            create_conditional_function(build, parents) if parents else build({})
        )
    return posterior


def _get_arguments(factor: Factor) -> dict[str, ArrayFormula]:
    """Return the parameters, with a precision matrix instead of its less accurate inverse."""
    arguments = dict(factor.parameters)
    if factor.distribution_type is MultivariateNormal:
        arguments["precision"] = ArrayFormula(invert_matrix(arguments.pop("cov").expression))
    return arguments


def _build_distribution(
    factor: Factor, arguments: Mapping[str, ArrayFormula], evaluator: Evaluator, parents: Values
) -> Any:
    evaluator = evaluator.bind_variables(parents)
    values = {name: evaluator.evaluate_formula(formula) for name, formula in arguments.items()}
    for name in arguments.keys() & {"precision", "scale"}:
        if isinstance(arguments[name].expression, MatrixExpr):  # symmetric, up to rounding
            values[name] = (values[name] + values[name].T) / 2
    if factor.distribution_type is MultivariateNormal:
        values["mean"] = values["mean"].ravel()
    return factor.distribution_type(**values)
