"""The map from some free variables of a model to Deterministics, with its Jacobian and inverse."""

from collections.abc import Collection, Mapping, Sequence
from functools import cached_property, partial
from math import prod
from types import MappingProxyType

import numpy as np
import pytensor.tensor as pt
from pytensor.graph import Variable

from conjucheck.backends.density import Points
from conjucheck.backends.pymc import graph_analysis
from conjucheck.backends.pymc.batch_evaluation import (
    EVALUATION_ERRORS,
    BatchEvaluator,
    flatten_rows,
)
from conjucheck.backends.pymc.dtype_promotion import promote_graph_dtypes
from conjucheck.backends.pymc.jacobians import BlockStructure, Jacobians
from conjucheck.backends.pymc.joint_density import PyMCDensity
from conjucheck.backends.pymc.log_density_graph import LogDensityGraph, build_evaluation_error
from conjucheck.backends.pymc.newton import Solutions, solve_systems

# The values of the free variables that are not solved for, each with a leading axis over points.
type FixedValues = Sequence[np.ndarray]

_MAX_START_MAGNITUDE = 1e100


class DeterministicMap:
    """A function of a vector of the variables in `unknown_names`, given the other free variables.

    In the vector, the variables in `unconstrained` are on the unconstrained scale. `entries` gives
    the flat indices of each Deterministic that form the image.
    """

    def __init__(
        self,
        base: PyMCDensity,
        unknown_names: Sequence[str],
        unconstrained: Collection[str],
        entries: Mapping[str, np.ndarray],
    ) -> None:
        self._base, self._unknown_names, self._unconstrained = base, unknown_names, unconstrained
        self._fixed_names = [name for name in base.names if name not in unknown_names]
        self._graph = LogDensityGraph(base.model, unconstrained=unconstrained)
        self.is_transformed = np.repeat(
            [name in unconstrained for name in unknown_names],
            [base.initial_values[name].size for name in unknown_names],
        )
        self._inputs = [self._graph.inputs[name] for name in (*unknown_names, *self._fixed_names)]
        self._entries, self._image_graphs = list(entries.values()), self._build_values(entries)
        self._weights = [pt.tensor(dtype="float64", shape=g.type.shape) for g in self._image_graphs]
        self._gradient_graphs = pt.grad(
            None,
            self._inputs[: len(unknown_names)],
            known_grads=dict(zip(self._image_graphs, self._weights, strict=True)),
            disconnected_inputs="ignore",
        )
        self.is_affine = all(
            graph_analysis.find_value_ancestors(graph).isdisjoint(self._inputs)
            for graph in self._gradient_graphs
        )
        initial_point = base.generate_probe_points(1, 0)
        start = np.nan_to_num(self.build_vectors(initial_point)[0], posinf=0.0, neginf=0.0)
        # The median of a heavy-tailed prior can be so large that its image overflows.
        self.start = np.where(np.abs(start) < _MAX_START_MAGNITUDE, start, 1.0)
        self._initial_fixed_values = [initial_point[name] for name in self._fixed_names]

    def _build_values(self, names: Collection[str]) -> list[Variable]:
        return promote_graph_dtypes(
            self._graph.build_value_graphs([self._base.model[name] for name in names])
        )

    def _split_inputs(self, vectors: np.ndarray, fixed_values: FixedValues) -> list[np.ndarray]:
        """Return the value of each graph input: the unknown variables, then the fixed variables."""
        starts = [self._base.initial_values[name] for name in self._unknown_names]
        parts = np.split(vectors, np.cumsum([start.size for start in starts])[:-1], axis=1)
        unknown_values = (
            p.reshape(len(p), *start.shape) for p, start in zip(parts, starts, strict=True)
        )
        return [*unknown_values, *fixed_values]

    def _build_evaluator(
        self,
        graphs: Sequence[Variable],
        extra_inputs: Mapping[Variable, np.ndarray] = MappingProxyType({}),
    ) -> BatchEvaluator:
        example = [
            stack[0] for stack in self._split_inputs(self.start[None], self._initial_fixed_values)
        ]
        try:
            return BatchEvaluator(
                [*self._inputs, *extra_inputs],
                promote_graph_dtypes(graphs),
                [*example, *extra_inputs.values()],
            )
        except EVALUATION_ERRORS as error:
            raise build_evaluation_error(error) from error

    @cached_property
    def _image_evaluator(self) -> BatchEvaluator:
        return self._build_evaluator(self._image_graphs)

    @cached_property
    def _gradient_evaluator(self) -> BatchEvaluator:
        examples = dict(zip(self._weights, map(np.ones, self._image_evaluator.shapes), strict=True))
        return self._build_evaluator(self._gradient_graphs, examples)

    @cached_property
    def _natural_value_evaluator(self) -> BatchEvaluator:
        return self._build_evaluator(self._build_values(self._unknown_names))

    @cached_property
    def _log_term_evaluator(self) -> tuple[BatchEvaluator, int]:
        graphs = promote_graph_dtypes(list(self._graph.build_log_terms().values()))
        stable_graphs = graph_analysis.stabilise_probabilities(graphs)
        terms, conditions = graph_analysis.extract_parameter_checks(stable_graphs)
        return self._build_evaluator([*terms, *conditions]), len(terms)

    @cached_property
    def pass_count(self) -> int:
        """The number of gradient evaluations per Jacobian."""
        return 0 if self.is_affine else len(self._structure.weights)

    @cached_property
    def is_elementwise(self) -> bool:
        return len(self._structure.weights) == 2

    @cached_property
    def step_cost(self) -> int:
        """The cost of one Newton step at one point, in array elements."""
        return (
            self._image_evaluator.point_cost + self.pass_count * self._gradient_evaluator.point_cost
        )

    def build_vectors(self, points: Points) -> np.ndarray:
        """Return the vector of each point, which has every free variable on its natural scale."""
        images = self._base.unconstrain_points(points) if self._unconstrained else points
        parts = [(images if n in self._unconstrained else points)[n] for n in self._unknown_names]
        return np.hstack([flatten_rows(part) for part in parts], dtype=float)

    def build_points(self, vectors: np.ndarray, fixed_values: FixedValues) -> dict[str, np.ndarray]:
        """Return every free variable on its natural scale."""
        stacks = [
            *self._natural_value_evaluator(*self._split_inputs(vectors, fixed_values)),
            *fixed_values,
        ]
        return dict(zip([*self._unknown_names, *self._fixed_names], stacks, strict=True))

    def compute_images(self, vectors: np.ndarray, fixed_values: FixedValues) -> np.ndarray:
        parts = zip(
            self._image_evaluator(*self._split_inputs(vectors, fixed_values)),
            self._entries,
            strict=True,
        )
        return np.hstack([flatten_rows(values)[:, indices] for values, indices in parts])

    def compute_log_density(
        self, vectors: np.ndarray, fixed_values: FixedValues
    ) -> tuple[np.ndarray, ...]:
        """Return the log density of the images, and the summed magnitude of its terms."""
        if self._unconstrained:
            evaluate, term_count = self._log_term_evaluator
            chunks = evaluate.iterate_chunks(*self._split_inputs(vectors, fixed_values))
            totals, magnitudes = graph_analysis.sum_terms(chunks, term_count)
            values = totals.sum(axis=0)
            is_in_range = self._base.test_transform_ranges(self.build_points(vectors, fixed_values))
            for name in is_in_range.keys() - self._unconstrained:
                values[~is_in_range[name]] = -np.inf
        else:
            values, magnitudes = self._base.compute_log_density(
                self.build_points(vectors, fixed_values)
            )
        log_jacobian = self.compute_jacobians(vectors, fixed_values).log_determinants
        return np.where(np.isfinite(log_jacobian), values - log_jacobian, np.nan), magnitudes

    def _multiply_jacobians(
        self, vectors: np.ndarray, fixed_values: FixedValues, weights: np.ndarray
    ) -> np.ndarray:
        stacks = [
            np.repeat(stack, len(weights), axis=0)
            for stack in self._split_inputs(vectors, fixed_values)
        ]
        parts = np.split(weights, np.cumsum([*map(len, self._entries)])[:-1], axis=1)
        for part, indices, shape in zip(
            parts, self._entries, self._image_evaluator.shapes, strict=True
        ):
            padded_weights = np.zeros((len(weights), prod(shape)))
            padded_weights[:, indices] = part
            stacks.append(
                np.tile(padded_weights, (len(vectors), 1)).reshape(len(stacks[0]), *shape)
            )
        rows = np.hstack([flatten_rows(gradient) for gradient in self._gradient_evaluator(*stacks)])
        return rows.reshape(len(vectors), *weights.shape)

    @cached_property
    def _structure(self) -> BlockStructure:
        """The block structure of the Jacobian, from its nonzero entries at several points.

        The points are near the initial point and near zero, where the derivative rarely vanishes.
        """
        point_count = 2 if self.is_affine or self.start.size > 500 else 8
        vectors = self._base.generate_unconstrained_probes(point_count + 1, 0)[1:]
        vectors[::2] = np.random.default_rng(0).uniform(0.1, 1, vectors[::2].shape)
        points = self._base.constrain_vectors(vectors)
        fixed_values = [points[name] for name in self._fixed_names]
        dense_jacobians = self._multiply_jacobians(
            self.build_vectors(points), fixed_values, np.eye(self.start.size)
        )
        return BlockStructure.from_pattern((np.nan_to_num(dense_jacobians) != 0).any(axis=0))

    @cached_property
    def _constant_jacobian(self) -> Jacobians:
        multiply_jacobians = partial(
            self._multiply_jacobians, self.start[None], self._initial_fixed_values
        )
        return self._structure.assemble_jacobians(multiply_jacobians)

    def compute_jacobians(self, vectors: np.ndarray, fixed_values: FixedValues) -> Jacobians:
        if self.is_affine:
            return self._constant_jacobian
        return self._structure.assemble_jacobians(
            partial(self._multiply_jacobians, vectors, fixed_values)
        )

    def solve_preimages(
        self, starts: np.ndarray, targets: np.ndarray, fixed_values: FixedValues
    ) -> Solutions:
        """Solve for the vectors whose images are `targets`, starting from `starts`."""
        return solve_systems(
            lambda x, rows: self.compute_images(x, [v[rows] for v in fixed_values]) - targets[rows],
            lambda x, rows: self.compute_jacobians(x, [values[rows] for values in fixed_values]),
            np.broadcast_to(starts, targets.shape),
            self.is_transformed,
            self.is_affine,
        )
