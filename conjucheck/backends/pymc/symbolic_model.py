"""The expression graph of a PyMC model, and copies of the model at generated inputs."""

import warnings
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import islice

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pymc.distributions.transforms import Interval
from pytensor.graph import Apply, Variable
from pytensor.graph.traversal import toposort
from pytensor.tensor import TensorType
from pytensor.tensor.random.op import RandomVariable

from conjucheck.backends import input_generation
from conjucheck.backends.expression_graph import (
    Dimension,
    Input,
    InputKind,
    ModelInstance,
    complete_values,
    find_finite_points,
    get_dimension_lengths,
)
from conjucheck.backends.protocol import Model, Values
from conjucheck.backends.pymc.adapter import PyMCModel
from conjucheck.backends.pymc.dtype_promotion import promote_graph_dtypes
from conjucheck.backends.pymc.graphs import build_graph_evaluator
from conjucheck.backends.pymc.log_density_graph import LogDensityGraph
from conjucheck.backends.pymc.symbolic_density import (
    get_size_input,
    is_random_variable,
    read_density,
    read_potential,
)
from conjucheck.backends.pymc.symbolic_graph import GraphReader
from conjucheck.backends.pymc.symbolic_inputs import InputSource, InputTable, Role
from conjucheck.errors import InputError

# A support such as theta > max(y) moves with the inputs, so a larger point is tried as well.
_POINT_SCALES = (1, 100)


class PyMCExpressionGraph:
    """Each member is documented in `expression_graph.ExpressionGraph`."""

    def __init__(self, model: Model, name_literals: bool) -> None:
        source = self._source = model.source
        if not all(isinstance(rv.type, TensorType) for rv in source.basic_RVs):
            raise InputError("Formulas do not support the variables of `pymc.dims`.")
        points = find_finite_points(model, np.random.default_rng(0))
        self._point = {name: np.asarray(values[0]) for name, values in points.items()}
        table = InputTable(source, name_literals)
        reader = GraphReader(source, self._point, table)
        self.variables = {
            rv.name: reader.read_variable(rv, Role(rv.name, "value")).axes for rv in source.free_RVs
        }
        self.terms = [
            *(read_density(reader, rv) for rv in source.basic_RVs),
            *(read_potential(reader, potential) for potential in source.potentials),
        ]
        used_variables = {entry.variable for entry in table.sources.values()}
        for variable in source.data_vars:
            if variable not in used_variables and hasattr(variable, "get_value"):
                value = np.asarray(variable.get_value())
                table.add_input(variable.name, InputKind.UNUSED, value, InputSource(variable))
        self._sources = table.sources
        self.inputs = list(table.sources)
        self.model_names = set(source.named_vars)
        self.has_scalar_literals = any(
            entry.kind is InputKind.LITERAL and not entry.axes for entry in self.inputs
        )

    def generate_instances(
        self, count: int, rng: np.random.Generator, fixed_names: Collection[str] = ()
    ) -> Iterator[ModelInstance]:
        base_inputs = [
            entry
            for entry in self.inputs
            if entry.kind not in (InputKind.DERIVED, InputKind.UNUSED)
        ]
        varied_inputs = [entry for entry in base_inputs if entry.name not in fixed_names]
        held_dimensions = {
            axis.root
            for entry in self.inputs
            if entry.name in fixed_names
            for axis in filter(None, entry.axes)
        }
        all_dimensions = dict.fromkeys(
            axis.root for entry in varied_inputs for axis in filter(None, entry.axes)
        )
        dimensions = [
            dimension
            for dimension in all_dimensions
            if dimension.length and not dimension.is_fixed and dimension not in held_dimensions
        ]
        copy = self._build_copy(varied_inputs, dimensions)
        if copy is None or not self._resize_inputs(copy, dimensions, 1, rng):
            dimensions, copy = [], self._build_copy(varied_inputs, [])
        if copy is None:
            return
        factor_sets = input_generation.generate_log_factors(varied_inputs, rng)
        for index, log_factors in enumerate(islice(factor_sets, count)):
            values = self._resize_inputs(copy, dimensions, 1 + 3 * index, rng)
            values = values or {entry.name: entry.value for entry in varied_inputs}
            values = input_generation.perturb_values(
                varied_inputs, values, log_factors, copy.is_valid, rng
            )
            if model := copy.create_model(values):
                yield ModelInstance(model, complete_values(self.inputs, values))

    def _build_copy(
        self, inputs: Sequence[Input], dimensions: Collection[Dimension]
    ) -> _ModelCopy | None:
        sources = {entry: self._sources[entry] for entry in inputs}
        try:
            with warnings.catch_warnings(action="ignore"):
                return _ModelCopy(self._source, sources, dimensions, self._point)
        except Exception:  # an Op rejects inputs of another shape, with an exception of any type
            return None

    def _resize_inputs(
        self,
        copy: _ModelCopy,
        dimensions: Sequence[Dimension],
        offset: int,
        rng: np.random.Generator,
    ) -> Values | None:
        """Return valid values of other sizes. Equal offsets preserve a relation between sizes."""
        min_length = 2 * sum(value.size for value in self._point.values())
        for step in (2, 0):
            offsets = [offset + step * index for index in range(len(dimensions))]
            lengths = input_generation.generate_lengths(dimensions, min_length, offsets)
            values = input_generation.resample_rows(copy.inputs, lengths, rng)
            if copy.is_valid(values):
                try:
                    get_dimension_lengths(self.inputs, complete_values(self.inputs, values))
                except InputError:
                    continue
                return values
        return None


class _ModelCopy:
    """A copy of a model whose inputs are shared variables, with any length along `dimensions`."""

    def __init__(
        self,
        model: pm.Model,
        sources: Mapping[Input, InputSource],
        dimensions: Collection[Dimension],
        point: Values,
    ) -> None:
        self.inputs = list(sources)
        self._shared_variables = {
            entry.name: pytensor.shared(
                entry.value,
                shape=tuple(
                    None if axis.root in dimensions else axis.length
                    for axis in filter(None, entry.axes)
                ),
            )
            for entry in sources
        }
        copies = {
            source.variable: source.expand(self._shared_variables[entry.name])
            for entry, source in sources.items()
        }
        self._model = _copy_model(model, copies)
        graph = LogDensityGraph(self._model)
        placeholders = {variable: variable.type() for variable in self._shared_variables.values()}
        terms = promote_graph_dtypes([*graph.build_log_terms().values()], copies=dict(placeholders))
        self._evaluate_terms = build_graph_evaluator(
            [*placeholders.values(), *graph.inputs.values()], terms
        )
        self._points = [
            {
                rv.name: (point[rv.name] * scale).astype(rv.dtype)
                if "float" in rv.dtype and not getattr(rv.owner.op, "ndim_supp", 0)
                else point[rv.name].astype(rv.dtype)
                for rv in model.free_RVs
            }
            for scale in _POINT_SCALES
        ]

    def _find_point(self, values: Values) -> Values | None:
        """Return a point with a finite log density at the inputs in `values`, or None."""
        for point in self._points:
            try:
                terms = self._evaluate_terms(
                    *(values[name] for name in self._shared_variables), *point.values()
                )
            except Exception:  # an invalid parameter, index or shape
                continue
            if all(np.isfinite(term).all() for term in terms):
                return point
        return None

    def is_valid(self, values: Values) -> bool:
        return self._find_point(values) is not None

    def create_model(self, values: Values) -> Model | None:
        if (point := self._find_point(values)) is None:
            return None
        for name, variable in self._shared_variables.items():
            variable.set_value(values[name])
        for name, value in point.items():
            self._model.set_initval(self._model[name], value)
        return PyMCModel(self._model)


def _copy_model(model: pm.Model, copies: dict[Variable, Variable]) -> pm.Model:
    def copy_graph(variable: Variable) -> Variable:
        return promote_graph_dtypes([variable], standalone=False, copies=copies)[0]

    copied_model = pm.Model(model=None, check_bounds=True)
    # A variable's parents precede it in `named_vars`.
    for name, variable in model.named_vars.items():
        if variable not in model.basic_RVs:
            continue
        data = copy_graph(model.rvs_to_values[variable]) if variable in model.observed_RVs else None
        for apply in list(toposort([variable], blockers=list(copies))):
            if any(map(is_random_variable, apply.outputs)):
                inputs = [copy_graph(operand) for operand in apply.inputs]
                (output,) = filter(is_random_variable, apply.outputs)
                copies[output] = _copy_random_variable(apply, inputs, data)
        rv = copies[variable]
        rv.name = name
        if data is None:
            transform = model.rvs_to_transforms[variable]
            # The bounds of a user's interval were computed from the original inputs.
            options = {} if isinstance(transform, Interval) else {"default_transform": transform}
            copied_model.register_rv(rv, name, **options)
        else:
            copied_model.create_value_var(
                rv, transform=None, default_transform=None, value_var=pt.cast(data, rv.dtype)
            )
            copied_model.add_named_variable(rv)
            copied_model.observed_RVs.append(rv)
    with copied_model:
        for variable in model.deterministics:
            pm.Deterministic(variable.name, copy_graph(variable))
        for variable in model.potentials:
            pm.Potential(variable.name, copy_graph(variable).copy())
    return copied_model


def _copy_random_variable(apply: Apply, inputs: list[Variable], data: Variable | None) -> Variable:
    """Return the variable of `apply` for new `inputs`, with the batch shape of `data` if given."""
    op, replacements = apply.op, dict(zip(apply.inputs, inputs, strict=True))
    is_truncated = hasattr(op, "base_rv_op")
    size = apply.inputs[1] if is_truncated else get_size_input(apply)
    has_size = size is not None and isinstance(size.type, TensorType)
    batch_rank = pt.get_vector_length(size) if has_size else 0
    if data is not None and batch_rank:
        replacements[size] = pt.as_tensor([data.shape[axis] for axis in range(batch_rank)])
    inputs = [replacements[variable] for variable in apply.inputs]
    if is_truncated:
        base = op.base_rv_op.make_node(*inputs[:-2]).out
        return pm.Truncated.rv_op(base, *inputs[-2:], op.max_n_steps)
    if not isinstance(op, RandomVariable):
        # An inner graph has fixed input types, so it is rebuilt unless it is a custom one.
        with suppress(TypeError, NotImplementedError):
            parameters = [replacements[variable] for variable in op.dist_params(apply)]
            return op.rebuild_rv(*parameters, size=replacements[size] if batch_rank else None)
        inputs = [
            new.astype(old.dtype) if isinstance(old.type, TensorType) else new
            for old, new in zip(apply.inputs, inputs, strict=True)
        ]
    return next(filter(is_random_variable, op.make_node(*inputs).outputs))
