"""The entry point for reading draws, which dispatches on the type of the source."""

import glob
import os
from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from conjucheck.draws import Draws, concatenate_draws
from conjucheck.errors import InputError, get_first_line
from conjucheck.readers.draws.conversion import convert_draws
from conjucheck.readers.draws.labelled_arrays import (
    is_labelled_array,
    read_data_arrays,
    read_sample_stats,
    read_xarray,
)
from conjucheck.readers.draws.layouts import (
    Layout,
    MissingVariableError,
    ParsedDraws,
    RawDraws,
    VariableSelection,
    check_size_limits,
)
from conjucheck.readers.draws.sampler_objects import (
    find_object_reader,
    get_class_names,
)
from conjucheck.readers.draws.sampler_statistics import STATISTICS
from conjucheck.readers.draws.stan_csv import read_stan_csv, read_stan_header

_NETCDF_SUFFIXES = (".nc", ".nc4", ".netcdf", ".h5")
_ZARR_METADATA = ("zarr.json", ".zgroup")
_XARRAY_CLASSES = {"xarray.DataArray", "xarray.Dataset", "xarray.DataTree"}
_FRAME_CLASSES = {"pandas.DataFrame", "polars.DataFrame", "polars.LazyFrame", "pyarrow.Table"}


def read_draws(source: Any, selection: VariableSelection) -> Draws:
    """Return the draws of the selected variables in `source`."""
    return parse_draws(source, selection).draws


def parse_draws(source: Any, selection: VariableSelection) -> ParsedDraws:
    """Return the selected draws, together with the labels and the unselected names of `source`."""
    paths = _expand_paths(source)
    if paths is None:
        return convert_draws(_read_object(source, selection), selection)
    first_part = _parse_file(paths[0], selection)
    values = first_part.draws.values
    check_size_limits(value_count=len(paths) * sum(array.size for array in values.values()))
    shapes = {name: array.shape[2:] for name, array in values.items()}
    first_file_selection = replace(
        selection, shapes=shapes, axes={**first_part.axes, **selection.axes}
    )
    parts = [first_part]
    for path in paths[1:]:
        try:
            part = _parse_file(path, first_file_selection)
        except MissingVariableError as error:
            raise InputError(f"{path} lacks a variable of {paths[0]}. {error}") from None
        if not selection.shapes and part.unselected_names:
            raise InputError(
                f"{path} contains {part.unselected_names[0]!r}, but {paths[0]} does not."
            )
        if part.draws.length != first_part.draws.length:
            raise InputError(
                f"The chains in {paths[0]} and {path} are not equally long: they have "
                f"{first_part.draws.length:,} and {part.draws.length:,} draws."
            )
        parts.append(part)
    return replace(
        first_part,
        draws=concatenate_draws([part.draws for part in parts], axis="chain"),
        unselected_names=list(
            dict.fromkeys(name for part in parts for name in part.unselected_names)
        ),
    )


def _read_object(source: Any, selection: VariableSelection) -> RawDraws:
    class_names = get_class_names(source)
    if isinstance(source, Draws):
        return RawDraws(source.values, source.stats, is_ensemble=source.is_ensemble)
    if (read_sampler := find_object_reader(source)) is not None:
        return read_sampler(source, selection)
    if class_names & _FRAME_CLASSES:
        from conjucheck.readers.draws.draw_tables import read_frame

        return read_frame(source, selection)
    if _has_group(source, "posterior"):
        return _read_groups(source["posterior"], source, selection)
    if "xarray.DataTree" in class_names and source.name == "posterior":
        return _read_groups(source.to_dataset(), source.parent, selection)
    if class_names & _XARRAY_CLASSES:
        return read_xarray(source, selection)
    if _has_group(source, "sample_stats"):
        variables = {name: array for name, array in source.items() if name != "sample_stats"}
        return _read_groups(variables, source, selection)
    if isinstance(source, Mapping):
        return _read_mapping(source, selection)
    if isinstance(source, list | tuple) or hasattr(source, "__array__"):
        if (name := selection.get_only_name()) is None:
            raise InputError(
                "A single array can supply only one variable, but the variables are "
                f"{list(selection.shapes)}. Pass a dict of arrays by name."
            )
        return RawDraws({name: source}, {}, Layout.UNLABELLED)
    raise InputError(
        f"Cannot read draws from {type(source).__name__}; pass a dict of arrays, an ArviZ object "
        "with a posterior group, a sampler's result object, a data frame or a file's path."
    )


def _has_group(source: Any, name: str) -> bool:
    """Return whether `source[name]` is a group of variables, and not a variable of that name."""
    if not isinstance(source, Mapping) or name not in source:
        return False
    group = source[name]
    if is_labelled_array(group):  # arviz.extract returns a group of one variable as a DataArray
        return group.name not in (None, name)
    return isinstance(group, Mapping) or bool(get_class_names(group) & _FRAME_CLASSES)


def _read_groups(posterior: Any, groups: Any, selection: VariableSelection) -> RawDraws:
    if "xarray.DataTree" in get_class_names(posterior):
        posterior = posterior.to_dataset()
    raw_draws = _read_object(posterior, selection)
    if _has_group(groups, "sample_stats"):
        stats = groups["sample_stats"]
        if not isinstance(stats, Mapping):  # a data frame or a DataArray
            stats = _read_object(stats, VariableSelection(dict.fromkeys(STATISTICS))).values
    elif groups is not None and not STATISTICS.keys().isdisjoint(groups):
        stats = groups  # as in {"posterior": ..., "diverging": ...}
    else:
        return raw_draws
    return replace(raw_draws, stats=read_sample_stats(stats, posterior))


def _read_mapping(source: Mapping[Any, Any], selection: VariableSelection) -> RawDraws:
    arrays = {str(name): array for name, array in source.items()}
    if len(arrays) < len(source):
        ((name, _),) = Counter(map(str, source)).most_common(1)
        raise InputError(f"The draws have two keys named {name!r}.")
    labelled_arrays = {name: array for name, array in arrays.items() if is_labelled_array(array)}
    raw_draws = read_data_arrays(labelled_arrays, selection)
    has_unlabelled = any(
        selection.is_selected(name) for name in arrays.keys() - labelled_arrays.keys()
    )
    layout = Layout.UNLABELLED if has_unlabelled else Layout.BY_CHAIN
    return replace(
        raw_draws, values={**arrays, **raw_draws.values}, layout=layout, skipped_names=()
    )


def _expand_paths(source: Any) -> list[Path] | None:
    if isinstance(source, str | os.PathLike):
        filenames = [source] if os.path.exists(source) else sorted(glob.glob(os.fspath(source)))
        if not filenames:
            raise InputError(f"There is no file {os.fspath(source)}.")
        return [Path(name) for name in filenames]
    if isinstance(source, list | tuple) and source and isinstance(source[0], str | os.PathLike):
        if not all(isinstance(item, str | os.PathLike) for item in source):
            raise InputError("A list of draw files must contain only paths.")
        paths = [path for item in source for path in _expand_paths(item) or ()]
        if len({path.resolve() for path in paths}) < len(paths):
            raise InputError("The list of draw files contains the same file twice.")
        return paths
    return None


def _parse_file(path: Path, selection: VariableSelection) -> ParsedDraws:
    if path.is_dir():
        if not any((path / name).exists() for name in _ZARR_METADATA):
            raise InputError(
                f"{path} is a directory, and not a Zarr store. For the CSV files in it, pass the "
                f"pattern {path / '*.csv'}."
            )
        return _parse_store(path, "zarr", selection)
    if path.suffix.lower() in _NETCDF_SUFFIXES:
        return _parse_store(path, "netcdf4", selection)
    try:
        if (header := read_stan_header(path)) is not None:
            return convert_draws(read_stan_csv(path, header, selection), selection)
    except OSError as error:
        raise InputError(
            f"Cannot read {path}: {error.strerror or get_first_line(error)}."
        ) from None
    from conjucheck.readers.draws.draw_tables import read_table_file

    return convert_draws(read_table_file(path, selection), selection)


def _parse_store(path: Path, engine: str, selection: VariableSelection) -> ParsedDraws:
    import xarray as xr

    # xarray reuses an open netCDF file for identical calls, even after the file has been replaced.
    options: dict[str, Any] = (
        {"consolidated": False, "chunks": None} if engine == "zarr" else {"clobber": False}
    )
    try:
        with xr.open_datatree(path, engine=engine, decode_timedelta=False, **options) as tree:
            return convert_draws(_read_object(tree, selection), selection)
    except InputError:
        raise
    except (OSError, ValueError, KeyError, RuntimeError) as error:
        format_name = "Zarr" if engine == "zarr" else "netCDF-4"
        raise InputError(f"{path} is truncated, damaged or not {format_name}: {error}") from None
