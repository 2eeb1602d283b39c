"""The steps of `check` that derive a predictive, name its rows and add its band."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from math import prod
from typing import Any

import numpy as np

from conjucheck.analytic.distributions import Univariate
from conjucheck.backends.model_data import ModelData
from conjucheck.backends.protocol import Model
from conjucheck.draws import format_names
from conjucheck.errors import InputError
from conjucheck.random_streams import Stream, create_generator
from conjucheck.result import Check, Correction, Interval, PredictiveBand, Result
from conjucheck.validation.claims.bound_distribution import BoundDistribution
from conjucheck.validation.claims.claim import Claim, EntryLabels
from conjucheck.validation.derivations.claim_set import ClaimSetOutcome
from conjucheck.validation.derivations.predictive import Predictive
from conjucheck.validation.entry_labels import add_label_axes
from conjucheck.validation.identify import find_confirmed_posterior
from conjucheck.validation.predictions.bands import build_predictive_band
from conjucheck.validation.predictions.closed_form import derive_predictive
from conjucheck.validation.predictions.groups import ModelGroups
from conjucheck.validation.predictions.inputs import FutureInputs, read_new_data


@dataclass(frozen=True, eq=False)
class Predictions:
    """The arguments of `check` that concern future observations. `labels` are the user's own."""

    model: Model
    new_data: Any
    labels: EntryLabels | None
    seed: int

    @cached_property
    def _rng(self) -> np.random.Generator:
        return create_generator(self.seed, Stream.PREDICTION)

    @cached_property
    def _data(self) -> ModelData:
        return self.model.read_data()

    @cached_property
    def _inputs(self) -> dict[str, FutureInputs]:
        new_data = read_new_data(self.new_data)
        return {name: FutureInputs(name, self._data, new_data) for name in self._data.observed}

    def identify_posterior(self) -> dict[Any, Any]:
        """Return the model's closed-form posterior, as `check` takes it."""
        self._select_inputs()  # reports an invalid `new_data` before the search
        self.model.density.require_finite_points(self._rng)
        if (posterior := find_confirmed_posterior(self.model, self._rng)) is None:
            raise InputError(
                "`new_data` requires a closed-form posterior, and none was found; identify(model) "
                "gives the reason. Pass `posterior`, or omit `new_data`."
            )
        return {
            tuple(block.shapes) if len(block.shapes) > 1 else next(iter(block.shapes)): (
                block.distribution
            )
            for block in posterior.claim.blocks
        }

    def add_predictives(self, result: Result, outcome: ClaimSetOutcome) -> Result:
        """Name the rows of `outcome.predictives`. Derive them first if none was claimed."""
        if self.new_data is not None and not outcome.predictives and result.verdict == "pass":
            for inputs in self._select_inputs():
                predictive = self._derive_predictive(inputs, outcome.posterior.claim)
                assert predictive.block is not None
                detail = f"The posterior and the likelihood give {predictive.block.distribution}."
                check = Check(f"derived predictive of {inputs.name}", "pass", detail)
                result = replace(result, checks=(*result.checks, check))
                outcome.predictives.append(predictive)
            if result.reference == "closed form":
                note = "No `posterior` was given, so conjucheck derived it from the model."
                result = replace(result, message=f"{note} {result.message}")
        names: dict[str, str] = {}
        for index, predictive in enumerate(outcome.predictives):
            labelled = replace(predictive, labels=self._get_labels(predictive))
            outcome.predictives[index] = labelled
            if result.corrections and predictive.has_scores:
                names.update(zip(predictive.reference.names, labelled.reference.names, strict=True))
        corrections = tuple(_rename_entries(item, names) for item in result.corrections)
        return replace(result, corrections=corrections)

    def _select_inputs(self) -> list[FutureInputs]:
        """Return the inputs of the observed variables that `new_data` affects, or else of all."""
        if not self._inputs:
            raise InputError("`new_data` was given, but the model has no observed variable.")
        all_inputs = list(self._inputs.values())
        new_data = all_inputs[0].new_data
        if new_data.observed:
            return all_inputs
        return [
            inputs
            for inputs in all_inputs
            if new_data.inputs.keys() & {*self._data.input_keys.get(inputs.name, ())}
        ] or all_inputs

    def _derive_predictive(self, inputs: FutureInputs, posterior: Claim | None) -> Predictive:
        name, shape = inputs.name, inputs.future_shape
        if posterior is None:
            raise InputError(
                "`new_data` requires `posterior` to be a distribution, not a log density."
            )
        if not prod(shape) or not all(np.isfinite(x).all() for x in inputs.new_rows.values()):
            raise InputError(
                f"`new_data` must have at least one row for {name!r}, and only finite values."
            )
        try:
            likelihood = self.model.build_predictive_likelihood(
                name, shape, list(posterior.shapes), self.new_data
            )
        except InputError as error:
            omitted_names = [key for key in inputs.omitted_names if key not in inputs.new_rows]
            # An unknown key or an invalid value has a more specific message.
            is_valid = isinstance(self.new_data, Mapping) and {*self.new_data} <= {*inputs.new_rows}
            if not (omitted_names and is_valid):
                raise
            raise InputError(
                f"`new_data` has no values for {format_names(omitted_names)}, on which the "
                f"likelihood of {name!r} depends. Pass new values for every predictor."
            ) from error
        if (distribution := derive_predictive(likelihood, posterior, self._rng)) is None:
            raise InputError(
                f"No closed form was found for the predictive of {name!r} given "
                f"{format_names([*posterior.shapes])}. Pass `predictive`, or omit `new_data`."
            )
        return Predictive(likelihood, BoundDistribution({name: shape}, distribution), None, None)

    def _get_labels(self, predictive: Predictive) -> EntryLabels | None:
        if predictive.name in (self.labels or {}):
            return self.labels
        inputs = self._inputs.get(predictive.name)
        shape = predictive.likelihood.shape
        return None if inputs is None else {predictive.name: inputs.format_labels(shape)}

    def add_report_data(self, result: Result, outcome: ClaimSetOutcome | None) -> Result:
        """Add the predictive band, and what `Result.to_arviz` needs besides the draws."""
        predictives = outcome.predictives if outcome else []
        if outcome and (claim := outcome.posterior.claim) and result.blame != "derivation":
            bands = (self._build_band(item, claim, result.intervals) for item in predictives)
            band = next(filter(None, bands), None)
            result = replace(result, exhibits=replace(result.exhibits, band=band))
        if result.draws is None:
            return result
        shapes = {predictive.name: predictive.likelihood.shape for predictive in predictives}
        futures = [(self._inputs[name], shapes[name]) for name in shapes if name in self._inputs]
        groups = ModelGroups(self.model, self._data, self.new_data, futures, self.seed)
        model_axes = self.model.axes
        axes = {name: model_axes[name] for name in result.draws.values if name in model_axes}
        draws = replace(result.draws, axes={**result.draws.axes, **axes}, build_groups=groups)
        return replace(result, draws=add_label_axes(draws, self.labels))

    def _build_band(
        self, predictive: Predictive, posterior: Claim, intervals: Iterable[Interval]
    ) -> PredictiveBand | None:
        """Return None unless there is one predictor, and a closed form at all of its values."""
        name, inputs = predictive.name, self._inputs.get(predictive.name)
        if inputs is None or (column := inputs.base_column) is None or not predictive.has_scores:
            return None
        observed, names = self._data.observed[name], predictive.reference.names
        if observed.shape[:1] != (observed.size,) or len(names) != len(column.new_values):
            return None

        def compute_predictive(x: np.ndarray) -> Univariate:
            likelihood = self.model.build_predictive_likelihood(
                name, x.shape + observed.shape[1:], [*posterior.shapes], inputs.evaluate_inputs(x)
            )
            if (distribution := derive_predictive(likelihood, posterior, self._rng)) is None:
                raise InputError(f"The predictive of {name!r} has no closed form.")
            return distribution

        coordinates = dict(zip(names, column.new_values.tolist(), strict=True))
        try:
            band = build_predictive_band(
                compute_predictive,
                column.observed_values,
                observed.ravel(),
                coordinates,
                axis_labels=(column.name, name),
                include_inputs=True,
            )
        except InputError, IndexError, TypeError:  # an index or a count has no values in between
            return None
        return band if _matches_intervals(band, intervals) else None


def _rename_entries(correction: Correction, names: Mapping[str, str]) -> Correction:
    """Replace each entry name in `correction` that is a key of `names`."""
    pairs = (replace(pair, name=names.get(pair.name, pair.name)) for pair in correction.marginals)
    if correlation := correction.correlation:
        first, second = (names.get(name, name) for name in correlation.names)
        correlation = replace(correlation, names=(first, second))
    return replace(correction, marginals=tuple(pairs), correlation=correlation)


def _matches_intervals(band: PredictiveBand, intervals: Iterable[Interval]) -> bool:
    """A term such as `x - x.mean()` changes with the grid, which makes the band incorrect."""
    limits = {level: np.array([lower, upper]) for level, lower, upper in band.limits}
    columns = {x: index for index, x in enumerate(band.x)}
    for interval in intervals:
        if interval.kind == "predictive" and (x := band.inputs.get(interval.name)) is not None:
            actual = limits[interval.level][:, columns[x]]
            if not np.allclose(actual, interval.exact, 1e-9, 1e-3 * np.ptp(interval.exact)):
                return False
    return True
