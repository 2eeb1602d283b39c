"""Draws in the result objects of emcee, NumPyro, CmdStanPy and PyMC. None of them is imported."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from conjucheck.errors import InputError
from conjucheck.readers.draws.layouts import RawDraws, VariableSelection, check_size_limits
from conjucheck.readers.draws.sampler_statistics import STATISTICS
from conjucheck.readers.draws.stan_csv import select_stan_columns


def get_class_names(source: Any) -> set[str]:
    """Return "package.Class" for the class of `source` and for each of its bases."""
    return {f"{cls.__module__.partition('.')[0]}.{cls.__name__}" for cls in type(source).__mro__}


def find_object_reader(source: Any) -> Callable[[Any, VariableSelection], RawDraws] | None:
    class_names = get_class_names(source)
    return next((reader for name, reader in _READERS.items() if name in class_names), None)


def _read_emcee(sampler: Any, selection: VariableSelection) -> RawDraws:
    """Read the second half of the steps, since emcee stores its burn-in without marking it."""
    try:
        chain = sampler.get_chain(discard=sampler.iteration // 2).swapaxes(0, 1)
    except AttributeError, OSError:
        raise InputError("The emcee sampler has no stored steps; call run_mcmc first.") from None
    indices = getattr(sampler, "parameter_names", None)
    if indices is None:
        if (name := selection.get_only_name()) is None:
            raise InputError(
                f"The emcee sampler has {chain.shape[2]} unnamed parameters, which cannot be "
                f"assigned to the variables {list(selection.shapes)}. Create it with "
                "parameter_names=, or pass arviz.from_emcee(sampler, var_names=[...]) without its "
                "burn-in."
            )
        return RawDraws({name: chain}, {}, is_ensemble=True)
    selected_indices = {
        name: index for name, index in indices.items() if selection.is_selected(name)
    }
    entry_count = sum(np.size(index) for index in selected_indices.values())
    check_size_limits(entry_count, entry_count * chain.shape[0] * chain.shape[1])
    values = {name: chain[..., index] for name, index in selected_indices.items()}
    skipped_names = [name for name in indices if name not in selected_indices]
    return RawDraws(values, {}, skipped_names=skipped_names, is_ensemble=True)


def _read_numpyro(mcmc: Any, selection: VariableSelection) -> RawDraws:
    try:
        samples = mcmc.get_samples(group_by_chain=True)
    except AssertionError, TypeError:
        raise InputError("The NumPyro MCMC object has no samples; call run first.") from None
    if not isinstance(samples, Mapping):  # from a potential function of one array
        if (name := selection.get_only_name()) is None or not hasattr(samples, "shape"):
            raise InputError(
                "The NumPyro samples have no site names; pass a dict of arrays by name, with "
                "the flags of get_extra_fields(group_by_chain=True) under 'diverging'."
            )
        samples = {name: samples}
    # A Gibbs kernel nests its fields, as in hmc_state.diverging.
    fields = mcmc.get_extra_fields(group_by_chain=True)
    stats = {name.rpartition(".")[2]: array for name, array in fields.items()}
    is_ensemble = "numpyro.EnsembleSampler" in get_class_names(mcmc.sampler)
    return RawDraws(samples, stats, is_ensemble=is_ensemble)


def _read_cmdstanpy(fit: Any, selection: VariableSelection) -> RawDraws:
    class_names = get_class_names(fit)
    if "cmdstanpy.CmdStanMLE" in class_names:
        raise InputError("A CmdStanMLE is an optimum, not draws; pass the result of sample().")
    names = list(fit.column_names)
    variables, statistics, skipped_names = select_stan_columns(names, selection)
    if "cmdstanpy.CmdStanMCMC" in class_names:  # check the limits before CmdStanPy parses its files
        check_size_limits(len(variables), len(variables) * fit.chains * fit.num_draws_sampling)
    table = fit.variational_sample if "cmdstanpy.CmdStanVB" in class_names else fit.draws()
    table = table[None] if table.ndim == 2 else table.swapaxes(0, 1)
    columns = dict(zip(names, np.moveaxis(table, 2, 0), strict=True))
    stats = {name: columns[name] for name in statistics}
    if "treedepth__" in stats and (hit_counts := getattr(fit, "max_treedepths", None)) is not None:
        depths = stats["treedepth__"]
        stats["reached_max_treedepth"] = (depths == depths.max(initial=0)) & hit_counts.any()
    if "cmdstanpy.CmdStanGQ" in class_names and hasattr(fit.previous_fit, "divergences"):
        stats = dict(fit.previous_fit.method_variables())  # with axes (draw, chain)
        stats = {name: array.T for name, array in stats.items()}
    return RawDraws({name: columns[name] for name in variables}, stats, skipped_names=skipped_names)


def _read_multitrace(trace: Any, selection: VariableSelection) -> RawDraws:
    # With discard_tuned_samples=False, the trace starts with the tuning steps.
    tuning_count = max(0, len(trace) - (trace.report.n_draws or len(trace)))
    options = {"burn": tuning_count, "combine": False, "squeeze": False}
    names = {*trace.varnames}
    # PyMC stores sigma_log__ beside sigma: it is the same variable on the sampler's scale.
    values = {
        name: trace.get_values(name, **options)
        for name in trace.varnames
        if name in selection.shapes or not is_transformed_name(name, names)
    }
    stats = {
        name: trace.get_sampler_stats(name, **options)
        for name in STATISTICS.keys() & trace.stat_names
    }
    return RawDraws(values, stats)


def is_transformed_name(name: str, variable_names: set[str]) -> bool:
    """Return whether `name` is PyMC's name for a transform of one of `variable_names`."""
    stem = name.removesuffix("__")
    return stem != name and stem.rpartition("_")[0] in variable_names


_READERS: dict[str, Callable[[Any, VariableSelection], RawDraws]] = {
    "emcee.EnsembleSampler": _read_emcee,
    "emcee.Backend": _read_emcee,
    "numpyro.MCMC": _read_numpyro,
    "pymc.MultiTrace": _read_multitrace,
    **{
        f"cmdstanpy.CmdStan{method}": _read_cmdstanpy
        for method in ("MCMC", "Pathfinder", "Laplace", "VB", "GQ", "MLE")
    },
}
