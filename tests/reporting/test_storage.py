import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import xarray as xr
from reporting import result_factories

import conjucheck as cc
from conjucheck import reporting
from conjucheck.draws import Draws
from conjucheck.readers.draws.layouts import VariableSelection
from conjucheck.readers.draws.sources import read_draws
from conjucheck.result import Parameter


def parse_strict_json(text):
    return json.loads(text, parse_constant=lambda token: pytest.fail(f"{token} is not JSON"))


@pytest.mark.parametrize("make_result", result_factories.RESULT_FACTORIES)
def test_json_round_trip_preserves_result(make_result, tmp_path):
    result = result_factories.inject_markup(make_result())
    assert cc.load(result.save(tmp_path / "new" / "r.json")) == result


def test_schema_1_file_loads_and_renders(tmp_path):
    # Written by `conjucheck run bishop-10 --seed 1`.
    # Never regenerate it: users store files in this format.
    result = cc.load(Path(__file__).with_name("schema-1.json"))
    assert (result.case, result.verdict) == ("bishop-10", "pass")
    assert [parameter.exact_mean for parameter in result.parameters] == pytest.approx(
        [-0.24272, 0.3632], abs=1e-5
    )
    assert "Predictive bands" in result.save(tmp_path / "r.html").read_text(encoding="utf-8")


def test_json_matches_documented_schema():
    document = parse_strict_json(reporting.to_json([result_factories.make_exact_only_result()]))
    (entry,) = document["results"]
    assert document["schema"] == 1
    assert entry["case"] == "exact"
    assert [entry[key] for key in ("family", "verdict", "blame", "log_evidence")] == [None] * 4
    expected = {"name": "heavy", "exact_mean": 2.0, "exact_sd": None, "sample_mean": None}
    assert expected.items() <= entry["parameters"][1].items()


def test_numpy_scalars_and_non_finite_values_serialise_as_strict_json():
    result = replace(
        result_factories.make_minimal_result(),
        parameters=(Parameter("a", np.float64(1.5), np.inf, np.nan),),
    )
    parameter = parse_strict_json(reporting.to_json([result]))["results"][0]["parameters"][0]
    assert [parameter[key] for key in ("exact_mean", "exact_sd", "sample_mean")] == [
        1.5,
        None,
        None,
    ]


def test_load_ignores_unknown_keys_and_applies_defaults(tmp_path):
    entry = {"case": "a", "verdict": None, "blame": None, "message": "", "unknown_key": [1]}
    entry["parameters"] = [{"name": "w", "unknown_key": 2}]
    path = tmp_path / "r.json"
    path.write_text(json.dumps({"schema": 1, "unknown_key": 3, "results": [entry]}))
    assert cc.load(path) == cc.Result("a", None, None, "", parameters=(Parameter("w"),))


@pytest.mark.parametrize(
    ("content", "expected_message"),
    [
        (b'{"schema": 2, "results": "anything"}', "schema 2.*upgrade"),
        (b'{"schema": 1, "results": [{"case": "a"', "malformed"),
        (b"", "malformed"),
        (b"\x89HDF\r\n", "malformed"),
        (b'{"results": []}', "schema"),
        (b'{"schema": 1, "results": [{"verdict": "fine"}]}', r"results\[0\].verdict"),
        (b'{"schema": 1, "results": []}', "0 results"),
    ],
)
def test_invalid_file_error_names_path_and_cause(content, expected_message, tmp_path):
    path = tmp_path / "bad.json"
    path.write_bytes(content)
    with pytest.raises(cc.InputError, match=f"bad.json.*{expected_message}"):
        cc.load(path)


def test_missing_file_raises_input_error(tmp_path):
    with pytest.raises(cc.InputError, match=r"cannot read.*absent\.json"):
        cc.load(tmp_path / "absent.json")


def test_load_all_reads_multiple_results(tmp_path):
    results = [result_factories.make_minimal_result(), result_factories.make_derivation_failure()]
    path = tmp_path / "r.json"
    path.write_text(reporting.to_json(results, exhibits=False))
    assert reporting.load_all(path) == results
    with pytest.raises(cc.InputError, match="load_all"):
        cc.load(path)


def test_netcdf_output_uses_arviz_layout(tmp_path):
    result = result_factories.make_sampled_result()
    with xr.open_datatree(result.save(tmp_path / "r.nc"), engine="netcdf4") as tree:
        assert tree["posterior"]["w"].dims == ("chain", "draw", "w_dim_0")
        np.testing.assert_array_equal(tree["posterior"]["w"], result.draws.values["w"])
        assert tree["sample_stats"]["diverging"].dtype == bool
        assert tree["sample_stats"]["diverging"].sum() == 1


@pytest.mark.parametrize(
    ("name", "stored_name"),
    [("$\\mu$", "_$\\mu$"), ("b ", "b _"), ("e\u0301", "\xe9"), ("sub::\u03c3", "sub::\u03c3")],
)
def test_invalid_netcdf_name_is_escaped_and_recorded(name, stored_name, tmp_path):
    result = replace(
        result_factories.make_minimal_result(), draws=Draws({name: np.ones((2, 3, 2))})
    )
    with xr.open_datatree(result.save(tmp_path / "r.nc")) as tree:
        assert tree["posterior"][stored_name].attrs.get("original_name", stored_name) == name


@pytest.mark.parametrize("name", ["$\\mu$", "$\\sigma/2$", "/a", "sub::x", "chain", "draw"])
def test_netcdf_round_trip_preserves_variable_names(name, tmp_path):
    draws = Draws({name: np.arange(12.0).reshape(2, 3, 2)}, is_ensemble=True)
    path = replace(result_factories.make_minimal_result(), draws=draws).save(tmp_path / "r.nc")
    for source in (path, xr.load_datatree(path)):
        actual = read_draws(source, VariableSelection())
        np.testing.assert_array_equal(actual.values[name], draws.values[name])
        assert actual.is_ensemble


def test_h5netcdf_file_loads_completely():
    """The first release wrote this file. Never regenerate it."""
    draws = read_draws(Path(__file__).with_name("draws-h5netcdf.nc"), VariableSelection())
    np.testing.assert_array_equal(draws.values["w"].ravel(), np.arange(24) / 4)
    assert set(draws.values) == {"w", "\u03c3"}
    assert set(draws.stats) == {"diverging", "energy", "n_steps"}
    assert np.flatnonzero(draws.stats["diverging"]).tolist() == [0, 5, 10]


@pytest.mark.parametrize(
    ("draws", "name", "expected_message"),
    [
        (None, "r.nc", "no draws"),
        (Draws({"x" * 300: np.ones((1, 2))}), "r.nc", "NC_MAX_NAME"),
        (Draws({"$": np.ones((1, 2)), "_$": np.ones((1, 2))}), "r.nc", "same name"),
        (None, "r.pdf", r"\.html, \.md, \.json, \.nc"),
    ],
)
def test_invalid_save_raises_input_error_and_writes_nothing(
    draws, name, expected_message, tmp_path
):
    with pytest.raises(cc.InputError, match=expected_message):
        replace(result_factories.make_minimal_result(), draws=draws).save(tmp_path / name)
    assert not list(tmp_path.iterdir())


def test_frame_contains_rows_and_intervals():
    result = result_factories.make_sampled_result()
    frame = result.to_frame().set_index(["kind", "name", "detail"])
    assert len(frame) == len(result.rows) + 3
    assert frame.loc[("mean", "w[1]", ""), "estimate"] == result.parameters[1].sample_mean
    assert frame.loc[("predictive interval", "y at 2", "90% upper"), "estimate"] == 3.7
    assert frame.loc[("predictive interval", "y at 2", "90% coverage"), "status"] == "agrees"


def test_frame_without_draws_contains_exact_values():
    assert result_factories.make_exact_only_result().to_frame()["exact"][:2].tolist() == [
        100000000.25,
        0.001,
    ]
    assert result_factories.make_minimal_result().to_frame().empty
