"""Compares each model kind's accuracy with published results, as a Markdown table.

    python -m benchmarks.kinds DATA [--kinds a,b] [--sets A,B] [--keep DIRECTORY]

DATA contains archive/ and published.csv. Each model is trained with the defaults of `stream-tsc
train`. A published accuracy is the mean of those listed for the official split.
"""

import argparse
import json
import time
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.datasets import load_archive_splits, open_cache_directory
from benchmarks.markdown import print_row
from stream_tsc.evaluation.evaluator import evaluate_model
from stream_tsc.models.registry import TRAINABLE_KINDS
from stream_tsc.training.trainer import train_model

DEFAULT_DATASETS = "ECG200,GunPoint,ItalyPowerDemand,MoteStrain,JapaneseVowels,Libras"


def train_and_evaluate(kind, directory):
    train_recording, test_recording = load_archive_splits(directory)
    start_time = time.process_time()
    model = train_model(train_recording, kind=kind, device="cpu")
    return {
        "seconds": time.process_time() - start_time,
        "accuracy": evaluate_model(model, test_recording).accuracy,
    }


def load_published_accuracy(path):
    official = pl.read_csv(path).filter(split="default")
    name = pl.col("method").str.to_lowercase().replace("t-lenet", "tlenet")
    means = official.group_by(name, "dataset").agg(pl.col("accuracy").mean())
    return {(kind, dataset): accuracy for kind, dataset, accuracy in means.iter_rows()}


def format_row(kind, results, published):
    accuracies = np.array([result["accuracy"] for result in results]) * 100
    published_accuracies = np.array(published, float) * 100
    cells = [
        f"{accuracy:.1f}" + ("" if np.isnan(published_accuracy) else f" ({published_accuracy:.1f})")
        for accuracy, published_accuracy in zip(accuracies, published_accuracies, strict=True)
    ]
    is_published = ~np.isnan(published_accuracies)
    difference = (
        f"{(accuracies - published_accuracies)[is_published].mean():+.1f}"
        if is_published.any()
        else ""
    )
    seconds = np.mean([result["seconds"] for result in results])
    return [f"`{kind}`", *cells, f"{accuracies.mean():.1f}", difference, f"{seconds:.0f}"]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("--kinds", default=",".join(TRAINABLE_KINDS))
    parser.add_argument("--sets", default=DEFAULT_DATASETS)
    parser.add_argument("--keep", type=Path, help="directory that caches results, to resume a run")
    options = parser.parse_args()
    datasets = options.sets.split(",")
    published = load_published_accuracy(options.data / "published.csv")

    print("| Kind |", " | ".join(datasets), "| Mean | Beside published | Seconds |")
    print("|---" + "|--:" * (len(datasets) + 3) + "|")
    with open_cache_directory(options.keep) as cache_directory:
        for kind in options.kinds.split(","):
            results = []
            for name in datasets:
                if not (path := cache_directory / f"{kind}-{name}.json").exists():
                    path.write_text(
                        json.dumps(train_and_evaluate(kind, options.data / "archive" / name))
                    )
                results.append(json.loads(path.read_text()))
            kind_accuracies = [published.get((kind, name)) for name in datasets]
            print_row(*format_row(kind, results, kind_accuracies))


if __name__ == "__main__":
    main()
