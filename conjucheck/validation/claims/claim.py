"""A claimed posterior, as a product of marginal and conditional factors."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from graphlib import CycleError, TopologicalSorter
from itertools import dropwhile
from math import prod
from typing import Any

import numpy as np

from conjucheck.analytic.distributions import Univariate
from conjucheck.analytic.distributions.base import Marginals
from conjucheck.arguments import bind_function
from conjucheck.backends.density import Points
from conjucheck.backends.points import (
    Shapes,
    count_points,
    get_flat_indices,
    select_points,
)
from conjucheck.draws import format_entry_names
from conjucheck.errors import InputError, format_unknown_variable
from conjucheck.limits import MAX_PARAMETER_COUNT
from conjucheck.validation.claims.bound_distribution import BoundDistribution
from conjucheck.validation.claims.factors import (
    CONDITIONAL_COST,
    ClaimFactor,
    is_function,
    parse_factor,
)
from conjucheck.validation.claims.interior import move_to_interior
from conjucheck.validation.claims.moments import create_score_grid, integrate_moments
from conjucheck.validation.claims.scipy_adapter import DuckTypedDistribution

ClaimKey = str | tuple[str, ...]
EntryLabels = Mapping[str, Sequence[str]]
_ENTRY_COST = 20
_MAX_QUADRATURE_SIZE = 500


def get_claimed_names(posterior: Any) -> list[str]:
    """Return the names of the claimed variables, in the order of `posterior`."""
    if not isinstance(posterior, Mapping) or not posterior:
        raise InputError(
            "The closed form must be a dict from variable names to distributions, such as "
            f"{{'rate': stats.gamma(6, scale=1 / 21)}}; got {posterior!r:.60}."
        )
    names = [name for key in posterior for name in get_key_names(key)]
    for name in names:
        if not isinstance(name, str):
            raise InputError(f"The keys of a claim must be variable names; got {name!r}.")
        if names.count(name) > 1:
            raise InputError(f"The variable {name!r} is claimed twice.")
    return names


def parse_claim(
    posterior: Mapping[ClaimKey, Any],
    variable_shapes: Shapes | None = None,
    discrete_names: Collection[str] = (),
) -> Claim:
    """Return the `Claim` for a user's mapping from variable names to factors.

    If `variable_shapes` is None, as without a model, it and `discrete_names` are inferred.
    """
    names = get_claimed_names(posterior)
    if variable_shapes is None:
        variable_shapes, discrete_names = _infer_variables(posterior)
    for name in names:
        if name not in variable_shapes:
            raise InputError(
                f"There is a claim for {name!r}, {format_unknown_variable(name, variable_shapes)}"
            )
    shapes = {name: variable_shapes[name] for name in names}
    if (size := sum(map(prod, shapes.values()))) > MAX_PARAMETER_COUNT:
        raise InputError(
            f"The claim has {size:,} parameters; the limit is {MAX_PARAMETER_COUNT:,}."
        )
    factors_by_name: dict[str, ClaimFactor] = {}
    for key, source in posterior.items():
        key_names = get_key_names(key)
        factor = parse_factor(
            {name: shapes[name] for name in key_names},
            source,
            names,
            discrete_names,
            _list_later_names(posterior, key),
        )
        factors_by_name.update(dict.fromkeys(key_names, factor))
    dependencies = {
        factor: [factors_by_name[name] for name in factor.parents]
        for factor in factors_by_name.values()
    }
    return Claim(shapes, _sort_topologically(dependencies, lambda factor: factor.label))


def _infer_variables(posterior: Mapping[ClaimKey, Any]) -> tuple[Shapes, set[str]]:
    """Return the shapes of the claimed variables, and the names of those that take integers."""
    integer_names: set[str] = set()
    keys = {name: key for key in posterior for name in get_key_names(key)}
    parents = {
        key: bind_function(
            source,
            keys,
            f"The function for {key!r}",
            get_key_names(key)[0],
            _list_later_names(posterior, key),
        ).names
        if is_function(source)
        else ()
        for key, source in posterior.items()
    }
    points: Points = {}
    dependencies = {key: [keys[name] for name in names] for key, names in parents.items()}
    for key in _sort_topologically(dependencies, str):
        unknown_shapes: Any = dict.fromkeys(get_key_names(key))
        factor = parse_factor(
            unknown_shapes, posterior[key], keys, integer_names, _list_later_names(posterior, key)
        )
        block, rng = factor.condition_on_point(points), np.random.default_rng(0)
        points |= move_to_interior(block.sample(1, rng), block, rng)
        if block.is_discrete and all((x % 1 == 0).all() for x in block.sample(64, rng).values()):
            integer_names.update(block.shapes)
    return {name: values.shape[1:] for name, values in points.items()}, integer_names


def _list_later_names(posterior: Mapping[ClaimKey, Any], key: ClaimKey) -> list[str]:
    """Return the variables of the functions in `posterior`, from that of `key` onwards."""
    if not is_function(posterior[key]):
        return []
    keys = dropwhile(lambda other_key: other_key != key, posterior)
    return [name for key in keys if is_function(posterior[key]) for name in get_key_names(key)]


def get_key_names(key: ClaimKey) -> tuple[str, ...]:
    return key if isinstance(key, tuple) else (key,)


def _sort_topologically(dependencies: Mapping[Any, list], get_label: Callable[[Any], str]) -> tuple:
    """Return the nodes of the graph `dependencies`, each after those that it depends on."""
    try:
        return tuple(TopologicalSorter(dependencies).static_order())
    except CycleError as error:
        cycle = " depends on ".join(repr(get_label(node)) for node in reversed(error.args[1]))
        raise InputError(
            f"The factorisation is circular: {cycle}. One of them must be a marginal. "
            "For the full conditionals of a Gibbs sampler, use check_conditionals."
        ) from None


@dataclass(frozen=True, eq=False)
class Claim:
    """A joint distribution of the variables in `shapes`, whose order defines the flat indices.

    In `factors`, each factor follows those of its parents.
    """

    shapes: Shapes
    factors: tuple[ClaimFactor, ...]

    @cached_property
    def centre(self) -> Points:
        """A single point of high density."""
        points: Points = {}
        for factor in self.factors:
            block, rng = factor.condition_on_point(points), np.random.default_rng(0)
            draws = move_to_interior(block.sample(9, rng), block, rng)
            log_densities = np.nan_to_num(block.logpdf(draws), nan=-np.inf, posinf=-np.inf)
            points |= select_points(draws, np.argsort(log_densities)[[-3]])
        return points

    @cached_property
    def blocks(self) -> tuple[BoundDistribution, ...]:
        """The distribution of each factor, with its parents fixed at `centre`."""
        return tuple(
            factor.unconditional_block or factor.condition_on_point(self.centre)
            for factor in self.factors
        )

    @property
    def dimension(self) -> int:
        return sum(block.distribution.dimension for block in self.blocks)

    @property
    def size(self) -> int:
        return sum(map(prod, self.shapes.values()))

    @property
    def is_elementwise(self) -> bool:
        return all(
            factor.unconditional_block
            and isinstance(factor.unconditional_block.distribution, Univariate)
            for factor in self.factors
        )

    def get_columns(self, shapes: Shapes) -> np.ndarray:
        """Return the flat indices of all entries of the variables in `shapes`."""
        return get_flat_indices(self.shapes, shapes)

    def get_entry_indices(self, *, independent_only: bool = False) -> np.ndarray:
        """Return the sorted flat indices of the entries that each block selects."""
        parts = [
            self.get_columns(block.shapes)[
                block.get_entry_indices(independent_only=independent_only)
            ]
            for block in self.blocks
        ]
        return np.sort(np.concatenate(parts))

    def get_entry_names(self, labels: EntryLabels | None = None) -> list[str]:
        names: list[str] = []
        for name, shape in self.shapes.items():
            entry_labels = (labels or {}).get(name)
            if entry_labels is not None and len(entry_labels) != prod(shape):
                raise InputError(
                    f"`labels` must have one label for each of the {prod(shape)} entries of "
                    f"{name!r}; got {len(entry_labels)} labels."
                )
            names += (
                format_entry_names(name, shape) if entry_labels is None else map(str, entry_labels)
            )
        return names

    @property
    def point_cost(self) -> int:
        """The cost of one evaluation of `logpdf`, in array elements."""
        slow_factor_count = sum(
            factor.unconditional_block is None
            or isinstance(factor.unconditional_block.distribution, DuckTypedDistribution)
            for factor in self.factors
        )
        return _ENTRY_COST * self.size + CONDITIONAL_COST * slow_factor_count

    def logpdf(self, points: Points, *, is_tolerant: bool = False) -> np.ndarray:
        """Return the log density; if `is_tolerant`, NaN where a user's function raises."""
        log_density = np.zeros(count_points(points))
        for factor in self.factors:
            # A user's function is never called with parents outside the claim's support.
            rows = np.flatnonzero(np.isfinite(log_density))
            if rows.size:
                log_density[rows] += factor.logpdf(
                    select_points(points, rows), is_tolerant=is_tolerant
                )
        return log_density

    def sample_interior(self, count: int, rng: np.random.Generator) -> Points:
        """Return draws, with values that round to a boundary moved into the support's interior."""
        points: Points = {}
        for factor, block in zip(self.factors, self.blocks, strict=True):
            points |= move_to_interior(factor.sample(count, points, rng), block, rng)
        return points

    def sample(self, count: int, rng: np.random.Generator) -> Points:
        points: Points = {}
        for factor in self.factors:
            points |= factor.sample(count, points, rng)
        return points

    def invert_scores(self, scores: np.ndarray) -> Points:
        points: Points = {}
        end_offsets = np.cumsum([block.distribution.dimension for block in self.blocks])
        for factor, part in zip(
            self.factors, np.split(scores, end_offsets[:-1], axis=1), strict=True
        ):
            points |= factor.invert_scores(part, points)
        return points

    def get_marginals(self) -> Marginals:
        return [
            (self.get_columns(factor.shapes)[entries], marginal)
            for factor in self.factors
            if factor.unconditional_block is not None
            for entries, marginal in factor.unconditional_block.distribution.marginals()
        ]

    def compute_moments(self) -> tuple[np.ndarray, np.ndarray]:
        """Return each entry's mean and variance, which are not finite if undefined or unknown."""
        mean, var = np.full((2, self.size), np.nan)
        if self._quadrature_moments is not None:
            mean, var = (
                self._quadrature_moments[0].copy(),
                np.diag(self._quadrature_moments[1]).copy(),
            )
        for block in self._unconditional_blocks:
            columns = self.get_columns(block.shapes)
            mean[columns], var[columns] = block.mean, block.var
        return mean, var

    def compute_covariance(self, entries: np.ndarray) -> np.ndarray:
        """Return the covariance matrix of the flat indices `entries`, with NaN where unknown."""
        if self._quadrature_moments is not None:
            cov = self._quadrature_moments[1][np.ix_(entries, entries)]
        else:
            cov = np.full((len(entries),) * 2, 0.0 if self.is_factorised else np.nan)
        for block in self._unconditional_blocks:
            columns = self.get_columns(block.shapes)
            _, positions, block_positions = np.intersect1d(entries, columns, return_indices=True)
            if isinstance(block.distribution, Univariate):
                cov[np.ix_(positions, positions)] = np.diag(block.var[block_positions])
            elif positions.size:
                cov[np.ix_(positions, positions)] = block.cov[
                    np.ix_(block_positions, block_positions)
                ]
        return cov

    @property
    def is_factorised(self) -> bool:
        """Whether the factors are mutually independent."""
        return len(self._unconditional_blocks) == len(self.factors)

    @property
    def _unconditional_blocks(self) -> list[BoundDistribution]:
        return [
            factor.unconditional_block
            for factor in self.factors
            if factor.unconditional_block is not None
        ]

    @cached_property
    def _quadrature_moments(self) -> tuple[np.ndarray, np.ndarray] | None:
        """The mean and covariance, if the parents are continuous and have dimension 1 or 2."""
        parent_names = {name for factor in self.factors for name in factor.parents}
        factors = tuple(factor for factor in self.factors if parent_names & set(factor.shapes))
        shapes = {name: shape for factor in factors for name, shape in factor.shapes.items()}
        parents = Claim(shapes, factors)
        scores = create_score_grid(parents.dimension)
        is_discrete = any(block.is_discrete for block in parents.blocks)
        if scores is None or self.size > _MAX_QUADRATURE_SIZE or is_discrete:
            return None
        try:
            nodes = parents.invert_scores(scores)
            conditionals = [
                [factor.condition_on_point(nodes, index) for index in range(len(scores))]
                for factor in self.factors
                if factor not in factors
            ]
        except InputError:  # a user's function may be undefined at a normal score of 8
            return None
        return integrate_moments(self.shapes, scores, nodes, conditionals)

    def describe_factors(self) -> tuple[str, ...]:
        """Return a line for each factor, such as "w | s2 ~ Normal"."""
        return tuple(
            f"{factor.label} ~ {block.distribution}"
            if factor.unconditional_block
            else f"{factor.label} | {', '.join(factor.parents)} ~ {_format_family_name(block)}"
            for factor, block in zip(self.factors, self.blocks, strict=True)
        )


def _format_family_name(block: BoundDistribution) -> str:
    return str(block.distribution).partition("(")[0]


def validate_labels(labels: EntryLabels | None, variable_names: Collection[str]) -> None:
    """Raise InputError unless `labels` is None or a mapping with keys in `variable_names`."""
    if labels is None:
        return
    if not isinstance(labels, Mapping):
        raise InputError(
            "`labels` must be a dict from variable names to lists of entry names, such as "
            f"{{'w': ['intercept', 'slope']}}; got an object of type {type(labels).__name__}."
        )
    for name in labels:
        if name not in variable_names:
            raise InputError(
                f"`labels` has the key {name!r}, {format_unknown_variable(name, variable_names)}"
            )
