"""Tests that models of equal structure share compiled code, and that other models do not."""

import inspect
import os
import subprocess
import sys
from pathlib import Path

import numba
import numpy as np
import pymc as pm
import pytensor
import pytest
from model_factories import RATE_POSTERIOR, build_waiting_time_model
from pytensor.graph import Op
from scipy import stats

import conjucheck as cc
from conjucheck.mcmc_models.sampling import sample
from conjucheck.samplers.nutpie import object_cache
from conjucheck.samplers.nutpie.compiled_model import CompiledModel
from conjucheck.samplers.nutpie.parameterised_graph import ParameterisedGraph


@pytest.fixture
def compiled_kinds(monkeypatch):
    """A list that receives the kind of each callback that is compiled during the test."""
    kinds, compile_callback = [], object_cache.compile_callback

    def record_compilation(graph, kind):
        kinds.append(kind)
        return compile_callback(graph, kind)

    monkeypatch.setattr(object_cache, "compile_callback", record_compilation)
    return kinds


@pytest.fixture
def clear_memory_cache(monkeypatch, tmp_path):
    """Use an empty cache directory, and return a function that clears the in-memory cache."""
    monkeypatch.setenv("CONJUCHECK_CACHE", str(tmp_path))

    def clear_callbacks():
        monkeypatch.setattr(object_cache, "_loaded_callbacks", {})

    clear_callbacks()
    return clear_callbacks


def is_check_passing(model, posterior):
    return cc.check(model, posterior, draws=2000, seed=1).verdict == "pass"


def build_normal_model():
    with pm.Model() as model:
        pm.Normal("x", 3.0, 0.25)
    return model


def sample_normal_model():
    draws = sample(build_normal_model(), seed=1).values["x"]
    assert (draws.mean(), draws.std()) == pytest.approx((3, 0.25), abs=0.03)
    return draws


def test_models_with_different_constants_share_compiled_code(compiled_kinds):
    assert is_check_passing(build_waiting_time_model(), RATE_POSTERIOR)
    compiled_kinds.clear()
    assert is_check_passing(
        build_waiting_time_model(waits=np.full(9, 0.5)), {"rate": stats.gamma(11, scale=1 / 5.5)}
    )
    assert is_check_passing(
        build_waiting_time_model(shape=7.5, rate=30), {"rate": stats.gamma(11.5, scale=1 / 50)}
    )
    assert compiled_kinds == []


def test_cached_code_uses_data_from_set_data():
    with pm.Model() as model:
        waits = pm.Data("waits", np.array([2.0, 3.0, 7.0, 8.0]))
        pm.Exponential("wait", pm.Gamma("rate", 2, 1), observed=waits)
    assert is_check_passing(model, RATE_POSTERIOR)
    pm.set_data({"waits": np.ones(4)}, model=model)
    assert is_check_passing(model, {"rate": stats.gamma(6, scale=1 / 5)})


def test_code_compiled_under_check_bounds_false_keeps_its_parameter_checks(clear_memory_cache):
    def build_model(**options):
        with pm.Model(**options) as model:
            # Only Bernoulli's parameter check excludes p > 1.
            pm.Bernoulli("y", pm.Uniform("p", 0, 1.5), observed=[1, 1, 1])
        return model

    with build_model(check_bounds=False) as unchecked_model:
        sample(unchecked_model, seed=1, draws=10, tune=10)
    clear_memory_cache()
    draws = sample(build_model(), seed=1).values["p"]
    assert draws.max() <= 1
    assert draws.mean() == pytest.approx(stats.beta(4, 1).mean(), abs=0.05)


def test_cache_key_includes_compiler_flags(monkeypatch):
    keys = []
    monkeypatch.setattr(object_cache, "_loaded_callbacks", {})
    monkeypatch.setattr(object_cache, "_read_entry", lambda key: keys.append(key) or key)
    CompiledModel(build_normal_model())
    CompiledModel(build_normal_model())
    assert len(keys) == 2
    with pytensor.config.change_flags(cast_policy="custom"):
        CompiledModel(build_normal_model())
    monkeypatch.setattr(numba.config, "BOUNDSCHECK", 1)
    CompiledModel(build_normal_model())
    assert len(set(keys)) == 6


def test_cache_key_includes_source_of_code_generators():
    generators = (object_cache.compile_callback, object_cache.get_callback, ParameterisedGraph)
    file_names = {Path(inspect.getfile(generator)).name for generator in generators}
    assert file_names == set(object_cache._COMPILER_SOURCES)


@pytest.mark.slow
def test_user_defined_op_is_not_cached():
    def build_scaled_model(factor):
        class ScaleOp(Op):
            __props__ = ()
            itypes = otypes = (pytensor.tensor.dscalar,)

            def perform(self, node, inputs, outputs):
                outputs[0][0] = np.asarray(factor * inputs[0])

            def grad(self, inputs, gradients):
                return [factor * gradients[0]]

        with pm.Model() as model:
            pm.Normal("y", ScaleOp()(pm.Flat("x")), 1, observed=0.0)
        return model

    assert is_check_passing(build_scaled_model(2.0), {"x": stats.norm(0, 1 / 2)})
    assert is_check_passing(build_scaled_model(5.0), {"x": stats.norm(0, 1 / 5)})


def test_disk_cache_is_reused_unless_corrupt_or_outdated(
    clear_memory_cache, compiled_kinds, tmp_path, monkeypatch
):
    uncached_draws = sample_normal_model()

    def count_compilations_after_restart():
        clear_memory_cache()
        compiled_kinds.clear()
        assert np.array_equal(sample_normal_model(), uncached_draws)
        return len(compiled_kinds)

    assert count_compilations_after_restart() == 0
    first_entry, second_entry = tmp_path.glob("*.code")
    first_entry.write_bytes(second_entry.read_bytes())
    second_entry.write_bytes(second_entry.read_bytes()[:-100])
    for entry in tmp_path.glob("operations-*/*/*.nb[ci]"):
        entry.write_bytes(entry.read_bytes()[:50])
    assert count_compilations_after_restart() >= 2
    assert count_compilations_after_restart() == 0
    monkeypatch.setattr(pm, "__version__", "99")
    assert count_compilations_after_restart() == 2


@pytest.mark.slow
def test_sampling_succeeds_with_unwritable_cache(clear_memory_cache, monkeypatch, tmp_path):
    (tmp_path / "file").touch()
    monkeypatch.setenv("CONJUCHECK_CACHE", str(tmp_path / "file" / "cache"))
    sample_normal_model()


@pytest.mark.slow
def test_concurrent_processes_write_consistent_cache(tmp_path):
    code = (
        "import conjucheck as cc; from model_factories import *;"
        "result = cc.check(build_waiting_time_model(), RATE_POSTERIOR, seed=1);"
        "print(result.verdict, result.draws.values['rate'].sum())"
    )
    environment = os.environ | {"CONJUCHECK_CACHE": str(tmp_path)}

    def start_process():
        command = [sys.executable, "-c", code]
        return subprocess.Popen(
            command, env=environment, cwd=Path(__file__).parents[1], stdout=subprocess.PIPE
        )

    outputs = [process.communicate()[0] for process in [start_process(), start_process()]]
    outputs.append(start_process().communicate()[0])
    assert len(set(outputs)) == 1
    assert outputs[0].startswith(b"pass")
    assert len(list(tmp_path.glob("*.code"))) == 2
