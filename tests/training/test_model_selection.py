"""Tests of `stream-tsc compare` and `--model auto`."""

import json
from dataclasses import replace
from itertools import count
from types import SimpleNamespace

import numpy as np
import pytest
from typer.testing import CliRunner

from stream_tsc import InputError, WindowClassifier, load
from stream_tsc.cli import app
from stream_tsc.models import registry
from stream_tsc.models.registry import MODEL_KINDS, QUICK_KINDS, ModelKind
from stream_tsc.training import extra_trees, model_selection
from stream_tsc.training.kinds import TrainingOptions
from stream_tsc.training.model_selection import (
    KindMetrics,
    SearchBudget,
    compare_kinds,
    make_splits,
    select_best_kind,
)
from stream_tsc.training.trainer import extract_training_windows, resolve_spec
from tests.support.labeled_data import (
    convert_table_to_recording,
    make_tone_fleet_table,
    make_zero_windows,
)
from tests.support.models import make_sine_dataset


def fit_with_unrelated_labels(data, *arguments):
    """Fit a low-accuracy model, by training on labels unrelated to the windows."""
    return extra_trees.fit_stats(
        replace(data, label=np.arange(len(data)) % len(data.classes)), *arguments
    )


def raise_memory_error(*_):
    raise MemoryError("allocation failed")


@pytest.fixture(autouse=True)
def stub_model_kinds(monkeypatch):
    monkeypatch.setattr(extra_trees, "MAX_TREES", 8)
    for name, trainer in ("mislabeled", fit_with_unrelated_labels), ("failing", raise_memory_error):
        monkeypatch.setitem(MODEL_KINDS, name, ModelKind("", f"{__name__}:{trainer.__name__}"))
    monkeypatch.setattr(
        registry, "TRAINABLE_KINDS", (*registry.TRAINABLE_KINDS, "mislabeled", "failing")
    )
    monkeypatch.setattr(model_selection, "QUICK_KINDS", ("failing", "stats", "mislabeled"))


@pytest.fixture(scope="module")
def data_directory(tmp_path_factory):
    data_directory = tmp_path_factory.mktemp("compare")
    convert_table_to_recording(make_tone_fleet_table(5), data_directory)
    return data_directory


@pytest.fixture(scope="module")
def windows(tmp_path_factory):
    recording = convert_table_to_recording(
        make_tone_fleet_table(5), tmp_path_factory.mktemp("windows")
    )
    return extract_training_windows(recording, resolve_spec(recording, 32, None))


def run_command(command, data_directory, *flags):
    data = data_directory / "recording.parquet"
    return CliRunner().invoke(app, [command, str(data), "--window", "32", *map(str, flags)])


def test_compare_reports_failed_kinds_and_continues(data_directory):
    result = run_command(
        "compare",
        data_directory,
        "--models",
        "failing,mislabeled,minirocket,stats",
        "--features",
        0,
    )
    assert result.exit_code == 0
    lines = result.stdout.splitlines()
    assert [line.split()[0] for line in lines[4:7]] == ["kind", "stats", "mislabeled"]
    assert lines[7] == "failing: MemoryError: allocation failed"
    assert "features" in lines[8].removeprefix("minirocket: ")
    assert lines[9] == "Best: stats"


def test_compare_json_contains_all_metrics(data_directory):
    flags = "--models", "stats,mislabeled,stats", "--folds", 2, "--most-windows", 300, "--json"
    report = json.loads(run_command("compare", data_directory, *flags).stdout)
    assert (report["window"], report["folds"], report["best"]) == (32, 2, "stats")
    assert (report["held_out"], report["unfinished"]) == ("whole devices", {})
    assert 290 < report["training_windows"] <= 300
    accurate, inaccurate = report["kinds"].values()
    assert accurate["accuracy"] > 0.9 > 0.5 > inaccurate["accuracy"]
    assert accurate["accuracy"] == pytest.approx(np.mean(accurate["fold_accuracy"]), abs=0.001)
    assert accurate.keys() == set(KindMetrics.__struct_fields__)
    assert accurate["bytes_per_device"] > 32 * 2 * 4


@pytest.mark.parametrize(
    ("models", "message"),
    [
        ("stats,oracle", "unknown model kind 'oracle'"),
        ("auto", "unknown model kind 'auto'"),
        ("failing", "no kind"),
    ],
)
def test_compare_fails_for_unknown_kind_or_no_finished_kind(data_directory, models, message):
    error = run_command("compare", data_directory, "--models", models).exception
    assert isinstance(error, InputError)
    assert message in str(error)


@pytest.mark.parametrize("devices", [1, 2, 7])
def test_validation_windows_do_not_overlap_training_windows(devices):
    data = make_zero_windows(np.arange(1400) // 50 % 3, np.arange(1400) * devices // 1400)
    splits = make_splits(data, max_windows=200)
    for split in splits:
        distance = np.abs(split.training.windows.start[:, None] - split.validation.windows.start)
        assert distance.min() >= data.windows.length
    starts = np.concatenate([split.validation.windows.start for split in splits])
    np.testing.assert_array_equal(np.sort(starts), data.windows.start)


def test_class_missing_from_fold_keeps_class_indices_aligned():
    X, y = make_sine_dataset()
    fitted = WindowClassifier("auto").fit(X, np.r_[0, y[1:] + 1])
    assert min(fitted.model_.training["comparison"]["kinds"]["stats"]["fold_accuracy"]) > 0.7


@pytest.mark.parametrize(
    ("accuracy", "macro_f1", "best"),
    [(0.946, 0.89, "fast"), (0.94, 0.9, "slow"), (0.949, 0.8, "slow"), (0.96, 0.8, "fast")],
)
def test_select_best_kind_breaks_ties_by_latency(accuracy, macro_f1, best):
    slow, fast = (
        KindMetrics(0.95, 0.9, [], 500, 0, 0),
        KindMetrics(accuracy, macro_f1, [], 5, 0, 0),
    )
    assert select_best_kind({"slow": slow, "fast": fast}) == best


@pytest.mark.parametrize(("deadline", "expected_fits"), [(0, []), (3, [0]), (14, [0, 1])])
def test_kind_stops_when_deadline_is_passed_or_unreachable(
    windows, monkeypatch, deadline, expected_fits
):
    """The fake clock advances by one second per call."""
    ticks, fits = count(1), []
    monkeypatch.setattr(model_selection, "time", SimpleNamespace(monotonic=lambda: next(ticks)))

    def fit_and_count(*arguments):
        fits.append(len(fits))
        return extra_trees.fit_stats(*arguments)

    monkeypatch.setattr(model_selection, "load_fit_function", lambda kind: fit_and_count)
    budget = SearchBudget(deadline, finished={"first": KindMetrics(0.5, 0.5, [], 1, 0, 0)})
    result = compare_kinds(*windows, ["stats"], TrainingOptions(0), lambda *_: None, budget=budget)
    assert (result.best, result.unfinished, fits) == (
        "first",
        {"stats": "out of time"},
        expected_fits,
    )


def test_auto_matches_direct_training_and_stores_comparison(data_directory):
    result = run_command(
        "train", data_directory, "--model", "auto", "-o", data_directory / "auto.stsc"
    )
    run_command("train", data_directory, "--model", "stats", "-o", data_directory / "stats.stsc")
    model = load(data_directory / "auto.stsc")
    assert model.id == load(data_directory / "stats.stsc").id
    assert model.training["comparison"]["best"] == model.kind == "stats"
    assert "mislabeled: could not catch up with stats after fold 1\nBest: stats" in result.stdout
    assert (
        "fold_accuracy"
        in CliRunner().invoke(app, ["inspect", str(data_directory / "auto.stsc")]).stdout
    )


def test_auto_finishes_one_kind_when_budget_is_exhausted():
    metadata = (
        WindowClassifier("auto", budget=1e-9)
        .fit(*make_sine_dataset())
        .model_.training["comparison"]
    )
    assert (metadata["best"], metadata["unfinished"]["mislabeled"]) == ("stats", "out of time")


def test_auto_uses_first_kind_when_data_has_no_folds(monkeypatch):
    monkeypatch.setattr(model_selection, "QUICK_KINDS", QUICK_KINDS)
    model = WindowClassifier("auto").fit(*make_sine_dataset(2)).model_
    assert (model.kind, "comparison" in model.training) == ("stats", False)


@pytest.mark.parametrize("budget", [0, -1, float("nan")])
def test_auto_rejects_non_positive_budget(budget):
    with pytest.raises(InputError, match="budget"):
        WindowClassifier("auto", budget=budget).fit(*make_sine_dataset())
