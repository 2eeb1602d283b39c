"""Map an integer to a model, a claim and the oracle's label."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial

import numpy as np
import pymc as pm

from model_generator import families
from model_generator.block import Block, MutationKind, RejectedDrawError
from model_generator.discrete_block import DiscreteBlock
from model_generator.joint_blocks import (
    DirichletBlock,
    NormalInverseGammaBlock,
    OrderedBlock,
    RegressionBlock,
)
from model_generator.oracle import MAX_CORRECT_DISTANCE, MIN_INCORRECT_DISTANCE
from model_generator.random_values import choose_item
from model_generator.scalar_factory import draw_scalar_block

MAX_ATTEMPT_COUNT = 200
_LINEAR_FAMILIES = [
    *[families.NORMAL, families.GAMMA, families.BETA] * 2,
    families.INVERSE_GAMMA,
    families.LOG_NORMAL,
    families.PARETO,
]


@dataclass(frozen=True)
class BlockKind:
    name: str
    weight: int
    draw_block: Callable
    families: tuple = ()  # one is passed to `draw_block` as `family`


def _define_scalar_kind(name, weight, family_choices=_LINEAR_FAMILIES, **options):
    return BlockKind(name, weight, partial(draw_scalar_block, **options), tuple(family_choices))


ORDERED_KIND = BlockKind("ordered", 3, OrderedBlock)
BLOCK_KINDS = (
    _define_scalar_kind("conjugate", 25, [*_LINEAR_FAMILIES, families.PARETO]),
    _define_scalar_kind("circular", 4, [families.VON_MISES]),
    _define_scalar_kind("truncated", 15, is_truncated=True),
    _define_scalar_kind("mixture prior", 16, is_mixture=True),
    _define_scalar_kind("truncated mixture prior", 4, is_mixture=True, is_truncated=True),
    _define_scalar_kind("sign symmetry", 5, [families.NORMAL], is_symmetric=True),
    _define_scalar_kind(
        "sign symmetry, mixture prior", 2, [families.NORMAL], is_symmetric=True, is_mixture=True
    ),
    BlockKind("finite discrete", 8, DiscreteBlock),
    BlockKind("Dirichlet", 5, DirichletBlock),
    BlockKind("multivariate normal", 6, RegressionBlock),
    BlockKind("normal-inverse-gamma", 7, NormalInverseGammaBlock),
    ORDERED_KIND,
)


@dataclass(frozen=True)
class Problem:
    """Independent blocks whose correct claims the oracle has confirmed."""

    kind: str
    blocks: tuple[Block, ...]
    distance: float

    @cached_property
    def model(self):
        # PyMC warns when a mixture's components have no common default transform.
        with warnings.catch_warnings(action="ignore"), pm.Model() as model:
            for block in self.blocks:
                block.add_variables()
        return model


@dataclass(frozen=True)
class Pair:
    """`model` and `claim` are built on first use, so labelling needs no PyMC or conjucheck."""

    index: int
    problem: Problem
    specifications: tuple
    distance: float  # in total variation, from the oracle
    mutation_kind: MutationKind | None = None
    mutation_description: str = ""

    @property
    def is_correct(self):
        return self.mutation_kind is None

    @property
    def model(self):
        return self.problem.model

    @cached_property
    def claim(self):
        pairs = zip(self.problem.blocks, self.specifications, strict=True)
        with np.errstate(all="ignore"):
            first, *other_claims = (
                block.build_claim(specification) for block, specification in pairs
            )
        for other in other_claims:
            first |= other
        return first

    @property
    def description(self):
        blocks = "; ".join(f"{x.name}: {', '.join(x.features)}" for x in self.problem.blocks)
        if self.is_correct:
            return f"{blocks} | correct claim"
        mutation = f"{self.mutation_kind} in {self.mutation_description}"
        return f"{blocks} | {mutation} (total variation {self.distance:.2g})"


def confirm_block(block):
    """Return the distance of the block's correct claim, if it is within the tolerance."""
    with np.errstate(all="ignore"):
        distance = block.measure_distance(block.correct_specification)
    if not distance <= MAX_CORRECT_DISTANCE:
        raise RejectedDrawError(f"The distance is {distance:.2g}; expected {MAX_CORRECT_DISTANCE}.")
    return distance


def _draw_confirmed_block(rng, kind, name, is_extreme):
    # The family is fixed before the attempts, so that a wrong formula raises and is not skipped.
    options = dict(family=choose_item(rng, kind.families)) if kind.families else {}
    for _ in range(MAX_ATTEMPT_COUNT):
        try:
            block = kind.draw_block(rng, name, is_extreme, **options)
            return block, confirm_block(block)
        except RejectedDrawError:
            continue
    raise RuntimeError(f"The oracle rejected {MAX_ATTEMPT_COUNT} {kind.name} blocks ({options}).")


@lru_cache(maxsize=1)
def _generate_problem(problem_index):
    rng = np.random.default_rng([0, problem_index])
    block_count = choose_item(rng, [1, 1, 1, 1, 1, 1, 2, 2, 3, 4])
    # A log density must be the whole claim, so an ordered block has no siblings.
    candidates = [kind for kind in BLOCK_KINDS if block_count == 1 or kind is not ORDERED_KIND]
    weights = np.array([kind.weight for kind in candidates])
    indices = rng.choice(len(candidates), block_count, p=weights / weights.sum())
    kinds = [candidates[index] for index in indices]
    blocks, distances = zip(
        *(
            _draw_confirmed_block(rng, kind, f"x{index}", bool(rng.random() < 0.4))
            for index, kind in enumerate(kinds)
        ),
        strict=True,
    )
    return Problem(kinds[0].name if block_count == 1 else "several blocks", blocks, max(distances))


def _draw_mutated_pair(index, problem):
    rng = np.random.default_rng([1, index])
    specifications = [block.correct_specification for block in problem.blocks]
    for attempt in range(MAX_ATTEMPT_COUNT):
        if attempt % 4 == 0:
            block_index = rng.integers(len(problem.blocks))
            block = problem.blocks[block_index]
            kinds = block.list_mutation_kinds()
            # A dropped component applies to few blocks and is the hardest to detect.
            kinds += [kind for kind in kinds if kind is MutationKind.DROPPED_COMPONENT] * 2
            kind = choose_item(rng, [*kinds, MutationKind.PARAMETER])
        try:
            specification, description = block.draw_mutation(kind, rng)
            distance = block.measure_distance(specification)
        except RejectedDrawError:
            continue
        if distance >= MIN_INCORRECT_DISTANCE:
            specifications[block_index] = specification
            description = f"{block.name}: {description}"
            return Pair(index, problem, tuple(specifications), distance, kind, description)
    raise RuntimeError(f"No mutation for index {index} has a distance of {MIN_INCORRECT_DISTANCE}.")


def generate_pair(index):
    """Return pair `index`: an even index has a correct claim, and the next one its mutation."""
    with np.errstate(all="ignore"):
        problem = _generate_problem(index // 2)
        if index % 2:
            return _draw_mutated_pair(index, problem)
    specifications = tuple(block.correct_specification for block in problem.blocks)
    return Pair(index, problem, specifications, problem.distance)
