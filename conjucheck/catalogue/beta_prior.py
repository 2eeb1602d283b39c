"""Families with a beta, beta-binomial or Dirichlet prior."""

from typing import Any

from conjucheck.catalogue.problem_factory import Pairing, entry
from conjucheck.catalogue.records import FamilyKind
from conjucheck.catalogue.sources import DEGROOT, FINK, GELMAN

_BETA_PRIOR = "beta", r"p \sim \mathrm{Beta}(\alpha, \beta)"
_BETA_POSTERIOR = r"p \mid y \sim \mathrm{Beta}(\alpha_n, \beta_n)"
_NORMALISER_RATIO = r"\frac{B(\alpha_n, \beta_n)}{B(\alpha, \beta)}"
_BINOMIAL_UPDATE = r"\alpha_n = \alpha + \sum_i y_i, \quad \beta_n = \beta + \sum_i (m_i - y_i)"
_BINOMIAL_PREDICTIVE = r"\tilde{y} \mid y \sim \mathrm{BetaBinomial}(\tilde{m}, \alpha_n, \beta_n)"
_BINOMIAL_EVIDENCE = rf"p(y) = {_NORMALISER_RATIO} \prod_i \binom{{m_i}}{{y_i}}"
_DIRICHLET_PRIOR = "Dirichlet", r"p \sim \mathrm{Dirichlet}(\alpha)"


def _count_removed_items(closed_form: Any) -> dict[str, Any]:
    """Return the numbers of items, and of marked items, that earlier samples removed."""
    prior, posterior = closed_form.prior, closed_form.posterior
    return {
        "removed_count": prior.trials - posterior.trials,
        "removed_marked_count": posterior.shift,
    }


FAMILIES = (
    entry(
        "beta-bernoulli",
        Pairing("BernoulliBeta", "beta_prior.build_bernoulli_model", "p"),
        title="Success probability, from single trials",
        prior=_BETA_PRIOR,
        likelihood=("Bernoulli", r"y_i \mid p \sim \mathrm{Bernoulli}(p)"),
        posterior=_BETA_POSTERIOR,
        where=r"\alpha_n = \alpha + \sum_i y_i, \quad \beta_n = \beta + n - \sum_i y_i",
        predictive=r"P(\tilde{y} = 1 \mid y) = \frac{\alpha_n}{\alpha_n + \beta_n}",
        evidence=rf"p(y) = {_NORMALISER_RATIO}",
        citation=f"{GELMAN}, section 2.4",
        typical=(
            "There are six successes in nine trials",
            dict(y=[1, 0, 1, 1, 0, 1, 1, 0, 1], prior_alpha=2.5, prior_beta=4.2),
        ),
        awkward=(
            "There are no successes, and the posterior density is infinite at zero",
            dict(y=[0] * 7, prior_alpha=0.7, prior_beta=2.3),
        ),
    ),
    entry(
        "beta-binomial",
        Pairing("BinomialBeta", "beta_prior.build_binomial_model", "p", {"trials": 12}),
        title="Success probability, from batches of trials",
        prior=_BETA_PRIOR,
        likelihood=("binomial", r"y_i \mid p \sim \mathrm{Binomial}(m_i, p)"),
        posterior=_BETA_POSTERIOR,
        where=_BINOMIAL_UPDATE,
        predictive=_BINOMIAL_PREDICTIVE,
        evidence=_BINOMIAL_EVIDENCE,
        citation=f"{GELMAN}, section 2.4",
        typical=(
            "There are three batches of unequal size",
            dict(y=[3, 7, 2], trials=[10, 14, 9], prior_alpha=2.5, prior_beta=4.2),
        ),
        awkward=(
            "There are three failures in 50,000 trials, and one batch is empty",
            dict(y=[29999, 0, 19998], trials=[30000, 0, 20000], new_trials=40000)
            | dict(prior_alpha=0.4, prior_beta=1.7),
        ),
    ),
    entry(
        "beta-negative-binomial",
        Pairing("NegativeBinomialBeta", "beta_prior.build_negative_binomial_model", "p"),
        title="Success probability, from the failures before a fixed number of successes",
        prior=_BETA_PRIOR,
        likelihood=(
            "negative binomial, known successes",
            r"P(y_i \mid p) = \binom{y_i + r - 1}{y_i} p^r (1 - p)^{y_i}",
        ),
        posterior=_BETA_POSTERIOR,
        where=r"\alpha_n = \alpha + n r, \quad \beta_n = \beta + \sum_i y_i",
        predictive=r"\tilde{y} \mid y \sim \mathrm{BetaNegativeBinomial}(r, \alpha_n, \beta_n)",
        evidence=rf"p(y) = {_NORMALISER_RATIO} \prod_i \binom{{y_i + r - 1}}{{y_i}}",
        citation=DEGROOT,
        typical=(
            "Four observations count the failures before the third success",
            dict(y=[4, 9, 2, 6], successes=3, prior_alpha=2.5, prior_beta=4.2),
        ),
        awkward=(
            "The number of successes is fractional, and the predictive variance is infinite",
            dict(y=[0, 11], successes=0.4, prior_alpha=1.1, prior_beta=0.6),
        ),
    ),
    entry(
        "beta-geometric",
        Pairing("GeometricBeta", "beta_prior.build_geometric_model", "p"),
        title="Success probability, from the trials up to the first success",
        prior=_BETA_PRIOR,
        likelihood=("geometric", r"P(y_i \mid p) = p (1 - p)^{y_i - 1}, \quad y_i = 1, 2, \ldots"),
        posterior=_BETA_POSTERIOR,
        where=r"\alpha_n = \alpha + n, \quad \beta_n = \beta + \sum_i (y_i - 1)",
        predictive=r"P(\tilde{y} \mid y) = "
        r"\frac{B(\alpha_n + 1, \beta_n + \tilde{y} - 1)}{B(\alpha_n, \beta_n)}",
        evidence=rf"p(y) = {_NORMALISER_RATIO}",
        citation=FINK,
        typical=(
            "Five observations count the trials up to the first success",
            dict(y=[3, 1, 6, 2, 4], prior_alpha=2.5, prior_beta=4.2),
        ),
        awkward=(
            "Every first trial succeeds, and the posterior density is infinite at one",
            dict(y=[1, 1, 1], prior_alpha=1.6, prior_beta=0.8),
        ),
    ),
    entry(
        "beta-binomial-hypergeometric",
        Pairing(
            "HypergeometricBetaBinomial",
            "beta_prior.build_hypergeometric_model",
            "marked",
            get_history=_count_removed_items,
        ),
        title="Marked items in a finite population",
        prior=("beta-binomial", r"M \sim \mathrm{BetaBinomial}(N, \alpha, \beta)"),
        likelihood=(
            "hypergeometric",
            r"y_i \mid M \sim \mathrm{Hypergeometric} \left( "
            r"N - \sum_{j \lt i} m_j, M - \sum_{j \lt i} y_j, m_i \right)",
        ),
        posterior=r"M - \sum_i y_i \mid y \sim "
        r"\mathrm{BetaBinomial} \left( N - \sum_i m_i, \alpha_n, \beta_n \right)",
        where=_BINOMIAL_UPDATE,
        predictive=_BINOMIAL_PREDICTIVE,
        evidence=_BINOMIAL_EVIDENCE,
        citation=FINK,
        typical=(
            "Two samples are drawn from a population of 60 items",
            dict(y=[3, 1], trials=[10, 7], new_trials=8)
            | dict(prior_trials=60, prior_alpha=2.5, prior_beta=4.2),
        ),
        awkward=(
            "All but four items are inspected, and no inspected item is marked",
            dict(y=[0], trials=[21], new_trials=4)
            | dict(prior_trials=25, prior_alpha=0.6, prior_beta=0.3),
        ),
    ),
    entry(
        "dirichlet-categorical",
        Pairing("CategoricalDirichlet", "dirichlet_prior.build_categorical_model", "p"),
        kind=FamilyKind.CATEGORY,
        title="Category probabilities, from single outcomes",
        prior=_DIRICHLET_PRIOR,
        likelihood=("categorical", r"P(y_i = k \mid p) = p_k"),
        posterior=r"p \mid y \sim \mathrm{Dirichlet}(\alpha + c), \quad c_k = \sum_i [y_i = k]",
        predictive=r"P(\tilde{y} = k \mid y) = \frac{\alpha_k + c_k}{\sum_j \alpha_j + n}",
        evidence=r"p(y) = \frac{B(\alpha + c)}{B(\alpha)}",
        citation=f"{GELMAN}, section 3.4",
        typical=(
            "There are ten outcomes in three categories",
            dict(y=[0, 2, 1, 2, 2, 0, 2, 1, 2, 0], prior_alpha=[1.5, 3.2, 2.4]),
        ),
        awkward=(
            "Two of four categories are never observed, and the prior is sparse",
            dict(y=[2, 2, 0, 2, 2], prior_alpha=[0.6, 0.9, 0.4, 1.3]),
        ),
    ),
    entry(
        "dirichlet-multinomial",
        Pairing(
            "MultinomialDirichlet", "dirichlet_prior.build_multinomial_model", "p", {"trials": 9}
        ),
        kind=FamilyKind.COUNT_VECTOR,
        title="Category probabilities, from counts",
        prior=_DIRICHLET_PRIOR,
        likelihood=("multinomial", r"y_i \mid p \sim \mathrm{Multinomial}(m_i, p)"),
        posterior=r"p \mid y \sim \mathrm{Dirichlet}(\alpha + c), \quad c = \sum_i y_i",
        predictive=r"\tilde{y} \mid y \sim \mathrm{DirichletMultinomial}(\tilde{m}, \alpha + c)",
        evidence=r"p(y) = \frac{B(\alpha + c)}{B(\alpha)} \prod_i \frac{m_i!}{\prod_k y_{ik}!}",
        citation=f"{GELMAN}, section 3.4",
        typical=(
            "There are two vectors of counts in three categories",
            dict(y=[[4, 1, 6], [2, 3, 9]], prior_alpha=[1.5, 3.2, 2.4]),
        ),
        awkward=(
            "The counts range from zero to 9,000",
            dict(y=[[9000, 0, 35, 2], [410, 0, 1, 0]], prior_alpha=[0.6, 1.4, 0.8, 2.3]),
        ),
    ),
    entry(
        "dirichlet-markov",
        Pairing("MarkovDirichlet", "dirichlet_prior.build_markov_model", "p", {"previous": 0}),
        kind=FamilyKind.MARKOV_CHAIN,
        title="Transition matrix of a Markov chain",
        prior=("Dirichlet rows", r"p_j \sim \mathrm{Dirichlet}(\alpha_j)"),
        likelihood=("Markov transitions", r"P(y_t = k \mid y_{t-1} = j, p) = p_{jk}"),
        posterior=r"p_j \mid y \sim \mathrm{Dirichlet}(\alpha_j + c_j)",
        where=r"c_{jk} = \sum_t [y_{t-1} = j, y_t = k]",
        predictive=r"P(\tilde{y}_t = k \mid \tilde{y}_{t-1} = j, y) = "
        r"\frac{\alpha_{jk} + c_{jk}}{\sum_l (\alpha_{jl} + c_{jl})}",
        evidence=r"p(y \mid y_0) = \prod_j \frac{B(\alpha_j + c_j)}{B(\alpha_j)}",
        citation="Martin (1967), Bayesian Decision Problems and Markov Chains",
        typical=(
            "The chain makes 14 transitions among three states",
            dict(y=[0, 1, 1, 2, 0, 1, 2, 2, 0, 0, 1, 2, 1, 1, 2], new_previous=2)
            | dict(prior_alpha=[[2.5, 1.4, 1.8], [1.2, 3.1, 2.2], [1.9, 1.6, 2.8]]),
        ),
        awkward=(
            "The chain never leaves one state, and never visits another",
            dict(y=[0, 0, 1, 1, 1, 1], previous=[0, 0, 0, 1, 1, 1], new_previous=2)
            | dict(prior_alpha=[[0.7, 1.4, 0.9], [1.2, 0.6, 0.8], [1.9, 0.9, 1.3]]),
        ),
    ),
)
