"""The public `Result`, which adds output methods to `ResultRecord`, and its JSON loaders.

This is the top layer of `reporting`: every other module reads `ResultRecord`. Each function imports
its dependencies when it is called, so that building a result does not import Jinja or msgspec.
"""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from conjucheck.errors import InputError
from conjucheck.result_records import ResultRecord

if TYPE_CHECKING:
    import pandas as pd
    import xarray as xr


@dataclass(frozen=True, repr=False)
class Result(ResultRecord):
    """The verdict of a check, the component at fault, and the supporting evidence.

    Every check returns a `Result`. It prints as a short summary and displays as HTML in Jupyter.
    An undefined or unmeasured number is None; no field is NaN or infinite.

    Parameters
    ----------
    case : str
        Name of the check or catalogue case.
    verdict : {"pass", "fail", "inconclusive"} or None
        None if nothing was checked.
    blame : {"derivation", "sampler"} or None
        The component at fault, if a failure can be attributed to one.
    message : str
        Explanation of the verdict. A blank line separates paragraphs.
    advice : tuple of str
        Suggested next steps.
    family : str or None
        Name of the conjugate family.
    log_evidence : float or None
        Log marginal likelihood of the data.
    resolution : Resolution or None
        The smallest errors in a mean and in a standard deviation that the comparison of draws
        detects with probability 0.99. Equal to `identity_resolution` if no sampler ran.
    identity_resolution : Resolution or None
        The smallest errors that the density identity detects.
    false_alarm : float or None
        Upper bound on the probability that correct draws fail.
    draws_needed : int or None
        Draws per chain that the requested resolution requires.
    checks : tuple of Check
        Status and finding of each individual check.
    corrections : tuple of Correction
        Each incorrect claim, with the distribution that the model implies.
    counterexample : dict of str to str, or None
        The smallest failing input of a sweep, as the `repr` of each argument.
    parameters : tuple of Parameter
        Exact and sampled moments, and convergence diagnostics, of each scalar parameter.
    rows : tuple of ComparisonRow
        Each compared statistic, with its Monte Carlo standard error.
    intervals : tuple of Interval
        Central posterior and predictive intervals, with their coverage.
    attempts : tuple of Attempt
        Settings, diagnostics and outcome of each sampler run.
    description : Description
        Text and formulas that describe the model and the claim.
    exhibits : PlotData
        The data from which the figures are drawn.
    provenance : Provenance
        The seed, command and package versions that reproduce the run.
    method : {"exact", "numerical", "statistical"} or None
        The kind of evidence that determined the verdict.
    reference : {"closed form", "quadrature", "enumeration", "score identities"} or None
        What the model alone provided to test against, if no posterior was claimed.
    draws : Draws or None
        All draws of the last sampler run. They are saved as netCDF, not as JSON.

    Examples
    --------
    >>> import conjucheck as cc
    >>> result = cc.Result("coin", "pass", None, "The claim agrees with the model.")
    >>> print(result)
    coin: PASS
      The claim agrees with the model.
    """

    def save(self, path: str | os.PathLike[str]) -> Path:
        """Write the result in the format that the extension of `path` selects.

        Parameters
        ----------
        path : str or path-like
            Output file: `.html` or `.md` for a report, `.json` for the result without its draws,
            or `.nc` for the tree of `to_arviz`. Missing directories are created.

        Returns
        -------
        pathlib.Path
            The file that was written.

        Raises
        ------
        InputError
            If the extension is unsupported, the file cannot be written, or `.nc` is requested
            for a result without draws.

        Examples
        --------
        >>> import tempfile
        >>> import conjucheck as cc
        >>> result = cc.Result("coin", "pass", None, "The claim agrees with the model.")
        >>> with tempfile.TemporaryDirectory() as directory:
        ...     result.save(f"{directory}/coin.html").name
        'coin.html'
        """
        from conjucheck.reporting.writers import save_result

        return save_result(self, path)

    def to_frame(self) -> "pd.DataFrame":  # noqa: UP037 - pandas is not imported at run time
        """Return every compared statistic as a table.

        Returns
        -------
        pandas.DataFrame
            One row per statistic, with the columns `kind`, `name`, `detail`, `exact`, `estimate`,
            `mcse`, `z` and `status`.

        Examples
        --------
        >>> import conjucheck as cc
        >>> frame = cc.run("bishop-10", sampler=None).to_frame()
        >>> frame[frame.kind == "mean"].name.tolist()
        ['w[0]', 'w[1]']
        """
        from conjucheck.reporting.arrays import to_frame

        return to_frame(self)

    def to_arviz(self) -> "xr.DataTree":  # noqa: UP037 - xarray is not imported at run time
        """Return the draws in ArviZ's layout, with their dims and coords.

        Returns
        -------
        xarray.DataTree
            The groups `posterior` and `sample_stats`. With a model, also `observed_data`,
            `constant_data` and `posterior_predictive`; with a predictive, also `predictions` and
            `predictions_constant_data`. A group is absent if it would be empty.

        Raises
        ------
        InputError
            If the result contains no draws.

        Examples
        --------
        >>> import conjucheck as cc
        >>> import numpy as np
        >>> draws = {"rate": np.random.default_rng(0).gamma(5, 1 / 5, (4, 1000))}
        >>> tree = cc.compare(draws, {"rate": cc.Gamma(shape=5, rate=5)}).to_arviz()
        >>> tree["posterior"]["rate"].dims
        ('chain', 'draw')
        """
        from conjucheck.reporting.arrays import to_datatree

        if self.draws is None:
            raise InputError(
                f"The result {self.case!r} contains no draws to convert: no sampler ran, or it was "
                "loaded from JSON. To keep draws, save a result that has them as .nc."
            )
        return to_datatree(self.draws)

    def __str__(self) -> str:
        from conjucheck.reporting.terminal import to_text

        return to_text(self)

    def __repr__(self) -> str:
        return f"<Result {self.case!r}: verdict={self.verdict!r}, blame={self.blame!r}>"

    def _repr_html_(self) -> str:
        from conjucheck.reporting.renderers import to_notebook_html

        return to_notebook_html(self)


def load_all(path: str | os.PathLike[str]) -> list[Result]:
    """Read every result in a JSON file.

    Parameters
    ----------
    path : str or path-like
        A file that contains the output of `Result.save`, `reporting.to_json` or `--json`.

    Returns
    -------
    list of Result
        The results in file order. Their `draws` field is None.

    Raises
    ------
    InputError
        If the file is unreadable or malformed, or has an unsupported schema version.

    Examples
    --------
    >>> import pathlib, tempfile
    >>> import conjucheck as cc
    >>> results = [cc.Result(name, "pass", None, "") for name in ("a", "b")]
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     path = pathlib.Path(directory, "results.json")
    ...     _ = path.write_text(cc.reporting.to_json(results), encoding="utf-8")
    ...     cc.reporting.load_all(path) == results
    True
    """
    from conjucheck.reporting.storage import read_records

    return [Result(**vars(record)) for record in read_records(path)]


def load(path: str | os.PathLike[str]) -> Result:
    """Read the single result in a JSON file.

    Parameters
    ----------
    path : str or path-like
        A `.json` file that `Result.save` wrote.

    Returns
    -------
    Result
        A result that can regenerate every report and figure. Its `draws` field is None.

    Raises
    ------
    InputError
        If the file is unreadable or malformed, has an unsupported schema version, or does not
        contain exactly one result.

    Examples
    --------
    >>> import tempfile
    >>> import conjucheck as cc
    >>> result = cc.Result("coin", "pass", None, "The claim agrees with the model.")
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     cc.load(result.save(f"{directory}/coin.json")) == result
    True
    """
    results = load_all(path)
    if len(results) != 1:
        raise InputError(
            f"{path} contains {len(results)} results, but `load` requires exactly 1. "
            "Read it with `conjucheck.reporting.load_all`."
        )
    return results[0]
