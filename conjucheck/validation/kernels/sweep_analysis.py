"""The exact verdict on each update of one recorded sweep.

A test that passes is a proof for its blocks, so alternatives are tried freely. A failure is
reported only after every valid reading of the update is excluded.
"""

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from conjucheck.validation.kernels.balance import check_balance
from conjucheck.validation.kernels.balance_probes import (
    is_imbalance_independent,
    require_balanced_tails,
)
from conjucheck.validation.kernels.blocks import Block, Sweep, merge_blocks
from conjucheck.validation.kernels.dependence import DependenceProbe, find_linked_blocks
from conjucheck.validation.kernels.discrete_draws import check_discrete_draw, check_discrete_move
from conjucheck.validation.kernels.findings import Finding, Status, UnresolvedError, UpdateKind
from conjucheck.validation.kernels.joint_draws import check_joint_draw, create_marginal_target
from conjucheck.validation.kernels.layout import Target, replace_entries
from conjucheck.validation.kernels.scalar_draws import check_scalar_draw, screen_scalar_draws

# Rounding is considered as a cause only for smaller deviations.
_MAX_ROUNDING_DEVIATION = 100
_NOISE_MARGIN = 10
_NO_DRAW_CLAUSE = "no recorded draw determines it"


@dataclass(frozen=True)
class AnalysisOptions:
    target: Target
    other_state: np.ndarray  # a different valid value for each entry
    pair_count: int
    skipped_entries: np.ndarray  # a mask of the entries that need no test
    has_single_precision_data: bool = False


@dataclass(frozen=True)
class Update:
    """A block and its finding. `target` is the density that it had to follow."""

    sweep: Sweep
    block: Block
    finding: Finding
    target: Target
    is_marginal: bool = False


@dataclass
class _Marginal:
    """A density without the blocks from `start` on. Blocks from `verified_start` follow it."""

    target: Target
    start: int
    verified_start: int


def _run_test(test: Callable[[], Finding]) -> Finding:
    try:
        return test()
    except UnresolvedError as error:
        return Finding(Status.UNRESOLVED, str(error))


class SweepAnalysis:
    """Tests the blocks from last to first, since a marginal relies on the draws after it."""

    def __init__(self, sweep: Sweep, options: AnalysisOptions, rng: np.random.Generator) -> None:
        self._sweep, self._options, self._rng = sweep, options, rng
        self._blocks, self._target = sweep.blocks, options.target
        self._names = [tuple(sweep.layout.get_names(block.entries)) for block in sweep.blocks]
        self._findings: dict[int, Finding] = {}
        self._clusters: dict[int, range] = {}
        self._marginal: _Marginal | None = None
        self._marginal_targets: dict[int, Target] = {}
        self._stale_indices: list[int] = []
        self._tail_tested_names: set[tuple[str, ...]] = set()

    def check_updates(self) -> list[Update]:
        is_skipped = self._options.skipped_entries
        pending = [i for i, b in enumerate(self._blocks) if not is_skipped[b.entries].all()]
        for cluster in self._find_clusters(set(pending)):
            self._clusters |= dict.fromkeys(cluster, cluster)
            if not self._verify_span(cluster, UpdateKind.CONDITIONAL):
                block = merge_blocks([self._blocks[index] for index in cluster])
                finding = _run_test(partial(self._test_block, block, self._target, is_move=True))
                if finding.status is Status.VERIFIED:
                    self._findings |= dict.fromkeys(cluster, finding)
        scalar_indices = {
            block: index
            for index in pending
            if (block := self._blocks[index]).is_scalar
            and block.smooth_variates
            and block.gate is None
            and index not in self._findings
        }
        screened = screen_scalar_draws(self._sweep, [*scalar_indices], self._target, self._rng)
        self._findings |= {scalar_indices[block]: finding for block, finding in screened.items()}
        decided_names = set()
        for index in reversed(pending):
            if index not in self._findings and self._names[index] not in decided_names:
                finding = self._findings[index] = _run_test(partial(self._check_block, index))
                is_decided = finding.status in (Status.WRONG, Status.UNRESOLVED)
                if is_decided and self._blocks[index].variates:
                    decided_names.add(self._names[index])
        self._withdraw_stale_findings()
        return [self._create_update(index) for index in sorted(self._findings)]

    def _create_update(self, index: int) -> Update:
        finding, block = self._findings[index], self._blocks[index]
        target = self._marginal_targets.get(index)
        is_draw = finding.kind is UpdateKind.CONDITIONAL
        if finding.status is Status.WRONG and is_draw and index in self._clusters:
            block, target = merge_blocks([self._blocks[i] for i in self._clusters[index]]), None
        return Update(self._sweep, block, finding, target or self._target, target is not None)

    def _find_clusters(self, indices: Collection[int]) -> Iterator[range]:
        """Yield the runs of blocks that mix the variates of one call, as a Cholesky draw does."""
        start, is_influenced = 0, np.zeros(self._sweep.layout.size, dtype=bool)
        positions = [
            {position for position, _ in block.smooth_variates} if block.gate is None else set()
            for block in self._blocks
        ]
        for index, block in enumerate([*self._blocks, None]):
            if (
                block is None
                or not positions[index] & positions[start]
                or self._names[index] != self._names[start]
                or not is_influenced[block.entries].any()
            ):
                if index - start > 1 and start in indices:
                    yield range(start, index)
                start, is_influenced[:] = index, False
            for variate in block.smooth_variates if block else ():
                is_influenced[self._sweep.influences[variate]] = True

    def _test_span(self, span: range) -> Finding:
        blocks = [self._blocks[index] for index in span]
        if not any(block.variates for block in blocks):
            return Finding(Status.UNRESOLVED)
        return _run_test(
            lambda: check_joint_draw(self._sweep, merge_blocks(blocks), self._target, self._rng)
        )

    def _verify_span(self, span: range, kind: UpdateKind | None = None) -> bool:
        """Test consecutive blocks as one draw, and record a success for each of them."""
        finding = self._test_span(span)
        if finding.status is not Status.VERIFIED:
            return False
        for index in span:
            is_marginal = self._names[index] != self._names[span[-1]]
            default_kind = UpdateKind.COLLAPSED if is_marginal else UpdateKind.CONDITIONAL
            # A block without variates was not varied, so it keeps its own test.
            if self._blocks[index].variates:
                self._findings[index] = replace(finding, kind=kind or default_kind)
        return True

    def _extend_span(self, span: range) -> None:
        """Verify as many earlier blocks of the same variable as form one draw with `span`."""
        lower, upper = span.start, span.start
        while (
            lower
            and lower - 1 not in self._findings
            and self._names[lower - 1] == self._names[upper]
        ):
            lower -= 1
        if lower == upper or self._verify_span(range(lower, span.stop)):
            return
        if self._verify_span(range(upper := upper - 1, span.stop)):
            while upper - lower > 1:
                middle = (lower + upper) // 2
                is_verified = self._verify_span(range(middle, span.stop))
                lower, upper = (lower, middle) if is_verified else (middle, upper)

    def _test_block(self, block: Block, target: Target, is_move: bool = False) -> Finding:
        sweep, rng = self._sweep, self._rng
        if not block.is_regular:
            raise UnresolvedError("its variates do not correspond to its entries")
        if block.gate is not None or (is_move and block.smooth_variates):
            return check_balance(sweep, block, target, rng, self._options.pair_count)
        if len(block.entries) == 1 and not block.smooth_variates:
            return (check_discrete_move if is_move else check_discrete_draw)(sweep, block, target)
        if is_move:
            raise UnresolvedError("it depends on its current value")
        return (check_scalar_draw if block.is_scalar else check_joint_draw)(
            sweep, block, target, rng
        )

    def _check_block(self, index: int) -> Finding:
        sweep, block = self._sweep, self._blocks[index]
        finding = self._test_block(block, self._target)
        if finding.status is Status.WRONG and not self._has_valid_context(block):
            return Finding(Status.IMPRECISE)  # an earlier update has left the support
        if finding.status is Status.WRONG and sweep.orphan_entries.size:
            sweep.are_orphans_first = not sweep.are_orphans_first
            finding = self._test_block(block, self._target)
        is_balanced = finding.status is Status.VERIFIED and block.gate is not None
        if is_balanced and self._names[index] not in self._tail_tested_names:
            self._tail_tested_names.add(self._names[index])
            require_balanced_tails(sweep, block, self._target, self._rng)
        if finding.status is not Status.WRONG:
            return finding
        if not block.variates:
            is_unchanged = block.is_unchanged(sweep.tape)
            return Finding(Status.IMPRECISE if is_unchanged else Status.UNRESOLVED, _NO_DRAW_CLAUSE)
        if self._marginal and (result := self._test_marginal(index, self._marginal, False)):
            if result.status is Status.VERIFIED:
                return result
        elif self._is_verified(index + 1) and self._verify_span(span := range(index, index + 2)):
            self._extend_span(span)
            return self._findings[index]
        return self._exclude_valid_readings(index, finding)

    def _has_valid_context(self, block: Block) -> bool:
        return bool(np.isfinite(self._target(self._sweep.get_context(block)[None])[0][0]))

    def _is_verified(self, index: int) -> bool:
        return index in self._findings and self._findings[index].status is Status.VERIFIED

    def _create_probe(self, block: Block, finding: Finding) -> DependenceProbe:
        tape = finding.witness or self._sweep.tape
        return DependenceProbe(self._sweep, block, tape, self._options.other_state)

    def _exclude_valid_readings(self, index: int, finding: Finding) -> Finding:
        block = self._blocks[index]
        probe = self._create_probe(block, finding)
        is_move = block.gate is None and probe.depends_on_start(block.entries)
        if is_move:
            finding = self._test_block(block, self._target, is_move)
            if finding.status is not Status.WRONG:
                return finding
            probe = self._create_probe(block, finding)
        probe.require_visible_inputs(self._rng)
        has_known_cause = bool(finding.causes)
        if collapsed_span := self._find_collapsed_span(index, probe):
            result = self._test_collapsed(index, collapsed_span, is_move)
            if result is not None and result.status is not Status.WRONG:
                return result
            if result is not None and result.deviation < finding.deviation:
                finding, target = result, self._marginal.target if self._marginal else self._target
                self._marginal_targets[index] = target
            else:
                ignored_names = {name for i in collapsed_span for name in self._names[i]}
                if ignored_names := ignored_names - set(self._names[index]):
                    cause = f"it does not depend on {', '.join(sorted(ignored_names))}"
                    finding = replace(finding, causes=(*finding.causes, cause))
        if finding.deviation < _MAX_ROUNDING_DEVIATION and self._is_rounding(probe, block, finding):
            raise UnresolvedError("its rounding error is as large as its deviation from the model")
        if (is_move and not block.smooth_variates) or (block.gate and not has_known_cause):
            self._require_no_later_repair(index, probe)
        stale_names = self._find_stale_names(block, probe)
        if is_move:
            self._require_no_coupled_move(index, bool(stale_names))
            if not finding.causes:
                cause = "it depends on the current value, but has no acceptance test"
                finding = replace(finding, causes=(cause,))
        if stale_names:
            self._stale_indices.append(index)
            cause = f"it uses a stale value of {', '.join(stale_names)}, from before its update"
            finding = replace(finding, causes=(cause, *finding.causes))
        return finding

    def _is_rounding(self, probe: DependenceProbe, block: Block, finding: Finding) -> bool:
        values = self._sweep.tape.output[block.get_coordinates(self._sweep.layout)]
        is_single = values.size > 0 and np.array_equal(values, values.astype(np.float32))
        if (is_single or self._options.has_single_precision_data) and finding.deviation < 1e-3:
            return True
        return finding.deviation < _NOISE_MARGIN * probe.estimate_rounding_error(self._target)

    def _require_no_coupled_move(self, index: int, is_stale: bool) -> None:
        """Raise if a move without an acceptance test may be valid although it is not reversible.

        A draw in another parameterisation moves other entries implicitly, and a multivariate
        move can be a composition of reversible ones.
        """
        block = self._blocks[index]
        has_later_draw = any(other.smooth_variates for other in self._blocks[index + 1 :])
        if block.smooth_variates and (has_later_draw or is_stale or not block.is_scalar):
            raise UnresolvedError("it depends on its current value, and is not reversible")

    def _require_no_later_repair(self, index: int, probe: DependenceProbe) -> None:
        """Raise if the move may also change entries whose values a later update overwrites.

        A non-centred move does, and is valid although it is unbalanced with those entries fixed.
        """
        sweep, block, layout = self._sweep, self._blocks[index], self._sweep.layout
        is_later = np.isin(np.arange(layout.size), sweep.orphan_entries)
        for other in range(index + 1, len(self._blocks)):
            # After an acceptance, a verified move shows that its entries had their old values.
            is_later[self._blocks[other].entries] = block.is_unchanged(sweep.tape) or not (
                self._is_verified(other) and self._findings[other].kind is UpdateKind.REVERSIBLE
            )
        if block.gate is None:
            is_later &= ~layout.is_discrete
        for name in layout.get_names(is_later):
            entries = np.flatnonzero(is_later & layout.get_mask(name))
            # One change of the entries can leave the imbalance the same by chance.
            values = np.array([self._options.other_state, sweep.tape.output])[:, entries]
            if probe.depends_on_start(entries) and not all(
                is_imbalance_independent(sweep, block, self._target, start, self._rng)
                for start in replace_entries(sweep.tape.start, entries, values)
            ):
                raise UnresolvedError(
                    f"it is not balanced with {name} fixed, but the later update of {name} "
                    "may repair that"
                )

    def _find_stale_names(self, block: Block, probe: DependenceProbe) -> list[str]:
        layout, earlier_entries = self._sweep.layout, self._sweep.get_earlier_entries(block)
        stale_names = []
        for name in layout.get_names(earlier_entries):
            try:
                if probe.depends_on_start(np.intersect1d(earlier_entries, layout.entries[name])):
                    stale_names.append(name)
            except UnresolvedError:
                continue
        return stale_names

    def _withdraw_stale_findings(self) -> None:
        """An old value can be a legitimate input after an update that was not understood."""
        for index in self._stale_indices:
            if self._sweep.orphan_entries.size or any(
                other < index and finding.status is Status.UNRESOLVED
                for other, finding in self._findings.items()
            ):
                detail = "it reads an old value of a variable whose update could not be replayed"
                self._findings[index] = Finding(Status.UNRESOLVED, detail)

    def _find_collapsed_span(self, index: int, probe: DependenceProbe) -> range:
        """Return the later blocks that the draw at `index` could have integrated out."""
        block, ignored_blocks = self._blocks[index], probe.find_ignored_blocks()
        state, other_state = self._sweep.get_context(block), self._options.other_state
        linked_blocks = find_linked_blocks(block, ignored_blocks, state, other_state, self._target)
        indices = {other: position for position, other in enumerate(self._blocks)}
        names = {self._names[indices[other]] for other in linked_blocks}
        if not linked_blocks:
            return range(0)
        start, stop = (
            min(map(indices.__getitem__, linked_blocks)),
            1 + max(map(indices.__getitem__, linked_blocks)),
        )
        # Other entries of the same variables are probably collapsed for the neighbouring blocks.
        if start > index + 1 or self._names[index] not in names:
            members = {indices[b] for b in ignored_blocks if self._names[indices[b]] in names}
            while start - 1 in members:
                start -= 1
            while stop in members:
                stop += 1
        return range(start, stop)

    def _test_collapsed(self, index: int, span: range, is_move: bool) -> Finding | None:
        """Test a block as a draw with `span` integrated out. Return None if that is impossible."""
        blocks = [self._blocks[other] for other in span]
        if any(
            self._findings.get(i, Finding(Status.UNRESOLVED)).status is not Status.VERIFIED
            for i in span
        ):
            raise UnresolvedError("it may be a marginal, of draws that were not verified")
        if any(
            self._findings[i].kind in (UpdateKind.REVERSIBLE, UpdateKind.INVARIANT) for i in span
        ):
            return None
        is_adjacent = span.start == index + 1 and not is_move and not self._blocks[index].gate
        if is_adjacent and self._verify_span(joint_span := range(index, span.stop)):
            self._extend_span(joint_span)
            return self._findings[index]
        if len(span) > 1 and (finding := self._test_span(span)).status is not Status.VERIFIED:
            if finding.status is not Status.WRONG:
                raise UnresolvedError("it may be a marginal, of draws that were not verified")
            return None
        target = create_marginal_target(self._sweep, blocks, self._target)
        self._marginal = _Marginal(target, span.start, span.start)
        return self._test_marginal(index, self._marginal, is_move)

    def _test_marginal(self, index: int, marginal: _Marginal, is_move: bool) -> Finding | None:
        """Test a block against `marginal`, which every update until the redraw must also follow."""
        finding = self._test_block(self._blocks[index], marginal.target, is_move)
        if finding.status is not Status.VERIFIED:
            return finding
        for other in reversed(range(index + 1, marginal.verified_start)):
            previous, block = self._findings.get(other), self._blocks[other]
            if previous is None or previous.status is not Status.VERIFIED:
                return Finding(Status.UNRESOLVED, "it is a marginal, before an unverified update")
            if not block.variates:
                continue
            is_other_move = previous.kind in (UpdateKind.REVERSIBLE, UpdateKind.INVARIANT)
            result = self._test_block(block, marginal.target, is_other_move)
            is_plain = previous.kind is not UpdateKind.COLLAPSED and other not in self._clusters
            if result.status is Status.WRONG and is_plain:
                detail = (
                    f"it integrates out {', '.join(self._names[marginal.start])}, whose old value "
                    f"the update of {', '.join(self._names[other])} then uses"
                )
                return Finding(Status.WRONG, detail, 0.5, kind=UpdateKind.COLLAPSED)
            if result.status is not Status.VERIFIED:
                return Finding(Status.UNRESOLVED, "it is a marginal, before an unverified update")
        marginal.verified_start = index
        return replace(finding, kind=UpdateKind.COLLAPSED) if not is_move else finding
