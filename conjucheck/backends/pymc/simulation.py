"""Simulation of parameters from the prior and data from the likelihood, without a compiler."""

from collections.abc import Callable, Sequence

import numpy as np
import pymc as pm
from pymc.logprob.basic import transformed_conditional_logp
from pytensor.graph import Apply, Variable
from pytensor.graph.traversal import ancestors
from pytensor.raise_op import CheckAndRaise
from pytensor.tensor.random.type import RandomType

from conjucheck.backends.protocol import Values
from conjucheck.backends.pymc.dtype_promotion import promote_graph_dtypes
from conjucheck.backends.pymc.graphs import (
    build_batched_evaluator,
    build_graph_evaluator,
    rebuild_graph,
)
from conjucheck.backends.pymc.log_density_graph import (
    convert_to_tensor,
    create_placeholder,
    ignore_deprecations,
)
from conjucheck.errors import InputError, get_first_line


class Simulator:
    """Joint draws of the variables in `names` and of the data."""

    def __init__(self, model: pm.Model, names: Sequence[str]) -> None:
        self.names, self.observed_names = list(names), [rv.name for rv in model.observed_RVs]
        graphs = [convert_to_tensor(model[name]) for name in (*self.names, *self.observed_names)]
        graphs = promote_graph_dtypes(graphs)
        self._generators = _find_generators(graphs)
        self._evaluate_graph = build_graph_evaluator(self._generators, graphs)

    def __call__(self, rng: np.random.Generator) -> tuple[Values, Values]:
        try:
            values = [
                np.asarray(value)
                for value in self._evaluate_graph(*rng.spawn(len(self._generators)))
            ]
        except NotImplementedError as error:
            raise InputError(
                "Calibration simulates from the model, so it requires a proper prior and a "
                f"likelihood that supports random draws. {get_first_line(error)}."
            ) from None
        true_values = dict(zip(self.names, values, strict=False))
        return true_values, dict(zip(self.observed_names, values[len(true_values) :], strict=True))


class DataQuantities:
    """Test quantities that depend on the parameters and the data, evaluated at many points.

    `has_likelihood` is false if the likelihood depends on a free variable that is not in `names`.
    """

    has_distance = True

    def __init__(
        self, model: pm.Model, names: Sequence[str], true_values: Values, data: Values
    ) -> None:
        self._names = list(names)
        placeholders = {model[name]: create_placeholder(model[name]) for name in names}
        parameters = [tensor for tensor, _ in placeholders.values()]
        copies = {variable: replacement for variable, (_, replacement) in placeholders.items()}
        observed_variables = promote_graph_dtypes(
            model.observed_RVs, standalone=False, copies=copies
        )
        example = [np.stack([true_values[name]] * 2) for name in names]
        replicate_graphs = [convert_to_tensor(rv) for rv in observed_variables]
        self._simulate_replicates = _build_batch_evaluator(
            parameters, [], replicate_graphs, example, []
        )
        self.has_likelihood = not any(
            rv in copies and rv.name not in names for rv in model.free_RVs
        )
        if self.has_likelihood:
            inputs, values = zip(*map(create_placeholder, observed_variables), strict=True)
            with ignore_deprecations():
                terms = transformed_conditional_logp(
                    observed_variables,
                    rvs_to_values=dict(zip(observed_variables, values, strict=True)),
                    rvs_to_transforms=dict.fromkeys(observed_variables),
                )
            sums = [convert_to_tensor(term).sum() for term in terms]
            self._evaluate_terms = _build_batch_evaluator(
                parameters, inputs, sums, example, list(data.values())
            )

    def compute_log_likelihood(
        self, points: Values, data: Values, rng: np.random.Generator
    ) -> np.ndarray:
        terms = self._evaluate_terms(
            rng, [points[name] for name in self._names], list(data.values())
        )
        return np.sum(terms, axis=0)

    def compute_data_distance(
        self, points: Values, data: Values, rng: np.random.Generator
    ) -> np.ndarray:
        """Return the scaled L1 distance between `data` and data simulated at each point.

        Each entry is scaled by its mean distance over the points. This quantity does not use the
        log density, so it detects a log density that ignores the data.
        """
        replicates = self._simulate_replicates(rng, [points[name] for name in self._names], [])
        distances = np.hstack(
            [
                np.abs(replicate - observed_values.astype(float)).reshape(len(replicate), -1)
                for replicate, observed_values in zip(replicates, data.values(), strict=True)
            ]
        )
        mean_distances = distances.mean(axis=0)
        return (distances / np.where(mean_distances > 0, mean_distances, 1.0)).sum(axis=1)


def find_omitted_variables(model: pm.Model, names: Sequence[str]) -> list[str]:
    """Return the free variables that a posterior over `names` omits.

    A Deterministic in `names` replaces its inputs, unless the likelihood also uses them directly.
    """
    claimed_variables = [model[name] for name in names]
    claim_ancestors = set(ancestors(claimed_variables, blockers=model.free_RVs))
    likelihood_ancestors = set(ancestors(model.observed_RVs, blockers=claimed_variables))
    return [
        rv.name
        for rv in model.free_RVs
        if rv not in claimed_variables and (rv in likelihood_ancestors or rv not in claim_ancestors)
    ]


def _find_generators(outputs: Sequence[Variable]) -> list[Variable]:
    # The order of `ancestors` depends only on the graph, so results for a seed are reproducible.
    return [v for v in ancestors(outputs) if isinstance(v.type, RandomType) and not v.owner]


def _build_batch_evaluator(
    parameters: Sequence[Variable],
    other_inputs: Sequence[Variable],
    outputs: Sequence[Variable],
    *example: Sequence[np.ndarray],
) -> Callable[..., list[np.ndarray]]:
    """Return a function of a generator, batched parameter values and values of `other_inputs`."""
    outputs = rebuild_graph(promote_graph_dtypes(outputs), _remove_parameter_checks)
    generators = _find_generators(outputs)

    def evaluate_batch(
        rng: np.random.Generator, points: Sequence, other_values: Sequence
    ) -> list[np.ndarray]:
        return evaluate_graph(*points, *other_values, *rng.spawn(len(generators)))

    def evaluate_sequentially(
        rng: np.random.Generator, points: Sequence, other_values: Sequence
    ) -> list[np.ndarray]:
        rows = [
            evaluate_graph(*point, *other_values, *rng.spawn(len(generators)))
            for point in zip(*points, strict=True)
        ]
        return [np.array(column) for column in zip(*rows, strict=True)]

    try:
        evaluate_graph = build_batched_evaluator(parameters, outputs, [*other_inputs, *generators])
        evaluate_batch(np.random.default_rng(0), *example)
    # Scan and user-defined Ops may not support vectorisation, and can raise any exception.
    except Exception:
        evaluate_graph = build_graph_evaluator([*parameters, *other_inputs, *generators], outputs)
        return evaluate_sequentially
    return evaluate_batch


def _remove_parameter_checks(node: Apply, inputs: list[Variable]) -> list[Variable]:
    """Rebuild `node`, or remove it if it is a parameter check, which cannot be vectorised."""
    is_check = isinstance(node.op, CheckAndRaise)
    return inputs[:1] if is_check else node.clone_with_new_inputs(inputs).outputs
