"""The partition of a density's variables into independent groups."""

from collections.abc import Sequence

import numpy as np

from conjucheck.backends.density import Density, Points
from conjucheck.backends.points import concatenate_points, flatten_points, select_points


def detect_dependence(
    density: Density, points: Points, pairs: Sequence[tuple[list[str], list[str]]]
) -> np.ndarray:
    """Return whether the log density has a nonzero mixed difference between each pair of groups.

    The differences are taken from the first of `points`.
    """
    origin, shifted_values = select_points(points, [0]), {}
    for name in points:
        # A discrete variable can have the same value at several points.
        x = flatten_points(points, [name])
        shifted_values[name] = points[name][[(x != x[0]).sum(axis=1).argmax()]]
    corners = [
        origin | {name: shifted_values[name] for name in shifted_names}
        for first, second in pairs
        for shifted_names in ([], first, second, first + second)
    ]
    values, magnitudes = density.compute_log_density(concatenate_points(corners))
    with np.errstate(invalid="ignore"):
        differences = np.abs(values.reshape(-1, 4) @ [1, -1, -1, 1])
    return ~(differences <= 1e-11 * (1 + magnitudes.reshape(-1, 4).max(axis=1)))


def group_dependent_variables(density: Density, points: Points) -> list[list[str]]:
    """Return the groups of the variables in `points` that are independent of each other."""
    names = list(points)
    if len(names) == 1:
        return [names]
    groups = [names[:1]]
    has_links = detect_dependence(
        density, points, [([names[k]], names[:k]) for k in range(1, len(names))]
    )
    for name, has_link in zip(names[1:], has_links, strict=True):
        is_linked = [has_link] * len(groups)
        if has_link and len(groups) > 1:
            is_linked = list(
                detect_dependence(density, points, [([name], group) for group in groups])
            )
        linked_names = [n for g, flag in zip(groups, is_linked, strict=True) if flag for n in g]
        groups = [group for group, flag in zip(groups, is_linked, strict=True) if not flag]
        groups.append([*sorted(linked_names, key=names.index), name])
    return groups
