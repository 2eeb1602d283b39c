"""The list of families, and the selection of those that apply to a set of variables."""

from collections.abc import Iterator, Mapping
from math import prod
from typing import Literal

from conjucheck.analytic.distributions.base import Space
from conjucheck.backends.points import Shapes
from conjucheck.validation.claims.bound_distribution import BoundDistribution
from conjucheck.validation.corrections.families import (
    beta,
    dirichlet,
    finite,
    gamma,
    inverse_gamma,
    inverse_gaussian,
    inverse_wishart,
    multivariate_normal,
    normal,
    normal_inverse_gamma,
    normal_wishart,
    pareto,
    root_inverse_gamma,
    von_mises,
    wishart,
)
from conjucheck.validation.corrections.families.protocol import Domain, ExponentialFamily
from conjucheck.validation.corrections.families.scalar import ScalarFamily

# The space of each variable. A variable that is not listed is "free".
type Spaces = Mapping[str, Space | Literal["discrete"]]

# Families of one domain are fitted in this order, so a family precedes its generalisations.
FAMILIES: tuple[type[ExponentialFamily], ...] = (
    normal.NormalFamily,
    gamma.GammaFamily,
    inverse_gamma.InverseGammaFamily,
    beta.BetaFamily,
    root_inverse_gamma.RootInverseGammaFamily,
    von_mises.VonMisesFamily,
    pareto.ParetoFamily,
    normal.LogNormalFamily,
    inverse_gaussian.InverseGaussianFamily,
    inverse_gaussian.GeneralisedInverseGaussianFamily,
    gamma.TruncatedGammaFamily,
    beta.TruncatedBetaFamily,
    inverse_gamma.TruncatedInverseGammaFamily,
    root_inverse_gamma.TruncatedRootInverseGammaFamily,
    normal.TruncatedNormalFamily,
    finite.BernoulliFamily,
    finite.BinomialFamily,
    finite.BetaBinomialFamily,
    finite.CategoricalFamily,
    multivariate_normal.MultivariateNormalFamily,
    normal_inverse_gamma.NormalInverseGammaFamily,
    normal_inverse_gamma.NormalGammaFamily,
    normal_inverse_gamma.MultivariateNormalGammaFamily,
    normal_inverse_gamma.NormalRootInverseGammaFamily,
    dirichlet.DirichletFamily,
    wishart.WishartFamily,
    inverse_wishart.InverseWishartFamily,
    normal_wishart.NormalInverseWishartFamily,
    normal_wishart.NormalWishartFamily,
    normal_wishart.MatrixNormalInverseWishartFamily,
)
SCALAR_FAMILIES = tuple(family for family in FAMILIES if issubclass(family, ScalarFamily))
_FAMILIES_BY_TYPE = {family.distribution_type: family for family in FAMILIES}
_DOMAINS_BY_SPACE = {
    "free": Domain.ELEMENTWISE,
    "discrete": Domain.FINITE,
    "simplex": Domain.SIMPLEX,
    "symmetric": Domain.SYMMETRIC_MATRIX,
}


def find_family(block: BoundDistribution) -> ExponentialFamily | None:
    """Return the family of the type of `block`'s distribution, or None if it has none."""
    family_type = _FAMILIES_BY_TYPE.get(type(block.distribution))
    return family_type(block.shapes) if family_type else None


def generate_families(shapes: Shapes, spaces: Spaces) -> Iterator[ExponentialFamily]:
    """Yield the families for one variable, or for several dependent ones."""
    for domain, ordered_shapes in _generate_domains(shapes, spaces):
        families = (entry(ordered_shapes) for entry in FAMILIES if entry.domain is domain)
        yield from (family for family in families if family.is_applicable)


def _generate_domains(shapes: Shapes, spaces: Spaces) -> Iterator[tuple[Domain, Shapes]]:
    """Yield each domain that the variables may have, with the variables in its order."""

    def move_to_end(last_name: str) -> Shapes:
        other_shapes = {name: shape for name, shape in shapes.items() if name != last_name}
        return other_shapes | {last_name: shapes[last_name]}

    constrained_names = [name for name in shapes if spaces.get(name, "free") != "free"]
    if len(shapes) == 1:
        domain = _DOMAINS_BY_SPACE[spaces.get(next(iter(shapes)), "free")]
        yield domain, shapes
        if domain is Domain.ELEMENTWISE and prod(*shapes.values()) > 1:
            yield Domain.VECTOR, shapes
    elif not constrained_names:
        yield Domain.VECTOR, shapes
        for scale_name in (name for name in reversed(list(shapes)) if prod(shapes[name]) == 1):
            yield Domain.VECTOR_AND_SCALE, move_to_end(scale_name)
    elif [spaces[name] for name in constrained_names] == ["symmetric"]:
        yield Domain.VECTOR_AND_MATRIX, move_to_end(*constrained_names)
