"""The correction for a wrong update: the distribution that it draws, and the implied one."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from conjucheck.analytic.distributions import MultivariateNormal
from conjucheck.backends.density import Density, Points
from conjucheck.backends.points import concatenate_points
from conjucheck.errors import InputError
from conjucheck.result import Correction
from conjucheck.validation.claims.bound_distribution import BoundDistribution
from conjucheck.validation.corrections.diagnosis import compare_blocks
from conjucheck.validation.corrections.families.protocol import StatisticFamily
from conjucheck.validation.corrections.families.registry import Spaces, generate_families
from conjucheck.validation.corrections.families.scalar import ScalarFamily
from conjucheck.validation.corrections.identification import FamilySearch
from conjucheck.validation.identity.conditional_density import EntryDensity
from conjucheck.validation.kernels.findings import UnresolvedError, UpdateKind
from conjucheck.validation.kernels.joint_draws import draw_block, measure_draw
from conjucheck.validation.kernels.layout import replace_entries
from conjucheck.validation.kernels.sweep_analysis import Update
from conjucheck.validation.kernels.tape import Tape
from conjucheck.validation.kernels.variates import NORMAL

_POINT_COUNT, _MAX_RESIDUAL = 24, 1e-8
_MAX_FITTED_SIZE, _MAX_IDENTIFIED_SIZE = 10, 60
_REQUIRED_ACCEPTANCE = (
    "acceptance with probability min(1, p(proposal) q(current | proposal) / "
    "(p(current) q(proposal | current)))"
)


@dataclass(frozen=True)
class UpdateDiagnosis:
    correction: Correction
    detail: str  # a sentence with the measured error

    def format_paragraph(self) -> str:
        correction = self.correction
        location = f" at {correction.source_location}" if correction.source_location else ""
        implied = f", but the model implies {correction.implied}" if correction.implied else ""
        cause = f" Likely cause: {'; '.join(correction.slips)}." if correction.slips else ""
        return (
            f"The update of {correction.variable}{location} is {correction.claimed}{implied}."
            f"{cause} {self.detail}"
        )


def diagnose_update(
    name: str, update: Update, density: Density, rng: np.random.Generator
) -> UpdateDiagnosis:
    """Return the diagnosis of `update`, which is wrong and changes the variable `name`."""
    sweep, block, finding = update.sweep, update.block, update.finding
    layout, transition = sweep.layout, sweep.transition
    label, context = layout.format_entries(block.entries), sweep.get_context(block)
    detail = f"For {label} at the state {layout.format_state(context)}, {finding.detail}."
    location = transition.get_location(sweep.tape, block.variates[-1])
    site = sweep.tape.calls[block.variates[-1][0]].site
    if (step_location := transition.generator.step_locations[site]) != location:
        detail += f" The draw is reached from {step_location}."
    family_names = dict.fromkeys(sweep.tape.get_family(v).name for v in block.variates)
    claimed = f"a function of {' and '.join(family_names)} variates"
    correction = Correction(name, claimed, None, finding.causes, location)
    if block.gate is not None:
        gate_location = transition.generator.locations[block.gate[0][1]]
        claimed = f"a Metropolis-Hastings step whose acceptance test is at {gate_location}"
        correction = replace(correction, claimed=claimed, implied=_REQUIRED_ACCEPTANCE)
    elif finding.distributions is not None:
        claimed, implied = finding.distributions
        correction = replace(correction, claimed=claimed, implied=implied)
    elif not block.discrete_variates and finding.kind is not UpdateKind.COLLAPSED:
        drawn_block, implied_block = _DistributionFitter(update, density, rng).fit_distributions()
        comparison = (
            drawn_block and implied_block and compare_blocks(label, drawn_block, implied_block, rng)
        )
        if comparison:
            causes = finding.causes + comparison.correction.slips
            correction = replace(
                comparison.correction, variable=name, slips=causes, source_location=location
            )
        else:
            correction = replace(
                correction,
                claimed=str(drawn_block.distribution) if drawn_block else claimed,
                implied=str(implied_block.distribution) if implied_block else None,
            )
    return UpdateDiagnosis(correction, detail)


class _DistributionFitter:
    """Fits the registered families to the density of a draw, and to that of its target."""

    def __init__(self, update: Update, density: Density, rng: np.random.Generator) -> None:
        self._update, self._density, self._rng = update, density, rng
        self._sweep, self._block, layout = update.sweep, update.block, update.sweep.layout
        self._context = self._sweep.get_context(self._block)
        self._entries = entries = np.sort(self._block.entries)
        self._label = layout.format_entries(entries)
        shape: tuple[int, ...] = (len(entries),) if len(entries) > 1 else ()
        self._spaces: Spaces = {}
        for space, units in (
            ("simplex", layout.simplexes),
            ("symmetric", layout.symmetric_matrices),
        ):
            for unit in units:
                if np.array_equal(unit.ravel(), entries):
                    shape, self._spaces = unit.shape, {self._label: space}  # type: ignore[dict-item]
        self._shapes = {self._label: shape}

    def fit_distributions(self) -> tuple[BoundDistribution | None, BoundDistribution | None]:
        sweep, block = self._sweep, self._block
        try:
            scores = self._rng.normal(0, 1.3, (_POINT_COUNT, len(block.variates)))
            runs = [run for row in scores if (run := draw_block(sweep, block, row))]
            values = np.array([run.output[self._entries] for run in runs])
            return self._fit_draw(runs, values), self._fit_target(values)
        except UnresolvedError, InputError, np.linalg.LinAlgError:
            return None, None

    def _generate_fits(
        self, values: np.ndarray, log_densities: np.ndarray, bounds: np.ndarray | None = None
    ) -> Iterator[BoundDistribution]:
        """Yield the members whose log density equals `log_densities`, up to a constant."""
        is_finite = np.isfinite(log_densities)
        values, log_densities = values[is_finite], log_densities[is_finite]
        for family in generate_families(self._shapes, self._spaces):
            if not isinstance(family, StatisticFamily) or family.statistic_count + 4 > len(values):
                continue
            response = log_densities
            if isinstance(family, ScalarFamily):
                response = response - family.compute_log_base_measure(values).sum(axis=1)
                if bounds is not None and any(family.bound_names):
                    family = replace(family, bounds=(bounds[:1], bounds[1:]))
            design = np.column_stack([np.ones(len(values)), family.compute_statistics(values)])
            if not (np.isfinite(design).all() and np.isfinite(response).all()):
                continue
            norms = np.linalg.norm(design, axis=0)
            coefficients = np.linalg.lstsq(design / norms, response)[0] / norms
            if np.abs(design @ coefficients - response).max() < _MAX_RESIDUAL:
                with suppress(InputError, TypeError):  # a truncated family may lack its bounds
                    yield BoundDistribution(
                        self._shapes, family.create_distribution(coefficients[1:])
                    )

    def _fit_draw(self, runs: Sequence[Tape], values: np.ndarray) -> BoundDistribution | None:
        sweep, block, tape = self._sweep, self._block, self._sweep.tape
        reference = measure_draw(sweep, block, tape)
        is_gaussian = all(tape.get_family(variate) is NORMAL for variate in block.variates)
        jacobian, size = reference.jacobian, len(self._entries)
        if is_gaussian and jacobian and jacobian.is_affine and 1 < len(jacobian.matrix) == size:
            means, sds = np.array([tape.get_parameters(variate) for variate in block.variates]).T
            matrix = jacobian.matrix[np.argsort(block.entries)]
            offsets = means - [tape.get_value(variate) for variate in block.variates]
            mean, factor = tape.output[self._entries] + matrix @ offsets, matrix * sds
            return BoundDistribution(
                self._shapes, MultivariateNormal(mean=mean, cov=factor @ factor.T)
            )
        if len(block.variates) > _MAX_FITTED_SIZE:
            return None
        log_densities = np.array(
            [measure_draw(sweep, block, r, reference).log_density for r in runs]
        )
        point = {self._label: tape.output[self._entries].reshape(1, *self._shapes[self._label])}
        # The density of a draw is normalised, so a fit with another support is excluded.
        for fit in self._generate_fits(values, log_densities, self._find_bounds()):
            if abs(fit.logpdf(point)[0] - reference.log_density) < 1e-5:
                return fit
        return None

    def _find_bounds(self) -> np.ndarray | None:
        """Return the limits of a scalar draw, which are infinite where its values keep growing."""
        if not self._block.is_scalar:
            return None
        runs = [draw_block(self._sweep, self._block, np.array([s])) for s in (-8, -7, 7, 8)]
        values = np.sort([run.output[self._entries[0]] if run else np.nan for run in runs])
        is_bounded = np.abs(values[[0, 3]] - values[[1, 2]]) < 1e-6 * (values[2] - values[1])
        return np.where(is_bounded, values[[0, 3]].round(12), [-np.inf, np.inf])

    def _fit_target(self, values: np.ndarray) -> BoundDistribution | None:
        layout = self._sweep.layout
        points = {self._label: values.reshape(-1, *self._shapes[self._label])}
        if self._update.is_marginal:  # too expensive for the search, as each point is a replay
            states = replace_entries(self._context, self._entries, values)
            return next(self._generate_fits(values, self._update.target(states)[0]), None)
        if len(self._entries) > _MAX_IDENTIFIED_SIZE:
            return None
        entries = {
            name: np.flatnonzero(np.isin(layout.entries[name], self._entries))
            for name in layout.get_names(self._entries)
        }
        fixed_point = layout.create_points(self._context[None])
        target = EntryDensity(
            self._density, entries, fixed_point, self._label, self._shapes[self._label]
        )

        def generate_points(count: int) -> Points:
            return concatenate_points([points, target.generate_probe_points(count, self._rng)])

        search = FamilySearch(target, self._shapes, self._spaces, generate_points, self._rng)
        return next(iter(search.find_block().blocks), None)
