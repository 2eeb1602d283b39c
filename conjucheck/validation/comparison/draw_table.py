"""Draw tables: arrays with axes (row, chain, draw), in which each row's values are contiguous."""

from math import prod

import numpy as np

from conjucheck.backends.density import Points
from conjucheck.backends.points import count_points
from conjucheck.parallel import map_chunks
from conjucheck.validation.comparison.protocol import ReferenceDistribution


def create_table(
    distribution: ReferenceDistribution, points: Points, chain_count: int
) -> np.ndarray:
    """Return a copy of the `table_entries` of `points`."""
    entries = distribution.table_entries
    table, offset, row = np.empty((len(entries), count_points(points))), 0, 0
    for name, shape in distribution.shapes.items():
        flat_values = points[name].reshape(table.shape[1], prod(shape))
        end = int(np.searchsorted(entries, offset + prod(shape)))
        if end - row < flat_values.shape[1]:
            flat_values = flat_values[:, entries[row:end] - offset]
        copy_transposed(flat_values, table[row:end])
        offset, row = offset + prod(shape), end
    return table.reshape(len(table), chain_count, -1)


def copy_transposed(source: np.ndarray, target: np.ndarray) -> None:
    map_chunks(lambda rows: np.copyto(target[rows], source.T[rows]), target)
