"""The data records of a result, from which every report is rendered.

The field names are the keys of the stored JSON. An undefined or unmeasured number is None; no
field is NaN or infinite.
"""

import math
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal, SupportsFloat

if TYPE_CHECKING:
    from conjucheck.draws import Draws

Verdict = Literal["pass", "fail", "inconclusive"]
Blame = Literal["derivation", "sampler"]
# Exact to rounding error, numerical with an error bound, or statistical with a false-alarm rate.
Method = Literal["exact", "numerical", "statistical"]
# What draws were tested against, when a model came with no closed form.
ReferenceKind = Literal["closed form", "quadrature", "enumeration", "score identities"]
# A "shown" row has no reliable standard error, so it does not affect the verdict.
RowStatus = Literal["agrees", "differs", "shown"]
RowKind = Literal["mean", "sd", "covariance", "quantile", "test"]
IntervalKind = Literal["posterior", "predictive"]
Series = tuple[float, ...]
Matrix = tuple[tuple[float | None, ...], ...]


def convert_to_finite_float(value: SupportsFloat | None) -> float | None:
    """Return `value` as a float, or None if it is None, NaN or infinite."""
    return float(value) if value is not None and math.isfinite(value) else None


@dataclass(frozen=True)
class Check:
    """The outcome of one check. `detail` is a sentence that gives the finding or skip reason."""

    name: str
    status: Verdict | Literal["skipped"]
    detail: str
    measured: float | None = None
    tolerance: float | None = None


@dataclass(frozen=True)
class Resolution:
    """The smallest errors that are detected with probability 0.99."""

    mean_sd: float  # a shift in a mean, in posterior sd
    sd_percent: float  # an error in an sd, in percent


@dataclass(frozen=True)
class MarginalSummary:
    """The moments of one scalar, and its central 95% interval and density if they are known."""

    mean: float | None = None
    sd: float | None = None
    interval: tuple[float, float] | None = None
    grid: Series = ()
    density: Series = ()
    is_discrete: bool = False


@dataclass(frozen=True)
class MarginalPair:
    name: str
    claimed: MarginalSummary
    implied: MarginalSummary


@dataclass(frozen=True)
class CorrelationPair:
    names: tuple[str, str]
    claimed: float
    implied: float


@dataclass(frozen=True)
class Correction:
    """An incorrect claim, the distribution that the model implies, and matching error patterns."""

    variable: str
    claimed: str
    implied: str | None  # None: no closed form was found
    slips: tuple[str, ...] = ()
    source_location: str | None = None  # "file:line" of the draw, for sampler code
    symbolic: str | None = None  # `implied` as a plain-text formula in the model's names
    symbolic_tex: tuple[str, ...] = field(default=(), repr=False)  # `symbolic`, by equation
    # The entries, and the correlation, in which the two distributions differ most.
    marginals: tuple[MarginalPair, ...] = field(default=(), repr=False)
    correlation: CorrelationPair | None = field(default=None, repr=False)


@dataclass(frozen=True)
class Parameter:
    """One scalar of the posterior, with ArviZ's diagnostics of its draws."""

    name: str
    exact_mean: float | None = None
    exact_sd: float | None = None
    sample_mean: float | None = None
    sample_sd: float | None = None
    mcse_mean: float | None = None
    rhat: float | None = None
    ess_bulk: float | None = None
    ess_tail: float | None = None


@dataclass(frozen=True)
class ComparisonRow:
    """The exact value of one statistic, and its estimate from the draws.

    `name` is a parameter, or "a, b" for a covariance. `detail` is a quantile's level ("2.5%"),
    or the property that a test measures ("spread").
    """

    kind: RowKind
    name: str
    exact: float | None
    estimate: float | None
    mcse: float | None
    z: float | None
    status: RowStatus
    detail: str = ""


@dataclass(frozen=True)
class Interval:
    """A central interval of a parameter or of a future observation.

    `coverage` is the fraction of draws inside the exact interval. `exact_coverage` is its
    expected value: `level`, or slightly more for a discrete variable.
    """

    kind: IntervalKind
    name: str
    level: float
    exact: tuple[float, float]
    exact_coverage: float
    sampled: tuple[float, float] | None = None
    coverage: float | None = None
    mcse: float | None = None
    status: RowStatus = "shown"


@dataclass(frozen=True)
class Attempt:
    """One sampler run. `purpose` and `outcome` are display text for its reason and its result."""

    sampler: str
    purpose: str
    outcome: str
    chains: int
    draws: int  # per chain
    seed: int | None = None
    tune: int | None = None
    target_accept: float | None = None
    low_rank: bool = False
    seconds: float | None = None
    max_rhat: float | None = None
    min_ess_bulk: float | None = None
    min_ess_tail: float | None = None
    divergences: int | None = None
    max_tree_depth: int | None = None
    tree_depth_hits: int | None = None
    min_bfmi: float | None = None
    max_z: float | None = None
    threshold_z: float | None = None


@dataclass(frozen=True)
class Formula:
    label: str
    tex: str  # generated internally; never contains user text


@dataclass(frozen=True)
class Description:
    """A description of the model and the claim. Every field except `formulas` is plain text."""

    title: str = ""
    summary: str = ""
    formulas: tuple[Formula, ...] = ()
    citation: str = ""
    model: tuple[str, ...] = ()  # the model, one variable per line
    claims: tuple[str, ...] = ()  # the closed form, one factor per line
    notes: tuple[str, ...] = ()
    algorithm: Literal["kernel", "variational"] | None = None  # whose updates were checked


@dataclass(frozen=True)
class Marginal:
    """A parameter's exact density on a grid (empty if unknown), and a histogram of all draws."""

    name: str
    grid: Series
    density: Series
    bin_edges: Series = ()
    bin_density: Series = ()


@dataclass(frozen=True)
class Contour:
    """The exact joint density of two parameters: `density[j][i]` is at `x[i]`, `y[j]`."""

    names: tuple[str, str]
    x: Series
    y: Series
    density: tuple[Series, ...]
    levels: tuple[tuple[float, float], ...]  # (enclosed probability, density at the contour)


@dataclass(frozen=True)
class Covariances:
    names: tuple[str, ...]
    exact: Matrix
    sampled: Matrix


@dataclass(frozen=True)
class Trace:
    """Thinned draws for plotting, with one series per chain.

    `stats["diverging"]` has the same thinning. `stats["energy"]` contains consecutive draws.
    """

    values: dict[str, tuple[Series, ...]]
    stats: dict[str, tuple[Series, ...]]
    thinning: int


@dataclass(frozen=True)
class PredictiveBand:
    """The exact predictive intervals as a function of one input, with the observed data.

    `inputs` maps the name of each predictive `Interval` to its x coordinate.
    """

    x_label: str
    y_label: str
    data_x: Series
    data_y: Series
    x: Series
    centre: Series
    limits: tuple[tuple[float, Series, Series], ...]  # (level, lower, upper)
    inputs: dict[str, float]


@dataclass(frozen=True)
class RankEcdf:
    """A calibration curve: the ECDF of fractional ranks, and its simultaneous band."""

    name: str
    grid: Series
    ecdf: Series
    lower: Series
    upper: Series


@dataclass(frozen=True)
class PlotData:
    """The data for the figures, limited in size so that it can be stored with the result."""

    marginals: tuple[Marginal, ...] = ()
    contours: tuple[Contour, ...] = ()
    covariances: Covariances | None = None
    trace: Trace | None = None
    band: PredictiveBand | None = None
    rank_ecdfs: tuple[RankEcdf, ...] = ()


@dataclass(frozen=True)
class Provenance:
    """The seed, command and package versions that reproduce the run."""

    seed: int | None = None
    command: str = ""
    versions: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True, repr=False)
class ResultRecord:
    """The fields of a result. The subclass `Result` documents them and adds output methods."""

    case: str
    verdict: Verdict | None
    blame: Blame | None
    message: str  # paragraphs that explain the verdict, separated by blank lines
    advice: tuple[str, ...] = ()
    family: str | None = None
    log_evidence: float | None = None
    resolution: Resolution | None = None  # of the draws, or of the identity if no sampler ran
    identity_resolution: Resolution | None = None
    false_alarm: float | None = None
    draws_needed: int | None = None  # per chain, to reach the requested resolution
    checks: tuple[Check, ...] = ()
    corrections: tuple[Correction, ...] = ()
    counterexample: dict[str, str] | None = None  # a sweep's smallest failing input, as reprs
    parameters: tuple[Parameter, ...] = ()
    rows: tuple[ComparisonRow, ...] = ()
    intervals: tuple[Interval, ...] = ()
    attempts: tuple[Attempt, ...] = ()
    description: Description = field(default_factory=Description)
    exhibits: PlotData = field(default_factory=PlotData)
    provenance: Provenance = field(default_factory=Provenance)
    method: Method | None = None  # the kind of evidence that determined the verdict
    reference: ReferenceKind | None = None
    # All draws of the last attempt. They are saved as netCDF, not as JSON.
    # Quoted, so that `inspect.signature` works without importing NumPy.
    draws: "Draws | None" = field(default=None, compare=False)  # noqa: UP037
