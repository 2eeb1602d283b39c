"""Draws from a model's prior, in one batch and without a compiler."""

from collections.abc import Mapping

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pymc.distributions.continuous import FlatRV, HalfFlatRV
from pymc.distributions.custom import CustomDistRV
from pytensor.graph import Apply, Variable
from pytensor.graph.traversal import toposort
from pytensor.scan.op import Scan
from pytensor.tensor.random.basic import BernoulliRV, CategoricalRV
from pytensor.tensor.random.op import RandomVariable

from conjucheck.backends.pymc.dtype_promotion import promote_graph_dtypes
from conjucheck.backends.pymc.graphs import build_batched_evaluator, rebuild_graph
from conjucheck.backends.pymc.log_density_graph import convert_to_tensor, create_placeholder


def find_simulable_names(model: pm.Model) -> list[str]:
    """Return the free variables with a proper prior that can be simulated without a loop."""

    def is_simulable(node: Apply) -> bool:
        operation = getattr(node.op, "core_op", node.op)
        if isinstance(operation, FlatRV | HalfFlatRV | CustomDistRV | Scan):
            return False
        return all(map(is_simulable, toposort(getattr(operation, "inner_outputs", ()))))

    variables = model.free_RVs
    return [
        variable.name
        for variable in variables
        if all(map(is_simulable, toposort([variable], blockers=set(variables) - {variable})))
    ]


def draw_from_prior(
    model: pm.Model,
    fixed_values: Mapping[str, np.ndarray],
    is_reweighted: np.ndarray,
    rng: np.random.Generator,
) -> dict[str, np.ndarray]:
    """Return one draw for each entry of `is_reweighted`, given the variables in `fixed_values`.

    In a reweighted draw, mixture components and discrete labels are equally likely, so that a
    component with a small prior weight is still sampled.
    """
    placeholders = {model[name]: create_placeholder(model[name]) for name in fixed_values}
    copies = {variable: replacement for variable, (_, replacement) in placeholders.items()}
    graphs = promote_graph_dtypes(model.free_RVs, standalone=False, copies=copies)
    is_reweighted_input = pt.dscalar("is_reweighted")

    def rebuild_node(node: Apply, inputs: list[Variable]) -> list[Variable]:
        if isinstance(node.op, RandomVariable):
            _, size, first_parameter, *other_parameters = inputs
            if isinstance(node.op, CategoricalRV):
                first_parameter = pt.switch(
                    is_reweighted_input, 1 / first_parameter.shape[-1], first_parameter
                )
            elif isinstance(node.op, BernoulliRV):
                first_parameter = pt.switch(is_reweighted_input, 0.5, first_parameter)
            # A node that does not depend on `is_reweighted` would be drawn once for all points.
            else:
                first_parameter = first_parameter + (0 * is_reweighted_input).astype(
                    first_parameter.dtype
                )
            inputs = [pytensor.shared(rng.spawn(1)[0]), size, first_parameter, *other_parameters]
        return node.clone_with_new_inputs(inputs, strict=False).outputs

    graphs = rebuild_graph(
        promote_graph_dtypes([convert_to_tensor(graph) for graph in graphs]), rebuild_node
    )
    draw_batch = build_batched_evaluator(
        [is_reweighted_input, *(tensor for tensor, _ in placeholders.values())], graphs
    )
    values = draw_batch(is_reweighted, *fixed_values.values())
    return {
        variable.name: np.array(value, dtype=float)
        for variable, value in zip(model.free_RVs, values, strict=True)
    }
