"""Validation of the `labels` option of `check` and `compare`."""

from functools import partial

import numpy as np
import pymc as pm
import pytest

import conjucheck as cc

POSTERIOR = {"w": cc.Normal(mean=[0.5, 1.0], sd=0.5**0.5)}


@pytest.fixture(params=["check", "compare"])
def run_check(request):
    if request.param == "compare":
        draws = np.random.default_rng(1).normal([0.5, 1.0], 0.5**0.5, size=(4, 500, 2))
        return partial(cc.compare, {"w": draws}, POSTERIOR)
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("w", 0, 1, shape=2), 1, observed=[1.0, 2.0])
    return partial(cc.check, model, POSTERIOR, sampler=None, seed=1)


def test_labels_replace_entry_names(run_check):
    result = run_check(labels={"w": ["intercept", "slope"]})
    assert [parameter.name for parameter in result.parameters] == ["intercept", "slope"]


def test_unknown_variable_raises_input_error(run_check):
    with pytest.raises(cc.InputError, match=r"`labels` has the key 'beta'.*variables \('w'"):
        run_check(labels={"beta": ["intercept", "slope"]})


def test_non_mapping_raises_input_error(run_check):
    with pytest.raises(cc.InputError, match=r"`labels` must be a dict.*list"):
        run_check(labels=["intercept", "slope"])
