"""A short run, never compared, that detects correlations which would make a full run slow."""

from dataclasses import replace

import numpy as np

from conjucheck.draws import Draws
from conjucheck.result import Attempt
from conjucheck.samplers.protocol import Sampler, SamplerConfig

_DRAW_COUNT = 200
_STEP_COUNT_THRESHOLD = 40  # mean leapfrog steps per draw
_CORRELATION_THRESHOLD = 0.6
# Among more parameters, some pair exceeds the correlation threshold by chance.
_MAX_PARAMETER_COUNT = 50


def run_low_rank_pilot(sampler: Sampler, config: SamplerConfig) -> Attempt | None:
    """Run the pilot, and return its record if it indicates a low-rank mass matrix."""
    tune = min(config.tune, _DRAW_COUNT)
    draws = sampler.run_chains(
        replace(config, chains=1, draws=_DRAW_COUNT, tune=tune, progress=False)
    )
    step_count = np.mean(draws.stats.get("n_steps", 0))
    if step_count >= _STEP_COUNT_THRESHOLD:
        outcome = f"{step_count:.0f} leapfrog steps per draw indicate correlated parameters"
    elif (correlation := _compute_max_correlation(draws)) >= _CORRELATION_THRESHOLD:
        outcome = f"two parameters have a correlation of {correlation:.2f}"
    else:
        return None
    return Attempt(sampler.name, "a pilot", outcome, 1, _DRAW_COUNT, config.seed, tune)


def _compute_max_correlation(draws: Draws) -> float:
    table = np.hstack([values.reshape(_DRAW_COUNT, -1) for values in draws.values.values()])
    table = np.unique(table, axis=1)  # a symmetric matrix contains most entries twice
    if not 1 < table.shape[1] <= _MAX_PARAMETER_COUNT:
        return 0.0
    with np.errstate(all="ignore"):
        return float(np.nan_to_num(np.abs(np.triu(np.corrcoef(table.T), 1))).max())
