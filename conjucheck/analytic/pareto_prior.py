"""The closed form for the upper bound of uniform data.

The reference prior is p(bound) ~ 1 / bound.
"""

from dataclasses import dataclass, field
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from conjucheck.analytic import inputs
from conjucheck.analytic.closed_form import ClosedForm, column
from conjucheck.analytic.distributions import Pareto, UniformBelowPareto
from conjucheck.analytic.special import compute_log_ratio
from conjucheck.analytic.sufficient import MaximumStatistics


@dataclass(frozen=True, eq=False, kw_only=True)
class UniformPareto(ClosedForm):
    """The upper bound of uniform data.

    y ~ Uniform(0, bound), bound ~ Pareto(shape, scale).

    Parameters
    ----------
    prior : Pareto or "reference"
        The prior of the bound.
    statistics : optional
        The sufficient statistics, set by `update` and `merge`.

    Examples
    --------
    >>> import conjucheck as cc
    >>> prior = cc.Pareto(shape=2, scale=1)
    >>> form = cc.analytic.UniformPareto(prior=prior)
    >>> print(form.update([0.5, 4.0]).posterior)
    Pareto(shape 4, scale 4)
    """

    prior_type = Pareto
    has_reference = True
    statistics: MaximumStatistics = field(default_factory=MaximumStatistics)

    def update(self, y: ArrayLike) -> Self:
        """Return a copy that includes the observations `y`.

        Parameters
        ----------
        y : array_like
            Non-negative values.

        Returns
        -------
        UniformPareto
            The updated closed form.
        """
        y = column(inputs.validate_non_negative, y)
        return self._after(MaximumStatistics(len(y), y.max(initial=0)))

    @property
    def posterior(self) -> Pareto:
        self._require_proper(
            self.statistics.maximum > 0, "a positive value in y, but there is none"
        )
        shape, scale = (0.0, 0.0) if self.is_improper else (self.prior.shape, self.prior.scale)
        return Pareto(
            shape=shape + self.statistics.count, scale=max(scale, self.statistics.maximum)
        )

    def predictive(self) -> UniformBelowPareto:
        """Return the posterior predictive distribution of the next observation."""
        bound = self.posterior
        return UniformBelowPareto(shape=bound.shape, scale=bound.scale)

    def _compute_log_evidence(self) -> ArrayLike:
        n, prior, scale = self.statistics.count, self.prior, self.posterior.scale
        log_prior_survival = -prior.shape * compute_log_ratio(scale, prior.scale)
        return log_prior_survival - np.log1p(n / prior.shape) - n * np.log(scale)
