"""A posterior that is known in closed form or by quadrature, to check marginals against."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from conjucheck.backends.density import Points
from conjucheck.result import Method
from conjucheck.validation.claims.claim import Claim
from conjucheck.validation.comparison.claim_distribution import ClaimDistribution
from conjucheck.validation.comparison.protocol import ReferenceDistribution


@dataclass(frozen=True)
class KnownPosterior:
    """`density_error` bounds the error of the log density, and `cdf_error` that of a CDF."""

    distribution: ReferenceDistribution
    method: Method
    sample: Callable[[int, np.random.Generator], Points]
    density_error: float
    cdf_error: float = 0.0
    is_sampling_only: bool = False

    @property
    def claim(self) -> Claim | None:
        """The closed form, if there is one."""
        distribution = self.distribution
        return distribution.claim if isinstance(distribution, ClaimDistribution) else None

    def has_rows(self, columns: np.ndarray) -> bool:
        """Return False if one of the flat entries is a constant that quadrature omits."""
        return self.claim is not None or bool(
            np.isin(columns, self.distribution.table_entries).all()
        )

    def get_rows(self, columns: np.ndarray) -> np.ndarray:
        """Return the table rows of flat entries. A symmetric matrix has rows for one triangle."""
        if isinstance(self.distribution, ClaimDistribution):
            return self.distribution.table_rows[columns]
        return np.searchsorted(self.distribution.table_entries, columns)
