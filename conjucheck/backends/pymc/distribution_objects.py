"""The parameters and functions of a distribution such as `pm.Gamma.dist(6, 21)`."""

from collections.abc import Callable
from functools import cache

import numpy as np
import pymc as pm
from pytensor.graph import Variable

from conjucheck.backends.library_distribution import LibraryDistribution
from conjucheck.backends.pymc import graph_analysis
from conjucheck.backends.pymc.batch_evaluation import flatten_rows
from conjucheck.backends.pymc.dtype_promotion import promote_graph_dtypes
from conjucheck.backends.pymc.graphs import build_batched_evaluator, build_graph_evaluator
from conjucheck.backends.pymc.log_density_graph import ignore_deprecations
from conjucheck.errors import InputError, get_first_line


def get_family_name(variable: Variable) -> str | None:
    """Return the name of the class of the random Op, or None for any other tensor."""
    operation = getattr(variable.owner, "op", None)
    return type(operation).__name__ if hasattr(operation, "dist_params") else None


def read_parameters(variable: Variable) -> tuple[list[np.ndarray], tuple[int, ...]]:
    """Return the parameters of the Op, in its own parameterisation, and the shape of a value."""
    parameters = list(variable.owner.op.dist_params(variable.owner))
    _reject_random_graphs(parameters)
    values = build_graph_evaluator([], promote_graph_dtypes(parameters))()
    return [np.asarray(value) for value in values], _get_shape(variable)


def _reject_random_graphs(graphs: list[Variable]) -> None:
    if any(map(graph_analysis.is_random, graphs)):
        raise InputError(
            "a parameter of the PyMC distribution is a random variable; write a conditional "
            "distribution as a function of that variable"
        )


def _get_shape(variable: Variable) -> tuple[int, ...]:
    if None not in variable.type.shape:
        return tuple(variable.type.shape)
    return tuple(map(int, variable.shape.eval(mode="FAST_COMPILE")))


def wrap_distribution(variable: Variable) -> LibraryDistribution:
    """Return the functions that PyMC defines for `variable`."""
    is_discrete = "float" not in variable.dtype
    builders = {"logpdf": pm.logp, "cdf": pm.logcdf, "sf": pm.logccdf}
    functions = {}
    for name, build_graph in builders.items():
        # A floating-point value can also represent the points outside a discrete support.
        value = variable.type.clone(dtype="float64")()
        try:
            with ignore_deprecations():
                graph = build_graph(variable, value, warn_rvs=False)
        except NotImplementedError:
            continue
        _reject_random_graphs([graph])
        functions[name] = _build_function(value, graph, is_logarithm=name != "logpdf")
    if "logpdf" not in functions:
        raise InputError("PyMC defines no log density for it")

    def sample_values(count: int, rng: np.random.Generator) -> np.ndarray:
        try:
            return pm.draw(variable, max(count, 2), random_seed=rng, mode="FAST_COMPILE")[:count]
        except (ValueError, NotImplementedError) as error:
            raise InputError(f"PyMC cannot draw from it ({get_first_line(error)})") from error

    return LibraryDistribution(
        variable.owner.op.name or type(variable.owner.op).__name__,
        _get_shape(variable),
        is_discrete,
        variable.owner.op.ndim_supp == 0,
        functions,
        sample_values,
    )


def _build_function(
    value: Variable, graph: Variable, *, is_logarithm: bool
) -> Callable[[np.ndarray], np.ndarray]:
    @cache
    def build_evaluator() -> Callable[..., list[np.ndarray]]:
        terms, conditions = graph_analysis.extract_parameter_checks(promote_graph_dtypes([graph]))
        return build_batched_evaluator([value], [*terms, *conditions])

    def evaluate_function(values: np.ndarray) -> np.ndarray:
        result, *conditions = build_evaluator()(values)
        for condition in conditions:  # some restrict the value, and not only the parameters
            is_valid = flatten_rows(condition).all(axis=1)
            result = np.where(is_valid, result.T, -np.inf).T
        return np.exp(result) if is_logarithm else result

    return evaluate_function
