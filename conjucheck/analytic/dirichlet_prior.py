"""Closed forms for the probabilities of K categories with a Dirichlet prior."""

from dataclasses import dataclass, field
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from conjucheck.analytic import inputs
from conjucheck.analytic.closed_form import ClosedForm, column, validate_rows
from conjucheck.analytic.distributions import Categorical, Dirichlet, DirichletMultinomial
from conjucheck.analytic.sufficient import MultinomialStatistics


@dataclass(frozen=True, eq=False, kw_only=True)
class _DirichletPrior(ClosedForm):
    prior_type = Dirichlet
    statistics: MultinomialStatistics = field(default_factory=MultinomialStatistics)

    def __post_init__(self) -> None:
        super().__post_init__()
        inputs.validate_shape("the prior's alpha", self.prior.alpha, self._alpha_shape)

    @property
    def _category_count(self) -> int:
        return self.prior.alpha.shape[-1]

    @property
    def _alpha_shape(self) -> tuple[int, ...]:
        return (self._category_count,)

    def _validate_codes(self, name: str, values: ArrayLike) -> np.ndarray:
        return inputs.validate_indices(name, values, self._category_count).astype(int)

    @property
    def posterior(self) -> Dirichlet:
        return Dirichlet(alpha=self.prior.alpha + self.statistics.counts)

    def _compute_log_evidence(self) -> float:
        return self.statistics.compute_log_evidence(self.prior.alpha)


class CategoricalDirichlet(_DirichletPrior):
    """The category probabilities of categorical data.

    y in 0, ..., K - 1 has probabilities p, and p ~ Dirichlet(alpha).

    Parameters
    ----------
    prior : Dirichlet
        The prior of p.
    statistics : optional
        The sufficient statistics, set by `update` and `merge`.

    Examples
    --------
    >>> import conjucheck as cc
    >>> prior = cc.Dirichlet(alpha=[1, 2, 3])
    >>> form = cc.analytic.CategoricalDirichlet(prior=prior)
    >>> print(form.update([0, 2, 2]).posterior)
    Dirichlet(alpha [2, 2, 5])
    """

    def update(self, y: ArrayLike) -> Self:
        """Return a copy that includes the observations `y`.

        Parameters
        ----------
        y : array_like
            Category codes from 0 to K - 1.

        Returns
        -------
        CategoricalDirichlet
            The updated closed form.
        """
        counts = np.bincount(
            column(self._validate_codes, y).astype(int), minlength=self._category_count
        )
        return self._after(MultinomialStatistics.from_sequence_counts(counts.astype(float)))

    def predictive(self) -> Categorical:
        """Return the posterior predictive distribution of the next observation."""
        return Categorical(p=self.posterior.mean)


class MultinomialDirichlet(_DirichletPrior):
    """The category probabilities of multinomial data.

    Each row of y ~ Multinomial(row sum, p), and p ~ Dirichlet(alpha).

    Parameters
    ----------
    prior : Dirichlet
        The prior of p.
    statistics : optional
        The sufficient statistics, set by `update` and `merge`.

    Examples
    --------
    >>> import conjucheck as cc
    >>> prior = cc.Dirichlet(alpha=[1, 2, 3])
    >>> form = cc.analytic.MultinomialDirichlet(prior=prior)
    >>> print(form.update([[4, 0, 1], [2, 2, 0]]).posterior)
    Dirichlet(alpha [7, 4, 4])
    """

    is_multivariate = True

    def update(self, y: ArrayLike) -> Self:
        """Return a copy that includes the observations `y`.

        Parameters
        ----------
        y : array_like
            Counts of shape (N, K), or (K,) for one observation.

        Returns
        -------
        MultinomialDirichlet
            The updated closed form.
        """
        return self._after(
            MultinomialStatistics.from_data(
                validate_rows(inputs.validate_counts, y, self._category_count)
            )
        )

    def predictive(self, trials: ArrayLike = 1) -> DirichletMultinomial:
        """Return the posterior predictive distribution of the next observation.

        Parameters
        ----------
        trials : int, default 1
            The total count of the next observation.

        Returns
        -------
        DirichletMultinomial
            The joint distribution of the K counts.
        """
        return DirichletMultinomial(trials=trials, alpha=self.posterior.alpha)


class MarkovDirichlet(_DirichletPrior):
    """The transition matrix of a Markov chain.

    The transition from state i to j has probability p[i, j], and p[i] ~ Dirichlet(alpha[i]).

    Parameters
    ----------
    prior : Dirichlet
        The prior of p, with `alpha` of shape (K, K).
    statistics : optional
        The sufficient statistics, set by `update` and `merge`.

    Examples
    --------
    >>> import conjucheck as cc
    >>> prior = cc.Dirichlet(alpha=[[1, 1], [1, 1]])
    >>> form = cc.analytic.MarkovDirichlet(prior=prior)
    >>> print(form.update([0, 0, 1, 0]).posterior)
    Dirichlet(alpha [[2, 2], [2, 1]])
    """

    @property
    def _alpha_shape(self) -> tuple[int, ...]:
        return self._category_count, self._category_count

    def update(self, y: ArrayLike, previous: ArrayLike | None = None) -> Self:
        """Return a copy that includes the transitions from `previous` to `y`.

        Parameters
        ----------
        y : array_like
            State codes from 0 to K - 1.
        previous : array_like, optional
            The state before each entry of `y`. By default, `y` is a path, and the likelihood is
            conditional on its first state.

        Returns
        -------
        MarkovDirichlet
            The updated closed form.
        """
        y = column(self._validate_codes, y).astype(int)
        if previous is None:
            previous, y = y[:-1], y[1:]
        previous = inputs.broadcast_to_observations(
            "previous", self._validate_codes("previous", previous), len(y)
        )
        transition_counts = np.bincount(
            previous * self._category_count + y, minlength=self._category_count**2
        )
        return self.update_counts(transition_counts.reshape(self._alpha_shape))

    def update_counts(self, transition_counts: ArrayLike) -> Self:
        """Return a copy that includes a matrix of transition counts.

        Parameters
        ----------
        transition_counts : array_like of shape (K, K)
            Entry [i, j] is the number of transitions from state i to state j.

        Returns
        -------
        MarkovDirichlet
            The updated closed form.
        """
        transition_counts = inputs.validate_shape(
            "transition_counts",
            inputs.validate_counts("transition_counts", transition_counts),
            self._alpha_shape,
        )
        return self._after(MultinomialStatistics.from_sequence_counts(transition_counts.copy()))

    def predictive(self, previous: ArrayLike) -> Categorical:
        """Return the posterior predictive distribution of the next observation.

        Parameters
        ----------
        previous : array_like
            The current state. A vector gives the marginal of each entry.

        Returns
        -------
        Categorical
            The distribution of the next state.
        """
        return Categorical(p=self.posterior.mean[self._validate_codes("previous", previous)])
