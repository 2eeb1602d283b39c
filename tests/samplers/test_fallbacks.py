"""Sampling without nutpie, without a gradient, or with a sampler that raises."""

import json
import os
import signal
import subprocess
import sys
import threading

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from model_factories import RATE_POSTERIOR, build_waiting_time_model
from scipy import stats

import conjucheck as cc
from conjucheck.mcmc_models.sampling import sample
from conjucheck.samplers import registry

EXACT_MU = {"mu": stats.norm(1.6, 0.2**0.5)}


@pytest.fixture
def missing_nutpie(monkeypatch):
    monkeypatch.setitem(sys.modules, "nutpie", None)
    monkeypatch.setattr(registry, "DEFAULT_SAMPLER", "pymc")
    monkeypatch.setattr("conjucheck.validation.calibration.runner.DEFAULT_SAMPLER", "pymc")


def test_requesting_missing_nutpie_raises_input_error(missing_nutpie):
    with pytest.raises(cc.InputError, match=r"'nutpie' is not installed.*'pymc'"):
        cc.check(build_waiting_time_model(), RATE_POSTERIOR, sampler="nutpie")
    with pytest.raises(cc.InputError, match="'nutpie' is not installed"):
        cc.sbc(build_waiting_time_model(), sampler="nutpie")


def test_fallback_to_pymc_is_reported(missing_nutpie):
    assert (
        "nutpie is not installed"
        in registry.prepare_sampler(build_waiting_time_model(), "pymc", ["rate"]).fallback_note
    )
    result = cc.sbc(build_waiting_time_model(), replicates=2, seed=1)
    assert "PyMC's NUTS" in result.message
    assert result.checks[0].detail.startswith("0 of 2 fits failed")


@pytest.mark.slow
def test_cli_workers_run_without_nutpie_or_c_compiler(tmp_path):
    (tmp_path / "sitecustomize.py").write_text("import sys; sys.modules['nutpie'] = None")
    search_path = os.pathsep.join(filter(None, [str(tmp_path), os.getenv("PYTHONPATH")]))
    cases = ["bishop-2", "gamma-poisson-typical"]
    options = ["--draws", "500", "--seed", "1", "--json", "--format", "nc"]
    process = subprocess.run(
        [sys.executable, "-m", "conjucheck", "run", *cases, *options],
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": search_path, "PATH": str(tmp_path)},
        capture_output=True,
        text=True,
    )
    assert process.returncode == 0, process.stderr
    results = json.loads(process.stdout)["results"]
    assert {attempt["sampler"] for result in results for attempt in result["attempts"]} == {"pymc"}
    assert sorted(path.stem for path in tmp_path.glob("reports/*.nc")) == cases


def test_pymc_nuts_is_reproducible_and_reports_statistics():
    first_draws, repeated_draws, other_seed_draws = (
        sample(build_waiting_time_model(), "pymc", seed=seed, chains=2, draws=100, tune=100)
        for seed in (1, 1, 2)
    )
    rate = first_draws.values["rate"]
    assert np.array_equal(rate, repeated_draws.values["rate"])
    assert not np.array_equal(rate, other_seed_draws.values["rate"])
    assert not np.array_equal(rate[0], rate[1])
    assert first_draws.stats["diverging"].dtype == bool
    assert np.all(first_draws.stats["n_steps"] < 2 ** first_draws.stats["tree_depth"])
    assert np.all(first_draws.stats["n_steps"] >= 1)


def test_pymc_nuts_marks_step_outside_support_as_divergent():
    with pm.Model() as model:
        pm.Exponential("x", 1, default_transform=None)
    draws = sample(model, "pymc", seed=1, chains=1, draws=100, tune=50)
    assert draws.values["x"].min() > 0
    assert draws.stats["diverging"].any()


def build_model_without_gradient(on_call=lambda: None):
    """Return a model with no gradient: a standard normal prior, and y = 2 observed with sd 0.5."""

    @pytensor.wrap_py(itypes=[pt.dscalar], otypes=[pt.dscalar])
    def compute_log_likelihood(mu):
        on_call()
        return np.asarray(-2 * (2 - mu) ** 2)

    with pm.Model() as model:
        pm.Potential("likelihood", compute_log_likelihood(pm.Normal("mu")))
    return model


def test_model_without_gradient_uses_slice_sampler():
    result = cc.check(build_model_without_gradient(), EXACT_MU, draws=1000, tune=100, seed=1)
    assert (result.verdict, result.attempts[-1].sampler) == ("pass", "slice")
    assert (
        "no gradient"
        in registry.prepare_sampler(build_model_without_gradient(), "pymc", ["mu"]).fallback_note
    )


def test_gradient_sampler_without_gradient_raises_input_error():
    with pytest.raises(cc.InputError, match="'advi' cannot run on this model"):
        cc.check(build_model_without_gradient(), EXACT_MU, sampler="advi")
    with build_model_without_gradient() as model:
        pm.Normal("y", model["mu"], observed=0.0)
    with pytest.raises(cc.InputError, match="NUTS requires the gradient"):
        cc.sbc(model)


def test_sigint_during_pymc_sampling_raises_keyboard_interrupt():
    call_count = 0

    def interrupt_once():
        nonlocal call_count
        call_count += 1
        if call_count == 200:
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    previous_handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            sample(build_model_without_gradient(interrupt_once), "metropolis", seed=1, draws=10**5)
    finally:
        signal.signal(signal.SIGINT, previous_handler)
    assert call_count < 10**5


@pytest.mark.slow
def test_incompatible_blackjax_raises_input_error(monkeypatch):
    blackjax = pytest.importorskip("blackjax")
    monkeypatch.delattr(blackjax, "progress_bar")  # BlackJAX 1.6 removed it
    with pytest.raises(cc.InputError, match=r"conjucheck\[blackjax\] installs a version"):
        cc.check(build_waiting_time_model(), RATE_POSTERIOR, sampler="blackjax", draws=200, tune=50)
