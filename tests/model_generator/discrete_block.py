"""A variable with finite support and a normal or Poisson likelihood, labelled by enumeration."""

import numpy as np
import pymc as pm
from scipy import special, stats

import conjucheck as cc
from model_generator import oracle
from model_generator.block import MutationKind
from model_generator.random_values import (
    choose_item,
    draw_index,
    draw_log_uniform,
    draw_positive,
    draw_repeat_counts,
    draw_shape,
    draw_transposition,
    list_data_features,
    list_shape_features,
    perturb_entry,
)


class DiscreteBlock:
    """A specification is an array of probabilities, whose last axis enumerates the values."""

    def __init__(self, rng, name, is_extreme):
        self.name = name
        self.prior_class = choose_item(
            rng, [pm.Bernoulli, pm.Categorical, pm.Binomial, pm.DiscreteUniform]
        )
        is_binary = self.prior_class is pm.Bernoulli
        self.value_count = 2 if is_binary else int(draw_log_uniform(rng, 3, 60))
        self.offset = int(rng.integers(-20, 20)) if self.prior_class is pm.DiscreteUniform else 0
        self.uses_conjucheck = self.offset == 0 and rng.random() < 0.5
        self.shape = draw_shape(rng) if is_binary or self.uses_conjucheck else ()
        self.prior_arguments, self.log_prior = self._draw_prior(rng, is_extreme)
        self.is_poisson = rng.random() < 0.4
        self.intercept = draw_positive(rng, is_extreme)
        self.noise_sd = np.sqrt(self.intercept)
        self.slope = self.noise_sd * draw_log_uniform(rng, 0.02, 10 if is_extreme else 1)
        distinct_count = rng.integers(5)
        size = (distinct_count, *self.shape)
        mean = self.intercept + self.slope * rng.integers(self.value_count, size=self.shape)
        self.observations = (
            rng.poisson(mean, size) if self.is_poisson else rng.normal(mean, self.noise_sd, size)
        )
        self.repeat_counts = draw_repeat_counts(rng, distinct_count, rng.random() < 0.15)
        self.correct_specification = self._compute_posterior()
        self.features = [
            f"{self.prior_class.__name__} prior",
            *list_shape_features(self.shape),
            *list_data_features(self.repeat_counts.sum(), is_extreme),
        ]

    def _draw_prior(self, rng, is_extreme):
        """Return PyMC's arguments and the log probability of each value."""
        weights = draw_positive(rng, is_extreme, self.value_count)
        probabilities = weights / weights.sum()
        maximum = self.value_count - 1
        if self.prior_class is pm.DiscreteUniform:
            return dict(lower=self.offset, upper=self.offset + maximum), np.zeros(maximum + 1)
        if self.prior_class is pm.Categorical:
            return dict(p=probabilities), np.log(probabilities)
        arguments = dict(p=weights[0] / weights[:2].sum())
        log_prior = stats.binom.logpmf(np.arange(maximum + 1), maximum, **arguments)
        return arguments | (dict(n=maximum) if self.prior_class is pm.Binomial else {}), log_prior

    def _compute_posterior(self):
        """Update from the sufficient statistics, where the oracle sums SciPy's log densities."""
        count = self.repeat_counts.sum()
        shifts = self.slope * np.arange(self.value_count)
        total = np.tensordot(self.repeat_counts, self.observations, 1)[..., None]
        if self.is_poisson:
            log_likelihood = total * np.log1p(shifts / self.intercept) - count * shifts
        else:
            residual = total - count * self.intercept
            log_likelihood = shifts * (residual - count * shifts / 2) / self.noise_sd**2
        return special.softmax(self.log_prior + log_likelihood, axis=-1)

    def measure_distance(self, specification):
        means = self.intercept + self.slope * np.arange(self.value_count)
        data = self.observations[..., None]
        if self.is_poisson:
            terms = stats.poisson.logpmf(data, means)
        else:
            terms = stats.norm.logpdf(data, means, self.noise_sd)
        log_joint = np.full(specification.shape, -np.inf)
        log_likelihood = np.tensordot(self.repeat_counts, terms, 1)
        log_joint[..., : self.value_count] = self.log_prior + log_likelihood
        return oracle.compute_total_variation(log_joint.T, np.log(specification).T)

    def add_variables(self):
        variable = self.prior_class(self.name, **self.prior_arguments, shape=self.shape)
        mean = self.intercept + self.slope * (variable - self.offset)
        data = np.repeat(self.observations, self.repeat_counts, axis=0)
        if self.is_poisson:
            pm.Poisson(f"{self.name}_data", mean, observed=data)
        else:
            pm.Normal(f"{self.name}_data", mean, self.noise_sd, observed=data)

    def build_claim(self, specification):
        value_count = specification.shape[-1]
        if self.prior_class is pm.Bernoulli and value_count == 2 and not self.uses_conjucheck:
            return {self.name: stats.bernoulli(specification[..., 1])}
        if self.uses_conjucheck or self.shape:
            return {self.name: cc.Categorical(p=specification)}
        values = self.offset + np.arange(value_count)
        return {self.name: stats.rv_discrete(values=(values, specification))()}

    def list_mutation_kinds(self):
        return [
            MutationKind.PARAMETER,
            MutationKind.SUPPORT_TOO_SMALL,
            MutationKind.SUPPORT_TOO_LARGE,
            MutationKind.PERMUTED_ENTRIES,
        ]

    def draw_mutation(self, kind, rng):
        weights = self.correct_specification.copy()
        match kind:
            case MutationKind.PARAMETER:
                weights, change = perturb_entry(rng, weights)
                description = f"p{change}"
            case MutationKind.SUPPORT_TOO_SMALL:
                index = draw_index(rng, weights.shape)
                description = f"p{list(index)} = 0 for {weights[index]:.2g}"
                weights[index] = 0
            case MutationKind.SUPPORT_TOO_LARGE:
                index = (*draw_index(rng, self.shape), self.value_count)
                weights = np.concatenate([weights, np.zeros((*self.shape, 1))], axis=-1)
                weights[index] = draw_log_uniform(rng, 2e-5, 0.5)
                description = f"p{list(index)} = {weights[index]:.2g} for 0"
            case _:
                permutation, description = draw_transposition(rng, weights.size)
                weights = weights.ravel()[permutation].reshape(weights.shape)
        return weights / weights.sum(axis=-1, keepdims=True), description
