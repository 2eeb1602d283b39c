"""Random generators that are independent of any stream a user derives from the same seed."""

from enum import IntEnum

import numpy as np

# `default_rng(seed)` has an empty spawn key, and `spawn` counts up from zero.
_SPAWN_KEY = int.from_bytes(b"conjucheck")


class Stream(IntEnum):
    """The consumer of a generator. Changing a value changes every seeded result."""

    IDENTITY = 0
    COMPARISON = 1
    SAMPLER_SEEDS = 2
    REFERENCE = 3
    CALIBRATION = 4
    MODEL_REFERENCE = 5
    PREDICTION = 20


def create_generator(seed: int, stream: Stream, *indices: int) -> np.random.Generator:
    """Return the generator of `stream` for `seed`. `indices` select independent substreams."""
    spawn_key = (_SPAWN_KEY, stream.value, *indices)
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=spawn_key))
