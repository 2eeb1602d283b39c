"""The record types of the catalogue. Importing this module loads neither SciPy nor PyMC."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Flag, auto
from typing import TYPE_CHECKING

from conjucheck.result import Formula, PredictiveBand

if TYPE_CHECKING:
    import numpy as np
    import pymc as pm

    from conjucheck.analytic.distributions.base import Distribution, Joint

    # The key of a `Joint` is a tuple of variable names, in the order of its components.
    Posterior = Mapping[str | tuple[str, ...], Distribution | Joint]


class FamilyKind(Flag):
    """The structure of a family's data, which determines how `fit` reads them from a table."""

    # Families without predictors, by the type of one observation.
    SCALAR = auto()
    REAL_VECTOR = auto()
    COUNT_VECTOR = auto()
    CATEGORY = auto()
    MARKOV_CHAIN = auto()

    KNOWN_NOISE_REGRESSION = auto()
    WEIGHTED_REGRESSION = auto()
    CORRELATED_NOISE_REGRESSION = auto()
    UNKNOWN_NOISE_REGRESSION = auto()
    G_PRIOR_REGRESSION = auto()
    REFERENCE_PRIOR_REGRESSION = auto()
    FLAT_PRIOR_REGRESSION = auto()
    MULTI_OUTPUT_REGRESSION = auto()

    GAUSSIAN_PROCESS = auto()
    HIERARCHICAL = auto()
    STATE_SPACE = auto()

    # Unions, for membership tests.
    VECTOR_VALUED = REAL_VECTOR | COUNT_VECTOR
    CATEGORY_VALUED = CATEGORY | MARKOV_CHAIN
    REGRESSION = (
        KNOWN_NOISE_REGRESSION
        | WEIGHTED_REGRESSION
        | CORRELATED_NOISE_REGRESSION
        | UNKNOWN_NOISE_REGRESSION
        | G_PRIOR_REGRESSION
        | REFERENCE_PRIOR_REGRESSION
        | FLAT_PRIOR_REGRESSION
        | MULTI_OUTPUT_REGRESSION
    )


@dataclass(frozen=True)
class PredictiveProblem:
    """A closed-form posterior predictive, with the model and the update that check it."""

    # Builds the PyMC model at the new inputs. Its observed values only determine the shape.
    build_model: Callable[[], pm.Model]
    # Keyed by that model's observed variable. A `Univariate` claims only the marginals.
    predictive: Mapping[str, Distribution]
    # Returns the posterior given the future observation too, which makes the density check exact.
    update_posterior: Callable[[np.ndarray], Posterior]


@dataclass(frozen=True)
class Problem:
    """A closed form and its PyMC model. The model is built lazily, because that imports PyMC."""

    build_model: Callable[[], pm.Model]
    posterior: Posterior
    log_evidence: float | None  # None under an improper prior
    prediction: PredictiveProblem | None = None
    # Labels for the flattened entries of a variable, which replace w[0], w[1], ...
    labels: Mapping[str, Sequence[str]] = field(default_factory=dict)
    band: PredictiveBand | None = None
    notes: tuple[str, ...] = ()
    # Rebuilds the problem with other values of the observed variable, for calibration.
    rebind_data: Callable[[np.ndarray], Problem] | None = None


@dataclass(frozen=True)
class Case:
    """Example inputs for a family."""

    name: str
    summary: str
    problem: Callable[[], Problem]
    group: str | None = None


@dataclass(frozen=True)
class Family:
    """A prior and a likelihood with a closed-form posterior. `name` also selects its cases."""

    name: str
    kind: FamilyKind
    title: str
    prior: str
    likelihood: str
    formulas: tuple[Formula, ...]
    citation: str
    # Builds a problem from hyperparameters and data. Invalid input raises InputError.
    problem: Callable[..., Problem]
    cases: tuple[Case, ...]
