"""The `Sampler` protocol, and the configuration of one sampler run."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

from conjucheck.draws import Draws


@dataclass(frozen=True)
class SamplerConfig:
    seed: int
    chains: int = 4
    draws: int = 1000  # per chain
    tune: int = 1000
    target_accept: float = 0.8
    low_rank: bool = False  # adapt the mass matrix to correlations as well as scales
    cores: int | None = None  # None: all cores available to this process
    progress: bool = False

    @property
    def next_target_accept(self) -> float | None:
        """The next `target_accept` to try after divergences (0.95, then 0.99), or None."""
        return next(
            (candidate for candidate in (0.95, 0.99) if candidate > self.target_accept), None
        )


class Sampler(Protocol):
    """A source of new posterior draws."""

    @property
    def name(self) -> str: ...

    @property
    def is_adaptive(self) -> bool:
        """Whether it uses `target_accept` and `low_rank`."""

    @property
    def is_resizable(self) -> bool:
        """Whether it uses `draws`. If not, no resolution is targeted."""

    @property
    def fallback_note(self) -> str:
        """A sentence for the result, if this sampler is a fallback."""

    @property
    def run_chains(self) -> Callable[[SamplerConfig], Draws]: ...


@dataclass(frozen=True)
class FunctionSampler:
    """An implementation of the `Sampler` protocol that wraps a function."""

    name: str
    run_chains: Callable[[SamplerConfig], Draws]
    is_adaptive: bool = False
    is_resizable: bool = True
    fallback_note: str = ""
