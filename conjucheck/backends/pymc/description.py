"""A text description of a model, with the parameter values that PyMC's `str_repr` omits."""

import inspect
from functools import cache
from typing import Any

import numpy as np
import pymc as pm
from pytensor.graph import Variable
from pytensor.graph.traversal import ancestors
from pytensor.scalar import Second
from pytensor.tensor import TensorType
from pytensor.tensor.basic import Alloc
from pytensor.tensor.elemwise import DimShuffle

from conjucheck.backends.pymc.dtype_promotion import promote_graph_dtypes
from conjucheck.backends.pymc.graphs import build_graph_evaluator

_MAX_DISPLAYED_ENTRIES = 9


def describe_model(model: pm.Model) -> tuple[str, ...]:
    """Return one line per variable, with parameters named as in PyMC's `logp` functions."""
    model_variables = {*model.basic_RVs, *model.deterministics, *model.potentials}

    def format_value(value: Variable) -> str:
        while value not in model_variables and (source := _get_broadcast_input(value)) is not None:
            value = source
        return (
            value.name
            if value in model_variables
            else format_dependencies([value]) or _format_constant(value)
        )

    def format_dependencies(values: list[Variable]) -> str:
        names = sorted(
            v.name for v in ancestors(values, blockers=model_variables) if v in model_variables
        )
        return f"f({', '.join(names)})" if names else ""

    def format_variable(variable: Variable) -> str:
        node = variable.owner
        if variable not in model.basic_RVs:
            role = "adds to the log density" if variable in model.potentials else "="
            formula = format_dependencies(node.inputs if node else []) or "a constant"
            return f"{variable.name} {role} {formula}"
        op_type = type(getattr(node.op, "core_op", node.op))  # pymc.dims wraps the Op
        family, labels = _get_families().get(op_type, (op_type.__name__, ()))
        # Only these Ops are known to have the signature that `dist_params` reads.
        parameters = node.op.dist_params(node) if type(node.op) in _get_families() else None
        if (
            parameters is not None
            and len(parameters) == len(labels)
            and all(isinstance(value.type, TensorType) for value in parameters)
        ):
            pairs = zip(labels, parameters, strict=True)
            arguments = ", ".join(f"{label}={format_value(value)}" for label, value in pairs)
        else:
            arguments = format_dependencies(node.inputs) or "..."
        observed_suffix = ", observed" if variable in model.observed_RVs else ""
        return f"{variable.name} ~ {family.removesuffix('RV')}({arguments}){observed_suffix}"

    return tuple(
        format_variable(variable)
        for variable in model.named_vars.values()
        if variable in model_variables
    )


def _get_broadcast_input(value: Variable) -> Variable | None:
    op = value.owner and value.owner.op
    if isinstance(op, DimShuffle | Alloc):
        return value.owner.inputs[0]
    return value.owner.inputs[1] if isinstance(getattr(op, "scalar_op", None), Second) else None


@cache
def _get_families() -> dict[type, tuple[str, tuple[str, ...]]]:
    namespace: dict[str, Any] = vars(pm.distributions)
    return {
        family.rv_type: (name, tuple(inspect.signature(family.logp).parameters)[1:])
        for name, family in namespace.items()
        if {"rv_type", "logp"} <= getattr(family, "__dict__", {}).keys()
    }


def _format_constant(constant: Variable) -> str:
    values = np.squeeze(build_graph_evaluator([], promote_graph_dtypes([constant]))()[0])
    if values.size and (values == values.flat[0]).all():
        values = values.flat[0]
    if values.size > _MAX_DISPLAYED_ENTRIES:
        return f"[{' x '.join(map(str, values.shape))} values]"
    text = np.array2string(values, separator=", ", formatter={"all": "{:.6g}".format})
    return " ".join(text.split())
