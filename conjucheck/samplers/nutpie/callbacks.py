"""Numba compilation of a `ParameterisedGraph` to the C callbacks that the NUTS samplers call."""

import ctypes
import warnings
from typing import Any, Literal

import numba
import numpy as np
import pymc as pm
import pytensor
from numba.core.ccallback import CFunc
from numba.extending import intrinsic
from pymc.pytensorf import compile as compile_graph
from pytensor.gradient import NullTypeGradError
from pytensor.graph import Variable, rewrite_graph

from conjucheck.errors import InputError, get_first_line
from conjucheck.samplers.nutpie.parameterised_graph import ParameterisedGraph

# nutpie's callbacks: "logp" returns the log density and its gradient, "expand" the recorded values.
CallbackKind = Literal["logp", "expand"]
_DOUBLE_POINTER = numba.types.CPointer(numba.float64)
_LOGP_PROTOTYPE = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_uint64, *[ctypes.c_void_p] * 4)
_EXPAND_PROTOTYPE = ctypes.CFUNCTYPE(ctypes.c_int64, *[ctypes.c_uint64] * 2, *[ctypes.c_void_p] * 3)

_CALL_TEMPLATE = """
def call_graph(point, size, table_address):
    table = carray(table_address, ({table_size},), np.int64)
    {arguments}
    return graph_function(carray(point, (np.int64(size),)), {names})
"""


class MissingGradientError(InputError):
    """An operation in the log density implements no gradient."""


def _build_logp_callback(call_graph: Any) -> tuple[Any, Any]:
    def compute_logp(size: Any, point: Any, gradient_out: Any, logp_out: Any, table: Any) -> int:
        try:
            value, gradient = call_graph(point, size, table)
        except Exception:
            return 1  # a positive code signals a divergence; a negative code aborts the run
        logp_out[0] = value.item()
        is_finite = np.isfinite(logp_out[0])
        for index in range(gradient.size):
            gradient_out[index] = gradient[index]
            is_finite &= np.isfinite(gradient[index])
        return 0 if is_finite else 1

    return compute_logp, (
        (numba.uint64, _DOUBLE_POINTER, _DOUBLE_POINTER, _DOUBLE_POINTER, numba.types.voidptr),
        numba.int64,
    )


def _build_expand_callback(call_graph: Any) -> tuple[Any, Any]:
    def expand_point(size: Any, expanded_size: Any, point: Any, out: Any, table: Any) -> int:
        expand_table = _cast_to_pointer(numba.carray(table, (1,), np.int64)[0])
        try:
            (values,) = call_graph(point, size, expand_table)
        except Exception:
            return -2
        if values.size != np.int64(expanded_size):
            return -1
        for index in range(values.size):
            out[index] = values[index]
        return 0

    arguments = (numba.uint64, numba.uint64, _DOUBLE_POINTER, _DOUBLE_POINTER, numba.types.voidptr)
    return expand_point, (arguments, numba.int64)


def build_argument_table(
    arguments: list[np.ndarray], linked_table: np.ndarray | None = None
) -> np.ndarray:
    """Return the table that a callback reads: each argument's address, followed by its shape.

    nutpie passes the same table to both callbacks, so the first entry of the "logp" table is the
    address of `linked_table`, which is the "expand" table.
    """
    entries = [number for array in arguments for number in (array.ctypes.data, *array.shape)]
    return np.array(
        [0 if linked_table is None else linked_table.ctypes.data, *entries], dtype=np.int64
    )


def call_logp(address: int, point: np.ndarray, table: np.ndarray) -> tuple[float, np.ndarray]:
    """Return the log density and its gradient, or -inf and zeros if either is not finite."""
    point, gradient, logp = np.ascontiguousarray(point), np.empty(point.size), ctypes.c_double()
    pointers = point.ctypes.data, gradient.ctypes.data, ctypes.byref(logp), table.ctypes.data
    if _LOGP_PROTOTYPE(address)(point.size, *pointers):
        return -np.inf, np.zeros(point.size)
    return logp.value, gradient


def call_expand(address: int, point: np.ndarray, size: int, table: np.ndarray) -> np.ndarray:
    """Return the `size` values that an "expand" callback computes at `point`."""
    point, values = np.ascontiguousarray(point), np.empty(size)
    pointers = point.ctypes.data, values.ctypes.data, table.ctypes.data
    if _EXPAND_PROTOTYPE(address)(point.size, size, *pointers):
        raise RuntimeError("The recorded variables could not be computed at a draw.")
    return values


@intrinsic
def _cast_to_pointer(_context: Any, address: Any) -> Any:
    def generate_code(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        return builder.inttoptr(arguments[0], numba.core.cgutils.voidptr_t)

    return numba.types.voidptr(address), generate_code


def compile_callback(graph: ParameterisedGraph, kind: CallbackKind) -> Any:
    """Compile the callback of the given `kind`, and return Numba's `CompileResult`."""
    inputs, outputs = graph.build_graph()
    # With fast math, the draws for a seed would depend on the contents of the cache.
    flags = pytensor.config.change_flags(numba__fastmath=False, cxx="")
    # PyMC's `compile` drops parameter checks if the enclosing model has `check_bounds=False`.
    with flags, pm.Model(model=None, check_bounds=True), warnings.catch_warnings(action="ignore"):
        if kind == "logp":
            logp = rewrite_graph(outputs[0], include=("canonicalize", "stabilize"))
            outputs = [logp, _build_gradient(logp, inputs[0])]
        function = compile_graph(inputs, outputs, mode="NUMBA", on_unused_input="ignore")
        call_graph = _wrap_table_reader(
            _compile_without_wrappers(function.vm.jit_fn.py_func), inputs[1:]
        )
        entry_point, signature = (
            _build_logp_callback if kind == "logp" else _build_expand_callback
        )(call_graph)
        wrapper = CFunc(entry_point, signature, {}, {})
        return wrapper._compile_uncached()


def _build_gradient(logp: Variable, point: Variable) -> Variable:
    try:
        return pytensor.grad(logp, point, disconnected_inputs="ignore")
    except (NotImplementedError, NullTypeGradError) as error:
        raise MissingGradientError(
            f"NUTS requires the gradient of the log density, but an operation in the model has "
            f"no gradient ({get_first_line(error)})."
        ) from error


def _compile_without_wrappers(function: Any, **options: Any) -> Any:
    return numba.njit(function, no_cpython_wrapper=True, no_cfunc_wrapper=True, **options)


def _wrap_table_reader(graph_function: Any, arguments: list[Any]) -> Any:
    """Wrap `graph_function` so that it reads its arguments from an argument table."""
    lines, offset = [], 1
    for index, variable in enumerate(arguments):
        shape = "".join(f"table[{offset + 1 + axis}], " for axis in range(variable.ndim))
        dtype = variable.dtype.replace("bool", "bool_")
        lines.append(f"a{index} = carray(cast_to_pointer(table[{offset}]), ({shape}), np.{dtype})")
        offset += 1 + variable.ndim
    names = ", ".join(f"a{index}" for index in range(len(arguments)))
    namespace = {
        "graph_function": graph_function,
        "carray": numba.carray,
        "cast_to_pointer": _cast_to_pointer,
        "np": np,
    }
    exec(
        _CALL_TEMPLATE.format(table_size=offset, arguments="; ".join(lines), names=names), namespace
    )
    return _compile_without_wrappers(namespace["call_graph"], inline="always")
