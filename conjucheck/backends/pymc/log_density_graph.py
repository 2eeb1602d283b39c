"""The graphs of a PyMC model: its log density, its variables and its initial point."""

import warnings
from collections.abc import Collection, Mapping, Sequence

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.initial_point import make_initial_point_expression
from pymc.logprob.basic import transformed_conditional_logp
from pymc.logprob.utils import replace_rvs_by_values
from pytensor.graph import Variable
from pytensor.graph.traversal import ancestors

from conjucheck.backends.pymc.dtype_promotion import promote_graph_dtypes
from conjucheck.backends.pymc.graphs import build_graph_evaluator
from conjucheck.errors import InputError, get_first_line


class LogDensityGraph:
    """A model's graphs as functions of input tensors, which `inputs` stores by variable name.

    The variables named in `unconstrained` are inputs on the unconstrained scale, and their log
    densities include the Jacobian. The data of the observed variables in `data_inputs` are inputs
    too.
    """

    def __init__(
        self,
        model: pm.Model,
        unconstrained: Collection[str] = (),
        data_inputs: Collection[str] = (),
    ) -> None:
        self.model = model
        self.inputs: dict[str, Variable] = {}
        # PyMC folds constants while it builds a log density, so their dtypes are promoted first.
        self._promoted_copies: dict[Variable, Variable] = {}
        data = [model.rvs_to_values[rv] for rv in model.observed_RVs]
        self._promote_dtypes([*model.basic_RVs, *data])
        self._values = dict(
            zip(self._promote_dtypes(model.observed_RVs), self._promote_dtypes(data), strict=True)
        )
        self._transforms = {
            self._promoted_copies[rv]: model.rvs_to_transforms[rv]
            if rv.name in unconstrained
            else None
            for rv in model.basic_RVs
        }
        for rv in (*model.free_RVs, *(model[name] for name in data_inputs)):
            template_variable = model.rvs_to_values[rv] if rv.name in unconstrained else rv
            self.inputs[rv.name], self._values[self._promoted_copies[rv]] = create_placeholder(
                template_variable
            )

    def _promote_dtypes(self, graphs: Sequence[Variable]) -> list[Variable]:
        return promote_graph_dtypes(graphs, standalone=False, copies=self._promoted_copies)

    def build_log_terms(self) -> dict[str, Variable]:
        """Return the elementwise log density of each variable and potential."""
        model = self.model
        with ignore_deprecations():
            terms = transformed_conditional_logp(
                self._promote_dtypes(model.basic_RVs),
                rvs_to_values=self._values,
                rvs_to_transforms=self._transforms,
            )
        names = [variable.name for variable in (*model.basic_RVs, *model.potentials)]
        graphs = [*map(convert_to_tensor, terms), *self.build_value_graphs(model.potentials)]
        return dict(zip(names, graphs, strict=True))

    def build_value_graphs(self, expressions: Sequence[Variable]) -> list[Variable]:
        """Return `expressions` with the model's random variables replaced by the inputs."""
        if not expressions:
            return []
        value_graphs = replace_rvs_by_values(
            self._promote_dtypes(expressions),
            rvs_to_values=self._values,
            rvs_to_transforms=self._transforms,
        )
        return [convert_to_tensor(graph) for graph in value_graphs]

    def split_vector(
        self, vector: Variable, examples: Mapping[str, np.ndarray]
    ) -> dict[Variable, Variable]:
        """Map each input in `examples` to its slice of `vector`, which concatenates them."""
        slices, start = {}, 0
        for name, value in examples.items():
            stop = start + value.size
            vector_slice = vector[start:stop].reshape(value.shape) if value.shape else vector[start]
            slices[self.inputs[name]], start = vector_slice, stop
        return slices

    def find_data_ancestors(self) -> set[Variable]:
        """Return the ancestors of the observed data and of the hyperparameters."""
        random_variables = set(self._values)
        parameters = [value for rv in random_variables for value in rv.owner.inputs]
        hyperparameters = [
            value for value in parameters if random_variables.isdisjoint(ancestors([value]))
        ]
        return set(ancestors([*hyperparameters, *self._values.values()]))

    def build_unconstrained_values(self) -> list[Variable]:
        """Return each constrained input on the unconstrained scale; NaN outside its support."""
        transforms = self.model.rvs_to_transforms
        return self.build_value_graphs(
            [
                transforms[rv].forward(rv, *rv.owner.inputs)
                for rv in self.model.free_RVs
                if transforms[rv] is not None
                and self._transforms[self._promoted_copies[rv]] is None
            ]
        )

    def build_round_trips(self, variables: Sequence[Variable]) -> list[Variable]:
        """Return forward(x) and backward(forward(x)) for each variable, alternating."""
        graphs = []
        for variable in variables:
            transform, parameters = self.model.rvs_to_transforms[variable], variable.owner.inputs
            image = transform.forward(variable, *parameters)
            graphs += [image, transform.backward(image, *parameters)]
        return self.build_value_graphs(graphs)

    def build_log_jacobians(self, variables: Sequence[Variable]) -> list[Variable]:
        """Return `log_jac_det` of each variable's transform. They must be `unconstrained`."""
        return self.build_value_graphs(
            [
                self.model.rvs_to_transforms[variable].log_jac_det(
                    self._values[self._promoted_copies[variable]], *variable.owner.inputs
                )
                for variable in variables
            ]
        )


def ignore_deprecations() -> warnings.catch_warnings:
    """Ignore FutureWarning: some PyMC densities call functions that PyTensor has deprecated."""
    return warnings.catch_warnings(action="ignore", category=FutureWarning)


def create_placeholder(template_variable: Variable) -> tuple[Variable, Variable]:
    """Return a new input tensor, and a view of it that has the type of `template`."""
    tensor = pt.tensor(
        template_variable.name,
        dtype=template_variable.type.dtype,
        shape=template_variable.type.shape,
    )
    if isinstance(template_variable.type, pt.TensorType):
        return tensor, tensor
    from pytensor.xtensor import as_xtensor

    return tensor, as_xtensor(tensor, dims=template_variable.type.dims, name=template_variable.name)


def convert_to_tensor(graph: Variable) -> Variable:
    """Return `graph` as a tensor, without the dimension names of `pymc.dims`."""
    return pt.as_tensor(graph, allow_xtensor_conversion=True)


def compute_initial_point(model: pm.Model) -> dict[str, np.ndarray]:
    """Return PyMC's initial value of each free variable, on the unconstrained scale."""
    try:
        expressions = make_initial_point_expression(
            free_rvs=model.free_RVs,
            rvs_to_transforms=model.rvs_to_transforms,
            initval_strategies=model.rvs_to_initial_values,
            jitter_rvs=set(),
            return_transformed=True,
        )
        values = build_graph_evaluator(
            [], promote_graph_dtypes([convert_to_tensor(graph) for graph in expressions])
        )()
    except (ValueError, TypeError, IndexError, AssertionError) as error:
        raise build_evaluation_error(error) from error
    # PyMC can initialise a truncated variable at its bound, which a transform maps to infinity.
    finite_values = [np.asarray(np.nan_to_num(value, posinf=0.0, neginf=0.0)) for value in values]
    return {rv.name: value for rv, value in zip(model.free_RVs, finite_values, strict=True)}


def build_evaluation_error(error: Exception) -> InputError:
    return InputError(f"The model cannot be evaluated: {get_first_line(error)}")
