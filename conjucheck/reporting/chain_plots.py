"""Trace, rank and energy plots, existing_line_count on the caller's axes.

ArviZ creates figures with pyplot by default. Passing it a `PlotCollection` avoids that.
"""

from itertools import cycle
from typing import Any

import arviz_plots
import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from scipy.stats import rankdata

from conjucheck.draws import Draws
from conjucheck.errors import InputError
from conjucheck.reporting.arrays import to_datatree
from conjucheck.reporting.figure_style import (
    CHAIN_COLOURS,
    EXACT,
    FAINT,
    INK,
    SAMPLED,
    get_or_create_axes,
    select_plot_data,
    set_labels,
)
from conjucheck.result_records import ResultRecord

_SAMPLE_DIMS = ["chain", "draw"]
_RANK_BAND_ALPHA = 0.01
_RANK_GRID_SIZE = 201


def _create_plot_collection(ax: Axes, data: xr.Dataset, dim: str, colours: tuple[str, ...]) -> Any:
    """Return a collection that draws on `ax`, with one colour per coordinate of `dim`."""
    targets = {"figure": np.array(ax.figure, dtype=object), "plot": np.array(ax, dtype=object)}
    return arviz_plots.PlotCollection(
        data,
        xr.DataTree(xr.Dataset(targets)),
        aes={"color": [dim], "overlay": [dim]},
        color=[colours[i % len(colours)] for i in range(data.sizes[dim])],
        backend="matplotlib",
    )


def _select_trace(result: ResultRecord, name: str | None) -> tuple[str, np.ndarray]:
    """Return a parameter's name and its stored draws, of shape (chain, draw)."""
    trace_data = result.exhibits.trace
    names = {key: key for key in trace_data.values} if trace_data else {}
    name = select_plot_data(names, name, "trace")
    assert trace_data is not None
    return name, np.array(trace_data.values[name])


def trace(result: ResultRecord, name: str | None = None, ax: Axes | None = None) -> Axes:
    """Plot the thinned draws of one parameter for each chain, and mark any divergences.

    Parameters
    ----------
    result : Result
        A result that compares draws with an exact posterior.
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
    >>> import numpy as np
    >>> draws = {"w": np.random.default_rng(1).normal(size=(4, 500, 2))}
    >>> exact = {"w": cc.MultivariateNormal(mean=[0, 0], cov=np.eye(2))}
    >>> result = cc.compare(draws, exact=exact, seed=1)
    >>> ax = cc.plots.trace(result, "w[1]", ax=Figure().add_subplot())
    >>> len(ax.lines)  # one per chain
    4
    """
    name, values = _select_trace(result, name)
    ax, trace_data = get_or_create_axes(ax), result.exhibits.trace
    assert trace_data is not None
    # `arviz_plots.plot_trace` computes the ESS of these thinned draws, and warns that it is low.
    draw_indices = np.arange(values.shape[1]) * trace_data.thinning
    for chain, colour in zip(values, cycle(CHAIN_COLOURS)):
        ax.plot(draw_indices, chain, color=colour, linewidth=0.6, alpha=0.75)
    diverging = np.array(trace_data.stats.get("diverging", ()), dtype=bool)
    if diverging.shape == values.shape and diverging.any():
        x = draw_indices[diverging.any(axis=0)]
        ax.scatter(x, np.full(x.size, values.min()), color=INK, marker="|")
    ax.ticklabel_format(axis="x", style="plain")
    return set_labels(ax, x="draw", title=name)


def rank(result: ResultRecord, name: str | None = None, ax: Axes | None = None) -> Axes:
    """Plot each chain's ECDF of pooled fractional ranks minus the uniform CDF, with a 99% band.

    Parameters
    ----------
    result : Result
        A result that compares draws with an exact posterior.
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
    >>> import numpy as np
    >>> draws = {"w": np.random.default_rng(1).normal(size=(4, 500, 2))}
    >>> exact = {"w": cc.MultivariateNormal(mean=[0, 0], cov=np.eye(2))}
    >>> result = cc.compare(draws, exact=exact, seed=1)
    >>> ax = cc.plots.rank(result, "w[1]", ax=Figure().add_subplot())
    >>> ax.get_xlabel()
    'fractional rank'
    """
    name, values = _select_trace(result, name)
    ax = get_or_create_axes(ax)
    chain_count, draw_count = values.shape
    # `arviz_plots.plot_rank` always runs its own uniformity test, which this plot does not show.
    ranks = np.sort(rankdata(values, method="max").reshape(values.shape), axis=1) / values.size
    # The pooled ECDF equals the uniform CDF at these points, also when draws are tied.
    grid = np.union1d(0, ranks)
    grid = grid[np.unique(np.linspace(0, grid.size - 1, _RANK_GRID_SIZE).round().astype(int))]
    for chain_ranks, colour in zip(ranks, cycle(CHAIN_COLOURS)):
        ecdf = np.searchsorted(chain_ranks, grid, side="right") / draw_count
        ax.plot(grid, ecdf - grid, color=colour, linewidth=1)
    # Kolmogorov's bound: each curve tends to a Brownian bridge, with its variance scaled by
    # 1 - 1 / chain_count because the pooled draws include that chain.
    half_width = np.sqrt(
        (1 - 1 / chain_count) * np.log(2 * chain_count / _RANK_BAND_ALPHA) / (2 * draw_count)
    )
    ax.fill_between([0, 1], -half_width, half_width, color=FAINT, alpha=0.2, linewidth=0)
    return set_labels(ax, x="fractional rank", y="ECDF minus uniform", title=name)


def energy(result: ResultRecord, ax: Axes | None = None) -> Axes:
    """Plot the densities of the Hamiltonian energy and of its change between successive draws.

    Parameters
    ----------
    result : Result
        A result whose draws have the sampler statistic `energy`, as those of NUTS do.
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
    >>> import xarray as xr
    >>> rng, dims = np.random.default_rng(1), ("chain", "draw")
    >>> draws = xr.DataTree.from_dict({
    ...     "posterior": xr.Dataset({"mu": (dims, rng.normal(size=(4, 500)))}),
    ...     "sample_stats": xr.Dataset({"energy": (dims, rng.gamma(2, size=(4, 500)))}),
    ... })
    >>> result = cc.compare(draws, exact={"mu": cc.Normal(mean=0, sd=1)}, seed=1)
    >>> ax = cc.plots.energy(result, ax=Figure().add_subplot())
    >>> ax.get_title()
    'Energy'
    """
    stats = result.exhibits.trace.stats if result.exhibits.trace else {}
    if "energy" not in stats:
        raise InputError("The result contains no energy values to plot.")
    ax = get_or_create_axes(ax)
    tree = to_datatree(Draws({}, {"energy": np.array(stats["energy"])}))
    kinds = ["marginal", "transition"]
    layout = xr.Dataset({"Energy": ("energy", [0, 0])}, coords={"energy": kinds})
    disabled_visuals = ("legend", "bfmi_points", "ref_line", "title", "ylabel")
    existing_line_count = len(ax.lines)
    arviz_plots.plot_energy(
        tree,
        kind="kde",
        sample_dims=_SAMPLE_DIMS,
        plot_collection=_create_plot_collection(ax, layout, "energy", (EXACT, SAMPLED)),
        visuals=dict.fromkeys(disabled_visuals, False),
    )
    ax.legend(ax.lines[existing_line_count:], kinds, loc="upper right")
    return set_labels(ax, x="energy, centred", title="Energy")
