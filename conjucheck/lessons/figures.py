"""Rendering of a figure as one image for each axes, so that a page can reflow them."""

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.transforms import Bbox

from conjucheck.reporting.blocks import SvgImage
from conjucheck.reporting.figure_style import INK, PANEL_MARGINS, PANEL_SIZE, to_svg


def render_panels(figure: Figure) -> tuple[SvgImage, ...]:
    """Return an image of the size of a report's panel for each axes. `figure` is modified."""
    (width, height), (left, bottom, right, top) = PANEL_SIZE, PANEL_MARGINS
    figure.set_layout_engine("none")
    figure.set_size_inches(PANEL_SIZE)
    position = Bbox([[left / width, bottom / height], [1 - right / width, 1 - top / height]])
    for ax in figure.axes:
        ax.set_position(position)
        # ArviZ's labels are black and have two lines, for which the margins have no room.
        for label in (ax.title, ax.xaxis.label, ax.yaxis.label):
            label.set(text=label.get_text().replace("\n", " "), color=INK)
        # Axes that share a scale may be on different lines, so each needs its own tick labels.
        ax.tick_params(labelleft=True, labelbottom=True)
    images = []
    for visible_ax in figure.axes:
        for ax in figure.axes:
            ax.set_visible(ax is visible_ax)
        images.append(SvgImage("", _describe_axes(visible_ax), to_svg(figure)))
    return tuple(images)


def _describe_axes(ax: Axes) -> str:
    labels = " against ".join(filter(None, (ax.get_ylabel(), ax.get_xlabel())))
    description = ": ".join(filter(None, (ax.get_title(), labels)))
    return " ".join(description.replace("$", "").replace("\\", "").split())
