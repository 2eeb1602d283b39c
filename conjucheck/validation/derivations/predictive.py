"""A claimed predictive: a distribution or a log density function, with the model's likelihood."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from conjucheck.analytic.distributions import Distribution, Univariate
from conjucheck.backends.density import Points
from conjucheck.backends.protocol import Model, PredictiveLikelihood
from conjucheck.errors import FormulaError, InputError
from conjucheck.validation.claims.bound_distribution import BoundDistribution
from conjucheck.validation.claims.claim import EntryLabels
from conjucheck.validation.claims.factors import is_function
from conjucheck.validation.claims.scipy_adapter import DuckTypedDistribution, convert_distribution
from conjucheck.validation.comparison.claim_distribution import ClaimDistribution
from conjucheck.validation.comparison.evaluation import create_claim_distribution


@dataclass(frozen=True, eq=False)
class Predictive:
    """Either `block` is a distribution, or `formula` is the log density of one scalar value."""

    likelihood: PredictiveLikelihood
    block: BoundDistribution | None
    formula: Callable[[Any], Any] | None
    labels: EntryLabels | None

    @property
    def name(self) -> str:
        return self.likelihood.name

    @property
    def is_pointwise(self) -> bool:
        """Whether only each entry's marginal is claimed."""
        return self.block is None or isinstance(self.block.distribution, Univariate)

    @property
    def has_scores(self) -> bool:
        return self.block is not None and not isinstance(
            self.block.distribution, DuckTypedDistribution
        )

    @cached_property
    def reference(self) -> ClaimDistribution:
        assert self.block is not None
        return create_claim_distribution({self.name: self.block.distribution}, self.labels)

    def simulate_observations(self, points: Points, rng: np.random.Generator) -> Points:
        return {self.name: self.likelihood.simulate_observations(points, rng).astype(float)}

    def compute_log_density(self, value: np.ndarray) -> np.ndarray:
        """Return the log density of each entry if `is_pointwise`, and otherwise the joint one."""
        if self.block is not None:
            with np.errstate(all="ignore"):
                return np.ravel(self.block.distribution.logpdf(value))
        assert self.formula is not None
        try:
            with np.errstate(all="ignore"):
                argument = (
                    int(value)
                    if self.likelihood.is_discrete and abs(value) < 2**53
                    else float(value)
                )
                return np.ravel(np.asarray(self.formula(argument), dtype=float))
        except Exception as error:
            raise InputError(
                f"The predictive of {self.name!r} raised {type(error).__name__}: {error} "
                f"(at {value})"
            ) from error


def parse_predictives(
    model: Model,
    specification: Any,
    parameter_names: list[str],
    new_data: Any,
    labels: EntryLabels | None,
) -> list[Predictive]:
    if not isinstance(specification, Mapping):
        if len(model.observed_names) != 1:
            raise InputError(
                "`predictive` must be a dict keyed by observed variable, because the model has "
                f"{len(model.observed_names)} observed variables."
            )
        specification = {model.observed_names[0]: specification}
    predictives = []
    for name, source in specification.items():
        block = None
        if not is_function(source):
            try:
                distribution = convert_distribution(source)
            except InputError as error:
                raise FormulaError(f"The predictive of {name!r} is unusable: {error}") from error
            if not isinstance(distribution, Distribution):
                raise InputError(
                    f"The predictive of {name!r} must be a distribution or a function."
                )
            block = BoundDistribution({name: distribution.value_shape}, distribution)
        shape = block.part_shapes[0] if block else ()
        likelihood = model.build_predictive_likelihood(name, shape, parameter_names, new_data)
        predictives.append(Predictive(likelihood, block, None if block else source, labels))
    return predictives
