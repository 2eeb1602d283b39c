"""Detection of a claim that confines a variable to a surface which the model does not.

On a simplex, independent gamma densities are proportional to a Dirichlet's, so the density ratio
alone cannot distinguish them.
"""

import numpy as np

from conjucheck.backends.density import Density
from conjucheck.backends.points import complete_points, format_point
from conjucheck.validation.claims.claim import Claim

_FRACTIONS = np.array([1e-3, 0.1, 1.0])
_PROBE_COUNT = 4


def find_surface_mismatch(density: Density, claim: Claim, rng: np.random.Generator) -> str | None:
    """Return a sentence on a point off the claim's surface that the model allows, if any."""
    for block in claim.blocks:
        for name, space in zip(block.shapes, block.spaces, strict=False):
            if block.is_discrete or (space == "free" and not block.is_singular):
                continue
            probes, centre = density.generate_probes(rng), claim.centre[name]
            if name not in probes.constrained_names:
                continue
            steps = np.multiply.outer(_FRACTIONS, probes.points[name][:_PROBE_COUNT] - centre)
            values = centre + steps.reshape(-1, *centre.shape[1:])
            points = complete_points({name: values}, claim.centre)
            if space == "simplex":
                surface, is_on_surface = "the simplex", np.isclose(values.sum(axis=-1), 1, 0, 1e-7)
            elif space == "symmetric" and values.ndim > 2:
                scale = np.abs(values).max(axis=(-2, -1), keepdims=True)
                surface, is_on_surface = (
                    "symmetric matrices",
                    np.abs(values - values.mT) <= 1e-7 * scale,
                )
            elif block.is_singular:
                surface, is_on_surface = "a subspace", np.isfinite(block.logpdf(points))
            else:
                continue
            is_off_surface = ~is_on_surface.reshape(len(values), -1).all(axis=1)
            if not is_off_surface.any():
                continue
            for index in np.flatnonzero(
                is_off_surface & np.isfinite(density.compute_log_density(points)[0])
            ):
                return (
                    f"The claim's support is too small: it confines {name!r} to {surface}, but "
                    f"the model allows {format_point(points, int(index))}."
                )
    return None
