"""Verdicts on generated models, and the oracle that labels them."""

from dataclasses import replace

import numpy as np
import pytest
from model_generator import families
from model_generator.block import MutationKind, RejectedDrawError
from model_generator.joint_blocks import (
    DirichletBlock,
    NormalInverseGammaBlock,
    OrderedBlock,
    RegressionBlock,
)
from model_generator.likelihoods import LIKELIHOODS, NORMAL_MEAN
from model_generator.oracle import MIN_INCORRECT_DISTANCE
from model_generator.outcomes import Outcome, classify_result, evaluate_pair
from model_generator.pairs import confirm_block, generate_pair
from model_generator.scalar_block import ScalarBlock
from model_generator.scalar_claims import Component
from scipy import special, stats


def build_scalar_block(likelihood, prior, observations):
    observations = np.array(observations, float)
    return ScalarBlock("x", likelihood, prior, 1.0, observations, np.ones(len(observations), int))


@pytest.mark.parametrize("start", range(0, 80, 10))
def test_verdicts_agree_with_the_oracle(start):
    evaluations = [evaluate_pair(generate_pair(index)) for index in range(start, start + 10)]
    defects = [str(evaluation) for evaluation in evaluations if evaluation.outcome.is_defect]
    assert not defects, "\n".join(["See `python -m benchmarks.verdicts --show INDEX`.", *defects])
    # An implementation that is always inconclusive has no defect either.
    assert sum(evaluation.outcome is Outcome.CORRECT for evaluation in evaluations) > 5


def test_pair_depends_only_on_its_index():
    forward = [generate_pair(index) for index in range(12)]
    backward = [generate_pair(index) for index in reversed(range(12))]
    for first, second in zip(forward, reversed(backward), strict=True):
        assert (first.description, first.distance) == (second.description, second.distance)


def test_every_mutation_kind_is_generated_with_a_material_distance():
    pairs = [generate_pair(index) for index in range(1, 160, 2)]
    assert {pair.mutation_kind for pair in pairs} == set(MutationKind)
    assert min(pair.distance for pair in pairs) >= MIN_INCORRECT_DISTANCE


@pytest.mark.parametrize("likelihood", LIKELIHOODS, ids=str)
def test_oracle_rejects_a_planted_error_in_a_conjugate_update(likelihood):
    def update_with_error(*arguments):
        first, second = likelihood.update_parameters(*arguments)
        return first * (1 + 1e-5), second

    prior = [Component(likelihood.family, (1.5, 2.0))]
    confirm_block(build_scalar_block(likelihood, prior, [1, 1]))
    incorrect_likelihood = replace(likelihood, update_parameters=update_with_error)
    with pytest.raises(RejectedDrawError, match="distance"):
        confirm_block(build_scalar_block(incorrect_likelihood, prior, [1, 1]))


@pytest.mark.parametrize(
    ("block_class", "parameter"),
    [
        (DirichletBlock, "alpha"),
        (RegressionBlock, "cov"),
        (NormalInverseGammaBlock, "scale"),
        (OrderedBlock, "sd"),
    ],
)
def test_oracle_rejects_a_planted_error_in_a_joint_posterior(block_class, parameter):
    block = block_class(np.random.default_rng(0), "x", is_extreme=False)
    confirm_block(block)
    block.correct_specification[parameter] *= 1 + 1e-5
    with pytest.raises(RejectedDrawError, match="ratio varies"):
        confirm_block(block)


def test_oracle_finds_a_narrow_mode_that_the_correct_claim_omits():
    prior = [
        Component(families.NORMAL, (0.0, 1.0), 0.999),
        Component(families.NORMAL, (700.0, 1e-4), 0.001),
    ]
    block = build_scalar_block(NORMAL_MEAN, prior, [])
    block.correct_specification = prior[:1]
    with pytest.raises(RejectedDrawError, match=r"distance is 0\.001;"):
        confirm_block(block)


@pytest.mark.parametrize("shift", [1e-4, 0.1, 3])
def test_oracle_distance_matches_the_formula_for_shifted_normals(shift):
    block = build_scalar_block(NORMAL_MEAN, [Component(families.NORMAL, (1e4, 1e-2))], [])
    with np.errstate(all="ignore"):
        distance = block.measure_distance([Component(families.NORMAL, (1e4 + shift / 100, 1e-2))])
    assert distance == pytest.approx(special.erf(shift / np.sqrt(8)), rel=0.02)


def test_oracle_counts_mass_below_the_smallest_float():
    likelihood = next(item for item in LIKELIHOODS if item.family is families.GAMMA)
    prior = Component(families.GAMMA, (1e-3, 1.0))
    block = build_scalar_block(likelihood, [prior], [])
    with np.errstate(all="ignore"):
        distance = block.measure_distance([replace(prior, upper=1.0)])
    assert distance == pytest.approx(stats.gamma.sf(1.0, 1e-3), rel=0.02)


@pytest.mark.parametrize(
    ("is_correct", "verdict", "blame", "expected"),
    [
        (True, "pass", None, Outcome.CORRECT),
        (True, "fail", "derivation", Outcome.FALSE_FAILURE),
        (True, "inconclusive", None, Outcome.INCONCLUSIVE),
        (False, "pass", None, Outcome.FALSE_PASS),
        (False, "fail", "derivation", Outcome.CORRECT),
        (False, "fail", "sampler", Outcome.WRONG_BLAME),
    ],
)
def test_classify_result(is_correct, verdict, blame, expected):
    assert classify_result(is_correct, verdict, blame) is expected
