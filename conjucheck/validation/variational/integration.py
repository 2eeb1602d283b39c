"""The expectation of a model's log density under independent factors.

The product of the factors' rules grows exponentially, but the log density at its nodes has a low
rank as a function of the remaining variables. After each multiplication, an interpolative
decomposition therefore selects a few nodes that give the same expectation.
"""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from math import prod

import numpy as np
from scipy import linalg, special

from conjucheck.analytic.distributions import Univariate
from conjucheck.backends.density import Density, JointDensity, Points
from conjucheck.backends.model_probes import ModelProbes
from conjucheck.backends.points import concatenate_points, count_points, select_points
from conjucheck.validation.claims.claim import Claim
from conjucheck.validation.identity.rounding_error import EPS, ULPS
from conjucheck.validation.variational.cubature import (
    MAX_NODE_COUNT,
    NoExactRuleError,
    Rule,
    RuleOptions,
    build_rule,
    multiply_rules,
    uses_quadrature,
)

_MAX_BATCH_VALUE_COUNT = 2**21
_MIN_COMPRESSED_COUNT = 10
_INITIAL_CONTEXT_COUNT, _MAX_CONTEXT_COUNT, _SPARE_CONTEXT_COUNT = 8, 256, 3
_MAX_EVALUATION_COUNT = 500_000
# Relative to the magnitude of the log density. Smaller singular values are rounding noise.
_MIN_PIVOT, _MAX_NOISE_PIVOT = 4 * EPS, 1e-11


def evaluate_grid(density: JointDensity, points: Points, nodes: Points) -> np.ndarray:
    """Return the log density and its magnitude, each with axes (point, node)."""
    shape = (count_points(points) if points else 1, count_points(nodes) if nodes else 1)
    batch_size = max(1, _MAX_BATCH_VALUE_COUNT // sum(map(prod, density.shapes.values())))
    results = np.empty((2, prod(shape)))
    for start in range(0, prod(shape), batch_size):
        indices = np.arange(start, min(start + batch_size, prod(shape)))
        batch = select_points(points, indices // shape[1]) | select_points(
            nodes, indices % shape[1]
        )
        results[:, indices] = density.compute_log_density(batch)
    return results.reshape(2, *shape)


@dataclass(frozen=True)
class ExpectedDensity(Density):
    """E[log p] under `rule`, as a function of the variables `names`. `error` bounds its error."""

    joint: JointDensity
    names: Sequence[str]
    rule: Rule
    error: float = 0.0

    @property
    def observation_count(self) -> int:
        return self.joint.observation_count

    @property
    def point_cost(self) -> int:
        return self.joint.point_cost * len(self.rule)

    def compute_log_density(self, points: Points) -> tuple[np.ndarray, np.ndarray]:
        selected_points = {name: points[name] for name in self.names}
        values, magnitudes = evaluate_grid(self.joint, selected_points, self.rule.points)
        with np.errstate(all="ignore"):
            expectations = values[:, 0] + (values - values[:, :1]) @ self.rule.weights
            magnitudes = magnitudes @ np.abs(self.rule.weights) + self.error / (ULPS * EPS)
        return np.where((values == -np.inf).any(axis=1), -np.inf, expectations), magnitudes

    def generate_probe_points(self, count: int, seed: np.random.Generator) -> Points:
        points = self.joint.generate_probe_points(count, seed)
        return {name: points[name] for name in self.names}

    def generate_probes(self, rng: np.random.Generator) -> ModelProbes:
        return self.joint.generate_probes(rng).select_variables(self.names)

    def find_excluded_entries(self, point: Points, name: str) -> np.ndarray:
        return self.joint.find_excluded_entries(select_points(self.rule.points, [0]) | point, name)


@dataclass
class Integrator:
    """`states` lists the factors that will be integrated, which determine the typical points."""

    density: JointDensity
    states: Sequence[Sequence[Claim]]
    rng: np.random.Generator
    _rules: dict[tuple[Claim, RuleOptions], Rule] = field(default_factory=dict)
    _compressed_rules: dict[tuple[Claim, RuleOptions], Rule] = field(default_factory=dict)
    _contexts: list[Points] = field(default_factory=list)

    def get_rule(self, factor: Claim, options: RuleOptions) -> Rule:
        if (factor, options) not in self._rules:
            self._rules[factor, options] = build_rule(factor, options, self.rng)
        return self._rules[factor, options]

    def integrate_factors(self, factors: Sequence[Claim], options: RuleOptions) -> ExpectedDensity:
        """Return E[log p] under `factors`, as a function of all other variables."""
        for factor in factors:
            if (factor, options) not in self._compressed_rules:
                rule = self._compress_rule(self.get_rule(factor, options))
                self._compressed_rules[factor, options] = rule
        product = Rule({}, np.ones(1))
        rules = (self._compressed_rules[factor, options] for factor in factors)
        for index, rule in enumerate(sorted(rules, key=len, reverse=True)):
            if len(product) * len(rule) > 4 * MAX_NODE_COUNT:
                raise NoExactRuleError("the factors interact through too many statistics")
            product = multiply_rules(product, rule) if index else rule
            # A wide rule is evaluated at too few points to repay its last compression.
            if index and not (options.is_wide and index == len(factors) - 1):
                product = self._compress_rule(product)
        names = [name for name in self.density.shapes if name not in product.points]
        return ExpectedDensity(self.density, names, product)

    def _compress_rule(self, rule: Rule) -> Rule:
        """Return a subset of the nodes, with weights that preserve the expected log density."""
        names = [name for name in self.density.shapes if name not in rule.points]
        if len(rule) < _MIN_COMPRESSED_COUNT or not names:
            return rule
        table, count = np.empty((2, 0, len(rule))), _INITIAL_CONTEXT_COUNT
        while count <= min(len(rule), _MAX_CONTEXT_COUNT, _MAX_EVALUATION_COUNT / len(rule)):
            contexts = self._get_contexts(range(table.shape[1], count))
            points = {name: contexts[name] for name in names}
            table = np.concatenate([table, evaluate_grid(self.density, points, rule.points)], 1)
            values, magnitudes = table[:, np.isfinite(table).all(axis=(0, 2))]
            if (compressed_rule := _select_nodes(rule, values, magnitudes)) is not None:
                return compressed_rule
            count += count // 2
        return rule

    def _get_contexts(self, indices: range) -> Points:
        while len(self._contexts) < indices.stop:
            factors = self.states[len(self._contexts) % len(self.states)]
            points = [self._generate_context(factor) for factor in factors]
            self._contexts.append({name: x for point in points for name, x in point.items()})
        return concatenate_points(self._contexts[index] for index in indices)

    def _generate_context(self, factor: Claim) -> Points:
        """Return a point near `factor` at which no statistic vanishes, as it can at a draw."""
        block = factor.blocks[0]
        if isinstance(block.distribution, Univariate) and block.is_discrete:
            lower, upper = block.distribution.support()
            if np.max(upper - lower) < 64:
                return block.convert_to_points(self.rng.integers(lower, upper + 1)[None] * 1.0)
        if not block.is_discrete and not uses_quadrature(factor, RuleOptions()):
            with suppress(NoExactRuleError):
                rule = self.get_rule(factor, RuleOptions())
                # The supports of conjugate families are convex.
                weights = special.softmax(2 * self.rng.standard_normal(len(rule)))
                return {name: np.tensordot(weights, x, 1)[None] for name, x in rule.points.items()}
        return factor.sample_interior(1, self.rng)


def _select_nodes(rule: Rule, values: np.ndarray, magnitudes: np.ndarray) -> Rule | None:
    """Return the compressed rule, or None if the rows of `values` do not determine its rank."""
    if len(values) <= _SPARE_CONTEXT_COUNT:
        return None
    # After scaling, every entry has a rounding error of about EPS.
    origin = int(np.abs(rule.weights).argmax())
    magnitudes = 1 + np.maximum(magnitudes, magnitudes[:, [origin]])
    row_scales = np.median(magnitudes, axis=1, keepdims=True)
    column_scales = (magnitudes / row_scales).max(axis=0)
    matrix = (values - values[:, [origin]]) / row_scales / column_scales
    triangle, order = linalg.qr(matrix, mode="r", pivoting=True)
    pivots = np.abs(np.diag(triangle)) / np.sqrt(len(values))
    if pivots[len(values) - _SPARE_CONTEXT_COUNT :].max(initial=0) > _MAX_NOISE_PIVOT:
        return None
    rank = int((pivots > _MIN_PIVOT).sum())
    target = triangle[:rank] @ (rule.weights * column_scales)[order]
    weights = linalg.solve_triangular(triangle[:rank, :rank], target) / column_scales[order[:rank]]
    points = select_points(rule.points, np.append(origin, order[:rank]))
    return Rule(points, np.append(1 - weights.sum(), weights))
