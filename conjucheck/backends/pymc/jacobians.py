"""Square Jacobians at many points, stored as their independent diagonal blocks."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components


@dataclass(frozen=True)
class BlockStructure:
    """The indices of the diagonal blocks of a Jacobian, grouped by block size.

    `rows[i]` and `columns[i]` have axes (block, index), and cover all blocks of one size.
    """

    rows: Sequence[np.ndarray]
    columns: Sequence[np.ndarray]

    @classmethod
    def from_pattern(cls, is_nonzero: np.ndarray) -> Self:
        size, pattern = len(is_nonzero), sparse.coo_array(is_nonzero)
        _, labels = connected_components(sparse.block_array([[None, pattern], [pattern.T, None]]))
        row_labels, column_labels = labels[:size], labels[size:]
        if not np.array_equal(np.sort(row_labels), np.sort(column_labels)):
            row_labels = column_labels = np.zeros(size, dtype=int)
        block_sizes = np.bincount(row_labels)

        def group_indices(block_labels: np.ndarray) -> list[np.ndarray]:
            order = np.argsort(block_labels, kind="stable")
            sizes = block_sizes[block_labels[order]]
            return [
                order[sizes == block_size].reshape(-1, block_size)
                for block_size in np.unique(sizes)
            ]

        return cls(group_indices(row_labels), group_indices(column_labels))

    @cached_property
    def weights(self) -> np.ndarray:
        """Row j selects row j of every block. The last row is generic, to verify the structure."""
        size = sum(rows.size for rows in self.rows)
        weights = np.zeros((self.rows[-1].shape[1] + 1, size))
        for rows in self.rows:
            weights[np.arange(rows.shape[1]), rows] = 1
        weights[-1] = 1 + np.sqrt(np.arange(2, size + 2) / size)
        return weights

    @cached_property
    def is_scalar_row(self) -> np.ndarray:
        """Whether each row is a 1 x 1 block."""
        rows = self.rows[0]
        return np.isin(np.arange(self.weights.shape[1]), rows) & (rows.shape[1] == 1)

    def compute_block_norms(self, vectors: np.ndarray) -> np.ndarray:
        """Return, at each column of each vector, the norm of the block that it belongs to."""
        norms = np.empty(vectors.shape)
        for columns in self.columns:
            norms[:, columns] = np.linalg.norm(vectors[:, columns], axis=2, keepdims=True)
        return norms

    def assemble_jacobians(
        self, multiply_jacobians: Callable[[np.ndarray], np.ndarray]
    ) -> Jacobians:
        """Return the Jacobians, given `multiply_jacobians(w)` = w @ J.

        That product has axes (point, row of w, column).
        """
        products = multiply_jacobians(self.weights)
        blocks = []
        for rows, columns in zip(self.rows, self.columns, strict=True):
            block = products[:, : rows.shape[1], columns].swapaxes(1, 2)
            terms = self.weights[-1][rows][..., None] * block
            error = np.abs(terms.sum(axis=2) - products[:, -1, columns])
            is_consistent = (error <= 1e-6 * np.abs(terms).sum(axis=2) + 1e-300).all(axis=2)
            blocks.append(np.where(is_consistent[..., None, None], block, np.nan))
        return Jacobians(self, blocks)


@dataclass(frozen=True)
class Jacobians:
    """Jacobians with `blocks` of axes (point, block, row, column). One point is broadcast."""

    structure: BlockStructure
    blocks: Sequence[np.ndarray]

    @cached_property
    def log_determinants(self) -> np.ndarray:
        """log |det J| at each point. It is not finite for a singular or unknown Jacobian."""
        return np.sum([_compute_log_determinants(b).sum(axis=1) for b in self.blocks], axis=0)

    @cached_property
    def _inverses(self) -> list[np.ndarray]:
        inverses = []
        for blocks in self.blocks:
            is_invertible = np.isfinite(_compute_log_determinants(blocks))[..., None, None]
            invertible_blocks = np.where(is_invertible, blocks, np.eye(blocks.shape[-1]))
            inverse = (
                1 / invertible_blocks if blocks.shape[-1] == 1 else np.linalg.inv(invertible_blocks)
            )
            inverses.append(np.where(is_invertible, inverse, np.nan))
        return inverses

    def solve_linear(
        self, vectors: np.ndarray, indices: np.ndarray | slice = slice(None)
    ) -> np.ndarray:
        """Return J^-1 v for the points at `indices`, which is NaN in a singular block."""
        solutions = np.empty(vectors.shape)
        parts = zip(self.structure.rows, self.structure.columns, self._inverses, strict=True)
        for rows, columns, inverses in parts:
            selected_inverses = inverses if len(inverses) == 1 else inverses[indices]
            solutions[:, columns] = np.matvec(selected_inverses, vectors[:, rows])
        return solutions

    def compute_row_norms(self) -> np.ndarray:
        """Return the largest magnitude in each row, with axes (point, row)."""
        norms = np.empty((len(self.blocks[0]), self.structure.weights.shape[1]))
        for rows, block in zip(self.structure.rows, self.blocks, strict=True):
            norms[:, rows] = np.abs(block).max(axis=3)
        return norms


def _compute_log_determinants(blocks: np.ndarray) -> np.ndarray:
    if blocks.shape[-1] == 1:
        return np.log(np.abs(blocks[..., 0, 0]))
    return np.linalg.slogdet(blocks).logabsdet
