"""Evaluating a formula on a dataset with formulaic, to obtain design matrices.

The formula is trusted user code and is evaluated. Column names and cells are never evaluated.
"""

import warnings
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from math import prod
from typing import Any

import numpy as np
import pandas as pd
from formulaic import Formula, ModelSpec, SimpleFormula
from formulaic.errors import DataMismatchWarning
from formulaic.materializers import PandasMaterializer
from formulaic.parser.types import Factor, Term
from formulaic.transforms import TRANSFORMS

from conjucheck.analytic.regression.linear_model import MAX_COLUMNS
from conjucheck.errors import InputError, get_first_line
from conjucheck.fitting.column_usage import ColumnUsage, find_max_lag, find_usages
from conjucheck.fitting.dates import convert_to_days, convert_to_digits
from conjucheck.fitting.tables import Dataset
from conjucheck.readers.tables import normalize_text

MAX_DESIGN_CELLS = 250_000_000  # 2 GB of float64
# The placeholder for the columns that "." selects, until the table is read.
OTHER_COLUMNS = "\0"
_MAX_PROBE_ROWS = 12


@dataclass(frozen=True, eq=False)
class FormulaMatrix:
    """One side of a formula, evaluated on a dataset."""

    values: np.ndarray
    names: tuple[str, ...]
    spec: ModelSpec
    frame: pd.DataFrame  # the rows of `values`

    def get_single_response(self, family_name: str) -> np.ndarray:
        """Return the only column, or raise InputError if there are several."""
        if len(self.names) > 1:
            raise InputError(
                f"The family {family_name} needs exactly one response; got {len(self.names)}."
            )
        return self.values[:, 0]

    def get_predictor_indices(self) -> list[int]:
        """Return the index of each column except the intercept."""
        term_indices = self.spec.term_indices.items()
        return sorted(index for term, indices in term_indices if term.degree for index in indices)

    def encode_rows(self, frame: pd.DataFrame, describe_row: Callable[[int], str]) -> np.ndarray:
        """Evaluate the terms on other rows, with the fitted levels, centres and knots."""
        self._check_row_independence(frame)
        values, _, has_level = _materialize_matrix(self.spec, frame)
        _check_defined_values(values, self.names, has_level, describe_row)
        return values

    def _check_row_independence(self, new_frame: pd.DataFrame) -> None:
        """Reject a term such as I(x - x.mean()), whose value in one row depends on other rows.

        A fitted row must have the same encoding in isolation and when appended to `new_frame`.
        """
        factors = get_factors(self.spec.formula)
        if not any(
            factor.eval_method is Factor.EvalMethod.PYTHON
            and factor.expr not in [f"C({name})" for name in new_frame]
            for factor in factors
        ):
            return
        inputs = [
            self.frame[name].to_numpy() for name in new_frame if new_frame[name].dtype != "category"
        ]
        extreme_indices = (
            int(index)
            for column in (*inputs, *self.values.T)
            for index in (column.argmin(), column.argmax())
        )
        probe_indices = list(dict.fromkeys([0, len(self.frame) - 1, *extreme_indices]))
        fitted_frame = self.frame[list(new_frame)]
        probe_tables = [
            (fitted_frame.iloc[[index]], [index]) for index in probe_indices[:_MAX_PROBE_ROWS]
        ]
        probe_tables.append(
            (pd.concat([new_frame, fitted_frame.iloc[probe_indices]]), probe_indices)
        )
        scales = np.abs(self.values[probe_indices]).max(axis=0)
        for frame, indices in probe_tables:
            values, _, _ = _materialize_matrix(self.spec, frame.reset_index(drop=True))
            actual = values[-len(indices) :]
            is_equal = (np.abs(actual - self.values[indices]) <= 1e-9 * scales).all(axis=0)
            if not is_equal.all():
                raise InputError(
                    f"The term {self.names[is_equal.argmin()]} depends on other rows of the table, "
                    "so the rows to predict cannot be encoded consistently with the fitted rows. "
                    "Use center(), scale() or a constant, or store the term as a column in both "
                    "tables."
                )


def parse_formula(text: str, columns: Collection[str] = (OTHER_COLUMNS,)) -> tuple[Any, Any]:
    """Return the left and the right side. `columns` are the names that "." may select."""
    if not isinstance(text, str):
        raise InputError(f'`formula` must be a string such as "y ~ x"; got {type(text).__name__}.')
    with _convert_errors(f"The formula {text!r} cannot be parsed"):
        formula = Formula(
            normalize_text(text), _context={"__formulaic_variables_available__": list(columns)}
        )
    sides = getattr(formula, "lhs", None), getattr(formula, "rhs", None)
    if not all(isinstance(side, SimpleFormula) and len(side) for side in sides):
        raise InputError(f'The formula must have the form "y ~ x + z" or "y ~ 1"; got {text!r}.')
    return sides


def get_factors(side: SimpleFormula) -> list[Factor]:
    return [factor for term in side for factor in term.factors]


def get_usages(side: SimpleFormula) -> dict[str, ColumnUsage]:
    with _convert_errors("The formula cannot be parsed"):
        return find_usages(get_factors(side))


def evaluate_sides(dataset: Dataset, *sides: SimpleFormula) -> tuple[Dataset, list[FormulaMatrix]]:
    """Evaluate each side, without the first rows if `lag` leaves them undefined."""
    max_lag = find_max_lag(factor for side in sides for factor in get_factors(side))
    frame = dataset.frame
    if max_lag:
        dataset.check_no_gaps("lag()")
        if max_lag >= len(frame):
            raise InputError(
                f"lag() needs more than {max_lag} rows, but {dataset.origin} has {len(frame)}."
            )
        dropped_rows = f"{max_lag} rows were" if max_lag > 1 else "row was"
        dataset = replace(
            dataset,
            frame=frame.iloc[max_lag:],
            row_numbers=dataset.row_numbers[max_lag:],
            notes=(*dataset.notes, f"The first {dropped_rows} dropped because of lag()."),
        )
    matrices = []
    for side in sides:
        _check_design_size(side, frame)
        values, spec, has_level = _materialize_matrix(_wrap_intercept_column(side), frame)
        matrix = FormulaMatrix(values[max_lag:], tuple(spec.column_names), spec, dataset.frame)
        has_level = {factor: flags[max_lag:] for factor, flags in has_level.items()}
        _check_defined_values(matrix.values, matrix.names, has_level, dataset.describe_row)
        matrices.append(matrix)
    return dataset, matrices


def _wrap_intercept_column(side: SimpleFormula) -> SimpleFormula:
    """Wrap a column named Intercept in I(), or it would overwrite formulaic's constant term."""
    wrapper = Factor("I(Intercept)", eval_method="python")
    return SimpleFormula(
        [
            Term([wrapper if factor.expr == "Intercept" else factor for factor in term.factors])
            for term in side
        ]
    )


def _materialize_matrix(
    spec: SimpleFormula | ModelSpec, frame: pd.DataFrame
) -> tuple[np.ndarray, ModelSpec, dict[str, np.ndarray]]:
    """Return the matrix, its spec, and which rows have a known level of each category factor."""
    side = spec.formula if isinstance(spec, ModelSpec) else spec
    usages = get_usages(side)
    operands = {
        name: _convert_operand(frame[name], usages[name]) for name in frame if name in usages
    }
    with _convert_errors("The formula cannot be evaluated"):
        materializer = _build_materializer(side, pd.DataFrame(operands, frame.index, copy=False))
        matrix = materializer.get_model_matrix(spec, output="pandas", na_action="ignore")
        values = np.asarray(matrix, dtype=float)
        has_level = {}
        for expression, (kind, state) in matrix.model_spec.encoder_state.items():
            if kind is Factor.Kind.CATEGORICAL and "categories" in state:
                labels = pd.Series(materializer.factor_cache[expression].values.__wrapped__)
                finite_levels = [
                    level for level in state["categories"] if level not in (np.inf, -np.inf)
                ]
                has_level[expression] = labels.isin(finite_levels).to_numpy()
    if values.shape != (len(frame), len(matrix.model_spec.column_names)):
        raise InputError(
            "Each term of the formula must have a unique name and one value for each row."
        )
    for name, dtype in matrix.dtypes.items():
        if dtype.kind in "mM":
            raise InputError(
                f"The term {name} is a date or a duration. Convert it to a number with .dt.days."
            )
    return values, matrix.model_spec, has_level


def _build_materializer(side: SimpleFormula, frame: pd.DataFrame) -> PandasMaterializer:
    """Return a materializer in which a column such as C does not shadow the function C."""
    factors = get_factors(side)
    operands = find_usages(
        factor for factor in factors if factor.eval_method is Factor.EvalMethod.PYTHON
    )
    shadowing_factors = {
        factor.expr: factor
        for factor in factors
        if factor.expr in TRANSFORMS and factor.expr not in operands
    }
    materializer = PandasMaterializer(frame.drop(columns=list(shadowing_factors)))
    if shadowing_factors:
        lookup_materializer = PandasMaterializer(frame)
        lookup_materializer.get_model_matrix(
            SimpleFormula([Term([factor]) for factor in shadowing_factors.values()])
        )
        materializer.factor_cache.update(lookup_materializer.factor_cache)
    return materializer


def _convert_operand(values: pd.Series, usage: ColumnUsage) -> pd.Series:
    """Return the representation of a column that the formula's operations on it require."""
    if values.dtype.kind in "mM":
        needs_days = bool(usage & (ColumnUsage.TERM | ColumnUsage.NUMBER))
        needs_calendar = bool(usage & (ColumnUsage.CALENDAR | ColumnUsage.STRING))
        needs_digits = ColumnUsage.DIGITS in usage and values.dtype.kind == "M"
        if needs_days + needs_calendar + needs_digits > 1:
            raise InputError(
                f"One side of the formula uses column {values.name!r} both as a number of days "
                "and as a calendar date. Copy it to a second column."
            )
        if needs_digits:
            return convert_to_digits(values)
        return values if needs_calendar else convert_to_days(values)
    if usage is ColumnUsage.STRING and values.dtype == "category" and not values.cat.ordered:
        return values.astype(values.cat.categories.dtype)  # so that map() can return numbers
    # Elsewhere Booleans stay 0 and 1, because NumPy's True + True is True.
    if ColumnUsage.BOOLEAN in usage and values.dtype == float and values.isin([0, 1]).all():
        return values.astype(bool)
    return values


def _check_defined_values(
    values: np.ndarray,
    names: tuple[str, ...],
    has_level: dict[str, np.ndarray],
    describe_row: Callable[[int], str],
) -> None:
    for expression, flags in has_level.items():
        if not flags.all():
            raise InputError(
                f"The term {expression} is undefined, or is not one of the fitted levels, in "
                f"{describe_row(int(flags.argmin()))}."
            )
    if not np.isfinite(values).all():
        row, column = np.argwhere(~np.isfinite(values))[0]
        raise InputError(
            f"The term {names[column]} is {values[row, column]} in {describe_row(row)}."
        )


def _check_design_size(side: SimpleFormula, frame: pd.DataFrame) -> None:
    """Check the size before building the matrix: a categorical ID column could exhaust memory."""

    def count_levels(factor: Factor) -> int:
        for name, usage in find_usages([factor]).items():
            if name in frame and (
                ColumnUsage.LEVELS in usage
                or (ColumnUsage.TERM in usage and frame[name].dtype == "category")
            ):
                return frame[name].nunique()
        return 1

    widths = {str(term): prod(map(count_levels, term.factors)) for term in side}
    column_count = sum(widths.values())
    widest_term = max(widths, key=widths.__getitem__, default="")
    if column_count > MAX_COLUMNS:
        raise InputError(
            f"The formula has about {column_count:,} coefficients, {widths[widest_term]:,} of "
            f"them for {widest_term}, and the limit is {MAX_COLUMNS:,}. Drop that term, or pool "
            "its levels."
        )
    if column_count * len(frame) > MAX_DESIGN_CELLS:
        raise InputError(
            f"The design matrix has {len(frame):,} rows and about {column_count:,} columns, and "
            f"the limit is {MAX_DESIGN_CELLS:,} cells. Pass it in chunks to "
            "UnknownNoiseRegression.update()."
        )


@contextmanager
def _convert_errors(prefix: str) -> Iterator[None]:
    """Convert any exception to InputError. NaNs and unknown levels are reported later, by row."""
    try:
        with np.errstate(all="ignore"), warnings.catch_warnings():
            for category in (RuntimeWarning, DataMismatchWarning, DeprecationWarning):
                warnings.simplefilter("ignore", category)
            yield
    except Exception as error:
        raise InputError(f"{prefix}: {get_first_line(error)}") from error
