"""Plots that compare draws with the exact posterior. Each function returns its axes."""

from typing import Literal, get_args

import numpy as np
from matplotlib.axes import Axes

from conjucheck.errors import InputError
from conjucheck.reporting import numbers
from conjucheck.reporting.claims import has_unconfirmed_claim, has_unconfirmed_predictive
from conjucheck.reporting.correction_plots import index_marginal_pairs, plot_marginal_pair
from conjucheck.reporting.figure_style import (
    DARK_CELL_TEXT,
    EXACT,
    FAINT,
    INK,
    LIGHT_CELL_TEXT,
    SAMPLED,
    WRONG,
    add_legend,
    format_tick_labels,
    get_or_create_axes,
    select_plot_data,
    set_labels,
)
from conjucheck.result_records import (
    ComparisonRow,
    Covariances,
    Marginal,
    MarginalPair,
    ResultRecord,
    RowKind,
)

_MAX_POINT_COUNT = 800
_MAX_LABELLED_DIMENSION = 12
MAX_ANNOTATED_DIMENSION = 3


def marginal(result: ResultRecord, name: str | None = None, ax: Axes | None = None) -> Axes:
    """Plot the exact marginal density of one parameter over a histogram of its draws.

    A claim that the model does not confirm is red, and is drawn with any density that is implied.

    Parameters
    ----------
    result : Result
        A result with marginal densities. If no sampler ran, the histogram is omitted.
    name : str, optional
        A scalar parameter, such as `"w[0]"`. The default is the first one stored in `result`.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. By default, new axes are created with pyplot.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that contain the plot.

    Raises
    ------
    InputError
        If `result` does not contain the requested data.

    Examples
    --------
    >>> import conjucheck as cc
    >>> from matplotlib.figure import Figure
    >>> result = cc.run("bishop-10", sampler=None)
    >>> ax = cc.plots.marginal(result, "w[1]", ax=Figure().add_subplot())
    >>> ax.get_xlabel()
    'w[1]'
    """
    curves = {curve.name: curve for curve in result.exhibits.marginals}
    pairs, is_claimed = index_marginal_pairs(result), has_unconfirmed_claim(result)
    # A correction takes precedence, unless the stored marginals are those of the true posterior.
    candidates: dict[str, Marginal | MarginalPair]
    candidates = {**pairs, **curves, **pairs} if is_claimed else {**curves, **pairs, **curves}
    curve = select_plot_data(candidates, name, "density")
    ax = get_or_create_axes(ax)
    if isinstance(curve, MarginalPair):
        return plot_marginal_pair(result, curve, ax)
    if curve.bin_density:
        ax.stairs(
            curve.bin_density, curve.bin_edges, fill=True, color=SAMPLED, alpha=0.55, label="draws"
        )
    if curve.density and is_claimed:
        ax.plot(curve.grid, curve.density, "--", color=WRONG, linewidth=1.6, label="claimed")
    elif curve.density:
        ax.plot(curve.grid, curve.density, color=EXACT, linewidth=1.6, label="exact")
    # An unbounded density would otherwise compress the histogram against the x axis.
    max_bin_density = max(curve.bin_density, default=0)
    y_max = 1.5 * max_bin_density if max(curve.density, default=0) > 10 * max_bin_density else None
    ax.set_ylim(0, y_max or None)
    add_legend(ax)
    return set_labels(ax, x=curve.name, y="density")


def contour(
    result: ResultRecord, names: tuple[str, str] | None = None, ax: Axes | None = None
) -> Axes:
    """Plot the draws of two parameters over the contours of their exact joint density.

    Parameters
    ----------
    result : Result
        A result with joint densities. If no sampler ran, only the contours are plotted.
    names : tuple of (str, str), optional
        Two scalar parameters. The default is the first pair stored in `result`.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. By default, new axes are created with pyplot.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that contain the plot.

    Raises
    ------
    InputError
        If `result` does not contain the requested data.

    Examples
    --------
    >>> import conjucheck as cc
    >>> from matplotlib.figure import Figure
    >>> result = cc.run("bishop-10", sampler=None)
    >>> ax = cc.plots.contour(result, ("w[0]", "w[1]"), ax=Figure().add_subplot())
    >>> ax.get_ylabel()
    'w[1]'
    """
    densities = {joint.names: joint for joint in result.exhibits.contours}
    joint = select_plot_data(densities, names, "joint density")
    ax = get_or_create_axes(ax)
    values = result.exhibits.trace.values if result.exhibits.trace else {}
    if all(name in values for name in joint.names):
        x, y = (_thin_points(np.ravel(values[name])) for name in joint.names)
        ax.plot(x, y, ".", color=SAMPLED, markersize=3, markeredgewidth=0, alpha=0.7, zorder=1)
    level_labels = {height: numbers.format_level(mass) for mass, height in joint.levels}
    colour = WRONG if has_unconfirmed_claim(result) else EXACT
    lines = ax.contour(
        joint.x, joint.y, joint.density, levels=sorted(level_labels), colors=colour, linewidths=1.2
    )
    ax.clabel(lines, fmt=level_labels, fontsize=7)
    return set_labels(ax, x=joint.names[0], y=joint.names[1])


def _thin_points(points: np.ndarray) -> np.ndarray:
    return points[:: -(-len(points) // _MAX_POINT_COUNT) or 1]


def _standardise_covariances(result: ResultRecord) -> tuple[Covariances, np.ndarray, np.ndarray]:
    """Return the covariances, and both matrices divided by the exact sds to remove the units."""
    matrices = result.exhibits.covariances
    if matrices is None:
        raise InputError("The result contains no covariances to plot.")
    exact = np.array(matrices.exact, dtype=float)
    sampled_cov = np.array(matrices.sampled or exact * np.nan, dtype=float)
    sd = np.sqrt(np.where(np.diag(exact) > 0, np.diag(exact), np.nan))
    return matrices, exact / sd / sd[:, None], sampled_cov / sd / sd[:, None]


def covariance_matrix(
    result: ResultRecord, which: Literal["exact", "sampled"] = "exact", ax: Axes | None = None
) -> Axes:
    """Plot a covariance matrix as a heat map, in units of the exact standard deviations.

    Parameters
    ----------
    result : Result
        A result that compares draws with an exact posterior.
    which : {"exact", "sampled"}, default "exact"
        The matrix to plot.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. By default, new axes are created with pyplot.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that contain the plot.

    Raises
    ------
    InputError
        If `result` does not contain the requested data.

    Examples
    --------
    >>> import conjucheck as cc
    >>> from matplotlib.figure import Figure
    >>> import numpy as np
    >>> draws = {"w": np.random.default_rng(1).normal(size=(4, 500, 2))}
    >>> exact = {"w": cc.MultivariateNormal(mean=[0, 0], cov=np.eye(2))}
    >>> result = cc.compare(draws, exact=exact, seed=1)
    >>> ax = cc.plots.covariance_matrix(result, "exact", ax=Figure().add_subplot())
    >>> ax.get_title()
    'Exact'
    """
    matrices, exact, sampled_cov = _standardise_covariances(result)
    matrices_by_kind = {
        "exact": (matrices.exact, exact),
        "sampled": (matrices.sampled, sampled_cov),
    }
    raw_matrix, scaled_matrix = select_plot_data(matrices_by_kind, which, "covariance matrix")
    ax = get_or_create_axes(ax)
    ax.imshow(scaled_matrix, cmap="RdBu", vmin=-1.4, vmax=1.4, interpolation="none", aspect="auto")
    dimension = len(matrices.names)
    if dimension <= _MAX_LABELLED_DIMENSION:
        names = format_tick_labels(matrices.names)
        ax.set_yticks(range(dimension), names, parse_math=False, fontsize=7)
        angle, alignment = (0, "center") if dimension <= 4 else (40, "right")
        ax.set_xticks(
            range(dimension), names, parse_math=False, fontsize=7, rotation=angle, ha=alignment
        )
    if dimension <= MAX_ANNOTATED_DIMENSION:
        for i, row in enumerate(raw_matrix):
            for j, value in enumerate(row):
                colour = DARK_CELL_TEXT if abs(scaled_matrix[i, j]) > 0.8 else LIGHT_CELL_TEXT
                text = numbers.format_significant(value, 3)
                ax.text(j, i, text, ha="center", va="center", color=colour, fontsize=8)
    ax.spines[:].set_visible(False)
    ax.tick_params(length=0)
    return set_labels(ax, title=which.capitalize())


def covariance(result: ResultRecord, ax: Axes | None = None) -> Axes:
    """Plot sampled against exact covariances, in units of the exact standard deviations.

    Parameters
    ----------
    result : Result
        A result that compares draws with an exact posterior.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. By default, new axes are created with pyplot.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that contain the plot.

    Raises
    ------
    InputError
        If `result` does not contain the requested data.

    Examples
    --------
    >>> import conjucheck as cc
    >>> from matplotlib.figure import Figure
    >>> import numpy as np
    >>> draws = {"w": np.random.default_rng(1).normal(size=(4, 500, 2))}
    >>> exact = {"w": cc.MultivariateNormal(mean=[0, 0], cov=np.eye(2))}
    >>> result = cc.compare(draws, exact=exact, seed=1)
    >>> ax = cc.plots.covariance(result, ax=Figure().add_subplot())
    >>> ax.get_ylabel()
    'sampled'
    """
    _, exact, sampled_cov = _standardise_covariances(result)
    ax = get_or_create_axes(ax)
    upper_indices = np.triu_indices(len(exact))
    ax.axline((0, 0), slope=1, color=EXACT, linewidth=1)
    is_dense = len(upper_indices[0]) > _MAX_POINT_COUNT
    x, y = exact[upper_indices], sampled_cov[upper_indices]
    ax.plot(x, y, ".", color=SAMPLED, ms=3 if is_dense else 9, rasterized=is_dense)
    return set_labels(ax, x="exact", y="sampled", title="Covariance entries")


def band(result: ResultRecord, ax: Axes | None = None) -> Axes:
    """Plot the exact predictive intervals, the data, and any sampled interval limits.

    Parameters
    ----------
    result : Result
        A result with a predictive band, such as that of a regression case.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. By default, new axes are created with pyplot.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that contain the plot.

    Raises
    ------
    InputError
        If `result` does not contain the requested data.

    Examples
    --------
    >>> import conjucheck as cc
    >>> from matplotlib.figure import Figure
    >>> result = cc.run("bishop-10", sampler=None)
    >>> ax = cc.plots.band(result, ax=Figure().add_subplot())
    >>> ax.has_data()
    True
    """
    exact = result.exhibits.band
    if exact is None:
        raise InputError("The result contains no predictive band to plot.")
    ax = get_or_create_axes(ax)
    source, colour = ("claimed", WRONG) if has_unconfirmed_predictive(result) else ("exact", EXACT)
    for _, lower, upper in exact.limits:
        ax.fill_between(exact.x, lower, upper, color=colour, alpha=0.14, linewidth=0)
    levels = ", ".join(numbers.format_level(level) for level, _, _ in sorted(exact.limits))
    ax.plot(exact.x, exact.centre, color=colour, linewidth=1.6, label=f"{source} ({levels})")
    if exact.data_x:
        is_sparse = len(exact.data_x) <= 100
        ax.plot(
            exact.data_x,
            exact.data_y,
            ".",
            color=INK,
            markersize=7 if is_sparse else 3,
            markeredgewidth=0,
            alpha=1 if is_sparse else 0.4,
            rasterized=len(exact.data_x) > 2 * _MAX_POINT_COUNT,
            label="data",
        )
    sampled_limits = [
        (exact.inputs[interval.name], limit)
        for interval in result.intervals
        if interval.kind == "predictive" and interval.name in exact.inputs
        for limit in interval.sampled or ()
    ]
    if sampled_limits:
        x, y = np.transpose(sampled_limits)
        ax.plot(x, y, "_", color=SAMPLED, markersize=11, markeredgewidth=2, label="sampled limits")
    add_legend(ax)
    return set_labels(ax, x=exact.x_label, y=exact.y_label)


def _get_plot_order(row: ComparisonRow) -> tuple[int, str, str]:
    kind_index = get_args(RowKind).index(row.kind)
    return (kind_index, row.name, row.detail) if row.kind == "test" else (kind_index, "", "")


def errors(result: ResultRecord, ax: Axes | None = None) -> Axes:
    """Plot the z-scores that determine the verdict, grouped by statistic, with the threshold.

    Parameters
    ----------
    result : Result
        A result that compares draws with an exact posterior.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. By default, new axes are created with pyplot.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that contain the plot.

    Raises
    ------
    InputError
        If `result` does not contain the requested data.

    Examples
    --------
    >>> import conjucheck as cc
    >>> from matplotlib.figure import Figure
    >>> import numpy as np
    >>> draws = {"w": np.random.default_rng(1).normal(size=(4, 500, 2))}
    >>> exact = {"w": cc.MultivariateNormal(mean=[0, 0], cov=np.eye(2))}
    >>> result = cc.compare(draws, exact=exact, seed=1)
    >>> ax = cc.plots.errors(result, ax=Figure().add_subplot())
    >>> ax.get_ylabel()
    'z'
    """
    scores_by_kind: dict[str, list[tuple[float, bool]]] = {}
    # The test rows are stored by decreasing |z|, which would draw them as two arcs.
    for row in sorted(result.rows, key=_get_plot_order):
        if row.z is not None and row.status != "shown":
            scores_by_kind.setdefault(row.kind, []).append((row.z, row.status == "differs"))
    if not scores_by_kind:
        raise InputError("The result contains no comparison of draws to plot.")
    ax = get_or_create_axes(ax)
    for kind_index, points in enumerate(scores_by_kind.values()):
        z, is_mismatch = map(np.array, zip(*points, strict=True))
        x = kind_index + np.linspace(-0.35, 0.35, len(z) + 2)[1:-1]
        is_dense = len(z) > _MAX_POINT_COUNT
        for mask, colour in ((~is_mismatch, SAMPLED), (is_mismatch, WRONG)):
            ax.plot(
                x[mask], z[mask], ".", color=colour, ms=2 if is_dense else 6, rasterized=is_dense
            )
    ax.axhline(0, color=EXACT, linewidth=1)
    if threshold := result.attempts[-1].threshold_z if result.attempts else None:
        ax.axhline(-threshold, color=FAINT, ls="--")
        ax.axhline(threshold, color=FAINT, ls="--", label="threshold")
        add_legend(ax)
    ax.set_xticks(range(len(scores_by_kind)), list(scores_by_kind))
    ax.set_xlim(-0.5, len(scores_by_kind) - 0.5)
    return set_labels(ax, y="z")


def calibration(result: ResultRecord, name: str | None = None, ax: Axes | None = None) -> Axes:
    """Plot the ECDF of calibration ranks minus the uniform CDF, with its simultaneous band.

    Parameters
    ----------
    result : Result
        A result of simulation-based calibration (`sbc`).
    name : str, optional
        A scalar parameter, such as `"w[0]"`. The default is the first one stored in `result`.
    ax : matplotlib.axes.Axes, optional
        The axes to draw on. By default, new axes are created with pyplot.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that contain the plot.

    Raises
    ------
    InputError
        If `result` does not contain the requested data.

    Examples
    --------
    >>> import conjucheck as cc
    >>> from matplotlib.figure import Figure
    >>> from conjucheck.result_records import RankEcdf
    >>> from dataclasses import replace
    >>> curve = RankEcdf("mu", (0, 0.5, 1), (0, 0.45, 1), (0, 0.4, 1), (0, 0.6, 1))
    >>> result = cc.Result("example", "pass", None, "")  # normally returned by cc.sbc
    >>> result = replace(result, exhibits=replace(result.exhibits, rank_ecdfs=(curve,)))
    >>> ax = cc.plots.calibration(result, "mu", ax=Figure().add_subplot())
    >>> ax.get_title()
    'mu'
    """
    curves = {curve.name: curve for curve in result.exhibits.rank_ecdfs}
    curve = select_plot_data(curves, name, "ranks")
    ax = get_or_create_axes(ax)
    grid = np.array(curve.grid)
    ecdf, lower, upper = np.array([curve.ecdf, curve.lower, curve.upper]) - grid
    ax.fill_between(grid, lower, upper, color=EXACT, alpha=0.16, linewidth=0)
    ax.axhline(0, color=EXACT, linewidth=1)
    ax.plot(grid, ecdf, color=SAMPLED, linewidth=1.5)
    is_outside_band = (ecdf < lower) | (ecdf > upper)
    ax.plot(grid[is_outside_band], ecdf[is_outside_band], ".", color=WRONG, markersize=4)
    return set_labels(ax, x="fractional rank", y="ECDF minus uniform", title=curve.name)
