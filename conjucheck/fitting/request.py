"""The parsed arguments of `fit`, which are common to every family."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from conjucheck.analytic.inputs import InvalidEntryError
from conjucheck.errors import InputError
from conjucheck.fitting import formulas
from conjucheck.fitting.column_usage import ColumnUsage, find_usages
from conjucheck.fitting.dates import convert_to_days
from conjucheck.fitting.formulas import FormulaMatrix
from conjucheck.fitting.tables import (
    Dataset,
    ReadOptions,
    TableSource,
    load_dataset,
    load_prediction_rows,
)

MAX_PREDICTION_ROWS = 10_000
_MAX_VALUES_IN_LABEL = 3


@dataclass(frozen=True, eq=False)
class FitRequest:
    dataset: Dataset
    left: Any  # the two sides of the formula, as formulaic's SimpleFormula
    right: Any
    prior: str | dict[str, Any] | None
    known: dict[str, Any]
    columns: Mapping[str, str]  # the column for each auxiliary role, such as `trials`
    predict: TableSource | None
    read_options: ReadOptions

    @classmethod
    def read_inputs(
        cls,
        data: TableSource,
        formula: str,
        *,
        columns: Mapping[str, str],
        is_categorical: tuple[bool, bool],
        read_options: ReadOptions,
        **fields: Any,
    ) -> FitRequest:
        """Parse `formula`, and read the columns of `data` that it uses.

        `is_categorical` specifies, for each side, whether the family reads it as category labels.
        """
        left, right = formulas.parse_formula(formula)
        # The usage, on each side, of a column that is a term without any operation.
        term_usages = (
            ColumnUsage.LEVELS if is_categorical[0] else ColumnUsage.NUMBER,
            ColumnUsage.LEVELS if is_categorical[1] else ColumnUsage.TERM,
        )
        usages: dict[str, ColumnUsage] = {}
        for side, term_usage in zip((left, right), term_usages, strict=True):
            for name, usage in formulas.get_usages(side).items():
                if ColumnUsage.TERM in usage:
                    usage = usage & ~ColumnUsage.TERM | term_usage
                usages[name] = usages.get(name, ColumnUsage(0)) | usage
        for name in columns.values():
            usages[name] = (
                usages.get(name, ColumnUsage(0)) & ~ColumnUsage.OPTIONAL | ColumnUsage.NUMBER
            )
        select_all = usages.pop(formulas.OTHER_COLUMNS, None) is not None
        factors = formulas.get_factors(left) + formulas.get_factors(right)
        dataset = load_dataset(
            data,
            usages,
            read_options,
            select_all=select_all,
            exact_level_names=find_usages(factor for factor in factors if "levels=" in factor.expr),
        )
        candidate_names = [name for name in dataset.frame if name not in columns.values()]
        left, right = formulas.parse_formula(formula, candidate_names)
        return cls(dataset, left, right, columns=columns, read_options=read_options, **fields)

    @property
    def input_names(self) -> list[str]:
        """The names of the columns that the right side of the formula uses."""
        usages = formulas.get_usages(self.right)
        return [name for name in self.dataset.frame if name in usages]

    def evaluate_formula(self) -> tuple[FitRequest, FormulaMatrix, FormulaMatrix]:
        """Return the request with only the evaluated rows, the response and the design."""
        for name, usage in formulas.get_usages(self.left).items():
            values = self.dataset.frame.get(name)
            if (
                values is not None
                and usage & (ColumnUsage.TERM | ColumnUsage.LEVELS)
                and values.dtype == "category"
            ):
                raise _build_response_error(name)
        dataset, (left, right) = formulas.evaluate_sides(self.dataset, self.left, self.right)
        for expression, (kind, _) in left.spec.encoder_state.items():
            if kind.value == "categorical":
                raise _build_response_error(expression)
        return replace(self, dataset=dataset), left, right

    def encode_categories(self, side: Any, family_name: str) -> tuple[str, np.ndarray, list[str]]:
        """Return the name of the only column in `side`, each row's level index, and the levels."""
        terms = [":".join(factor.expr for factor in term.factors) for term in side if term.degree]
        name = next(iter(formulas.get_usages(side)), "")
        if terms not in ([name], [f"C({name})"], [f"C(`{name}`)"]):
            raise InputError(
                f"The family {family_name} needs exactly one column of categories; got "
                f"{' + '.join(terms)!r}."
            )
        values = pd.Categorical(self.dataset.frame[name])
        return name, values.codes, [str(level) for level in values.categories]

    def get_auxiliary_columns(self, dataset: Dataset | None = None) -> dict[str, np.ndarray]:
        frame = (dataset or self.dataset).frame
        arrays = {}
        for role, name in self.columns.items():
            if name not in frame:
                continue
            if frame[name].dtype.kind not in "fm":
                raise InputError(
                    f"Column {name!r} specifies the {role}, so it must contain numbers."
                )
            is_duration = frame[name].dtype.kind == "m"
            arrays[role] = (convert_to_days(frame[name]) if is_duration else frame[name]).to_numpy()
        return arrays

    @contextmanager
    def add_row_to_errors(self, response_names: Sequence[str] = ()) -> Iterator[None]:
        """Replace an index such as y[3] in a closed form's error by the user's row and column."""
        try:
            yield
        except InvalidEntryError as error:
            names = response_names if error.name == "y" else [self.columns.get(error.name, "")]
            if not (len(error.index) in (1, 2) and names and names[0]):
                raise
            row, column = (*error.index, 0)[:2]
            cell = f"{names[column]} in {self.dataset.describe_row(row)}"
            raise InputError(error.format_message(cell)) from None

    def read_prediction_rows(self, names: list[str]) -> Dataset | None:
        """Return the columns `names` of `predict`, with the dtypes and levels of the dataset."""
        if self.predict is None:
            return None
        if not names:
            raise InputError("--predict does not apply, because this model has no input column.")
        new_dataset = load_prediction_rows(self.predict, names, self.dataset, self.read_options)
        if len(new_dataset.frame) > MAX_PREDICTION_ROWS:
            raise InputError(
                f"There are {len(new_dataset.frame):,} rows to predict in {new_dataset.origin}, "
                f"and the limit is {MAX_PREDICTION_ROWS:,}. Split the file, or call limits() on "
                "the closed form."
            )
        return new_dataset


def format_row_labels(
    response: str, dataset: Dataset, row_indices: Any, names: list[str]
) -> list[str]:
    """Return a label such as "y(row 2: x=1.5)" for the prediction at each of `row_indices`."""
    label_names = names if len(names) <= _MAX_VALUES_IN_LABEL else []
    cells = [
        [f"{name}={_format_value(value)}" for value in dataset.frame[name].iloc[row_indices]]
        for name in label_names
    ]
    return [
        f"{response}(row {dataset.row_numbers[row]}{': ' * bool(values)}{'; '.join(values)})"
        for row, *values in zip(row_indices, *cells, strict=True)
    ]


def _format_value(value: object) -> str:
    if isinstance(value, pd.Timestamp):
        return str(value).removesuffix(" 00:00:00")
    return f"{value:g}" if isinstance(value, float) else str(value)


def _build_response_error(name: str) -> InputError:
    return InputError(
        f"The response {name} contains categories, but this family needs numbers. Use an "
        "indicator such as I(column == 'yes'), or a family with a Dirichlet prior."
    )
