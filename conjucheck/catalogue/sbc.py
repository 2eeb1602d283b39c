"""Simulation-based calibration of a model or of a catalogue case."""

import os
from collections.abc import Callable
from concurrent.futures import Executor
from dataclasses import replace
from functools import cache, partial
from typing import Any

import numpy as np

from conjucheck.catalogue.records import Problem
from conjucheck.catalogue.runner import find_case
from conjucheck.errors import InputError
from conjucheck.result import Result
from conjucheck.validation.calibration import runner

_PROBE_DATASET_COUNT = 8


def sbc(
    model: Any,
    posterior: Callable[..., Any] | None = None,
    *,
    closed_form: bool = False,
    replicates: int = 1000,
    seed: int | None = None,
    sampler: Callable[..., Any] | str | None = None,
    simulator: Any = None,
    false_alarm: float | None = None,
    executor: Executor | None = None,
    checkpoint: str | os.PathLike[str] | None = None,
    name: str | None = None,
) -> Result:
    """Test a sampler or a closed form by simulation-based calibration (SBC).

    Each replicate draws parameters from the prior, simulates data, fits the data, and ranks the
    true parameters among the posterior draws. If the fit is correct, the ranks are uniform.

    Parameters
    ----------
    model : pymc.Model, FunctionModel, NumPyroModel or str
        A model with a proper prior, or the name of a catalogue case.
    posterior : callable, optional
        A closed form to calibrate instead of NUTS. It takes the observed variables as keyword
        arguments, and returns a posterior in any format that `check` accepts.
    closed_form : bool, default False
        Whether to calibrate the closed form of the catalogue case instead of NUTS.
    replicates : int, default 1000
        The number of simulated data sets.
    seed : int, optional
        The random seed. By default, it is read from `checkpoint` or else generated.
    sampler : callable or str, optional
        A function that takes the observed variables, `draws` and `seed`, and returns draws; or
        the name of a NUTS implementation, "nutpie" or "pymc".
    simulator : pymc.Model, FunctionModel or NumPyroModel, optional
        The model that generates the parameters and the data. The default is `model`.
    false_alarm : float, optional
        The probability that a calibrated fit fails. The default is 0.001.
    executor : concurrent.futures.Executor, optional
        The executor of the replicates. The default uses threads. It does not change the result.
    checkpoint : str or path, optional
        A file that stores the progress. A call with the same arguments resumes from it.
    name : str, optional
        The name of the result. The default is "sbc", or "sbc-CASE" for a catalogue case.

    Returns
    -------
    Result
        The verdict, with the rank histogram of each tested quantity.

    Examples
    --------
    >>> import conjucheck as cc
    >>> result = cc.sbc("beta-bernoulli-typical", closed_form=True, replicates=100, seed=1)
    >>> print(result.verdict)
    pass
    """
    if closed_form and (posterior is not None or not isinstance(model, str)):
        raise InputError(
            "closed_form=True requires the name of a catalogue case as `model`, and no "
            "`posterior`. To calibrate another closed form, pass only `posterior`."
        )
    run_calibration = partial(
        runner.sbc,
        replicates=replicates,
        seed=seed,
        sampler=sampler,
        simulator=simulator,
        false_alarm=false_alarm,
        executor=executor,
        checkpoint=checkpoint,
    )
    if not isinstance(model, str):
        return run_calibration(model, posterior, name="sbc" if name is None else name)
    family, case = find_case(model)
    case_model = _get_problem(case.name).build_model()
    uses_nuts = not closed_form and posterior is None and not callable(sampler)
    _require_simulable_case(case.name, case_model, uses_nuts)
    if closed_form:
        posterior = partial(_compute_case_posterior, case.name)
    name = f"sbc-{case.name}" if name is None else name
    result = run_calibration(case_model, posterior, name=name)
    description = replace(
        result.description, title=family.title, formulas=family.formulas, citation=family.citation
    )
    return replace(result, family=family.name, description=description)


@cache
def _get_problem(case_name: str) -> Problem:
    return find_case(case_name)[1].problem()


def _rebind_case_data(case_name: str, data: Any) -> Problem:
    rebind_data = _get_problem(case_name).rebind_data
    if rebind_data is None:
        raise InputError(f"The case {case_name!r} cannot be rebuilt with simulated data.")
    return rebind_data(*data.values())


def _compute_case_posterior(case_name: str, **data: np.ndarray) -> Any:
    return _rebind_case_data(case_name, data).posterior


def _require_simulable_case(case_name: str, model: Any, uses_nuts: bool) -> None:
    """Raise InputError if the graph of `model` depends on the data, since replicates reuse it."""
    from conjucheck.backends.pymc.fingerprint import compute_fingerprint
    from conjucheck.backends.pymc.simulation import Simulator

    simulator = Simulator(model, [rv.name for rv in model.free_RVs])
    datasets = [simulator(np.random.default_rng(seed))[1] for seed in range(_PROBE_DATASET_COUNT)]
    models = [model, *(_rebind_case_data(case_name, data).build_model() for data in datasets)]
    if (
        len({compute_fingerprint(probe_model, include_transforms=False) for probe_model in models})
        > 1
    ):
        raise InputError(
            f"The case {case_name!r} cannot be simulated, because the structure of its likelihood "
            "depends on the observed data, as with censoring, a Markov chain or sampling without "
            "replacement."
        )
    if uses_nuts and len(set(map(compute_fingerprint, models))) > 1:
        raise InputError(
            f"NUTS cannot be compiled once for all replicates of {case_name!r}, because a "
            "transform depends on the observed data. Calibrate the closed form instead, with "
            "--closed-form or closed_form=True."
        )
