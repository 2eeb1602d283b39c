"""The types from which a check builds its result.

`result_records` defines the data. `reporting` reads those records, and adds the output methods of
`Result`. The packages above `reporting` import both from this module.
"""

from conjucheck.reporting.result import Result  # noqa: F401
from conjucheck.result_records import (  # noqa: F401
    Attempt,
    Blame,
    Check,
    ComparisonRow,
    Contour,
    Correction,
    Covariances,
    Description,
    Formula,
    Interval,
    IntervalKind,
    Marginal,
    Matrix,
    Method,
    Parameter,
    PlotData,
    PredictiveBand,
    Provenance,
    RankEcdf,
    ReferenceKind,
    Resolution,
    RowKind,
    RowStatus,
    Series,
    Trace,
    Verdict,
    convert_to_finite_float,
)
