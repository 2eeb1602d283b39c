"""Factories that pair a regression's closed form with its PyMC model.

Each takes the inputs `x`, which are the design matrix if there is no `basis`, and the targets `t`.
The predictive is checked at `new_x`, for observations of unit weight with independent noise.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from conjucheck.analytic.distributions import (
    MatrixNormalInverseWishart,
    MultivariateNormal,
    NormalInverseGamma,
    NormalRootInverseGamma,
)
from conjucheck.analytic.regression import (
    GPrior,
    KnownNoiseRegression,
    MultiOutputRegression,
    UnknownNoiseRegression,
)
from conjucheck.catalogue.data_rebinding import enable_data_rebinding
from conjucheck.catalogue.records import PredictiveProblem, Problem
from conjucheck.validation.predictions.bands import build_predictive_band, format_input_labels

if TYPE_CHECKING:
    import pymc as pm

    from conjucheck.catalogue.records import Posterior

Regression = KnownNoiseRegression | UnknownNoiseRegression
BasisFunction = Callable[[np.ndarray], ArrayLike]
# With more new inputs than this, only the marginals of the predictive are claimed.
_MAX_JOINT_INPUTS = 20


def build_known_noise_problem(
    x: ArrayLike,
    t: ArrayLike,
    *,
    mean: ArrayLike,
    cov: ArrayLike,
    noise_precision: float,
    basis: BasisFunction | None = None,
    **options: Any,
) -> Problem:
    """Return the problem for a normal prior. `options` are `new_x` and `weights` or `noise_cov`."""
    prior = MultivariateNormal(mean=mean, cov=cov)
    regression = KnownNoiseRegression(prior=prior, noise_precision=noise_precision, basis=basis)
    return _update_and_build_problem(regression, x, t, **options)


def build_unknown_noise_problem(
    x: ArrayLike,
    t: ArrayLike,
    *,
    mean: ArrayLike,
    cov: ArrayLike,
    shape: float,
    scale: float,
    basis: BasisFunction | None = None,
    **options: Any,
) -> Problem:
    """Return the problem for a normal-inverse-gamma prior. `options` are as for known noise."""
    mean, cov = np.atleast_1d(mean), np.atleast_2d(cov)
    prior = NormalInverseGamma(mean=mean, cov=cov, shape=shape, scale=scale)
    return _update_and_build_problem(
        UnknownNoiseRegression(prior=prior, basis=basis), x, t, **options
    )


def build_g_prior_problem(
    x: ArrayLike,
    t: ArrayLike,
    *,
    g: float,
    mean: ArrayLike = 0.0,
    shape: float = 0.0,
    scale: float = 0.0,
    basis: BasisFunction | None = None,
    new_x: ArrayLike | None = None,
) -> Problem:
    """Return the problem for Zellner's g-prior."""
    prior = GPrior(g=g, mean=mean, shape=shape, scale=scale)
    return _update_and_build_problem(
        UnknownNoiseRegression(prior=prior, basis=basis), x, t, new_x=new_x
    )


def build_improper_prior_problem(
    x: ArrayLike,
    t: ArrayLike,
    *,
    prior: Literal["reference", "flat"],
    basis: BasisFunction | None = None,
    **options: Any,
) -> Problem:
    """Return the problem for an improper prior. `options` are as for known noise."""
    return _update_and_build_problem(
        UnknownNoiseRegression(prior=prior, basis=basis), x, t, **options
    )


@enable_data_rebinding("t")
def build_multi_output_problem(
    x: ArrayLike,
    t: ArrayLike,
    *,
    mean: ArrayLike,
    cov: ArrayLike,
    df: float,
    scale: ArrayLike,
    basis: BasisFunction | None = None,
    new_x: ArrayLike | None = None,
) -> Problem:
    """Return the problem for a matrix-normal-inverse-Wishart prior.

    `t` and `mean` have one column for each output, and `cov` is the row covariance of `mean`.
    """
    prior = MatrixNormalInverseWishart(loc=mean, row_cov=cov, df=df, scale=scale)
    regression = MultiOutputRegression(prior=prior, basis=basis).update(x, t)

    def build_model(inputs: ArrayLike, targets: ArrayLike) -> pm.Model:
        from conjucheck.mcmc_models.regression import build_multi_output_model

        design = regression.design(inputs)
        return build_multi_output_model(
            design, targets, mean=prior.loc, cov=prior.row_cov, df=prior.df, scale=prior.scale
        )

    problem = Problem(
        build_model=lambda: build_model(x, t),
        posterior={("w", "noise_cov"): regression.posterior},
        log_evidence=regression.log_evidence,
    )
    if new_x is None:
        return problem
    points = np.atleast_1d(new_x)
    predictive = regression.predictive(points, joint=len(points) <= _MAX_JOINT_INPUTS)
    prediction = PredictiveProblem(
        build_model=lambda: build_model(points, np.zeros(predictive.value_shape)),
        predictive={"t": predictive},
        update_posterior=lambda new_t: {
            ("w", "noise_cov"): regression.update(points, new_t).posterior
        },
    )
    labels_by_output = [
        format_input_labels(f"t[{output}]", points) for output in range(len(prior.scale))
    ]
    labels = [label for row in zip(*labels_by_output, strict=True) for label in row]
    return replace(problem, prediction=prediction, labels={"t": labels})


def build_regression_problem(
    regression: Regression,
    x: ArrayLike,
    t: ArrayLike,
    *,
    new_x: ArrayLike | None = None,
    use_sigma: bool = False,
    **noise_options: Any,
) -> Problem:
    """Return the problem for `regression`, which has already been updated with `x` and `t`.

    With `use_sigma`, the posterior is always parameterised by sigma and never by the variance.
    """
    problem = Problem(
        build_model=lambda: _build_model(regression, x, x, t, **noise_options),
        posterior=_build_posterior_claim(regression, use_sigma),
        log_evidence=regression.log_evidence,
    )
    if new_x is None:
        return problem
    new_row_count = len(regression.design(new_x))
    # Zellner's prior depends on the design at `x`, and must not be rebuilt from that at `new_x`.
    sequential_prior = (
        regression.use_posterior_as_prior()
        if isinstance(regression, UnknownNoiseRegression)
        else regression
    )
    prediction = PredictiveProblem(
        build_model=lambda: _build_model(regression, x, new_x, np.zeros(new_row_count)),
        predictive={"t": regression.predictive(new_x, joint=new_row_count <= _MAX_JOINT_INPUTS)},
        update_posterior=lambda new_t: _build_posterior_claim(
            sequential_prior.update(new_x, new_t),
            use_sigma or not _has_proper_noise_prior(regression),
        ),
    )
    return replace(problem, prediction=prediction)


@enable_data_rebinding("t")
def _update_and_build_problem(
    initial_regression: Regression,
    x: ArrayLike,
    t: ArrayLike,
    *,
    new_x: ArrayLike | None = None,
    **noise_options: Any,
) -> Problem:
    regression = initial_regression.update(x, t, **noise_options)
    problem = build_regression_problem(regression, x, t, new_x=new_x, **noise_options)
    if new_x is None:
        return problem
    x, new_x = np.atleast_1d(x), np.atleast_1d(new_x)
    labels = format_input_labels("t", new_x)
    problem = replace(problem, labels={"t": labels})
    if x.ndim > 1 or new_x.ndim > 1:
        return problem
    coordinates = dict(zip(labels, new_x.tolist(), strict=True))
    return replace(
        problem, band=build_predictive_band(regression.predictive, x, np.atleast_1d(t), coordinates)
    )


def _has_proper_noise_prior(regression: Regression) -> bool:
    return bool(getattr(regression.prior, "shape", 0))


def _build_posterior_claim(regression: Regression, use_sigma: bool) -> Posterior:
    posterior = regression.posterior
    if isinstance(posterior, MultivariateNormal):
        return {"w": posterior}
    if _has_proper_noise_prior(regression) and not use_sigma:
        return {("w", "variance"): posterior}
    return {
        ("w", "sigma"): NormalRootInverseGamma(
            mean=posterior.mean, cov=posterior.factor, shape=posterior.shape, scale=posterior.scale
        )
    }


def _build_model(
    regression: Regression, training_x: ArrayLike, x: ArrayLike, t: ArrayLike, **noise_options: Any
) -> pm.Model:
    """Return the PyMC model. To stay independent, it reads only user inputs from `regression`."""
    from conjucheck.mcmc_models import regression as models

    prior = regression.prior
    if isinstance(regression, KnownNoiseRegression):
        build_model = partial(
            models.build_known_noise_model,
            mean=regression.prior.mean,
            cov=regression.prior.cov,
            noise_precision=regression.noise_precision,
        )
    elif isinstance(prior, GPrior):
        cov = models.compute_g_prior_cov(regression.design(training_x), prior.g)
        mean = np.full(len(cov), prior.mean)
        build_model = partial(
            models.build_unknown_noise_model,
            mean=mean,
            cov=cov,
            shape=prior.shape,
            scale=prior.scale,
        )
    elif isinstance(prior, NormalInverseGamma):
        build_model = partial(
            models.build_unknown_noise_model,
            mean=prior.mean,
            cov=prior.cov,
            shape=prior.shape,
            scale=prior.scale,
        )
    else:
        build_model = partial(
            models.build_improper_prior_model, prior="flat" if prior == "flat" else "reference"
        )
    return build_model(regression.design(x), np.atleast_1d(t), **noise_options)
