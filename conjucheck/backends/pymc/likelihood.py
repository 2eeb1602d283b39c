"""The likelihood of a future observation, derived only from the PyMC model."""

from collections.abc import Mapping, Sequence
from math import prod
from typing import Any

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pymc.distributions.shape_utils import change_dist_size
from pytensor.graph import Apply, Variable, clone_replace
from pytensor.graph.traversal import ancestors
from pytensor.tensor.random.op import RandomVariable

from conjucheck.backends.density import Points
from conjucheck.backends.model_data import ConstantKey, select_numeric_arrays
from conjucheck.backends.pymc import graph_analysis
from conjucheck.backends.pymc.batch_evaluation import (
    EVALUATION_ERRORS,
    BatchEvaluator,
    flatten_rows,
)
from conjucheck.backends.pymc.data import find_likelihood_inputs
from conjucheck.backends.pymc.dtype_promotion import promote_graph_dtypes
from conjucheck.backends.pymc.graphs import build_batched_evaluator, rebuild_graph
from conjucheck.backends.pymc.log_density_graph import ignore_deprecations
from conjucheck.errors import InputError, get_first_line

type NewData = pm.Model | Mapping[str, Any] | None


class FutureLikelihood:
    """p(y* | theta) for the observed variable `name`, with y* of the given shape.

    `new_data` is the same model built on new inputs, or new values for its `pm.Data`.
    """

    def __init__(
        self,
        model: pm.Model,
        name: str,
        shape: tuple[int, ...],
        parameters: Sequence[str],
        new_data: NewData = None,
    ) -> None:
        source_model = new_data if isinstance(new_data, pm.Model) else model
        observed_by_name = {rv.name: rv for rv in source_model.observed_RVs}
        if name not in observed_by_name:
            raise InputError(
                f"`predictive` names {name!r}, which is not an observed variable. The model "
                f"observes {', '.join(map(repr, observed_by_name)) or 'nothing'}."
            )
        self.name, self.shape, self.parameters = name, shape, tuple(parameters)
        rv = observed_by_name.pop(name)
        self._evaluator: BatchEvaluator | None = None
        self.is_discrete = "float" not in rv.dtype
        self._model_shape = shape
        if source_model is not model:
            self._model_shape = tuple(
                source_model.rvs_to_values[rv].shape.eval(mode="FAST_COMPILE")
            )
            if prod(self._model_shape) != prod(shape):
                raise self._build_shape_error(f"in `new_data` it has shape {self._model_shape}")
        replacements = {
            other_rv: source_model.rvs_to_values[other_rv] for other_rv in observed_by_name.values()
        }
        if not isinstance(new_data, pm.Model):
            replacements |= _build_data_replacements(model, new_data)
        try:
            self._inputs = [
                source_model[parameter].type(parameter) for parameter in self.parameters
            ]
        except KeyError as error:
            raise InputError(f"The model given as `new_data` has no variable {error}.") from error
        replacements |= {source_model[variable.name]: variable for variable in self._inputs}
        try:
            if source_model is model:
                rv = _resize_variable(rv, shape)
                self._model_shape = (1,) * (rv.ndim - len(shape)) + shape
            (self._rv,) = clone_replace([rv], replacements, rebuild_strict=False)
            (self._rv,) = promote_graph_dtypes([self._rv], standalone=False)
            value = self._rv.type()
            self._require_claimed_parents(source_model, rv, replacements)
            with ignore_deprecations():
                logp = pm.logp(self._rv, value)
            stable_graphs = graph_analysis.stabilise_probabilities(promote_graph_dtypes([logp]))
            terms, conditions = graph_analysis.extract_parameter_checks(stable_graphs)
            self._graphs = [value, *self._inputs], [*terms, *conditions]
        except InputError:
            raise
        except (ValueError, TypeError) as error:
            raise self._build_shape_error(get_first_line(error)) from error

    def _require_claimed_parents(
        self, source_model: pm.Model, rv: Variable, replacements: Mapping
    ) -> None:
        dependencies = set(ancestors([rv], blockers=list(replacements))) - set(replacements)
        for free_variable in dependencies.intersection(source_model.free_RVs):
            raise InputError(
                f"The predictive of {self.name!r} cannot be checked: its likelihood depends "
                f"on {free_variable.name!r} directly, but `posterior` has no claim for it."
            )

    def _build_shape_error(self, reason: str) -> InputError:
        return InputError(
            f"The predictive of {self.name!r} has shape {self.shape}, which does not match its "
            f"likelihood ({reason}). If the likelihood depends on predictors, pass their new "
            "values as `new_data`."
        )

    def compute_log_density(self, future_value: np.ndarray, points: Points) -> np.ndarray:
        """Return log p(future_value | point), with one row per point and one column per term."""
        stacks = [np.asarray(points[name]) for name in self.parameters]
        value = np.reshape(future_value, self._model_shape)
        stacks.insert(0, np.broadcast_to(value, (len(stacks[0]), *value.shape)))
        if self._evaluator is None:
            try:
                self._evaluator = BatchEvaluator(*self._graphs, [stack[0] for stack in stacks])
            except EVALUATION_ERRORS as error:
                raise self._build_shape_error(get_first_line(error)) from error
        terms, *conditions = map(flatten_rows, self._evaluator(*stacks))
        is_valid = np.all(
            [np.ones(len(terms)), *(condition.all(axis=1) for condition in conditions)], axis=0
        )
        return np.where(is_valid[:, None], terms, -np.inf)

    def simulate_observations(self, points: Points, seed: int | np.random.Generator) -> np.ndarray:
        """Return one simulated future observation for each point."""
        rng = np.random.default_rng(seed)
        zero = pt.dscalar("zero")
        values = [np.asarray(points[name]) for name in self.parameters]
        point_count = len(values[0])
        try:
            graph = _make_draws_independent(promote_graph_dtypes([self._rv])[0], zero, rng)
            draw_batch = build_batched_evaluator([zero, *self._inputs], [graph])
            return draw_batch(np.zeros(point_count), *values)[0].reshape(point_count, *self.shape)
        except (ValueError, TypeError, NotImplementedError) as error:
            raise self._build_shape_error(get_first_line(error)) from error


def _resize_variable(rv: Variable, shape: tuple[int, ...]) -> Variable:
    """Return `rv` with the given `shape`, padded with leading axes of length 1.

    PyMC pads the parameters to the number of axes of the data, so those axes must be kept.
    """
    padded_shape = (1,) * (rv.ndim - len(shape)) + shape
    return change_dist_size(rv, padded_shape[: len(padded_shape) - rv.owner.op.ndim_supp])


def _build_data_replacements(
    model: pm.Model, new_data: Mapping[Any, Any] | None
) -> dict[Variable, Variable]:
    if not isinstance(new_data, Mapping | None):
        raise InputError(
            f"`new_data` must be a dict or a PyMC model; got {type(new_data).__name__}."
        )
    data = {variable.name: variable for variable in model.data_vars}
    inputs = {}
    for name, value in (new_data or {}).items():
        if isinstance(name, ConstantKey):
            constant = find_likelihood_inputs(model, model[name.observed_name])[name]
            inputs[constant] = pt.constant(np.asarray(value, dtype=float))
            continue
        if name not in data:
            data_names = ", ".join(map(repr, data)) or "none"
            raise InputError(
                f"`new_data` names {name!r}, which is not a pm.Data variable of the model. "
                f"Its pm.Data variables are: {data_names}."
            )
        if not select_numeric_arrays({name: value}):
            raise InputError(f"`new_data` must have an array of numbers for {name!r}.")
        inputs[data[name]] = pt.constant(
            np.asarray(value, dtype=float if "float" in data[name].dtype else None)
        )
    return inputs


def _make_draws_independent(graph: Variable, zero: Variable, rng: np.random.Generator) -> Variable:
    """Make every random node depend on `zero`, so that vectorising gives independent draws."""

    def rebuild_node(node: Apply, inputs: list[Variable]) -> list[Variable]:
        if isinstance(node.op, RandomVariable):
            generator = pytensor.shared(rng.spawn(1)[0])
            _, size, first_parameter, *other_parameters = inputs
            inputs = [
                generator,
                size,
                first_parameter + zero.astype(first_parameter.dtype),
                *other_parameters,
            ]
        return node.clone_with_new_inputs(inputs, strict=False).outputs

    return rebuild_graph([graph], rebuild_node)[0]
