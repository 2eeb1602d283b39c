"""Copies of PyTensor graphs with all dtypes promoted to 64 bits."""

from collections.abc import Sequence

import numpy as np
import pytensor
import pytensor.tensor as pt
from pytensor.compile import SharedVariable
from pytensor.compile.builders import OpFromGraph
from pytensor.graph import Apply, Constant, Variable, clone_replace, rewrite_graph
from pytensor.graph.traversal import toposort
from pytensor.scalar import Cast
from pytensor.tensor.basic import MakeVector
from pytensor.tensor.elemwise import CAReduce
from pytensor.tensor.random.type import RandomType

_PROMOTED_DTYPES = {"float16": "float64", "float32": "float64", "int8": "int64", "int16": "int64"}
# The Ops of pymc.dims, which must be lowered to tensor Ops before evaluation.
_XTENSOR_MODULE = "pytensor.xtensor"


def promote_graph_dtypes(
    outputs: Sequence[Variable],
    *,
    standalone: bool = True,
    copies: dict[Variable, Variable] | None = None,
) -> list[Variable]:
    """Return a copy of a graph in which all arithmetic is 64-bit.

    The float32 and int8 values of a model keep their dtype in a graph. The values are exact, but
    results computed from them are rounded at 1e-7 or overflow.

    A `standalone` copy shares no state with the model: shared data become constants, random
    generators are new, and each `OpFromGraph` is inlined. `copies` supplies replacements, and is
    updated with the copy of every variable.
    """
    copies = copies if copies is not None else {}
    nodes = list(toposort(outputs, blockers=list(copies)))
    if standalone and any(type(node.op).__module__.startswith(_XTENSOR_MODULE) for node in nodes):
        outputs = rewrite_graph(clone_replace(list(outputs), {}), include=("lower_xtensor",))
        nodes = list(toposort(outputs, blockers=list(copies)))

    def get_copy(variable: Variable) -> Variable:
        if variable not in copies:
            copies[variable] = _promote_leaf(variable, standalone)
        return copies[variable]

    for node in nodes:
        inputs = [get_copy(variable) for variable in node.inputs]
        if standalone and isinstance(node.op, OpFromGraph):
            inner_copies = dict(zip(node.op.inner_inputs, inputs, strict=True))
            results = promote_graph_dtypes(node.op.inner_outputs, copies=inner_copies)
        else:
            results = _promote_node(node, inputs)
        for original, result in zip(node.outputs, results, strict=True):
            if result.owner is not None and result.name is None:
                result.name = original.name
            copies.setdefault(original, result)
    return [get_copy(output) for output in outputs]


def _promote_leaf(leaf: Variable, standalone: bool) -> Variable:
    if standalone and isinstance(leaf.type, RandomType):
        return pytensor.shared(np.random.default_rng(0))
    if not isinstance(leaf.type, pt.TensorType):
        return leaf
    dtype = _PROMOTED_DTYPES.get(leaf.dtype, leaf.dtype)
    if standalone and isinstance(leaf, SharedVariable):
        value = leaf.get_value(borrow=True)
    elif isinstance(leaf, Constant) and dtype != leaf.dtype:
        value = leaf.data
    else:
        return leaf
    return pt.TensorConstant(leaf.type.clone(dtype=dtype), np.asarray(value, dtype), leaf.name)


def _promote_node(node: Apply, inputs: list[Variable]) -> list[Variable]:
    op, pairs = node.op, list(zip(node.inputs, inputs, strict=True))
    promoted_dtype = _PROMOTED_DTYPES.get(getattr(node.outputs[0].type, "dtype", ""))
    if promoted_dtype and isinstance(getattr(op, "scalar_op", None), Cast):
        return [pt.cast(inputs[0], promoted_dtype)]
    if all(original.type == replacement.type for original, replacement in pairs):
        return Apply(op, inputs, [output.type() for output in node.outputs]).outputs
    if promoted_dtype and isinstance(op, MakeVector):
        op = MakeVector(promoted_dtype)
    elif promoted_dtype and isinstance(op, CAReduce):
        op = op.clone(dtype=promoted_dtype, acc_dtype=promoted_dtype)
    try:
        return op.make_node(*inputs).outputs
    except TypeError, ValueError, AssertionError:
        # An Op with an inner graph accepts only the input types that it was built with.
        original_dtype_inputs = [
            replacement if original.type == replacement.type else replacement.astype(original.dtype)
            for original, replacement in pairs
        ]
        return node.op.make_node(*original_dtype_inputs).outputs
