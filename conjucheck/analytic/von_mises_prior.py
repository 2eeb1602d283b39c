"""The closed form for the mean direction of angles with a known concentration."""

from dataclasses import dataclass, field
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from conjucheck.analytic import inputs
from conjucheck.analytic.closed_form import ClosedForm, column
from conjucheck.analytic.distributions import VonMises, VonMisesSum
from conjucheck.analytic.distributions.parametric import Positive
from conjucheck.analytic.special import LOG_2PI
from conjucheck.analytic.sufficient import Resultant


@dataclass(frozen=True, eq=False, kw_only=True)
class VonMisesDirection(ClosedForm):
    """The mean direction of von Mises data with a known concentration.

    y ~ VonMises(mu, known concentration), mu ~ VonMises(direction, concentration).

    Parameters
    ----------
    prior : VonMises
        The prior of mu.
    concentration : float
        The known concentration of the observations.
    statistics : optional
        The sufficient statistics, set by `update` and `merge`.

    Examples
    --------
    >>> import conjucheck as cc
    >>> prior = cc.VonMises(direction=0, concentration=1)
    >>> form = cc.analytic.VonMisesDirection(prior=prior, concentration=2)
    >>> print(form.update([0.3, 0.8]).posterior)
    VonMises(direction 0.4399, concentration 4.75698)
    """

    prior_type = VonMises
    statistics: Resultant = field(default_factory=Resultant)

    concentration: Positive

    def update(self, y: ArrayLike) -> Self:
        """Return a copy that includes the observations `y`.

        Parameters
        ----------
        y : array_like
            Angles in radians, from -2 pi to 2 pi.

        Returns
        -------
        VonMisesDirection
            The updated closed form.
        """
        y = column(inputs.finite, y)
        inputs.require_valid_entries(
            "y", y, np.abs(y) <= 2 * np.pi, "be in radians, from -2 pi to 2 pi"
        )
        return self._after(Resultant.from_data(y, self.concentration))

    def _pool_statistics(self) -> Resultant:
        return Resultant(0, self.prior.concentration, self.prior.direction) + self.statistics

    @property
    def posterior(self) -> VonMises:
        pooled = self._pool_statistics()
        return VonMises(direction=pooled.direction, concentration=pooled.length)

    def predictive(self) -> VonMisesSum:
        """Return the posterior predictive distribution of the next observation."""
        mu = self.posterior
        return VonMisesSum(
            direction=mu.direction,
            concentration=mu.concentration,
            noise_concentration=self.concentration,
        )

    def _compute_log_evidence(self) -> ArrayLike:
        # I0(x) = i0e(x) exp(x), and the exponents sum to -length_deficit.
        pooled = self._pool_statistics()
        bessel_ratio = special.i0e(pooled.length) / special.i0e(self.prior.concentration)
        log_normaliser = LOG_2PI + np.log(special.i0e(self.concentration))
        return np.log(bessel_ratio) - pooled.length_deficit - pooled.count * log_normaliser
