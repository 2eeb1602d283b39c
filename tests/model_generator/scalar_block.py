"""A variable with independent entries: prior, likelihood, truncation, transform, Deterministic."""

from dataclasses import dataclass, field, replace
from enum import StrEnum
from functools import cached_property, partial

import numpy as np
import pymc as pm
from pymc.distributions import transforms
from scipy import special

from model_generator import families, oracle
from model_generator.block import RejectedDrawError
from model_generator.likelihoods import Likelihood
from model_generator.scalar_claims import (
    Bijection,
    ClaimStyle,
    Component,
    build_distribution,
    build_scipy_distribution,
)
from model_generator.scalar_mutations import list_mutations


class Truncation(StrEnum):
    TRUNCATED = "truncation by pm.Truncated"
    TRUNCATED_NORMAL = "truncation by pm.TruncatedNormal"
    POTENTIAL = "truncation by a Potential"
    TRANSFORM = "truncation by an interval transform"


class Transform(StrEnum):
    DEFAULT = "default transform"
    NONE = "no transform"
    INTERVAL = "interval transform"


class MixtureSyntax(StrEnum):
    LIST = "pm.Mixture of a list"
    BATCH = "pm.Mixture of a batch"
    NORMAL = "pm.NormalMixture"


@dataclass
class ScalarBlock:
    name: str
    likelihood: Likelihood
    prior: list[Component]
    constant: np.ndarray
    observations: np.ndarray  # the distinct ones, along axis 0
    repeat_counts: np.ndarray
    signs: tuple[int, ...] = (1,)  # (1, -1) if the likelihood reads the absolute value
    lower: np.ndarray | float = -np.inf
    upper: np.ndarray | float = np.inf
    truncation: Truncation | None = None
    transform: Transform = Transform.DEFAULT
    mixture_syntax: MixtureSyntax = MixtureSyntax.LIST
    bijection: Bijection | None = None
    style: ClaimStyle = ClaimStyle.FROZEN
    omits_empty_likelihood: bool = False
    features: list[str] = field(default_factory=list)

    @property
    def family(self):
        return self.likelihood.family

    @property
    def shape(self):
        return self.observations.shape[1:]

    @cached_property
    def correct_specification(self):
        components = [
            self._update_component(prior, sign) for prior in self.prior for sign in self.signs
        ]
        if len(components) == 1:
            return [replace(components[0], weight=1.0)]
        weights = special.softmax([component.weight for component in components])
        if not np.isfinite(weights).all():
            raise RejectedDrawError(f"The posterior weights are {weights}.")
        pairs = zip(components, weights, strict=True)
        return [replace(component, weight=weight) for component, weight in pairs if weight > 0]

    def _update_component(self, prior, sign):
        """Return the posterior component on one side of 0, with its log weight as `weight`."""
        data = sign * self.observations

        def sum_terms(terms):
            return np.tensordot(self.repeat_counts, np.broadcast_to(terms, data.shape), 1)

        parameters = self.likelihood.update_parameters(
            *prior.parameters, data, self.constant, sum_terms
        )
        lower, upper = self.lower, self.upper
        if len(self.signs) > 1:
            lower, upper = (max(lower, 0.0), upper) if sign > 0 else (lower, min(upper, 0.0))
        posterior = Component(self.family, parameters, lower=lower, upper=upper)
        # The marginal likelihood is prior x likelihood / posterior at any point.
        point = np.asarray(self.family.get_interior_point(*parameters))
        log_weight = (
            self._compute_log_branch_density(prior, sign, point[None])[0]
            - posterior.compute_untruncated_log_density(point)
            + np.log(np.maximum(posterior.compute_retained_mass(), 0))
        )
        return replace(posterior, weight=log_weight)

    def _compute_log_likelihood(self, values):
        terms = self.likelihood.compute_log_density(
            self.observations[:, None], values, self.constant
        )
        return np.einsum("i,i...->...", self.repeat_counts, terms)

    def _compute_log_branch_density(self, prior, sign, values):
        log_prior = np.log(prior.weight) + prior.compute_untruncated_log_density(values)
        return log_prior + self._compute_log_likelihood(sign * values)

    def compute_log_joint(self, values):
        terms = [
            np.log(prior.weight) + prior.compute_untruncated_log_density(values)
            for prior in self.prior
        ]
        argument = np.abs(values) if len(self.signs) > 1 else values
        log_joint = np.logaddexp.reduce(terms) + self._compute_log_likelihood(argument)
        return np.where((self.lower <= values) & (values <= self.upper), log_joint, -np.inf)

    def _convert_bounds(self, bounds):
        """Return the finite `bounds` in the oracle's coordinate."""
        coordinate = self.family.coordinate
        points = [coordinate.from_value(bound) for bound in bounds if np.isfinite(bound).any()]
        return [
            np.broadcast_to(coordinate.restrict_points(np.nan_to_num(point)), self.shape)
            for point in points
        ]

    @cached_property
    def _model_anchors(self):
        """The modes and bounds of prior x likelihood, found without the conjugate formula."""
        modes = [
            oracle.find_mode(
                partial(self._compute_log_branch_density, prior, sign),
                self.family.coordinate,
                self.shape,
            )
            for prior in self.prior
            for sign in self.signs
        ]
        fold = [0.0] if len(self.signs) > 1 else []
        return modes + self._convert_bounds([self.lower, self.upper, *fold])

    def measure_distance(self, specification):
        try:
            distribution = build_scipy_distribution(specification, self.bijection, self.style)
        except NotImplementedError as error:
            # SciPy's random variables have no square root, and no logarithm of a signed variable.
            raise RejectedDrawError(str(error)) from error

        def compute_log_claim(values):
            if self.bijection is None:
                return distribution.logpdf(values)
            image = self.bijection.apply(values, np)
            return distribution.logpdf(image) + self.bijection.compute_log_derivative(values)

        coordinate, anchors = self.family.coordinate, list(self._model_anchors)
        # The correct claim needs no anchors of its own: mass that the nodes miss is a distance.
        if specification is not self.correct_specification:
            for component in specification:
                log_density = component.compute_untruncated_log_density
                anchors.append(oracle.find_mode(log_density, coordinate, self.shape))
                anchors += self._convert_bounds([component.lower, component.upper])
        return oracle.measure_by_quadrature(
            self.compute_log_joint, compute_log_claim, coordinate, anchors
        )

    def build_claim(self, specification):
        name = self.name if self.bijection is None else f"{self.name}_image"
        return {name: build_distribution(specification, self.bijection, self.style)}

    def list_mutation_kinds(self):
        return list(list_mutations(self.correct_specification))

    def draw_mutation(self, kind, rng):
        return list_mutations(self.correct_specification)[kind](rng, self.correct_specification)

    def add_variables(self):
        variable = self._add_prior()
        if self.truncation is Truncation.POTENTIAL:
            is_inside = (variable >= self.lower) & (variable <= self.upper)
            pm.Potential(f"{self.name}_bounds", pm.math.switch(is_inside, 0.0, -np.inf))
        if self.bijection is not None:
            pm.Deterministic(f"{self.name}_image", self.bijection.apply(variable, pm.math))
        if len(self.observations) or not self.omits_empty_likelihood:
            argument = abs(variable) if len(self.signs) > 1 else variable
            self.likelihood.pymc_class(
                f"{self.name}_data",
                **self.likelihood.get_pymc_arguments(argument, self.constant),
                observed=np.repeat(self.observations, self.repeat_counts, axis=0),
            )

    def _add_prior(self):
        options = {}
        if self.transform is Transform.NONE:
            options["default_transform"] = None
        elif self.transform is Transform.INTERVAL:
            options["default_transform"] = self._build_interval_transform()
        pymc_class = getattr(pm, self.family.name)
        if len(self.prior) > 1:
            weights = np.array([prior.weight for prior in self.prior])
            first, second = np.transpose([prior.parameters for prior in self.prior])
            if self.mixture_syntax is MixtureSyntax.NORMAL:
                return pm.NormalMixture(self.name, weights, mu=first, sigma=second, **options)
            if self.mixture_syntax is MixtureSyntax.BATCH:
                return pm.Mixture(self.name, weights, pymc_class.dist(first, second), **options)
            components = [pymc_class.dist(*prior.parameters) for prior in self.prior]
            return pm.Mixture(self.name, weights, components, **options)
        parameters = self.prior[0].parameters
        bounds = dict(
            lower=_convert_to_optional(self.lower), upper=_convert_to_optional(self.upper)
        )
        if self.truncation is Truncation.TRUNCATED:
            return pm.Truncated(self.name, pymc_class.dist(*parameters), **bounds, **options)
        if self.truncation is Truncation.TRUNCATED_NORMAL:
            return pm.TruncatedNormal(self.name, *parameters, **bounds, **options)
        return pymc_class(self.name, *parameters, **options)

    def _build_interval_transform(self):
        """Return a transform onto the prior's support, intersected with the truncation."""
        lower, upper = self.lower, self.upper
        if self.family is not families.NORMAL:
            lower = np.maximum(lower, 0.0)
        if self.family is families.BETA:
            upper = np.minimum(upper, 1.0)
        bounds = _convert_to_optional(lower), _convert_to_optional(upper)
        return transforms.Interval(bounds_fn=lambda *inputs: bounds)


def _convert_to_optional(bound):
    return bound if np.isfinite(bound).all() else None
