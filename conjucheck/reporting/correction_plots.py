"""Plots of an incorrect distribution together with the one that the model implies."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from conjucheck.reporting.claims import get_claim_label, list_marginal_pairs
from conjucheck.reporting.figure_style import (
    EXACT,
    WRONG,
    add_legend,
    get_or_create_axes,
    select_plot_data,
    set_labels,
)
from conjucheck.result_records import Correction, MarginalPair, MarginalSummary, ResultRecord

_MAX_PEAK_RATIO = 10
_ELLIPSE_RADIUS = 2  # in standard deviations


def correction(result: ResultRecord, name: str | None = None, ax: Axes | None = None) -> Axes:
    """Plot the claimed marginal of one parameter, and the one that the model implies.

    A side whose density is unknown is drawn as its mean, with a bar of 2 sd to each side.

    Parameters
    ----------
    result : Result
        A failed result, with a correction whose implied distribution is known.
    name : str, optional
        A scalar parameter, such as `"w[0]"`. The default is the first one in the corrections.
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
    >>> model = cc.FunctionModel(lambda x: -(x**2) / 2, initial_point={"x": 0.0})
    >>> result = cc.check(model, {"x": cc.Normal(mean=0, sd=2)}, sampler=None)
    >>> ax = cc.plots.correction(result, "x", ax=Figure().add_subplot())
    >>> ax.get_legend_handles_labels()[1]
    ['the model implies', 'claimed']
    """
    pair = select_plot_data(index_marginal_pairs(result), name, "correction")
    return plot_marginal_pair(result, pair, get_or_create_axes(ax))


def index_marginal_pairs(result: ResultRecord) -> dict[str, MarginalPair]:
    return {
        pair.name: pair for item in result.corrections for pair in list_marginal_pairs(result, item)
    }


def _get_line_styles(result: ResultRecord) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the implied and the claimed style. The dashes keep coincident curves visible."""
    return (
        {"color": EXACT, "linewidth": 1.6, "label": "the model implies"},
        {"color": WRONG, "linewidth": 1.6, "label": get_claim_label(result), "linestyle": "--"},
    )


def plot_marginal_pair(result: ResultRecord, pair: MarginalPair, ax: Axes) -> Axes:
    summaries = pair.implied, pair.claimed
    peaks = [_compute_peak(summary) for summary in summaries if summary.density]
    # A much higher peak is clipped, so that the other curve stays visible.
    height = min(max(peaks, default=0), _MAX_PEAK_RATIO * min(peaks, default=0)) or 1
    for summary, style, bar_height in zip(
        summaries, _get_line_styles(result), (0.6, 0.3), strict=True
    ):
        if summary.density and summary.is_discrete:
            is_claimed = summary is pair.claimed
            style |= {"linestyle": ":", "linewidth": 0.8, "marker": "x" if is_claimed else "o"}
            ax.plot(summary.grid, summary.density, markersize=4, **style)
        elif summary.density:
            ax.plot(summary.grid, summary.density, **style)
            ax.fill_between(summary.grid, summary.density, color=style["color"], alpha=0.14, lw=0)
        elif summary.mean is not None:
            x = summary.mean + (summary.sd or 0) * np.array([-2, 0, 2])
            ax.plot(x, np.full(3, bar_height * height), marker="o", markevery=[1], **style)
        elif summary.sd is not None and pair.implied.mean is not None:
            x = pair.implied.mean + summary.sd * np.array([-2, 2])
            ax.plot(x, np.full(2, bar_height * height), **style)
    ax.set_ylim(0, 1.06 * height)
    if not peaks:
        ax.set_yticks([])
    add_legend(ax)
    y_label = "probability" if pair.implied.is_discrete else "density"
    return set_labels(ax, x=pair.name, y=y_label if peaks else "mean ± 2 sd")


def _compute_peak(summary: MarginalSummary) -> float:
    """Return the largest density, except at the ends of the grid, where it can be unbounded."""
    interior = () if summary.is_discrete else summary.density[1:-1]
    return min(max(summary.density), 1.5 * max(interior, default=np.inf))


def plot_correlation_pair(result: ResultRecord, item: Correction, ax: Axes) -> Axes:
    """Plot each side's covariance ellipse for the entries of `item.correlation`."""
    assert item.correlation is not None
    pairs = {pair.name: pair for pair in item.marginals}
    x, y = (pairs[name] for name in item.correlation.names)
    sides = (
        (x.implied, y.implied, item.correlation.implied),
        (x.claimed, y.claimed, item.correlation.claimed),
    )
    angle = np.linspace(0, 2 * np.pi, 100)
    for (first, second, correlation), style in zip(sides, _get_line_styles(result), strict=True):
        phases = 0, np.arccos(np.clip(correlation, -1, 1))
        coordinates = (
            (summary.mean or 0) + _ELLIPSE_RADIUS * (summary.sd or 0) * np.cos(angle + phase)
            for summary, phase in zip((first, second), phases, strict=True)
        )
        ax.plot(*coordinates, **style)
    add_legend(ax)
    return set_labels(ax, x=x.name, y=y.name)
