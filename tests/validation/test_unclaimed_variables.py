"""Variables that the claim does not cover are verified, reported or rejected."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import stats

import conjucheck as cc

SCALE = {"scale": stats.invgamma(6, scale=5)}


@pytest.fixture(scope="module")
def model():
    with pm.Model() as model:
        rate = pm.Gamma("rate", 2, 1)
        pm.Deterministic("scale", 1 / rate)
        pm.Exponential("wait", rate, observed=np.ones(4))
    return model


def sample_rate():
    return np.random.default_rng(0).gamma(6, 1 / 5, (4, 1000))


def test_a_pass_names_the_unclaimed_variables():
    rate = sample_rate()
    draws = {"rate": rate, "rate_log__": np.log(rate), "w[0]": rate, "w[1]": rate}
    result = cc.compare(draws | {"diverging": rate < 0}, {"rate": stats.gamma(6, scale=1 / 5)})
    assert result.verdict == "pass"
    assert "Not tested, because the exact answer lacks them: 'w'." in str(result)


@pytest.mark.parametrize("decimals", [1, 15])
def test_free_variables_that_match_a_claimed_deterministic_pass(model, decimals):
    rate = sample_rate()
    result = cc.check(model, SCALE, draws_from={"rate": rate.round(decimals), "scale": 1 / rate})
    assert (result.verdict, result.advice) == ("pass", ())


@pytest.mark.parametrize("factors", [1.02, [[1], [1], [1], [2]]])
def test_free_variables_that_contradict_a_claimed_deterministic_are_rejected(model, factors):
    rate = sample_rate()
    with pytest.raises(cc.InputError, match="'scale' contradict those of 'rate'"):
        cc.check(model, SCALE, draws_from={"rate": rate * factors, "scale": 1 / rate})


def test_a_second_sheet_of_draws_is_rejected(tmp_path):
    def save_workbook(second_column):
        with pd.ExcelWriter(tmp_path / "draws.xlsx") as writer:
            for index, column in enumerate(["scale", second_column]):
                frame = pd.DataFrame({column: 1 / sample_rate()[index]})
                frame.to_excel(writer, sheet_name=f"chain {index}", index=False)
        return tmp_path / "draws.xlsx"

    assert cc.compare(save_workbook("notes"), SCALE).verdict == "pass"
    with pytest.raises(cc.InputError, match=r"sheets \['chain 0', 'chain 1'\]"):
        cc.compare(save_workbook("scale"), SCALE)
