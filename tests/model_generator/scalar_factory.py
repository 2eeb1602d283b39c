"""Draw the composition, the hyperparameters and the data of a `ScalarBlock`."""

from dataclasses import replace

import numpy as np

from model_generator import families, oracle, scalar_claims
from model_generator.block import RejectedDrawError
from model_generator.likelihoods import LIKELIHOODS, NORMAL_MEAN
from model_generator.random_values import (
    choose_item,
    draw_location,
    draw_log_uniform,
    draw_positive,
    draw_repeat_counts,
    draw_shape,
    list_data_features,
    list_shape_features,
)
from model_generator.scalar_block import MixtureSyntax, ScalarBlock, Transform, Truncation
from model_generator.scalar_claims import ClaimStyle, Component

# Ranges of the value that generates the data, which keep the observations representable.
_VALUE_RANGES = {oracle.LOG: (1e-3, 1e6), oracle.LOGIT: (1e-4, 1 - 1e-4)}


def draw_scalar_block(
    rng, name, is_extreme, *, family, is_mixture=False, is_truncated=False, is_symmetric=False
):
    likelihood = choose_item(rng, [item for item in LIKELIHOODS if item.family is family])
    # `stats.Mixture` takes only scalar components.
    shape = () if is_mixture or is_symmetric else draw_shape(rng)
    constant = likelihood.draw_constant(rng, is_extreme, shape)
    features = [f"{family} prior"]
    if is_mixture:
        prior, spread, mixture_features = _draw_mixture_prior(rng, family, is_extreme)
        features += mixture_features
        if likelihood is NORMAL_MEAN:
            # Weak data leave several components with posterior mass.
            constant = spread * draw_log_uniform(rng, 0.3, 5)
    else:
        prior = [Component(family, _draw_parameters(rng, family, is_extreme, shape))]
    if is_symmetric:
        features.append("sign symmetry")
        if not is_mixture:
            sd = prior[0].parameters[1]
            prior = [Component(family, (sd * choose_item(rng, [0, 0, rng.normal()]), sd))]
            constant = sd * draw_log_uniform(rng, 1e-3, 1)

    source = choose_item(rng, prior).parameters
    if not is_mixture and not is_symmetric and rng.random() < 0.15:
        source = _draw_parameters(rng, family, is_extreme, shape)
        features.append("data unrelated to the prior")
    value = family.call_method("ppf", rng.uniform(0.05, 0.95), source)
    value = np.clip(value, *_VALUE_RANGES.get(family.coordinate, (-np.inf, np.inf)))
    distinct_count = choose_item(rng, [0, 1, 1, 2, 3, 4 if shape else 8])
    observations = likelihood.distribution.rvs(
        **likelihood.get_scipy_arguments(np.abs(value) if is_symmetric else value, constant),
        size=(distinct_count, *shape),
        random_state=rng,
    )
    repeat_counts = draw_repeat_counts(rng, distinct_count, rng.random() < 0.2)
    block = ScalarBlock(
        name,
        likelihood,
        prior,
        constant,
        observations,
        repeat_counts,
        signs=(1, -1) if is_symmetric else (1,),
        omits_empty_likelihood=rng.random() < 0.5,
    )
    if is_truncated:
        block = _draw_truncation(rng, block)
    block = _draw_syntax(rng, block, is_extreme)
    block.features = [
        *features,
        *list_shape_features(shape),
        *list_data_features(repeat_counts.sum(), is_extreme),
        block.transform,
        *([block.truncation] if is_truncated else []),
        *([block.mixture_syntax] if is_mixture else []),
        *([f"{block.bijection.name} Deterministic"] if block.bijection else []),
    ]
    return block


def _draw_parameters(rng, family, is_extreme, shape):
    """Half of the arrays share one prior across their entries."""
    parameters = family.draw_parameters(rng, is_extreme, choose_item(rng, [shape, ()]))
    return tuple(np.full(shape, values) for values in parameters)


def _draw_mixture_prior(rng, family, is_extreme):
    """Return the components, the spread of their centers, and the features."""
    count = rng.integers(2, 5)
    if family is families.NORMAL:
        center, spread = draw_location(rng, is_extreme), draw_positive(rng, is_extreme)
    else:
        center, spread = rng.normal(0, 3 if is_extreme else 1), draw_log_uniform(rng, 0.3, 2)
    min_width = 1e-4 if family is families.NORMAL else 1e-3 / spread
    widths = spread * draw_log_uniform(rng, min_width if is_extreme else 1e-2, 0.2, count)
    centers = center + spread * rng.normal(size=count)
    is_nested, is_unequal = rng.random() < 0.4, rng.random() < 0.4
    if is_nested:
        widths[0], centers[:2] = spread, center
    weights = draw_log_uniform(rng, 1e-5 if is_unequal else 0.2, 1, count)
    components = [
        Component(family, family.convert_center_and_width(*pair), weight)
        for *pair, weight in zip(centers, widths, weights / weights.sum(), strict=True)
    ]
    features = ["nested mixture" if is_nested else "separated mixture"]
    return components, spread, features + ["unequal mixture weights"] * is_unequal


def _draw_truncation(rng, block):
    """Truncate at quantiles of the untruncated posterior, so that the bounds remove mass."""
    posterior = choose_item(rng, block.correct_specification)
    tail_masses = draw_log_uniform(rng, 1e-4, 0.45, (2, *block.shape))
    sides = choose_item(rng, [["lower"], ["upper"], ["lower", "upper"]])
    if len(sides) == 1 and rng.random() < 0.25:
        tail_masses = 1 - tail_masses
    quantiles = {
        "lower": block.family.call_method("ppf", tail_masses[0], posterior.parameters),
        "upper": block.family.call_method("isf", tail_masses[1], posterior.parameters),
    }
    bounds = {side: quantiles[side] for side in sides}
    coordinate = block.family.coordinate
    points = coordinate.from_value(np.array(list(bounds.values())))
    if not np.all((coordinate.lower / 2 < points) & (points < coordinate.upper / 2)):
        raise RejectedDrawError(f"The bounds {bounds} are too close to the limits of float64.")
    methods = [Truncation.POTENTIAL, Truncation.TRANSFORM]
    # PyMC divides by the prior's mass between the bounds, which must not cancel to 0.
    prior_mass = replace(block.prior[0], **bounds).compute_retained_mass()
    if len(block.prior) == 1 and np.all(prior_mass > 1e-10):
        methods += [Truncation.TRUNCATED] * 2
        methods += [Truncation.TRUNCATED_NORMAL] * 2 * (block.family is families.NORMAL)
    return replace(block, truncation=choose_item(rng, methods), **bounds)


def _draw_syntax(rng, block, is_extreme):
    """Draw the choices that leave the posterior unchanged."""
    family = block.family
    is_normal, is_circular = family is families.NORMAL, family is families.VON_MISES
    transforms = [Transform.DEFAULT, Transform.DEFAULT, Transform.NONE]
    if block.truncation is Truncation.TRANSFORM:
        transforms = [Transform.INTERVAL]
    elif block.truncation or not (is_normal or is_circular):
        transforms.append(Transform.INTERVAL)
    slope = choose_item(rng, [-1, 1]) * float(draw_positive(rng, is_extreme))
    intercept = float(draw_location(rng, False)) * slope if is_normal else 0.0
    bijections = [scalar_claims.make_affine_bijection(slope, intercept)]
    if not is_normal:
        bijections += [scalar_claims.RECIPROCAL, scalar_claims.LOGARITHM]
    # SciPy's random variables have no square root, so it needs a frozen distribution.
    is_plain = len(block.prior) == 1 and block.truncation is None
    if is_plain and family in (families.GAMMA, families.INVERSE_GAMMA):
        bijections += [scalar_claims.SQUARE_ROOT] * 3
    styles = [ClaimStyle.FROZEN, ClaimStyle.FROZEN, ClaimStyle.CONJUCHECK]
    # PyMC cannot initialise a batched mixture whose components have different bounds.
    batch_syntax = MixtureSyntax.LIST if family is families.PARETO else MixtureSyntax.BATCH
    syntaxes = [MixtureSyntax.LIST, batch_syntax] + [MixtureSyntax.NORMAL] * is_normal
    return replace(
        block,
        transform=choose_item(rng, transforms),
        mixture_syntax=choose_item(rng, syntaxes),
        bijection=choose_item(rng, bijections) if not is_circular and rng.random() < 0.25 else None,
        style=choose_item(rng, styles + [ClaimStyle.RANDOM_VARIABLE] * (not is_circular)),
    )
