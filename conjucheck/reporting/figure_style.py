"""Colours, axis labelling and SVG rendering for all figures. Rendering does not use pyplot."""

import io
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import matplotlib.style
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.rcsetup import cycler

from conjucheck.errors import InputError
from conjucheck.reporting.escaping import escape_control_characters, truncate_middle

# Based on Okabe and Ito's palette, which is distinguishable with common colour vision deficiencies.
EXACT = "#0072b2"
SAMPLED = "#e69f00"
WRONG = "#c0392b"
INK = "#1f2933"
FAINT = "#9aa5b1"
CHAIN_COLOURS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00")
# Text on a filled cell keeps its colour in dark mode, so these differ from INK and the background.
DARK_CELL_TEXT, LIGHT_CELL_TEXT = "#fefefe", "#111111"
_DARK_MODE_COLOURS = {
    "#ffffff": "#14191f",  # the background, as in report.css
    INK: "#e4e9ee",
    EXACT: "#4ba8e8",
    WRONG: "#ff8577",
}

STYLE: dict[str, Any] = {
    "axes.edgecolor": FAINT,
    "axes.formatter.limits": (-3, 4),
    "axes.labelcolor": INK,
    "axes.prop_cycle": cycler(color=CHAIN_COLOURS),
    "axes.spines.right": False,
    "axes.spines.top": False,
    "axes.titlesize": 10,
    # With a fixed title position, Matplotlib does not need to measure every tick label.
    "axes.titley": 1.0,
    "font.family": "sans-serif",
    "font.size": 9,
    "legend.frameon": False,
    "legend.fontsize": 8.5,
    "svg.fonttype": "none",
    "svg.hashsalt": "conjucheck",
    "text.color": INK,
    "xtick.color": FAINT,
    "xtick.labelcolor": INK,
    "xtick.labelsize": 8.5,
    "ytick.color": FAINT,
    "ytick.labelcolor": INK,
    "ytick.labelsize": 8.5,
}
# At these widths, in inches, all text is at least 9 px high in a viewport that is 390 px wide.
PANEL_SIZE = (3.2, 2.4)
WIDE_PANEL_SIZE = (4.6, 2.7)
PANEL_MARGINS = (0.66, 0.46, 0.16, 0.3)  # left, bottom, right and top, in inches
_MAX_LABEL_LENGTH = 34
_MAX_TICK_LABEL_LENGTH = 9


def get_or_create_axes(ax: Axes | None) -> Axes:
    if ax is not None:
        return ax
    from matplotlib import pyplot

    return pyplot.subplots()[1]


def format_label(text: str, max_length: int = _MAX_LABEL_LENGTH) -> str:
    return truncate_middle(escape_control_characters(text), max_length)


def format_tick_labels(names: Sequence[str]) -> list[str]:
    """Return a distinct short label for each name. A long "rate[north]" becomes "[north]"."""
    labels = []
    for name in names:
        _, bracket, index = name.partition("[")
        is_long = len(name) > _MAX_TICK_LABEL_LENGTH
        labels.append(bracket + index if is_long and bracket else name)
    for candidates in (labels, names):
        truncated_labels = [format_label(text, _MAX_TICK_LABEL_LENGTH) for text in candidates]
        if len({*truncated_labels}) == len(names):
            return truncated_labels
    return [
        format_label(f"{number}:{label}", _MAX_TICK_LABEL_LENGTH)
        for number, label in enumerate(labels, 1)
    ]


def set_labels(ax: Axes, *, x: str = "", y: str = "", title: str = "") -> Axes:
    """Set the axis labels and title with mathtext disabled, because they may contain user text."""
    for setter, text in ((ax.set_xlabel, x), (ax.set_ylabel, y), (ax.set_title, title)):
        setter(format_label(text), parse_math=False, usetex=False)
    return ax


def add_legend(ax: Axes) -> None:
    """Add a legend in one row above the axes, where it cannot cover the data."""
    if labels := ax.get_legend_handles_labels()[1]:
        ax.legend(
            loc="lower right",
            bbox_to_anchor=(1, 1),
            ncols=len(labels),
            borderaxespad=0,
            columnspacing=1,
            handlelength=1.4,
            handletextpad=0.4,
        )


def select_plot_data[Data](data_by_key: Mapping[Any, Data], key: Any, description: str) -> Data:
    """Return the entry for `key`, or the first entry if `key` is None."""
    if not data_by_key:
        raise InputError(f"The result contains no {description} to plot.")
    if key is None:
        return next(iter(data_by_key.values()))
    if key not in data_by_key:
        available_keys = ", ".join(map(repr, data_by_key))
        raise InputError(
            f"The result contains no {description} for {key!r}. Available: {available_keys}."
        )
    return data_by_key[key]


def render_panel(draw_plot: Callable[[Axes], object], size: tuple[float, float]) -> bytes:
    """Render one panel as SVG. Margins are fixed, because a layout pass would double the time."""
    (width, height), (left, bottom, right, top) = size, PANEL_MARGINS
    with matplotlib.style.context(STYLE, after_reset=True), warnings.catch_warnings():
        # The SVG stores text, not paths, so the browser's fonts supply any missing glyphs.
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        figure = Figure(size)
        axes_size = (width - left - right) / width, (height - bottom - top) / height
        ax = figure.add_axes((left / width, bottom / height, *axes_size))
        ax.locator_params(nbins=4 if size == PANEL_SIZE else 6)
        draw_plot(ax)
        return to_svg(figure)


def to_svg(figure: Figure) -> bytes:
    """Render `figure` as an SVG that follows the colour scheme."""
    buffer = io.BytesIO()
    metadata = dict.fromkeys(("Creator", "Date", "Format", "Type"))
    figure.savefig(buffer, format="svg", metadata=metadata)
    rules = "".join(
        f'[style*="{attribute}: {colour}"]{{{attribute}:{dark_colour}!important}}'
        for colour, dark_colour in _DARK_MODE_COLOURS.items()
        for attribute in ("fill", "stroke")
    )
    dark_style = f"@media (prefers-color-scheme: dark){{{rules}}}</style>"
    return buffer.getvalue().replace(b"</style>", dark_style.encode(), 1)
