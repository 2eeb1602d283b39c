"""The stored summary of a trusted run, and its file."""

import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from math import prod
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import webencodings

from conjucheck.atomic_write import write_atomically
from conjucheck.backends.conversion import convert_model, find_backend
from conjucheck.draws import Axis, Draws, format_entry_names, format_names
from conjucheck.errors import InputError
from conjucheck.limits import MIN_CHAIN_LENGTH, MIN_DRAW_COUNT
from conjucheck.parallel import map_chunks
from conjucheck.random_streams import Stream, create_generator
from conjucheck.readers.draws.layouts import ParsedDraws, VariableSelection, split_entry_name
from conjucheck.readers.draws.sampler_objects import is_transformed_name
from conjucheck.readers.draws.sampler_statistics import STATISTICS
from conjucheck.readers.draws.sources import parse_draws
from conjucheck.samplers.protocol import Sampler
from conjucheck.validation import result_builder
from conjucheck.validation.comparison.diagnostics import compute_diagnostics
from conjucheck.validation.comparison.evaluation import transpose_to_table
from conjucheck.validation.comparison.mean_estimation import estimate_means, estimate_moments
from conjucheck.validation.comparison.quantile_marginals import (
    KNOT_SCORES,
    QuantileMarginals,
    compute_knots,
)
from conjucheck.validation.comparison.score_statistics import ScoreStatistic
from conjucheck.validation.comparison.sequential_test import DEFAULT_MAX_VALUE_COUNT
from conjucheck.validation.draw_sources.user_samplers import check_sampler_signature, create_sampler
from conjucheck.validation.options import DEFAULT_DRAWS, resolve_seed
from conjucheck.validation.references.checked_run import run_checked_sampler
from conjucheck.validation.references.statistics import (
    ScoreRegression,
    StatisticSummary,
    bound_unlinked_pairs,
    count_statistics,
    fit_regressions,
    summarise_statistics,
)

_FILE_VERSION = 1
# A reference's error enters every later comparison, which justifies a longer run.
_RECORDED_DRAW_COUNT = 10 * DEFAULT_DRAWS
_PILOT_DRAW_COUNT = 2000
_CONSTANT_TOLERANCE = 1e-12
_INDEX_NAMES = ("chain", "draw", "iter", "iteration")


@dataclass(frozen=True)
class EntrySummary:
    """A scalar that varies in the trusted run. The field names are keys of the file."""

    name: str
    mean: float
    mean_error: float
    sd: float
    sd_error: float
    knots: list[float]


class _ReferenceHeader(msgspec.Struct):
    conjucheck_reference: int


@dataclass(frozen=True, repr=False)
class Reference:
    """A summary of a trusted run: quantiles, dependence, and their Monte Carlo errors.

    Create one with `Reference.record` or `Reference.load`. `compare` and `assert_matches` take it,
    or the path of its file, in place of a closed form. The file is a few kilobytes of JSON.

    Attributes
    ----------
    chains, draws : int
        The number of chains of the trusted run, and the number of draws in each.
    shapes : dict of str to tuple of int
        The shape of each recorded variable.

    Examples
    --------
    >>> import conjucheck as cc
    >>> import numpy as np
    >>> rng = np.random.default_rng(0)
    >>> reference = cc.Reference.record({"x": rng.normal(size=(4, 2000))})
    >>> cc.compare({"x": rng.normal(size=(4, 1000))}, reference).verdict
    'pass'
    >>> cc.compare({"x": rng.normal(0.3, size=(4, 1000))}, reference).verdict
    'fail'
    """

    # The field names are the keys of the file.
    conjucheck_reference: int  # the version of the file
    chains: int
    draws: int  # in each chain
    recorded_with: dict[str, str]
    shapes: dict[str, tuple[int, ...]]
    constants: dict[str, float]  # such as the zeros of a Cholesky factor
    entries: list[EntrySummary]
    links: list[ScoreRegression]
    statistics: dict[ScoreStatistic, StatisticSummary]
    axes: dict[str, tuple[Axis, ...]] = field(default_factory=dict)  # of labelled variables
    # Whether `variables=` was omitted. None in a file that does not state it.
    has_all_variables: bool | None = None
    # For each entry, its largest residual correlation with an earlier one that is not a predictor.
    unlinked_bounds: list[float] = field(default_factory=list)

    @classmethod
    def record(
        cls, draws: Any, *, variables: Sequence[str] | None = None, seed: int | None = None
    ) -> Reference:
        """Summarise the draws of a trusted run.

        Parameters
        ----------
        draws : dict, ArviZ object, path, callable or model
            Draws in any form that `compare` takes. Arrays have axes (chain, draw, ...), or
            (draw, ...) for one chain. A function of (number of draws, seed) is asked for 100,000
            draws per chain, or for fewer if a pilot run shows that they would exceed 80 million
            values. For a model, NUTS is run and tested as by `check(model)`, and its free
            variables are recorded.
        variables : sequence of str, optional
            The names of the variables to record. By default, all are recorded.
        seed : int, optional
            The seed of a function or of NUTS. By default, it is random.

        Returns
        -------
        Reference
            The summary of the draws.

        Raises
        ------
        InputError
            If the draws are too few, not finite or all constant, or fail the diagnostics; or if
            the check of NUTS does not pass.

        Examples
        --------
        >>> import conjucheck as cc
        >>> import numpy as np
        >>> x, y = np.random.default_rng(0).normal(size=(2, 4, 1000))
        >>> cc.Reference.record({"x": x, "y": y}, variables=["x"])
        <Reference of x: 4 x 1,000 draws>
        """
        names = [variables] if isinstance(variables, str) else variables
        selection = VariableSelection(dict.fromkeys(() if names is None else names))
        if find_backend(draws) is not None:
            parsed_draws = run_checked_sampler(
                convert_model(draws), names, seed, _RECORDED_DRAW_COUNT
            )
            # Later draws may also store Deterministics, which are then listed as not tested.
            reference = _summarise_draws(parsed_draws, False)
            return reference if names else replace(reference, has_all_variables=None)
        if callable(draws):
            parsed_draws = _run_sampler(draws, resolve_seed(seed), selection)
        else:
            parsed_draws = parse_draws(draws, selection)
        return _summarise_draws(parsed_draws, not selection.shapes)

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Reference:
        """Read a file that `Reference.save` wrote.

        Parameters
        ----------
        path : str or path-like
            The JSON file.

        Returns
        -------
        Reference
            The stored summary.

        Raises
        ------
        InputError
            If the file is unreadable or damaged, or has a newer version.

        Examples
        --------
        >>> import conjucheck as cc
        >>> import numpy as np
        >>> from tempfile import TemporaryDirectory
        >>> reference = cc.Reference.record({"x": np.random.default_rng(0).normal(size=(4, 1000))})
        >>> with TemporaryDirectory() as directory:
        ...     cc.Reference.load(reference.save(f"{directory}/x.json")) == reference
        True
        """
        try:
            content, _ = webencodings.decode(Path(path).read_bytes(), "utf-8", "strict")
            version = msgspec.json.decode(content, type=_ReferenceHeader).conjucheck_reference
            reference = msgspec.json.decode(content, type=cls) if version == _FILE_VERSION else None
        except OSError as error:
            raise InputError(f"Cannot read the reference {path}: {error.strerror}.") from None
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            raise InputError(f"{path} is damaged, or is not a reference: {error}") from None
        if reference is None:
            raise InputError(f"{path} has version {version}; upgrade conjucheck to read it.")
        if not reference._is_consistent():
            raise InputError(f"{path} is damaged: its fields are inconsistent. Record it again.")
        return reference

    def save(self, path: str | os.PathLike[str]) -> Path:
        """Write the reference as JSON, with one line per entry so that diffs are readable.

        Parameters
        ----------
        path : str or path-like
            The output file, which is replaced if it exists.

        Returns
        -------
        pathlib.Path
            The path of the file.

        Examples
        --------
        >>> import conjucheck as cc
        >>> import numpy as np
        >>> from tempfile import TemporaryDirectory
        >>> reference = cc.Reference.record({"x": np.random.default_rng(0).normal(size=(4, 1000))})
        >>> with TemporaryDirectory() as directory:
        ...     reference.save(f"{directory}/x.json").name
        'x.json'
        """
        text = msgspec.json.encode(self).replace(b'{"name":', b'\n{"name":')
        try:
            write_atomically(path, text.replace(b',"links":[', b',\n"links":[') + b"\n")
        except OSError as error:
            raise InputError(f"Cannot write the reference {path}: {error.strerror}.") from None
        return Path(path)

    def read_draws(self, source: Any) -> Draws:
        """Read the recorded variables from later draws, aligned to the recorded dims and coords.

        Unless `variables=` was given to `record`, other variables of `source` are an InputError.
        If the file does not state which applies, they are listed in `Draws.untested_variables`.
        """
        parsed_draws = parse_draws(source, VariableSelection(self.shapes, axes=self.axes))
        if self.has_all_variables is False:
            return parsed_draws.draws
        names = [
            name
            for name in parsed_draws.unselected_names
            if name not in parsed_draws.probable_statistics
        ]
        if unrecorded_names := [
            name for name in names if self.has_all_variables or self._may_have_omitted(name)
        ]:
            raise InputError(
                f"The draws contain {format_names(unrecorded_names)}, which the reference lacks "
                "and cannot test. Record the reference again; to test only some variables, pass "
                "variables=[...] when recording. Sampler statistics belong under 'sample_stats'."
            )
        return replace(parsed_draws.draws, untested_variables=tuple(parsed_draws.unselected_names))

    def create_sampler(self, function: Callable[[int, int], Any]) -> Sampler:
        """Wrap a function of (number of draws, seed), whose output is read by `read_draws`."""
        return create_sampler(function, self.read_draws)

    def _may_have_omitted(self, name: str) -> bool:
        """Return whether a file without `has_all_variables` may omit `name` by default."""
        if name.endswith("__"):
            return not is_transformed_name(name, {*self.shapes})
        is_shadowed = split_entry_name(name)[0] in self.shapes  # as x.1 is by x
        return is_shadowed or name in STATISTICS or name.lower() in _INDEX_NAMES

    def __repr__(self) -> str:
        return f"<Reference of {', '.join(self.shapes)}: {self.chains} x {self.draws:,} draws>"

    @cached_property
    def names(self) -> list[str]:
        """The names of all flat entries, including constants."""
        return [
            entry
            for name, shape in self.shapes.items()
            for entry in format_entry_names(name, shape)
        ]

    def _is_consistent(self) -> bool:
        lengths = {
            key: set(map(len, vars(summary).values())) for key, summary in self.statistics.items()
        }
        varying_names = [name for name in self.names if name not in self.constants]
        return (
            0 < len(self.entries) == len(self.links)
            and len(self.unlinked_bounds) in (0, len(self.entries))
            and sum(map(prod, self.shapes.values())) == len(self.entries) + len(self.constants)
            and varying_names == [entry.name for entry in self.entries]
            and all(
                len(entry.knots) == len(KNOT_SCORES) and entry.knots == sorted(entry.knots)
                for entry in self.entries
            )
            and all(
                len(regression.on) == len(regression.slopes)
                and regression.sd > 0
                and {*regression.on} <= {*range(index)}
                for index, regression in enumerate(self.links)
            )
            and lengths == {key: {count} for key, count in count_statistics(self.links).items()}
            and all(
                min(*summary.var, *summary.ess, *summary.freedom) > 0
                for summary in self.statistics.values()
            )
        )


def describe_untested_variables(draws: Draws) -> str:
    """Return a sentence for the message of a result, or "" if every variable was tested."""
    if not draws.untested_variables:
        return ""
    return (
        f"Not tested, because the reference lacks them: {format_names(draws.untested_variables)}."
    )


def _flatten_draws(draws: Draws) -> np.ndarray:
    """Return the values with axes (chain, draw, entry). The result may be a view of `draws`."""
    leading_shape = (draws.chains, draws.length)
    parts = [
        value.reshape(*leading_shape, prod(value.shape[2:])) for value in draws.values.values()
    ]
    return parts[0] if len(parts) == 1 else np.concatenate(parts, axis=2)


def _run_sampler(
    function: Callable[[int, int], Any], seed: int, selection: VariableSelection
) -> ParsedDraws:
    """Request `_RECORDED_DRAW_COUNT` per chain, or as many as fit in `DEFAULT_MAX_VALUE_COUNT`."""
    check_sampler_signature(function)
    draw_count = _RECORDED_DRAW_COUNT
    # A function may not support so short a run; the full run reports any other error.
    with suppress(Exception):
        pilot = parse_draws(function(_PILOT_DRAW_COUNT, seed), selection).draws
        entry_count = sum(prod(values.shape[2:]) for values in pilot.values.values())
        draw_count = min(draw_count, DEFAULT_MAX_VALUE_COUNT // max(pilot.chains * entry_count, 1))
        del pilot
    return parse_draws(function(draw_count, seed), selection)


def _summarise_draws(parsed_draws: ParsedDraws, has_all_variables: bool) -> Reference:
    draws = parsed_draws.draws
    shapes = {name: value.shape[2:] for name, value in draws.values.items()}

    def create_error(reason: str) -> InputError:
        first_name, first_values = next(iter(draws.values.items()))
        message = (
            f"These draws cannot be recorded as a reference: {reason}. {first_name!r} was read "
            f"with axes (chain, draw, ...) and shape {first_values.shape}."
        )
        if has_all_variables and (
            ambiguous_names := [name for name in shapes if name in STATISTICS]
        ):
            message += (
                f" If {format_names(ambiguous_names)} came from the sampler and not from the "
                "model, move them under 'sample_stats', or pass variables=[...]."
            )
        return InputError(message)

    draw_count = draws.chains * draws.length
    if draw_count < MIN_DRAW_COUNT or draws.length < MIN_CHAIN_LENGTH:
        raise create_error(f"{draws.chains:,} chains of {draws.length:,} draws are too few")
    all_names = np.array(
        [entry for name, shape in shapes.items() for entry in format_entry_names(name, shape)]
    )
    if not all_names.size:
        raise create_error("their variables have no entries")
    unique_names, name_counts = np.unique(all_names, return_counts=True)
    for name in unique_names[name_counts > 1]:
        raise create_error(f"{name} is both a variable and an entry of another variable")
    table = transpose_to_table(
        _flatten_draws(draws).reshape(draw_count, len(all_names)), draws.chains
    )
    low, high = table.min(axis=(1, 2)), table.max(axis=(1, 2))
    for name in all_names[~(np.isfinite(low) & np.isfinite(high))]:
        raise create_error(f"some draws of {name} are NaN or infinite")
    is_varying = high - low > _CONSTANT_TOLERANCE * np.abs(table[:, 0, 0])
    if not is_varying.any():
        raise create_error("every variable is constant")
    constants = dict(
        zip(all_names[~is_varying].tolist(), table[~is_varying, 0, 0].tolist(), strict=True)
    )
    names, table = all_names[is_varying].tolist(), table[is_varying] if constants else table
    diagnostics = compute_diagnostics(names, table, draws.stats)
    if problems := diagnostics.describe_problems():
        raise create_error("; ".join(problems))

    mean, sd, sd_error, _ = np.hstack(map_chunks(lambda rows: estimate_moments(table[rows]), table))
    knots = np.vstack(map_chunks(lambda rows: compute_knots(table[rows]), table))
    columns = (mean, estimate_means(table).standard_error, sd, sd_error, knots)
    entries = [
        EntrySummary(*row)
        for row in zip(names, *(column.tolist() for column in columns), strict=True)
    ]
    marginals = QuantileMarginals(knots, mean, sd**2)
    # A fixed seed gives the same file for the same draws.
    rng = create_generator(0, Stream.REFERENCE)
    scores = np.empty(table.shape, np.float32)
    for row, values in enumerate(table):
        scores[row] = marginals.take(row).compute_entry_scores(values, rng)
    regressions = fit_regressions(scores)
    return Reference(
        conjucheck_reference=_FILE_VERSION,
        chains=draws.chains,
        draws=draws.length,
        recorded_with=result_builder.build_provenance(None).versions,
        shapes=shapes,
        constants=constants,
        entries=entries,
        links=regressions,
        statistics=summarise_statistics(
            scores, regressions, max(draw_count / diagnostics.ess.min(), 1.0)
        ),
        axes=dict(parsed_draws.axes),
        has_all_variables=has_all_variables,
        unlinked_bounds=bound_unlinked_pairs(scores, regressions),
    )
