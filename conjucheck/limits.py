"""Limits on the size and quality of input, shared by the readers and the checks."""

MAX_PARAMETER_COUNT = 20_000
MAX_VALUE_COUNT = 200_000_000  # chains x draws x parameters: 1.6 GB
MIN_DRAW_COUNT = 100  # over all chains
MIN_CHAIN_LENGTH = 8
MAX_DIVERGENT_FRACTION = 1e-3
