"""Compares MiniRocket training time with aeon on one core, and on one and two cores. Linux only.

    python -m benchmarks.training [DATA]

DATA has the layout that benchmarks.accuracy needs, and adds its recordings' non-overlapping
windows.
"""

import os
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np

from benchmarks.accuracy import extract_single_label_windows
from benchmarks.datasets import DATASETS
from benchmarks.fleet import RATE, run_peer_benchmark, simulate_sensor_values
from benchmarks.markdown import print_row
from stream_tsc import WindowClassifier
from stream_tsc.recordings.loader import read_recording

CHANNEL_COUNT, CLASS_COUNT = 6, 6
# (window count, window length). The transform dominates the last two.
CASES = (500, 128), (2_000, 128), (5_000, 128), (12_000, 128), (2_000, 4_096)
MAX_AEON_SAMPLE_COUNT = 8_000 * 128  # aeon takes minutes for larger inputs
CORES = sorted(os.sched_getaffinity(0))


def measure_fit_seconds(path: Path) -> float:
    arrays = np.load(path)
    windows, label = arrays["windows"], arrays["label"]
    WindowClassifier(rate=RATE).fit(windows[:30], label[:30])
    start_time = time.perf_counter()
    WindowClassifier(rate=RATE).fit(windows, label)
    return time.perf_counter() - start_time


def measure_fit_on_cores(core_count: int, path: Path) -> float:
    """Fit in a new process, since BLAS sizes its thread pool when it is loaded."""
    os.sched_setaffinity(0, CORES[-core_count:])
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(measure_fit_seconds, path).result()


def generate_datasets(data_directory: Path | None) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
    for window_count, length in CASES:
        windows = simulate_sensor_values(window_count, CHANNEL_COUNT, length)
        label = np.arange(window_count) % CLASS_COUNT
        windows[:, 0] *= 1 + label[:, None] / 10
        yield "Simulated", windows, label
    for name in DATASETS if data_directory else ():
        labeled = extract_single_label_windows(
            read_recording([data_directory / name / "train.parquet"]), 128, hop=128
        )
        order = np.random.default_rng(0).permutation(len(labeled))  # warm-up uses the first 30
        yield name, labeled.windows.to_stack()[order], labeled.label[order]


if __name__ == "__main__":
    print("| Data | Windows | Length | One core | Beside aeon | Two cores |\n|---|" + "--:|" * 5)
    with tempfile.TemporaryDirectory() as temp_directory:
        path = Path(temp_directory) / "windows.npz"
        for name, windows, label in generate_datasets(Path(sys.argv[1]) if sys.argv[1:] else None):
            np.savez(path, windows=windows, label=label)
            two_core_seconds = measure_fit_on_cores(2, path)
            one_core_seconds = measure_fit_on_cores(1, path)
            window_count, _, length = windows.shape
            speedup = ""
            if window_count * length <= MAX_AEON_SAMPLE_COUNT:
                speedup = f"{run_peer_benchmark('aeon_training', path) / one_core_seconds:.1f}x"
            cells = (
                name,
                f"{window_count:,}",
                f"{length:,}",
                f"{one_core_seconds:.2f} s",
                speedup,
                f"{one_core_seconds / two_core_seconds:.2f}x",
            )
            print_row(*cells)
