"""`check_sequential`: sequential updates must equal the batch update."""

from collections.abc import Callable, Iterator, Mapping
from copy import deepcopy
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import numpy as np

from conjucheck.backends.density import Points
from conjucheck.backends.model_probes import ModelProbes
from conjucheck.errors import FormulaError, InputError
from conjucheck.result import Check, Result
from conjucheck.validation.claims.claim import Claim, parse_claim
from conjucheck.validation.coverage import Requirement, finalise_result
from conjucheck.validation.identity.density_identity import (
    IdentityOutcome,
    NowhereFiniteError,
    check_identity,
)
from conjucheck.validation.identity.probe_points import BULK_COUNT
from conjucheck.validation.result_builder import build_exact_result

_CHECK_NAME = "sequential updates"
_MAX_PART_COUNT = 50


@dataclass(frozen=True)
class _BatchDensity:
    """The posterior of the batch update, as a `Density`."""

    claim: Claim
    observation_count: int

    @property
    def point_cost(self) -> int:
        return self.claim.point_cost

    def generate_probes(self, rng: np.random.Generator) -> ModelProbes:
        return ModelProbes(
            self.generate_probe_points(BULK_COUNT, rng), (), frozenset(self.claim.shapes)
        )

    def find_excluded_entries(self, point: Points, name: str) -> np.ndarray:
        return np.zeros(self.claim.shapes[name], dtype=bool)

    def compute_log_density(self, points: Points) -> tuple[np.ndarray, np.ndarray]:
        values = self.claim.logpdf(points, is_tolerant=True)
        return values, np.nan_to_num(np.abs(values), posinf=0.0)

    def generate_probe_points(self, count: int, seed: np.random.Generator) -> Points:
        return self.claim.sample_interior(count, seed)


def check_sequential(
    update: Callable[..., Any],
    prior: Any,
    data: Any,
    *,
    posterior: Callable[[Any], Any] = lambda state: state,
    name: str = "sequential",
) -> Result:
    """Check that updating on the data in parts equals updating on all of the data at once.

    `update(prior, all)` is compared with `update(update(prior, first), second)`, and with updates
    row by row.

    Parameters
    ----------
    update : callable
        A function of a state and of data that returns the next state, or modifies it in place.
    prior : object
        The initial state.
    data : array or tuple of arrays
        An array with a row for each observation. The arrays of a tuple are passed to `update` as
        separate arguments.
    posterior : callable, optional
        A function from a state to a distribution. By default the state is the distribution.
    name : str, default "sequential"
        The name of the result.

    Returns
    -------
    Result
        The verdict. It is inconclusive for fewer than two observations.

    Examples
    --------
    >>> import conjucheck as cc
    >>> def update_rate(prior, waits):
    ...     return cc.Gamma(shape=prior.shape + len(waits), rate=prior.rate + sum(waits))
    >>> cc.check_sequential(update_rate, cc.Gamma(shape=2, rate=1), [0.5, 1.5, 2.0]).verdict
    'pass'
    """
    columns = tuple(map(np.asarray, data if isinstance(data, tuple) else (data,)))
    row_count = len(columns[0])
    if any(len(column) != row_count for column in columns):
        raise InputError(f"The data have different lengths: {[len(column) for column in columns]}.")

    def apply_updates(boundaries: list[int]) -> Claim:
        state = deepcopy(prior)  # `update` may modify its argument
        try:
            for first, last in pairwise(boundaries):
                next_state = update(state, *(column[first:last] for column in columns))
                state = state if next_state is None else next_state
            claimed_posterior = posterior(state)
        except Exception as error:
            raise FormulaError(f"The update raised {type(error).__name__}: {error}") from error
        return parse_claim(
            claimed_posterior
            if isinstance(claimed_posterior, Mapping)
            else {"parameter": claimed_posterior}
        )

    if row_count < 2:
        check = Check(_CHECK_NAME, "skipped", "Fewer than two observations cannot be split.")
        return finalise_result(
            build_exact_result(name, 0, [check], ""),
            "exact",
            [Requirement("The update", (_CHECK_NAME,))],
        )
    batch, rng, checks = (
        _BatchDensity(apply_updates([0, row_count]), row_count),
        np.random.default_rng(0),
        [],
    )
    for split_label, boundaries in _generate_splits(row_count):
        sequential_claim = apply_updates(boundaries)
        try:
            identity = check_identity(batch, sequential_claim, rng)
        except NowhereFiniteError:
            identity = IdentityOutcome("fail", "")
        if identity.status == "fail":
            actual, expected = (
                "; ".join(claim.describe_factors()) for claim in (sequential_claim, batch.claim)
            )
            detail = f"Updating {split_label} gives {actual}, but all at once gives {expected}."
            detail += f" {identity.detail}" * (actual == expected)
            restarts_from_prior = (
                apply_updates(boundaries[-2:]).describe_factors()
                == sequential_claim.describe_factors()
            )
            detail += (
                " Likely cause: each update restarts from the prior." if restarts_from_prior else ""
            )
            identity = replace(identity, detail=detail)
        checks.append(identity.to_check(f"{_CHECK_NAME}, {split_label}"))
        if identity.status == "fail":
            result = replace(build_exact_result(name, 0, checks, ""), message=identity.detail)
            return finalise_result(result, "exact", [])
    result = build_exact_result(name, 0, checks, "Sequential updates equal the batch.")
    return finalise_result(result, "exact", [Requirement("The update", (c.name,)) for c in checks])


def _generate_splits(row_count: int) -> Iterator[tuple[str, list[int]]]:
    yield "in two halves", [0, row_count // 2, row_count]
    part_count = min(row_count, _MAX_PART_COUNT)
    if part_count > 2:
        split_label = "row by row" if part_count == row_count else f"in {part_count} parts"
        yield split_label, np.linspace(0, row_count, part_count + 1).round().astype(int).tolist()
