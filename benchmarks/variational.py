"""The verdicts and the CPU time of `check_variational` on the examples, over many seeds."""

import runpy
import time
from dataclasses import replace
from functools import wraps
from pathlib import Path
from typing import Any

import numpy as np

import conjucheck as cc
from benchmarks.measurement import format_duration, print_header, print_row
from conjucheck.validation.formula_corrections import disable_symbolic_corrections

_EXAMPLES = Path(__file__).parents[1] / "examples"
_SEED_COUNT = 12
_RELATIVE_ERROR = 1e-5


def add_error(update: Any) -> Any:
    """Return `update`, with a relative error in one parameter of the factor that it returns."""

    @wraps(update)
    def update_incorrectly(**factors: Any) -> Any:
        factor = update(**factors)
        match factor:
            case cc.Categorical(p=p):
                weights = p * (1 + _RELATIVE_ERROR * np.arange(p.shape[-1]))
                return cc.Categorical(p=weights / weights.sum(axis=-1, keepdims=True))
            case cc.Gamma():
                name = "rate"
            case cc.Dirichlet():
                name = "alpha"
            case cc.Normal():
                name = "sd"
            case cc.MultivariateNormal():
                name = "cov"
            case _:
                scale = factor.std() if factor.dist.name == "norm" else factor.kwds["scale"]
                return factor.dist(factor.args[0], scale=scale * (1 + _RELATIVE_ERROR))
        return replace(factor, **{name: getattr(factor, name) * (1 + _RELATIVE_ERROR)})

    return update_incorrectly


def main() -> None:
    print_header("Example", "Correct: pass", "Error of 1e-5: only that update fails", "Median time")
    for name in ("normal_gamma", "regression", "mixture"):
        example = runpy.run_path(str(_EXAMPLES / f"variational_{name}.py"))
        model, updates, initial = example["model"], example["updates"], example["initial"]
        pass_count, detection_count, durations = 0, 0, []
        for seed in range(_SEED_COUNT):
            start_time = time.process_time()
            result = cc.check_variational(
                model, updates, initial=initial, elbo=example["elbo"], seed=seed
            )
            durations.append(time.process_time() - start_time)
            pass_count += result.verdict == "pass"
            key = list(updates)[seed % len(updates)]
            with disable_symbolic_corrections():
                result = cc.check_variational(
                    model, updates | {key: add_error(updates[key])}, initial=initial, seed=seed
                )
            detection_count += [correction.variable for correction in result.corrections] == [key]
        counts = (f"{count} of {_SEED_COUNT}" for count in (pass_count, detection_count))
        print_row(name, *counts, format_duration(float(np.median(durations))))


if __name__ == "__main__":
    main()
