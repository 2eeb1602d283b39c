"""Tests of the weights of components that share a centre, as a spike and a slab do.

Such components have one maximum, and no short step connects them. A dilation about their centre
does, and the probability flux of a dilation equals that of its inverse.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import special

from conjucheck.backends.density import JointDensity
from conjucheck.validation.comparison.score_statistics import ScoreStatistic
from conjucheck.validation.comparison.score_tests import (
    ALL_PARAMETERS,
    ErrorModel,
    NullMoments,
    ScoreTestGroup,
    run_mean_test,
)
from conjucheck.validation.model_reference.model_draws import ModelDraws

_SAMPLE_SIZE, _MAX_TESTED_LENGTH = 12, 4000
_MAX_LOG_FACTOR, _REMOTE_LOG_FACTORS = 8.0, np.array([15.0, 20.0])
_MAX_GROUP_COUNT, _MAX_TEST_COUNT = 150, 24
_MIN_DIP = 0.3  # in log mass, between the two components
_MIN_WEIGHT = 1e-3


@dataclass(frozen=True)
class Dilation:
    """The map x -> centre + exp(log_factor) (x - centre), of `columns` only."""

    name: str
    columns: np.ndarray
    centre: np.ndarray
    log_factor: float = 0.0

    def compute_log_ratios(
        self,
        density: JointDensity,
        vectors: np.ndarray,
        values: np.ndarray,
        log_factors: np.ndarray,
    ) -> np.ndarray:
        """Return log p(image) - log p(vector) with the Jacobian, with axes (factor, vector)."""
        images, centre = np.tile(vectors, (len(log_factors), 1, 1)), self.centre[self.columns]
        offsets = np.multiply.outer(np.exp(log_factors), vectors[:, self.columns] - centre)
        images[..., self.columns] = centre + offsets
        image_values = density.compute_unconstrained_density(images.reshape(-1, vectors.shape[1]))
        log_ratios = np.fmax(image_values, -np.inf).reshape(images.shape[:2]) - values
        return log_ratios + len(self.columns) * log_factors[:, None]


@np.errstate(all="ignore")
def find_dilations(
    density: JointDensity, draws: ModelDraws, centre: np.ndarray, names: Sequence[str]
) -> tuple[list[Dilation], bool]:
    """Return the dilations that reach a second scale, and whether the mass grows without bound."""
    columns = np.flatnonzero(~density.is_discrete)
    groups = {ALL_PARAMETERS: columns} if columns.size else {}
    for name in density.shapes.keys() - {*density.discrete_names}:
        if (
            1
            < len(variable_columns := np.arange(len(centre))[density.get_columns(name)])
            < len(columns)
        ):
            groups[name] = variable_columns
    groups = dict(sorted(groups.items())) | {
        names[k]: np.array([k]) for k in columns[:_MAX_GROUP_COUNT]
    }
    rows = np.linspace(0, len(draws.vectors) - 1, _SAMPLE_SIZE).astype(int)
    sample, candidates, is_improper = (draws.vectors[rows], draws.log_densities[rows]), [], False
    for name, group in groups.items():
        # In more dimensions, the radius of a component is more concentrated.
        count = int(_MAX_LOG_FACTOR / min(0.7, 2 / np.sqrt(len(group))))
        log_factors = np.linspace(-_MAX_LOG_FACTOR, _MAX_LOG_FACTOR, 2 * count + 1)
        remote_ratios = Dilation(name, group, centre).compute_log_ratios(
            density, *sample, _REMOTE_LOG_FACTORS
        )
        near, far = np.median(remote_ratios, axis=1)
        is_improper |= bool(far >= near and far > np.log(_MIN_WEIGHT))
        # A prior's spike is usually at zero.
        for point in (
            (centre, 0 * centre) if len(group) == 1 or name in density.shapes else (centre,)
        ):
            log_ratios = Dilation(name, group, point).compute_log_ratios(
                density, *sample, log_factors
            )
            profile = np.quantile(np.fmax(log_ratios, -1e9), 0.7, axis=1)
            for indices in (np.arange(count, 2 * count + 1), np.arange(count, -1, -1)):
                dips = profile[indices] - np.minimum.accumulate(profile[indices])
                index = indices[np.where(dips > _MIN_DIP, profile[indices], -np.inf).argmax()]
                if index != count and profile[index] > np.log(_MIN_WEIGHT):
                    candidates.append(
                        (profile[index], Dilation(name, group, point, log_factors[index]))
                    )
    candidates.sort(key=lambda candidate: -candidate[0])
    return [dilation for _, dilation in candidates[:_MAX_TEST_COUNT]], is_improper


@np.errstate(all="ignore")
def run_dilation_test(
    density: JointDensity, draws: ModelDraws, dilation: Dilation, errors: ErrorModel
) -> ScoreTestGroup:
    """Test that the flux inwards equals the flux outwards. z is positive if draws are too wide."""
    log_factors, chain_count = np.array([-1, 1]) * abs(dilation.log_factor), draws.chain_count
    rows = np.arange(len(draws.vectors)).reshape(chain_count, -1)
    rows = rows[:, :: 1 + rows.shape[1] // _MAX_TESTED_LENGTH]
    inward, outward = special.expit(
        np.array(
            [
                dilation.compute_log_ratios(
                    density, draws.vectors[x], draws.log_densities[x], log_factors
                )
                for x in rows
            ]
        ).swapaxes(0, 1)
    )
    series = (inward - outward)[None]
    # Detailed balance gives the variance, also if the draws never reach one of the components.
    var = max(series.var(), (inward + outward).mean(), 1e-20)
    null = NullMoments(0.0, var, np.copysign(0.5 / np.sqrt(var), series.mean()))
    time = errors.max_autocorrelation_time * rows.size / len(draws.vectors)
    return run_mean_test(
        ScoreStatistic.SCALE_WEIGHT,
        [dilation.name],
        series,
        null,
        errors,
        max(time, 1),
        draws.rounding_bias,
    )
