"""The statistics that a comparison tests: their stored keys and their display text."""

from enum import Enum


class ScoreStatistic(Enum):
    """Each value is a key in reference files and a row label in result files, so it is fixed.

    Messages use `description`, which may change.
    """

    LOCATION = "location"
    SPREAD = "spread"
    CDF_025 = "share below the 2.5% quantile"
    CDF_250 = "share below the 25% quantile"
    CDF_500 = "share below the 50% quantile"
    CDF_750 = "share below the 75% quantile"
    CDF_975 = "share below the 97.5% quantile"
    COVERAGE_50 = "share inside the 50% interval"
    COVERAGE_80 = "share inside the 80% interval"
    COVERAGE_95 = "share inside the 95% interval"
    COVERAGE_99 = "share inside the 99% interval"
    EXTREME_VALUE = "farthest draw"
    OVERALL_SPREAD = "overall spread"
    CONDITIONAL_SPREAD = "spread given the others"
    DEPENDENCE = "dependence"
    SPREAD_DEPENDENCE = "dependence in spread"
    LOCATION_SPREAD_DEPENDENCE = "curved dependence"
    SPREAD_LOCATION_DEPENDENCE = "reverse curved dependence"
    CONDITIONAL_LOCATION = "location given the others"
    COMBINED_LOCATION = "location, by control variates"
    COMBINED_SPREAD = "spread, by control variates"
    LOWER_SHAPE = "shape of the lower tail"
    CENTRAL_SHAPE = "shape of the centre"
    UPPER_SHAPE = "shape of the upper tail"
    LOWER_TAIL = "mass of the lower tail"
    UPPER_TAIL = "mass of the upper tail"
    SCALE_WEIGHT = "weight of the wider component"
    DENSITY_RATIO = "density ratio"
    SUPPORT = "support"
    CONSTANT_VALUE = "constant value"

    @property
    def description(self) -> str:
        """A noun phrase that completes "the ... of x"."""
        return _DESCRIPTIONS[self]


# By the probability of the event that the statistic counts. Reference files store each of these,
# so a change to either table needs a new file version.
CDF_STATISTICS = {
    0.025: ScoreStatistic.CDF_025,
    0.25: ScoreStatistic.CDF_250,
    0.5: ScoreStatistic.CDF_500,
    0.75: ScoreStatistic.CDF_750,
    0.975: ScoreStatistic.CDF_975,
}
COVERAGE_STATISTICS = {
    0.5: ScoreStatistic.COVERAGE_50,
    0.8: ScoreStatistic.COVERAGE_80,
    0.95: ScoreStatistic.COVERAGE_95,
    0.99: ScoreStatistic.COVERAGE_99,
}
# The tests of these statistics determine the resolution.
MOMENT_STATISTICS = (ScoreStatistic.LOCATION, ScoreStatistic.SPREAD)

_DESCRIPTIONS = {
    ScoreStatistic.LOCATION: "location",
    ScoreStatistic.SPREAD: "spread",
    **{key: f"empirical CDF at the {100 * p:g}% quantile" for p, key in CDF_STATISTICS.items()},
    **{key: f"{100 * p:g}% interval coverage" for p, key in COVERAGE_STATISTICS.items()},
    ScoreStatistic.EXTREME_VALUE: "most extreme draw",
    ScoreStatistic.OVERALL_SPREAD: "overall spread",
    ScoreStatistic.CONDITIONAL_SPREAD: "conditional spread",
    ScoreStatistic.DEPENDENCE: "dependence",
    ScoreStatistic.SPREAD_DEPENDENCE: "dependence in spread",
    ScoreStatistic.LOCATION_SPREAD_DEPENDENCE: "location-spread dependence",
    ScoreStatistic.SPREAD_LOCATION_DEPENDENCE: "spread-location dependence",
    ScoreStatistic.CONDITIONAL_LOCATION: "conditional location",
    ScoreStatistic.COMBINED_LOCATION: "location",
    ScoreStatistic.COMBINED_SPREAD: "spread",
    ScoreStatistic.LOWER_SHAPE: "lower tail's shape",
    ScoreStatistic.CENTRAL_SHAPE: "central shape",
    ScoreStatistic.UPPER_SHAPE: "upper tail's shape",
    ScoreStatistic.LOWER_TAIL: "lower tail mass",
    ScoreStatistic.UPPER_TAIL: "upper tail mass",
    ScoreStatistic.SCALE_WEIGHT: "wider component's weight",
    ScoreStatistic.DENSITY_RATIO: "density ratio",
    ScoreStatistic.SUPPORT: "support",
    ScoreStatistic.CONSTANT_VALUE: "constant value",
}
