"""Plotting helpers that the lessons and their distributed notebooks import."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from markupsafe import Markup
from matplotlib import pyplot
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from conjucheck.analytic.distributions import MultivariateNormal
from conjucheck.lessons.figures import render_panels
from conjucheck.reporting.figure_style import EXACT, FAINT, INK, PANEL_SIZE, SAMPLED, STYLE, WRONG
from conjucheck.reporting.renderers import encode_data_url

__all__ = ["EXACT", "FAINT", "INK", "SAMPLED", "WRONG", "contours", "panels", "slider"]

# The event handler is inline and uses no element id, so it also works in a notebook's output.
_SLIDER_TEMPLATE = Markup(
    '<div class="slider"><p>{name} = <output>{initial_value}</output> '
    '<input type="range" aria-label="{name}" aria-valuetext="{initial_value}" min="0" '
    'max="{max_index}" value="0" autocomplete="off" oninput="'
    "const frames = this.closest('div').querySelectorAll('.frame');"
    "frames.forEach((frame, i) => frame.style.display = i == this.value ? '' : 'none');"
    "this.previousElementSibling.value = frames[this.value].dataset.value;"
    "this.setAttribute('aria-valuetext', frames[this.value].dataset.value)"
    '"></p>{frames}</div>'
)
_FRAME_TEMPLATE = Markup('<div class="frame panels" data-value="{}" style="{}">{}</div>')
_IMAGE_TEMPLATE = Markup('<img alt="{} = {}. {}" src="{}">')


def panels(columns: int = 1, rows: int = 1, **options: Any) -> Any:
    """Create a pyplot figure in the style of the reports.

    Parameters
    ----------
    columns, rows : int, default 1
        Shape of the grid of axes.
    **options
        Passed to `matplotlib.pyplot.subplots`.

    Returns
    -------
    matplotlib.axes.Axes or numpy.ndarray of Axes
        The axes, as `subplots` returns them.

    Examples
    --------
    >>> from conjucheck.lessons.classroom import panels
    >>> from matplotlib import pyplot
    >>> with pyplot.rc_context():
    ...     axes = panels(3, sharey=True)
    >>> axes.shape
    (3,)
    >>> pyplot.close(axes[0].figure)
    """
    pyplot.style.use(STYLE)
    size = (PANEL_SIZE[0] * columns, PANEL_SIZE[1] * rows)
    return pyplot.subplots(rows, columns, figsize=size, layout="constrained", **options)[1]


def contours(ax: Axes, gaussian: MultivariateNormal, color: str = EXACT, **style: Any) -> Axes:
    """Plot the ellipses that enclose 50%, 90% and 99% of a bivariate normal distribution.

    Parameters
    ----------
    ax : matplotlib.axes.Axes
        The axes to draw on.
    gaussian : MultivariateNormal
        A distribution of dimension 2.
    color : str, default `EXACT`
        Line colour.
    **style
        Passed to `ax.plot`. A `label` applies only to the first ellipse.

    Returns
    -------
    matplotlib.axes.Axes
        `ax`.

    Examples
    --------
    >>> import conjucheck as cc
    >>> from conjucheck.lessons.classroom import contours
    >>> from matplotlib.figure import Figure
    >>> gaussian = cc.MultivariateNormal(mean=[0, 0], cov=[[1, 0.5], [0.5, 2]])
    >>> len(contours(Figure().add_subplot(), gaussian).lines)
    3
    """
    angle = np.linspace(0, 2 * np.pi, 80)
    circle = np.column_stack([np.cos(angle), np.sin(angle)])
    for mass in (0.5, 0.9, 0.99):
        ellipse = gaussian.from_scores(np.sqrt(-2 * np.log1p(-mass)) * circle)
        ax.plot(*ellipse.T, color=color, linewidth=1.2, **style)
        style.pop("label", None)
    return ax


@dataclass(frozen=True, repr=False)
class Slider:
    html: str

    def _repr_html_(self) -> str:
        return self.html


def slider(name: str, values: Sequence[Any], draw: Callable[[Any], Figure]) -> Slider:
    """Create an HTML slider over pre-rendered figures, which needs no kernel and no network.

    Parameters
    ----------
    name : str
        Label of the slider.
    values : sequence
        The value at each slider position.
    draw : callable
        Returns the `matplotlib.figure.Figure` for a value. It is called once per value.

    Returns
    -------
    Slider
        An object that displays as HTML in Jupyter and on a lesson page.

    Examples
    --------
    >>> from conjucheck.lessons.classroom import slider
    >>> from matplotlib.figure import Figure
    >>> slider("N", [1, 10], lambda value: Figure().add_subplot().figure).html.count("<img")
    2
    """
    frames: list[Markup] = []
    for value in values:
        figure = draw(value)
        images = Markup().join(
            _IMAGE_TEMPLATE.format(name, value, image.alt_text, encode_data_url(image.svg))
            for image in render_panels(figure)
        )
        frames.append(_FRAME_TEMPLATE.format(value, "display: none" if frames else "", images))
        pyplot.close(figure)
    frames_html = Markup().join(frames)
    return Slider(
        _SLIDER_TEMPLATE.format(
            name=name, initial_value=values[0], max_index=len(values) - 1, frames=frames_html
        )
    )
