"""Every container and file format for the same draws gives equal arrays, or an InputError."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy import stats

import conjucheck as cc
from conjucheck.validation.comparison.evaluation import create_claim_distribution
from conjucheck.validation.draw_sources.claimed_draws import read_claimed_draws

CHAIN_COUNT, DRAW_COUNT = 3, 60
RNG = np.random.default_rng(5)
VALUES = {
    "b": RNG.normal(size=(CHAIN_COUNT, DRAW_COUNT, 2, 3)),
    "w": RNG.normal(size=(CHAIN_COUNT, DRAW_COUNT, 2)),
    "s": RNG.normal(size=(CHAIN_COUNT, DRAW_COUNT)),
}
DIVERGING = RNG.random((CHAIN_COUNT, DRAW_COUNT)) < 0.1
CLAIM = {name: stats.norm(np.zeros(values.shape[2:])) for name, values in VALUES.items()}
EXACT = create_claim_distribution(CLAIM, {"w": ["Intercept", "x"]})


def assert_draws_equal(source, chains=slice(None)):
    draws = read_claimed_draws(source, EXACT)
    for name, values in VALUES.items():
        np.testing.assert_allclose(draws.values[name], values[chains], rtol=1e-14)
    return draws


def create_frame(format_entry=lambda name, index: f"{name}[{','.join(map(str, index))}]"):
    """Return the draws as a table, with entries in Stan's column-major order."""
    chain, draw = np.indices((CHAIN_COUNT, DRAW_COUNT))
    columns = {"chain": chain, "draw": draw}
    for name, values in VALUES.items():
        for index in (index[::-1] for index in np.ndindex(values.shape[:1:-1])):
            columns[format_entry(name, index) if index else name] = values[(..., *index)]
    return pd.DataFrame({name: values.ravel() for name, values in columns.items()})


def format_dotted_name(name, index):
    return ".".join([name, *(str(position + 1) for position in index)])


def create_dataset():
    dims = {"b": ("row", "column"), "w": ("term",), "s": ()}
    variables = {name: (("chain", "draw", *dims[name]), array) for name, array in VALUES.items()}
    return xr.Dataset(variables, {"term": ["Intercept", "x"]})


def create_tree():
    sample_stats = xr.Dataset({"diverging": (("chain", "draw"), DIVERGING)})
    return xr.DataTree.from_dict({"posterior": create_dataset(), "sample_stats": sample_stats})


def format_stan_csv(chain, warmup=0):
    rows = (
        create_frame(format_dotted_name).query(f"chain == {chain}").drop(columns=["chain", "draw"])
    )
    rows.insert(0, "divergent__", DIVERGING[chain].astype(int))
    rows.insert(0, "treedepth__", np.arange(DRAW_COUNT) % 6)
    rows.insert(0, "lp__", -1.5)
    return (
        f"# model = m\n# method = sample (Default)\n#   sample\n"
        f"#     num_samples = {2 * DRAW_COUNT}\n"
        f"#     num_warmup = 14\n#     save_warmup = {str(bool(warmup)).lower()}\n"
        "#     thin = 2\n#             max_depth = 5\n"
        + (rows[:warmup] + 99).to_csv(index=False)
        + "# Adaptation terminated\n# Step size = 0.5\n# 1, 1, 1\n"
        + rows.to_csv(index=False, header=False)
        + "# \n#  Elapsed Time: 0.1 seconds (Warm-up)\n# \n"
    )


def test_arrays_are_read_with_or_without_a_chain_axis():
    assert_draws_equal(VALUES)
    assert_draws_equal({name: values[0].tolist() for name, values in VALUES.items()}, slice(1))
    arrays_by_label = {"Intercept": VALUES["w"][..., 0], "x": VALUES["w"][..., 1]}
    assert_draws_equal({"b": VALUES["b"], "s": VALUES["s"][..., None], **arrays_by_label})


@pytest.mark.parametrize(
    ("input_shape", "event_shape", "expected_shape"),
    [
        ((200,), (), (1, 200)),
        ((200, 1), (), (1, 200)),
        ((4, 200), (), (4, 200)),
        ((200, 4), (4,), (1, 200, 4)),
        ((4, 200), (1,), (4, 200, 1)),
        ((200, 2, 2), (2, 2), (1, 200, 2, 2)),
    ],
)
def test_unnamed_array_is_reshaped_to_the_claimed_shape(input_shape, event_shape, expected_shape):
    exact = create_claim_distribution({"x": stats.norm(np.zeros(event_shape))}, None)
    assert read_claimed_draws(np.ones(input_shape), exact).values["x"].shape == expected_shape


def test_xarray_objects_and_netcdf_files_are_read(tmp_path):
    np.testing.assert_array_equal(assert_draws_equal(create_tree()).stats["diverging"], DIVERGING)
    assert_draws_equal(create_tree()["posterior"])
    assert_draws_equal(create_dataset().transpose("row", "draw", "term", "column", "chain"))
    assert_draws_equal(create_dataset().isel(term=[1, 0]))
    assert_draws_equal(create_dataset().isel(chain=0), slice(1))
    assert_draws_equal(create_dataset().stack(sample=("chain", "draw")))
    create_tree().to_netcdf(tmp_path / "draws.nc", engine="netcdf4")
    assert "diverging" in assert_draws_equal(tmp_path / "draws.nc").stats
    (tmp_path / "truncated.nc").write_bytes((tmp_path / "draws.nc").read_bytes()[:-2000])
    with pytest.raises(cc.InputError, match="truncated"):
        assert_draws_equal(tmp_path / "truncated.nc")


@pytest.mark.parametrize(
    "format_entry",
    [
        format_dotted_name,
        lambda name, index: f"{name}{list(index)}",
        lambda name, index: f"{name}{[position + 1 for position in index]}",
        lambda name, index: (
            ["Intercept", "x"][index[0]] if name == "w" else format_dotted_name(name, index)
        ),
        lambda name, index: (
            ["w[Intercept]", "w[x]"][index[0]] if name == "w" else format_dotted_name(name, index)
        ),
    ],
)
def test_tables_are_read_in_any_order_and_column_format(format_entry, tmp_path):
    table = (
        create_frame(format_entry).sample(frac=1, random_state=1).iloc[:, ::-1].assign(note="text")
    )
    assert_draws_equal(table)
    assert_draws_equal(table.set_index(["chain", "draw"]))
    table.rename(columns={"chain": ".Chain", "draw": ".iteration"}).to_csv(tmp_path / "d.csv")
    assert_draws_equal(str(tmp_path / "d.csv"))


def test_spreadsheet_csv_export_is_read(tmp_path):
    text = create_frame().to_csv(index=False, sep=";", decimal=",", lineterminator="\r\n")
    (tmp_path / "d.csv").write_bytes(f"\ufeffMy draws\r\n\r\n{text};;;\r\n\r\n".encode())
    assert_draws_equal(tmp_path / "d.csv")


@pytest.mark.parametrize("warmup", [0, 7])
def test_cmdstan_files_are_read_without_warmup(warmup, tmp_path):
    paths = [tmp_path / f"out_{chain}.csv" for chain in range(CHAIN_COUNT)]
    for chain, path in enumerate(paths):
        path.write_text(format_stan_csv(chain, warmup))
    assert_draws_equal(paths[0], slice(1))
    assert_draws_equal(paths)
    statistics = assert_draws_equal(str(tmp_path / "out_*.csv")).stats
    np.testing.assert_array_equal(statistics["diverging"], DIVERGING)
    assert statistics["reached_max_treedepth"].sum() == CHAIN_COUNT * DRAW_COUNT // 6


def test_truncated_file_is_rejected(tmp_path):
    stan_csv, table_csv = (
        format_stan_csv(0).partition("# \n")[0],
        create_frame().to_csv(index=False),
    )
    for text, removed_counts in ((stan_csv, range(1, 400)), (table_csv, range(7, 400, 3))):
        for removed_count in removed_counts:
            (tmp_path / "d.csv").write_text(text[:-removed_count])
            with pytest.raises(cc.InputError, match=r"d\.csv"):
                read_claimed_draws(tmp_path / "d.csv", EXACT)
    (tmp_path / "d.csv").write_text(table_csv.rstrip())
    assert_draws_equal(tmp_path / "d.csv")


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ({"b": VALUES["b"], "w": VALUES["w"], "S ": VALUES["s"]}, "must contain 's'"),
        (VALUES | {"s": [[1.0, 2.0], [1.0]]}, "ragged"),
        (VALUES | {"s": VALUES["s"][:, :50]}, "3 x 50 of 's'"),
        (VALUES | {"s": VALUES["s"].T}, "60 x 3 of 's'"),
        (VALUES | {"s": VALUES["s"] * 1j}, "not real numbers"),
        (VALUES | {"s": np.full((CHAIN_COUNT, DRAW_COUNT), "a")}, "not real numbers"),
        (VALUES | {"b": VALUES["b"].swapaxes(2, 3)}, r"expected \(chain, draw, 2, 3\)"),
        (VALUES["s"], "single array"),
        (create_frame().assign(**{"w[2]": 0.0}), r"shape \(3,\), not \(2,\)"),
        (create_frame().drop(columns="b[1,1]"), "omit or repeat"),
        (create_frame().drop(columns="chain"), "repeated"),
        (create_frame()[:-1], "equally long"),
        (create_dataset().rename(draw="step"), "none is named draw"),
        ("missing/*.csv", "no file"),
        (None, "NoneType"),
    ],
)
def test_invalid_draws_raise_an_error_with_the_cause(source, message):
    with pytest.raises(cc.InputError, match=message):
        read_claimed_draws(source, EXACT)


def test_non_numeric_cell_is_reported_with_its_row_and_column(tmp_path):
    table = create_frame().astype({"s": object})
    table.loc[7, "s"] = "text"
    table.to_csv(tmp_path / "d.csv", index=False)
    with pytest.raises(cc.InputError, match=r"row 9, column 's'.*'text'.*plain numbers"):
        read_claimed_draws(tmp_path / "d.csv", EXACT)


def test_comparing_a_file_imports_no_pymc(tmp_path):
    create_frame().to_csv(tmp_path / "d.csv")
    code = (
        "import sys, conjucheck as cc; cc.compare(sys.argv[1], {'s': cc.Normal(mean=0, sd=1)});"
        "assert not {'pymc', 'pytensor'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code, tmp_path / "d.csv"], check=True)


@pytest.mark.parametrize(
    ("name", "df_reduction", "verdict"),
    [
        ("earnings-logearn_height_male", 1, "pass"),
        ("mesquite-logmesquite", 1, "pass"),
        ("mesquite-logmesquite", 0, "fail"),
    ],
)
def test_stan_reference_draws_match_only_the_correct_posterior(
    reference_data, name, df_reduction, verdict
):
    """A flat prior on sigma has one degree of freedom less than the prior 1 / sigma."""
    data = pd.read_csv(reference_data / "stan" / f"{name}.data.csv")
    y, design = data.iloc[:, 0], np.column_stack([np.ones(len(data)), data.iloc[:, 1:]])
    mean, (squares,), *_ = np.linalg.lstsq(design, y)
    exact = cc.NormalRootInverseGamma(
        mean=mean,
        cov=np.linalg.inv(design.T @ design),
        shape=(len(y) - len(mean) - df_reduction) / 2,
        scale=squares / 2,
    )
    result = cc.compare(
        reference_data / "stan" / f"{name}.draws.csv",
        {("w", "sigma"): exact},
        labels={"w": ["Intercept", *data.columns[1:]]},
    )
    assert result.verdict == verdict
