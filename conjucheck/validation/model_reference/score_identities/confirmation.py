"""Tests by the gradient where that is valid, with any failure confirmed by finite steps."""

from dataclasses import dataclass

import numpy as np

from conjucheck.validation.comparison.resolution import Sensitivities
from conjucheck.validation.comparison.score_tests import ErrorModel, ScoreTestResults
from conjucheck.validation.model_reference.score_identities.control_variates import (
    combine_identities,
)
from conjucheck.validation.model_reference.score_identities.fluxes import FluxCalculator, Fluxes
from conjucheck.validation.model_reference.score_identities.identity_tests import IdentityTester

_SUSPECT_Z, _MIN_CONFIRMING_Z = 4.0, 2.5


@dataclass(frozen=True)
class ConfirmedTester:
    """`IdentityTester` documents `scores`, and `FluxCalculator.compute_fluxes` `ranges`."""

    calculator: FluxCalculator
    scores: np.ndarray
    ranges: np.ndarray
    errors: ErrorModel
    bias: float

    def run_tests(
        self, is_smooth: bool, rng: np.random.Generator
    ) -> tuple[ScoreTestResults, Sensitivities]:
        fluxes = self.calculator.compute_fluxes(is_smooth, self.ranges, rng)
        test_results, sensitivities = self._test_fluxes(fluxes, combines_identities=True)
        if (
            is_smooth
            and test_results.max_z > _SUSPECT_Z
            and not self._confirm(test_results, fluxes)
        ):
            return self.run_tests(False, rng)
        return test_results, sensitivities

    def _test_fluxes(
        self, fluxes: Fluxes, *, combines_identities: bool
    ) -> tuple[ScoreTestResults, Sensitivities]:
        directions, combined_series = self.calculator.directions, None
        if combines_identities and fluxes.gradients is not None:
            positions = directions.standardise_vectors(self.calculator.chains)
            combined_series = combine_identities(positions, fluxes.gradients, self.scores)
        return IdentityTester(
            fluxes,
            combined_series,
            directions,
            self.scores,
            self.ranges > 0,
            self.errors,
            self.bias,
        ).run_tests()

    def _confirm(self, test_results: ScoreTestResults, fluxes: Fluxes) -> bool:
        """Repeat the largest deviation with finite steps, changing `fluxes`.

        An undetected boundary or an incorrect gradient would also cause a deviation.
        """
        group = max(test_results.groups, key=lambda group: np.abs(group.z).max())
        name = group.names[int(np.abs(group.z).argmax())]
        direction_names = self.calculator.directions.names
        # The name of a pair begins with that of its direction.
        rows = [k for k, x in enumerate(direction_names) if f"{name}, ".startswith(f"{x}, ")]
        rows += [self.calculator.directions.alternatives.get(rows[0], rows[0])]
        for row in {*rows} - {*np.flatnonzero(self.ranges)}:
            self.calculator.apply_finite_steps(fluxes, row)
        names = {name, *(direction_names[row] for row in rows)}
        z = max(
            abs(value)
            for group in self._test_fluxes(fluxes, combines_identities=False)[0].groups
            for test_name, value in zip(group.names, group.z, strict=True)
            if test_name in names
        )
        return z > max(_MIN_CONFIRMING_Z, test_results.max_z / 4)
