import json

import numpy as np
import polars as pl
import pytest
from typer.testing import CliRunner

from stream_tsc.cli import app
from tests.support.models import make_random_model
from tests.support.validation_data import simulate_wearable, train_wearable_model


@pytest.fixture(scope="module")
def model_path(tmp_path_factory):
    return train_wearable_model(tmp_path_factory.mktemp("check"))


def run_check(*arguments):
    return CliRunner().invoke(app, ["check", *map(str, arguments)])


def test_check_reports_missing_training_ranges(tmp_path):
    make_random_model().save(tmp_path / "m.stsc")
    simulate_wearable(9).select("time", c0="acc_x", c1="acc_y", c2="acc_z").write_csv(
        tmp_path / "a.csv"
    )
    result = run_check(tmp_path / "m.stsc", tmp_path / "a.csv")
    assert result.exit_code == 0
    assert "no training ranges" in result.output


def test_check_file_sets_exit_code_and_prints_findings(model_path, tmp_path):
    path = tmp_path / "a.parquet"
    simulate_wearable(9, "[bold]\x1b[2J").write_parquet(path)
    result = run_check(model_path, path)
    assert result.exit_code == 0
    assert r"'[bold]\x1b[2J'" in result.output
    assert "\x1b" not in result.output

    simulate_wearable(9)[np.arange(2000).reshape(-1, 4)[:, [0, 2, 1, 3]].ravel()].write_parquet(
        path
    )
    result = run_check(model_path, path, "--json")
    assert result.exit_code == 1
    assert [finding["kind"] for finding in json.loads(result.output)["findings"]] == ["disorder"]
    assert run_check(model_path, path, "--lateness", 0.03).exit_code == 0

    simulate_wearable(9).with_columns(pl.col("time").dt.truncate("1s")).write_parquet(path)
    assert "With --order arrival" in run_check(model_path, path).output
    assert run_check(model_path, path, "--order", "arrival").exit_code == 0

    simulate_wearable(9).rename({"heat": "warmth"}).write_parquet(path)
    result = run_check(model_path, path)
    assert result.exit_code == 1
    assert "'heat'" in result.output
    assert "'warmth'" in result.output


def test_check_rejects_flags_for_other_source_type(model_path):
    assert "only when checking a topic" in str(run_check(model_path, "a", "--topic", "t").exception)
    assert "only when checking a file" in str(run_check(model_path, "--rate", 5).exception)
