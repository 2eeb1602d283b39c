"""The observed values of a PyMC model, and the arrays on which their likelihoods depend."""

from typing import Any

import pymc as pm
from pytensor.compile import SharedVariable
from pytensor.graph import Constant, Variable
from pytensor.graph.traversal import ancestors

from conjucheck.backends.model_data import ConstantKey, InputKey, ModelData, select_numeric_arrays
from conjucheck.backends.pymc.deterministics import ModelAxes


def read_model_data(model: pm.Model) -> ModelData:
    observed = {rv.name: _get_value(model.rvs_to_values[rv]) for rv in model.observed_RVs}
    inputs = {rv.name: find_likelihood_inputs(model, rv) for rv in model.observed_RVs}
    values = select_numeric_arrays(
        {key: _get_value(variable) for group in inputs.values() for key, variable in group.items()}
    )
    return ModelData(
        observed,
        values,
        {name: [key for key in group if key in values] for name, group in inputs.items()},
        ModelAxes(model, {*observed, *(key for key in values if isinstance(key, str))}),
    )


def find_likelihood_inputs(model: pm.Model, rv: Variable) -> dict[InputKey, Variable]:
    """Return the `pm.Data` and the constant arrays in the parameters of the observed `rv`."""
    parameters = rv.owner.inputs
    if hasattr(rv.owner.op, "dist_params"):  # which omits the size
        parameters = rv.owner.op.dist_params(rv.owner)
    variables = list(ancestors(parameters, blockers=model.basic_RVs))
    excluded_variables = set(ancestors([model.rvs_to_values[rv]]))
    inputs: dict[InputKey, Variable] = {
        variable.name: variable
        for variable in model.data_vars
        if variable in variables and variable not in excluded_variables
    }
    constants = [x for x in variables if isinstance(x, Constant) and getattr(x, "ndim", 0) > 0]
    return inputs | {ConstantKey(rv.name, index): x for index, x in enumerate(constants)}


def _get_value(variable: Variable) -> Any:
    if isinstance(variable, Constant):
        return variable.data
    if isinstance(variable, SharedVariable):
        return variable.get_value(borrow=True)  # `pm.set_data` replaces the array, never its items
    return variable.eval(mode="FAST_COMPILE")
