"""Selection and rendering of the figures in a report, with their captions.

Each panel is a separate SVG image, so that the page layout can adapt to any viewport width.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

from conjucheck.reporting import numbers
from conjucheck.reporting.blocks import FigureGroup, SvgImage
from conjucheck.reporting.claims import (
    get_claim_label,
    has_conditional_corrections,
    has_omitted_tests,
    has_unconfirmed_claim,
    has_unconfirmed_predictive,
    list_marginal_pairs,
)
from conjucheck.result_records import PlotData, RankEcdf, ResultRecord

_MAX_MARGINAL_PLOTS = 6
_MAX_CONTOUR_PLOTS = 3
_MAX_TRACE_PLOTS = 3
_MAX_CALIBRATION_PLOTS = 12
# Rank plots and density estimates are uninformative with fewer draws per chain.
_MIN_DRAW_COUNT = 10


class _PanelSpec(NamedTuple):
    alt_text: str
    plot_function: Callable[..., Any]  # called as plot_function(result, ax=ax)
    is_wide: bool = False


FigureGroups = dict[str, FigureGroup]
_FigureGroupSpecs = Iterator[tuple[str, list[_PanelSpec], str]]  # (key, panels, caption)


def render_figure_groups(result: ResultRecord) -> FigureGroups:
    """Render every figure that `result` has data for, keyed as `build_full_report` expects."""
    specs = [*_select_correction_figures(result)]
    has_corrected_claim = bool(specs) and has_unconfirmed_claim(result)
    # The first condition avoids importing Matplotlib.
    if (result.exhibits != PlotData() or result.rows) and not has_corrected_claim:
        specs += [*_select_comparison_figures(result), *_select_chain_figures(result)]
    return {
        key: FigureGroup(_render_panels(result, key, panels), caption)
        for key, panels, caption in specs
        if panels
    }


def _render_panels(
    result: ResultRecord, key: str, panels: Sequence[_PanelSpec]
) -> tuple[SvgImage, ...]:
    from conjucheck.reporting.figure_style import PANEL_SIZE, WIDE_PANEL_SIZE, render_panel

    def render_image(panel_number: int, panel: _PanelSpec) -> SvgImage:
        size = WIDE_PANEL_SIZE if panel.is_wide else PANEL_SIZE
        svg = render_panel(lambda ax: panel.plot_function(result, ax=ax), size)
        return SvgImage(f"{key}-{panel_number}", panel.alt_text, svg, panel.is_wide)

    return tuple(render_image(*numbered_panel) for numbered_panel in enumerate(panels, 1))


def _format_subset_note(plotted_count: int, total_count: int) -> str:
    is_subset = 0 < plotted_count < total_count
    return f" Shown for {plotted_count} of {total_count:,}." if is_subset else ""


def _select_correction_figures(result: ResultRecord) -> _FigureGroupSpecs:
    pairs = [pair for item in result.corrections for pair in list_marginal_pairs(result, item)]
    if not pairs:
        return
    from conjucheck.reporting import correction_plots as plots

    label, plotted_pairs = get_claim_label(result), pairs[:_MAX_MARGINAL_PLOTS]
    panels = [
        _PanelSpec(
            f"The {label} and the implied distribution of {pair.name}",
            partial(plots.plot_marginal_pair, pair=pair),
        )
        for pair in plotted_pairs
    ]
    caption = f"What the model implies in blue, and the {label} distribution in dashed red."
    if has_conditional_corrections(result):
        others = "factors" if result.description.algorithm == "variational" else "variables"
        caption += f" Both depend on the other {others}, and are shown at the state that failed."
    if not all(pair.claimed.density and pair.implied.density for pair in plotted_pairs):
        caption += " A bar marks the mean ± 2 sd of a distribution whose density is unknown."
    if any(pair.claimed.mean is None and pair.claimed.sd for pair in plotted_pairs):
        caption += " An sd that was claimed without a mean is centred on the implied mean."
    correlated_items = [item for item in result.corrections if item.correlation]
    panels += [
        _PanelSpec(
            f"The {label} and the implied covariance of {item.variable}",
            partial(plots.plot_correlation_pair, item=item),
        )
        for item in correlated_items[:_MAX_CONTOUR_PLOTS]
    ]
    if correlated_items:
        caption += " The ellipses extend 2 sd, and show the largest error in a correlation."
    caption += " An error can be too small to see here; the table gives the digits that differ."
    yield "corrections", panels, caption + _format_subset_note(len(plotted_pairs), len(pairs))


def _select_comparison_figures(result: ResultRecord) -> _FigureGroupSpecs:
    from conjucheck.reporting import comparison_plots as plots

    plot_data = result.exhibits
    marginals = plot_data.marginals[:_MAX_MARGINAL_PLOTS]
    panels = [
        _PanelSpec(f"Density of {marginal.name}", partial(plots.marginal, name=marginal.name))
        for marginal in marginals
    ]
    for contour in plot_data.contours[:_MAX_CONTOUR_PLOTS]:
        alt_text = "Joint density of {} and {}".format(*contour.names)
        panels.append(_PanelSpec(alt_text, partial(plots.contour, names=contour.names)))
    has_histogram = any(marginal.bin_density for marginal in marginals)
    if has_unconfirmed_claim(result):
        caption = "The claim, which the model does not confirm. The true posterior is not shown."
    elif any(marginal.density for marginal in marginals):
        caption = "The exact posterior in blue"
        caption += ", and the draws in orange." if has_histogram else "."
    else:
        caption = "Histograms of the draws. The exact marginal densities are unknown."
    caption += _format_subset_note(len(marginals), len(result.parameters))
    if plot_data.contours:
        masses = sorted(mass for mass, _ in plot_data.contours[0].levels)
        levels = ", ".join(map(numbers.format_level, masses))
        caption += f" From the innermost, the contours enclose {levels} of the probability."
    yield "densities", panels, caption

    matrices = plot_data.covariances
    if matrices and len(matrices.names) > 1:
        panels = [_PanelSpec("Exact covariance", partial(plots.covariance_matrix, which="exact"))]
        caption = (
            "The colour is a covariance divided by the two exact sds: blue is positive, and red "
            "is negative."
        )
        if len(matrices.names) <= plots.MAX_ANNOTATED_DIMENSION:
            caption = f"The numbers are the covariances. {caption}"
        if matrices.sampled:
            panels += [
                _PanelSpec("Sampled covariance", partial(plots.covariance_matrix, which="sampled")),
                _PanelSpec("Sampled against exact covariances", plots.covariance),
            ]
            caption += " The last panel plots those ratios, and entries that agree lie on the line."
        caption += _format_subset_note(len(matrices.names), len(result.parameters))
        yield "covariance", panels, caption

    if band := plot_data.band:
        source = "claimed" if has_unconfirmed_predictive(result) else "exact"
        caption = (
            f"The {source} predictive distribution of a new observation, as central intervals."
        )
        if any(interval.sampled and interval.name in band.inputs for interval in result.intervals):
            caption += " Orange marks are the same limits, simulated from the likelihood."
        panels = [_PanelSpec("Predictive bands over the data", plots.band, is_wide=True)]
        yield "band", panels, caption

    has_z_scores = any(row.z is not None and row.status != "shown" for row in result.rows)
    if has_z_scores and not plot_data.rank_ecdfs:
        caption = "Each point is the error of one table row, in Monte Carlo standard errors."
        if has_omitted_tests(result):
            caption += " The tests with the smallest |z| are omitted, which leaves a gap at zero."
        panels = [_PanelSpec("The z-score of each comparison", plots.errors, is_wide=True)]
        yield "errors", panels, caption

    curves = sorted(plot_data.rank_ecdfs, key=_is_inside_band)[:_MAX_CALIBRATION_PLOTS]
    panels = [
        _PanelSpec(f"Ranks of {curve.name}", partial(plots.calibration, name=curve.name))
        for curve in curves
    ]
    caption = (
        "The empirical CDF (ECDF) of the ranks of the true values, minus the uniform CDF. Under "
        "calibration the curve stays inside the simultaneous band; points outside it are red."
    )
    caption += _format_subset_note(len(curves), len(plot_data.rank_ecdfs))
    yield "calibration", panels, caption


def _is_inside_band(curve: RankEcdf) -> bool:
    points = zip(curve.lower, curve.ecdf, curve.upper, strict=True)
    return all(lower <= value <= upper for lower, value, upper in points)


def _has_variation(chains: Sequence[Sequence[float]]) -> bool:
    return all(len(chain) >= _MIN_DRAW_COUNT and min(chain) < max(chain) for chain in chains)


def _select_chain_figures(result: ResultRecord) -> _FigureGroupSpecs:
    trace = result.exhibits.trace
    if trace is None:
        return
    from conjucheck.reporting import chain_plots as plots

    names = list(trace.values)[:_MAX_TRACE_PLOTS]
    panels = [_PanelSpec(f"Trace of {name}", partial(plots.trace, name=name)) for name in names]
    caption = "Traces, with a colour for each chain"
    caption += f", thinned to one draw in {trace.thinning}." if trace.thinning > 1 else "."
    caption += " Chains that mix well overlap."
    if any(map(any, trace.stats.get("diverging", ()))):
        caption += " Black ticks mark divergences."
    yield "trace", panels, caption + _format_subset_note(len(names), len(result.parameters))

    panels = [
        _PanelSpec(f"Rank plot of {name}", partial(plots.rank, name=name))
        for name in names
        if len(trace.values[name]) > 1 and _has_variation(trace.values[name])
    ]
    caption = (
        "Ranks of each chain among all the thinned draws. For independent draws, all chains "
        "stay inside the grey band with probability 0.99."
    )
    yield "rank", panels, caption

    if "energy" in trace.stats and _has_variation(trace.stats["energy"]):
        caption = (
            "Energy, and its change between successive draws. Transitions much narrower than the "
            "marginal (a low BFMI) mean that the sampler explores the tails slowly."
        )
        yield "energy", [_PanelSpec("Energy plot", plots.energy)], caption
