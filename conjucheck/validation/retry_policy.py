"""The adjustments to a sampler's configuration after a run that diverged or mixed poorly."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from enum import Enum, auto

import numpy as np

from conjucheck.samplers.protocol import SamplerConfig

_MIN_GROWTH_FACTOR = 2


class RetryReason(Enum):
    DIVERGENCES = auto()
    CORRELATION = auto()
    POOR_MIXING = auto()
    # Only a comparison retries for these two reasons, via `RetryPolicy.extend_run`.
    CONFIRMATION = auto()
    RESOLUTION = auto()


@dataclass(frozen=True)
class Retry:
    """The configuration of the next run, and the reason for its first adjustment."""

    config: SamplerConfig
    reason: RetryReason


@dataclass(frozen=True)
class RetryPolicy:
    """Raise `target_accept`, enable a low-rank mass matrix, or extend the run, in that order.

    Attributes
    ----------
    target_ess
        The effective sample size that an extended run is sized for.
    max_growth_factor
        The upper bound on the factor by which poor mixing extends a run. The lower bound is 2.
    round_draw_count
        Maps the real-valued draw count of an extended run to the count that is requested.
    combines_adjustments
        Whether one retry applies every indicated adjustment, or only the first.
    """

    target_ess: float
    max_growth_factor: float
    round_draw_count: Callable[[float], int] = int
    combines_adjustments: bool = False

    def plan_retry(
        self,
        config: SamplerConfig,
        *,
        has_divergences: bool = False,
        needs_low_rank: bool = False,
        insufficient_ess: float | None = None,
    ) -> Retry | None:
        """Return the retry of a run that used `config`, or None if no adjustment applies.

        `has_divergences` must be False for a sampler that ignores `target_accept`.
        `insufficient_ess` is the smallest ESS of a run that mixed poorly, and otherwise None.
        The caller sets the `seed` and `tune` of the next run.
        """
        retries: list[Retry] = []
        if has_divergences and (target_accept := config.next_target_accept):
            config = replace(config, target_accept=target_accept)
            retries.append(Retry(config, RetryReason.DIVERGENCES))
        if needs_low_rank and not config.low_rank:
            config = replace(config, low_rank=True)
            retries.append(Retry(config, RetryReason.CORRELATION))
        if retries and not self.combines_adjustments:
            return retries[0]
        if insufficient_ess is not None:
            ratio = np.divide(self.target_ess, insufficient_ess)
            factor = float(np.clip(ratio, _MIN_GROWTH_FACTOR, self.max_growth_factor))
            retries.append(self.extend_run(config, factor, RetryReason.POOR_MIXING))
        return Retry(retries[-1].config, retries[0].reason) if retries else None

    def extend_run(self, config: SamplerConfig, factor: float, reason: RetryReason) -> Retry:
        """Return a retry with `factor` times the draws of `config`."""
        return Retry(replace(config, draws=self.round_draw_count(config.draws * factor)), reason)
