"""Stan's reference draws from posteriordb, against models with no closed form.

Usage: python -m benchmarks.posteriordb DIRECTORY, where DIRECTORY is a checkout of
stan-dev/posteriordb. Each set of draws is tested as published, with one parameter shifted by 0.15
sd, and with one parameter's sd reduced by 15%.
"""

import argparse
import json
import time
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pymc as pm
from scipy import signal

import conjucheck as cc
from benchmarks.measurement import format_duration, print_header, print_row
from benchmarks.nonconjugate_models import build_schools_model, inject_error

type Data = dict[str, np.ndarray]


def build_garch_model(data: Data) -> cc.FunctionModel:
    def log_joint(mu: float, alpha0: float, alpha1: float, beta1: float) -> float:
        if alpha1 + beta1 >= 1:
            return -np.inf
        squares = (data["y"] - mu) ** 2
        inputs = np.append(data["sigma1"] ** 2, alpha0 + alpha1 * squares[:-1])
        variances = signal.lfilter([1.0], [1.0, -beta1], inputs)
        return -np.sum(np.log(variances) + squares / variances) / 2

    initial_point = {"mu": 0.0, "alpha0": 1.0, "alpha1": 0.3, "beta1": 0.3}
    support = {"alpha0": "positive", "alpha1": "unit_interval", "beta1": "unit_interval"}
    return cc.FunctionModel(log_joint, initial_point, support)


def build_process_model(data: Data) -> pm.Model:
    squared_distances = np.subtract.outer(data["x"], data["x"]) ** 2
    with pm.Model() as model:
        rho, alpha = pm.Gamma("rho", 25, 4), pm.HalfNormal("alpha", 2)
        cov = alpha**2 * pm.math.exp(-squared_distances / (2 * rho**2))
        cov += pm.HalfNormal("sigma", 1) * np.eye(len(data["x"]))
        pm.MvNormal("y", np.zeros(len(data["x"])), cov, observed=data["y"])
    return model


def build_mixture_model(data: Data) -> pm.Model:
    with pm.Model() as model:
        ordered = pm.distributions.transforms.ordered
        mu = pm.Normal("mu", 0, 2, shape=2, transform=ordered, initval=[-1.0, 1.0])
        sigma, theta = pm.HalfNormal("sigma", 2, shape=2), pm.Beta("theta", 5, 5)
        pm.NormalMixture("y", pm.math.stack([theta, 1 - theta]), mu, sigma, observed=data["y"])
    return model


def build_regression_model(data: Data) -> pm.Model:
    with pm.Model() as model:
        beta = pm.Normal("beta", 0, 10, shape=data["X"].shape[1])
        pm.Normal("y", data["X"] @ beta, pm.HalfNormal("sigma", 10), observed=data["y"])
    return model


# The name of each posterior, its model, and the parameter that receives the errors.
_POSTERIORS: list[tuple[str, Callable[[Data], Any], str]] = [
    ("eight_schools-eight_schools_noncentered", lambda _: build_schools_model(False), "mu"),
    ("garch-garch11", build_garch_model, "mu"),
    ("gp_pois_regr-gp_regr", build_process_model, "rho"),
    ("low_dim_gauss_mix-low_dim_gauss_mix", build_mixture_model, "theta"),
    ("sblrc-blr", build_regression_model, "beta"),
]


def _read_archive(path: Path) -> Any:
    with zipfile.ZipFile(path) as archive:
        return json.loads(archive.read(path.stem))


def _read_draws(path: Path) -> Data:
    chains, columns = _read_archive(path), {}
    for column in chains[0]:
        values = np.array([chain[column] for chain in chains])
        columns.setdefault(column.partition("[")[0], []).append(values)
    draws = {name: np.stack(x, -1) if len(x) > 1 else x[0] for name, x in columns.items()}
    if "tau" in draws:  # the file has the school effects, but not the standardised ones
        draws["offset"] = (draws["theta"] - draws["mu"][..., None]) / draws["tau"][..., None]
        del draws["theta"]
    return draws


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    database = parser.parse_args().directory / "posterior_database"
    print_header("Posterior", "Reference", "Verdict", "Resolution", "Shifted", "Narrowed", "Time")
    for name, build_model, parameter in _POSTERIORS:
        data = _read_archive(database / f"data/data/{name.partition('-')[0]}.json.zip")
        model = build_model({key: np.array(values) for key, values in data.items()})
        draws = _read_draws(database / f"reference_posteriors/draws/draws/{name}.json.zip")
        start_time = time.process_time()
        result = cc.compare(draws, model=model)
        duration = format_duration(time.process_time() - start_time)
        verdicts = [
            cc.compare(inject_error(draws, parameter, *error), model=model).verdict
            for error in ((0.15, 1.0), (0.0, 0.85))
        ]
        size = result.resolution
        resolution = f"{size.mean_sd:.2g} sd, {size.sd_percent:.2g}%" if size else result.message
        print_row(
            name.partition("-")[2],
            result.reference,
            result.verdict,
            resolution,
            *verdicts,
            duration,
        )


if __name__ == "__main__":
    main()
