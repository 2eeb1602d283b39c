"""The rank histograms of a calibration. They have a fixed size, and are also its checkpoint."""

from dataclasses import dataclass
from pathlib import Path

import msgspec
import numpy as np

from conjucheck.atomic_write import write_atomically
from conjucheck.errors import InputError
from conjucheck.validation.calibration.uniformity import RANK_COUNT

# Increment it when the replicates of a seed change, so that two random streams are never mixed.
FORMAT_VERSION = 2
_MAX_REASON_COUNT = 8
_OTHER_REASONS = "other reasons"


@dataclass(frozen=True)
class ReplicateOutcome:
    """`ranks` has one rank for each quantity, or is None with the reason in `failure`."""

    ranks: np.ndarray | None
    failure: str = ""
    rerun_count: int = 0
    is_divergent: bool = False
    likelihood_varies: bool = False
    digest: str = ""  # of every number that was ranked


class RankHistogram(msgspec.Struct):
    """The totals of the first `replicate_count` replicates."""

    seed: int
    fingerprint: str
    counts: list[list[int]]  # with axes (quantity, rank)
    format_version: int = 1  # the first format has no such key
    replicate_count: int = msgspec.field(default=0, name="done")
    rerun_count: int = msgspec.field(default=0, name="rerun")
    divergent_count: int = msgspec.field(default=0, name="divergent")
    likelihood_varied: bool = False
    failures: dict[str, int] = msgspec.field(default_factory=dict)  # by reason

    @property
    def failure_count(self) -> int:
        return sum(self.failures.values())

    @property
    def ranked_count(self) -> int:
        return self.replicate_count - self.failure_count

    @property
    def is_consistent(self) -> bool:
        return {(len(row), sum(row)) for row in self.counts} == {(RANK_COUNT, self.ranked_count)}

    def add_outcome(self, outcome: ReplicateOutcome) -> None:
        self.replicate_count += 1
        if outcome.ranks is None:
            is_listed = outcome.failure in self.failures or len(self.failures) < _MAX_REASON_COUNT
            reason = outcome.failure if is_listed else _OTHER_REASONS
            self.failures[reason] = self.failures.get(reason, 0) + 1
            return
        self.rerun_count += outcome.rerun_count > 0
        self.divergent_count += outcome.is_divergent
        self.likelihood_varied |= outcome.likelihood_varies
        for row, rank in zip(self.counts, outcome.ranks.tolist(), strict=True):
            row[rank] += 1

    def save_checkpoint(self, path: Path) -> None:
        try:
            write_atomically(path, msgspec.json.encode(self))
        except OSError as error:
            raise InputError(f"Cannot write the checkpoint {path}: {error.strerror}.") from None


def load_checkpoint(path: Path | None) -> RankHistogram | None:
    if path is None or not path.exists():
        return None
    try:
        histogram = msgspec.json.decode(path.read_bytes(), type=RankHistogram)
    except (OSError, ValueError, msgspec.DecodeError) as error:
        raise InputError(f"{path} is damaged, or is not a checkpoint: {error}") from None
    if histogram.format_version != FORMAT_VERSION:
        raise InputError(
            f"The checkpoint {path} was written by another release of conjucheck (format "
            f"{histogram.format_version}, not {FORMAT_VERSION}), whose replicates differ. "
            "Delete it to start again, or finish it with that release."
        )
    if not histogram.is_consistent:
        raise InputError(f"{path} is damaged: its counts are inconsistent. Delete it to restart.")
    return histogram
