"""The model files and comparisons that release 0.1.0 wrote must always open whole."""

import csv
import json
import shutil

import numpy as np
import pytest
from saved_files import FORMAT_1

from protorefine import FiniteMDP
from protorefine.cli.main import main
from protorefine.experiments.compare import statistics, tables
from protorefine.experiments.compare.store import RunStore

COMPARISON = FORMAT_1 / "compare"
FORMAT_2_COMPARISON = FORMAT_1.with_name("format_2") / "compare"


@pytest.mark.parametrize(
    "name",
    [
        "saved",
        "saved_forbidden",
        "saved_frozen_lake",
        "savez_dense",
        "savez_dense_forbidden",
        "savez_repeated_entries",
    ],
)
def test_a_model_file_opens_whole(name):
    mdp = FiniteMDP.load(FORMAT_1 / "models" / f"{name}.npz")
    expected = json.loads((FORMAT_1 / "models" / f"{name}.json").read_text())
    assert mdp.gamma == expected["gamma"]
    assert mdp.allowed.tolist() == expected["allowed"]
    assert mdp.rewards.tolist() == expected["rewards"]
    transitions = [matrix.toarray() for matrix in mdp.transitions]
    np.testing.assert_allclose(transitions, expected["transitions"], rtol=1e-12)


@pytest.fixture(scope="module")
def reported(tmp_path_factory):
    folder = tmp_path_factory.mktemp("comparison")
    shutil.copytree(COMPARISON / "runs", folder / "runs")
    assert main(["compare", "--report-only", "-o", str(folder)]) == 0
    return folder


def rows(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


@pytest.mark.parametrize("table", ["runs.csv", "curves.csv"])
def test_a_comparison_gives_the_released_tables(reported, table):
    expected = rows(COMPARISON / f"expected_{table}")
    # A later release may add columns.
    found = [{column: row[column] for column in expected[0]} for row in rows(reported / table)]
    assert sorted(found, key=str) == sorted(expected, key=str)


def test_a_comparison_of_format_2_gives_the_tables_that_it_gave(tmp_path):
    tasks = statistics.by_task(RunStore(FORMAT_2_COMPARISON).load())
    runs = [run for rivals in tasks.values() for series in rivals for run in series.runs]
    for name, table in (("runs.csv", tables.run_table), ("curves.csv", tables.curve_table)):
        table(runs).write_csv(tmp_path / name)
        expected = rows(FORMAT_2_COMPARISON / f"expected_{name}")
        found = [{column: row[column] for column in expected[0]} for row in rows(tmp_path / name)]
        assert found == expected


def test_a_crashed_run_is_reported_with_its_error(reported):
    assert "Expected parameter logits" in (reported / "report.html").read_text(encoding="utf-8")
