"""Compares test accuracy and single-core speed of full and pruned MiniRocket models.

stream-tsc is timed over all of `Stream.push` for 1,000 devices, and the fastest peer over its
unpruned transform only.
"""

import argparse
from pathlib import Path

from benchmarks.datasets import DATASETS, open_cache_directory
from benchmarks.fleet import (
    measure_push_microseconds,
    pin_to_one_core,
    simulate_sensor_values,
)
from benchmarks.minirocket import measure_fastest_peer
from stream_tsc import Model, load
from stream_tsc.evaluation.evaluator import evaluate_model
from stream_tsc.recordings.loader import read_recording
from stream_tsc.training.trainer import train_model

CHANNELS, WINDOW, HOP = 6, 128, 16


def load_or_train_model(path: Path, recording: Path, prune: bool) -> Model:
    if not path.exists():
        train_model(read_recording([recording]), window=WINDOW, hop=HOP, prune=prune).save(path)
    return load(path)


def print_table(data_directory: Path, model_directory: Path, peer: str, peer_us: float) -> None:
    print(f"Faster peer: {peer}, {peer_us:,.0f} microseconds a window\n")
    print(
        "| Model | Features | Test accuracy | Microseconds | Times the peer |\n" + "|---" * 5 + "|"
    )
    for recording in DATASETS:
        test = read_recording([data_directory / recording / "test.parquet"])
        for name, prune in (recording, False), (f"{recording}-pruned", True):
            model = load_or_train_model(
                model_directory / f"{name}.stsc",
                data_directory / recording / "train.parquet",
                prune,
            )
            push_us = measure_push_microseconds(model, HOP)
            print(
                f"| {name} | {model.scorer.get_summary()['features']} "
                f"| {evaluate_model(model, test).accuracy:.2%} "
                f"| {push_us:.1f} | {peer_us / push_us:.0f}x |",
                flush=True,
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="directory with hapt/ and motionsense/")
    parser.add_argument("--keep", type=Path, help="directory that caches the trained models")
    arguments = parser.parse_args()
    pin_to_one_core()
    with open_cache_directory(arguments.keep) as model_directory:
        windows = simulate_sensor_values(256, CHANNELS, WINDOW)
        print_table(arguments.data, model_directory, *measure_fastest_peer(windows))


if __name__ == "__main__":
    main()
