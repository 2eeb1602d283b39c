import runpy
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

import conjucheck as cc

EXAMPLES = Path(__file__).parents[2] / "examples"


def load_example(name):
    return runpy.run_path(str(EXAMPLES / f"gibbs_{name}.py"))


def find_failed_checks(example, **overrides):
    """Return the names of the failed checks, and the result, after replacing conditionals."""
    result = cc.check_conditionals(example["model"], example["conditionals"] | overrides, seed=1)
    assert (result.verdict, result.blame) == ("fail", "derivation")
    return [check.name for check in result.checks if check.status != "pass"], result


@pytest.mark.parametrize("seed", [1, 2])
@pytest.mark.parametrize("name", ["regression", "hierarchy", "mixture"])
def test_example_conditionals_pass(name, seed):
    example = load_example(name)
    result = cc.check_conditionals(example["model"], example["conditionals"], seed=seed)
    assert result.verdict == "pass", result.message
    assert result.resolution.mean_sd < 1e-6


def test_missing_factor_of_one_half_is_reported_with_a_correction():
    example = load_example("regression")

    def create_tau_conditional(w):
        correct_conditional = example["derive_tau_conditional"](w)
        return stats.gamma(correct_conditional.args[0] + 3, **correct_conditional.kwds)

    names, result = find_failed_checks(example, tau=create_tau_conditional)
    assert names == ["conditional of tau"]
    assert result.corrections[0].implied.startswith("Gamma(shape 5.5, ")


def test_conditional_that_ignores_a_variable_fails():
    example = load_example("hierarchy")
    names, _ = find_failed_checks(
        example, mu=lambda theta: example["derive_mu_conditional"](theta, 1.0)
    )
    assert names == ["conditional of mu"]


def test_label_conditional_without_mixture_weights_fails():
    example = load_example("mixture")
    names, _ = find_failed_checks(
        example, labels=lambda means: example["derive_labels_conditional"](np.ones(3), means)
    )
    assert names == ["conditional of labels"]


def test_variable_without_a_conditional_is_skipped():
    example = load_example("regression")
    result = cc.check_conditionals(example["model"], {"w": example["derive_w_conditional"]}, seed=1)
    assert [check.status for check in result.checks] == ["pass", "skipped"]


def test_unknown_variable_name_raises_with_a_suggestion():
    example = load_example("regression")
    with pytest.raises(cc.InputError, match=r"'tao'.*Did you mean 'tau'"):
        cc.check_conditionals(example["model"], {"tao": example["derive_tau_conditional"]})
