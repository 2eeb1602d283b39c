"""Tests against published examples, with a tolerance of half a unit in the last digit."""

import json
from decimal import Decimal

import numpy as np
import pytest
from scipy import optimize

import conjucheck as cc
from conjucheck import analytic


def compute_statistic(name, posterior, **custom_statistics):
    """Return the statistic `name` of a univariate posterior."""
    kind, _, level = name.rpartition("_")
    if name in custom_statistics:
        return custom_statistics[name]()
    if kind == "quantile":
        return posterior.ppf(float(level))
    if kind == "prob_greater_than":
        return posterior.sf(float(level))
    if name == "mode":
        step = 1e-4 * posterior.sd
        bracket = posterior.ppf([0.1, 0.9])
        return optimize.brentq(
            lambda x: posterior.logpdf(x + step) - posterior.logpdf(x - step), *bracket
        )
    return getattr(posterior, {"variance": "var"}.get(name, name))


def fit_binomial(prior, data, previous_posteriors):
    form = analytic.BinomialBeta(prior=cc.Beta(**prior))
    return form.update(data["successes"], data["trials"]).posterior, {}


def fit_poisson(prior, data, previous_posteriors):
    form = analytic.PoissonGamma(prior=cc.Gamma(**prior))
    rate = form.update(data["total_count"], data["exposure"]).posterior
    grid = (np.arange(10_000) + 0.5) / 10_000
    return rate, {
        "scale": lambda: 1 / rate.rate,
        "prob_run1_rate_greater_than_this_rate": lambda: (
            previous_posteriors[0].sf(rate.ppf(grid)).mean()
        ),
    }


def fit_known_variance(prior, data, previous_posteriors):
    form = analytic.NormalMean(prior=cc.Normal(**prior), sd=data["known_variance"] ** 0.5)
    return form.update(data["y"]).posterior, {}


def fit_unknown_variance(prior, data, previous_posteriors):
    prior_distribution = "reference"
    if "improper" not in prior:
        shape = prior["nu0"] / 2
        prior_distribution = cc.NormalInverseGamma(
            mean=prior["mu0"],
            cov=1 / prior["kappa0"],
            shape=shape,
            scale=shape * prior["sigma0_sq"],
        )
    joint = analytic.NormalMeanVariance(prior=prior_distribution).update(data["y"]).posterior
    mu = joint.marginals()[0][1].take(0)
    return mu, {
        "sample_mean": lambda: mu.mean,
        "mu_n": lambda: mu.mean,
        "mu_df": lambda: mu.df,
        "nu_n": lambda: mu.df,
        "mu_quantile_0.025": lambda: mu.ppf(0.025),
        "kappa_n": lambda: 1 / joint.cov,
        "sigma_n_sq": lambda: joint.scale / joint.shape,
    }


def fit_multinomial(prior, data, previous_posteriors):
    form = analytic.MultinomialDirichlet(prior=cc.Dirichlet(**prior))
    p = form.update(data["counts"]).posterior
    return p, {f"alpha_{k + 1}": lambda k=k: p.alpha[k] for k in range(3)} | {
        "prob_theta1_greater_than_theta2": lambda: np.mean(np.greater(*p.sample(20_000, 1).T[:2]))
    }


EXAMPLES = {
    "bda3_placenta_previa": fit_binomial,
    "bda3_asthma": fit_poisson,
    "bda3_newcomb": fit_unknown_variance,
    "bda3_poll_1988": fit_multinomial,
    "hoff_birth_rates": fit_poisson,
    "hoff_midge_known_variance": fit_known_variance,
    "hoff_midge_unknown_variance": fit_unknown_variance,
    "learnbayes_sleep": fit_binomial,
    "bayesrules_michelle_and_milgram": fit_binomial,
    "clyde_horse_kicks": fit_poisson,
}


@pytest.mark.parametrize("name", EXAMPLES)
def test_posterior_statistics_match_published_values(reference_data, name):
    examples = {
        example["id"]: example
        for example in json.loads((reference_data / "textbook.json").read_text())
    }
    assert examples.keys() == EXAMPLES.keys()
    previous_posteriors = []
    for run in examples[name]["runs"]:
        posterior, custom_statistics = EXAMPLES[name](
            run["prior"], run["data"], previous_posteriors
        )
        previous_posteriors.append(posterior)
        for key, published_text in run["published"].items():
            actual = float(compute_statistic(key, posterior, **custom_statistics))
            if published_text.startswith(">"):
                assert actual > float(published_text[1:]), key
            else:
                tolerance = 0.5 * 10.0 ** Decimal(published_text).as_tuple().exponent
                assert abs(actual - float(published_text)) <= tolerance, key
