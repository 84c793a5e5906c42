"""Compares the choice of `--model auto` with each candidate's test accuracy.

    python -m benchmarks.auto DATA [--sets hapt,skab,occupancy] [--budget SECONDS]

DATA contains hapt/ and occupancy/, each with train.parquet and test.parquet, and skab/all.parquet,
whose test set is every fourth run in name order. Each cell has the test accuracy of a model trained
with the defaults, and in parentheses its validation accuracy during model selection.
"""

import argparse
import sys
import tempfile
import time
from pathlib import Path

import polars as pl

from benchmarks.datasets import SPLITS, load_splits
from benchmarks.markdown import print_row
from stream_tsc.evaluation.evaluator import evaluate_model
from stream_tsc.models.registry import QUICK_KINDS
from stream_tsc.training.kinds import AUTO_KIND, TrainingOptions
from stream_tsc.training.trainer import extract_training_windows, fit_windows, resolve_spec


def load_or_create_splits(directory):
    if not (directory / "all.parquet").exists():
        return load_splits(directory)
    table = pl.read_parquet(directory / "all.parquet")
    is_test = pl.col("device").is_in(sorted(table["device"].unique())[::4])
    with tempfile.TemporaryDirectory() as temp_directory:
        for split, rows in zip(SPLITS, (~is_test, is_test), strict=True):
            table.filter(rows).write_parquet(Path(temp_directory) / f"{split}.parquet")
        return load_splits(Path(temp_directory))


def measure_selection(directory, budget):
    train_recording, test_recording = load_or_create_splits(directory)
    data, spec = extract_training_windows(
        train_recording, resolve_spec(train_recording, None, None)
    )
    start_time = time.process_time()
    selected = fit_windows(data, spec, AUTO_KIND, TrainingOptions(0, budget_seconds=budget))
    seconds, comparison = time.process_time() - start_time, selected.training["comparison"]
    print(comparison, file=sys.stderr)

    accuracy, cells = {}, []
    for kind in QUICK_KINDS:
        model = (
            selected if kind == selected.kind else fit_windows(data, spec, kind, TrainingOptions(0))
        )
        result = evaluate_model(model, test_recording)
        print(f"{kind}: calibration error {result.calibration_error:.3f}", file=sys.stderr)
        accuracy[kind] = 100 * result.accuracy
        candidate = comparison["kinds"].get(kind)
        comparison_accuracy = f"{100 * candidate['accuracy']:.1f}" if candidate else "stopped"
        cells.append(f"{accuracy[kind]:.1f} ({comparison_accuracy})")
    accuracy_gap = max(accuracy.values()) - accuracy[selected.kind]
    return [*cells, f"`{selected.kind}`", f"{accuracy_gap:.1f}", f"{seconds:.0f}"]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("--sets", default="hapt,skab,occupancy")
    parser.add_argument("--budget", type=float)
    options = parser.parse_args()

    kinds = " | ".join(f"`{kind}`" for kind in QUICK_KINDS)
    print(f"| Data | {kinds} | Chosen | Points behind the best | Processor seconds |")
    print("|---" + "|--:" * len(QUICK_KINDS) + "|---|--:|--:|")
    for name in options.sets.split(","):
        print_row(name, *measure_selection(options.data / name, options.budget))


if __name__ == "__main__":
    main()
