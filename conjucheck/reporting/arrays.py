"""Conversion of a result to a pandas DataFrame, and of draws to ArviZ's DataTree layout."""

from collections.abc import Iterator
from dataclasses import asdict, replace
from typing import TYPE_CHECKING, Any

from conjucheck.draws import ArrayGroup, Draws, escape_variable_name, format_names
from conjucheck.errors import InputError

if TYPE_CHECKING:
    import pandas as pd
    import xarray as xr

    from conjucheck.result_records import ResultRecord

_NUMERIC_COLUMNS = ("exact", "estimate", "mcse", "z")
_COLUMNS = ("kind", "name", "detail", *_NUMERIC_COLUMNS, "status")


def to_frame(result: ResultRecord) -> pd.DataFrame:
    """Return one row per statistic: exact value, estimate, Monte Carlo error and status."""
    import pandas as pd

    frame = pd.DataFrame(list(_generate_frame_rows(result)), columns=list(_COLUMNS))
    return frame.astype(dict.fromkeys(_NUMERIC_COLUMNS, float))


def _generate_frame_rows(result: ResultRecord) -> Iterator[dict[str, Any]]:
    yield from map(asdict, result.rows)
    compared_keys = {(row.kind, row.name) for row in result.rows}
    for parameter in result.parameters:
        for kind, exact, estimate in (
            ("mean", parameter.exact_mean, parameter.sample_mean),
            ("sd", parameter.exact_sd, parameter.sample_sd),
        ):
            if (kind, parameter.name) not in compared_keys:
                yield _build_frame_row(kind, parameter.name, "", exact, estimate)
    for interval in result.intervals:
        kind, level = f"{interval.kind} interval", f"{100 * interval.level:g}%"
        bounds = zip(
            ("lower", "upper"), interval.exact, interval.sampled or (None, None), strict=True
        )
        for bound_name, exact, estimate in bounds:
            yield _build_frame_row(kind, interval.name, f"{level} {bound_name}", exact, estimate)
        if interval.coverage is not None:
            coverages = interval.exact_coverage, interval.coverage
            row = _build_frame_row(kind, interval.name, f"{level} coverage", *coverages)
            yield {**row, "mcse": interval.mcse, "status": interval.status}


def _build_frame_row(
    kind: str, name: str, detail: str, exact: float | None, estimate: float | None
) -> dict[str, Any]:
    return dict(
        zip(_COLUMNS, (kind, name, detail, exact, estimate, None, None, "shown"), strict=True)
    )


def to_datatree(draws: Draws) -> xr.DataTree:
    """Return ArviZ's groups, under names that a DataTree and netCDF both accept."""
    import xarray as xr

    groups = {
        "posterior": ArrayGroup(draws.values, draws.axes),
        "sample_stats": ArrayGroup(draws.stats),
        **(draws.build_groups(draws) if draws.build_groups else {}),
    }
    tree = xr.DataTree.from_dict(
        {name: _build_escaped_dataset(group) for name, group in groups.items() if group.values}
    )
    if draws.is_ensemble:
        tree["posterior"].attrs["is_ensemble"] = 1
    return tree


def _build_escaped_dataset(group: ArrayGroup) -> xr.Dataset:
    stored_names = {name: escape_variable_name(name) for name in group.values}
    if len({*stored_names.values()}) < len(stored_names):
        raise InputError(
            f"Two of the variables {format_names([*stored_names])} have the same name in netCDF."
        )
    values = {stored_names[name]: array for name, array in group.values.items()}
    axes = {
        stored_name: tuple(
            replace(axis, name=axis.name and escape_variable_name(axis.name))
            for axis in group.axes.get(name, ())
        )
        for name, stored_name in stored_names.items()
    }
    dataset = replace(group, values=values, axes=axes).to_dataset()
    for name, stored_name in stored_names.items():
        if stored_name != name:
            dataset[stored_name].attrs["original_name"] = name
    return dataset
