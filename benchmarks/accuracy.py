"""Compares accuracy with aeon's MiniRocketClassifier on the same windows, as a Markdown table.

    python -m benchmarks.accuracy DATA [--keep DIRECTORY]

DATA contains hapt/ and motionsense/, each with train.parquet and test.parquet, and archive/, with a
directory for each UCR or UEA dataset. Models are trained with the defaults of `stream-tsc train`.
The TCN, which needs the extra 'train', is trained on hapt and motionsense only. aeon's ridge
classifier is slow on many windows, so it is fitted on non-overlapping single-label windows.
"""

import argparse
import hashlib
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from benchmarks.datasets import (
    DATASETS,
    SEED,
    load_archive_splits,
    load_splits,
    open_cache_directory,
)
from benchmarks.fleet import PEER_PYTHON
from stream_tsc.errors import InputError
from stream_tsc.evaluation.classification_metrics import compute_calibration_error
from stream_tsc.models.model import Model
from stream_tsc.recordings.labeled_windows import LabeledWindows, label_windows
from stream_tsc.recordings.recording import Recording
from stream_tsc.training.trainer import train_model

PEER_SCRIPT = Path(__file__).parent / "peers" / "aeon_accuracy.py"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    parser.add_argument(
        "--peers", default=PEER_PYTHON, help="Python interpreter with aeon installed"
    )
    parser.add_argument("--keep", type=Path, help="directory that caches aeon's predictions")
    options = parser.parse_args()

    print("| Data | Test windows | MiniRocket | aeon | Difference | Calibration error | TCN |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    with open_cache_directory(options.keep) as cache_directory:
        for name in DATASETS:
            train_recording, test_recording = load_splits(options.data / name)
            _, tcn_accuracy, _ = score_model(
                train_model(train_recording, kind="tcn", seed=SEED, device="cpu"), test_recording
            )
            print_result(
                name,
                *compare_with_aeon(train_recording, test_recording, options.peers, cache_directory),
                tcn_accuracy,
            )
        archive_results = []
        for name, train_recording, test_recording in load_archive_datasets(
            options.data / "archive"
        ):
            archive_results.append(
                compare_with_aeon(train_recording, test_recording, options.peers, cache_directory)
            )
            print_result(name, *archive_results[-1])
    window_counts, *metrics = zip(*archive_results, strict=True)
    print_result(
        f"Mean of the {len(archive_results)} archive sets",
        sum(window_counts),
        *np.mean(metrics, axis=1),
    )


def load_archive_datasets(archive: Path) -> Iterator[tuple[str, Recording, Recording]]:
    for directory in sorted(archive.iterdir()):
        try:
            train_recording, test_recording = load_archive_splits(directory)
        except InputError as error:  # such as cases of unequal length
            print(f"Skipping {directory.name}: {error}", file=sys.stderr)
        else:
            yield directory.name, train_recording, test_recording


def compare_with_aeon(
    train_recording: Recording, test_recording: Recording, peer_python: str, cache_directory: Path
) -> tuple[int, float, float, float]:
    """Return the test window count, our accuracy, aeon's accuracy and our calibration error."""
    model = train_model(train_recording, seed=SEED)
    test_windows, accuracy, calibration_error = score_model(model, test_recording)
    aeon_train_windows = extract_single_label_windows(
        train_recording, model.window, hop=model.window
    )
    aeon_labels = predict_with_aeon(aeon_train_windows, test_windows, peer_python, cache_directory)
    aeon_accuracy = np.mean(aeon_labels == get_label_names(test_windows))
    return len(test_windows), accuracy, aeon_accuracy, calibration_error


def score_model(model: Model, test_recording: Recording) -> tuple[LabeledWindows, float, float]:
    """Return the test windows, and the accuracy and calibration error of `model` on them."""
    test_windows = extract_single_label_windows(test_recording, model.window, hop=model.window // 2)
    probabilities = model.compute_probabilities(test_windows.windows)
    y_pred = np.array(model.classes)[probabilities.argmax(axis=1)]
    is_correct = y_pred == get_label_names(test_windows)
    calibration_error = compute_calibration_error(probabilities.max(axis=1), is_correct)
    return test_windows, is_correct.mean(), calibration_error


def extract_single_label_windows(recording: Recording, window: int, hop: int) -> LabeledWindows:
    data = label_windows(recording, window, hop, recording.rate)
    return data[data.single_label]


def get_label_names(data: LabeledWindows) -> np.ndarray:
    return np.array(data.classes)[data.label]


def predict_with_aeon(
    train_windows: LabeledWindows,
    test_windows: LabeledWindows,
    peer_python: str,
    cache_directory: Path,
) -> np.ndarray:
    """Return aeon's test predictions, cached by the SHA-256 digest of its inputs."""
    arrays = {
        "train": train_windows.windows.to_stack(),
        "labels": get_label_names(train_windows),
        "test": test_windows.windows.to_stack(),
        "seed": np.array(SEED),
    }
    digest = hashlib.sha256(b"".join(array.tobytes() for array in arrays.values())).hexdigest()
    output_path = cache_directory / f"{digest[:16]}.npz"
    if not output_path.exists():
        with tempfile.NamedTemporaryFile(suffix=".npz") as input_file:
            np.savez(input_file.name, **arrays)
            subprocess.run([peer_python, PEER_SCRIPT, input_file.name, output_path], check=True)
    return np.load(output_path)["labels"]


def print_result(
    name: str,
    window_count: int,
    accuracy: float,
    aeon_accuracy: float,
    calibration_error: float,
    tcn_accuracy: float | None = None,
) -> None:
    print(
        f"| {name} | {window_count:,} | {accuracy:.1%} | {aeon_accuracy:.1%} "
        f"| {100 * (accuracy - aeon_accuracy):+.1f} | {calibration_error:.3f} "
        f"| {'' if tcn_accuracy is None else f'{tcn_accuracy:.1%} '}|",
        flush=True,
    )


if __name__ == "__main__":
    main()
