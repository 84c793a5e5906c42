"""Compares single-core ROCKET, MultiRocket and Hydra speed with aeon, as a Markdown table.

Results are microseconds per window. stream-tsc is timed over all of `Stream.push` or
`predict_proba`. aeon is timed over the transform only, on precomputed batches of windows.
"""

import tempfile
from pathlib import Path

import numpy as np

from benchmarks.fleet import (
    RATE,
    measure_push_microseconds,
    pin_to_one_core,
    run_peer_benchmark,
    simulate_sensor_values,
)
from benchmarks.stopwatch import measure_median_microseconds
from stream_tsc import WindowClassifier

# Channels, window, classes.
SHAPES = [(6, 128, 12), (1, 128, 2), (3, 32, 4)]
WINDOW_COUNT = 128


def compare_with_aeon(kind: str, windows: np.ndarray, classes: int, aeon_us: float) -> list[str]:
    labels = np.arange(len(windows)) % classes
    model = WindowClassifier(kind, rate=RATE).fit(windows, labels).model_
    timings_us = [
        measure_push_microseconds(model, 16),
        measure_median_microseconds(lambda: len(model.predict_proba(windows)), 0.5),
        measure_push_microseconds(model, 16, device_count=1),
    ]
    return [
        f"{aeon_us:,.0f}",
        *(f"{timing_us:,.0f} ({aeon_us / timing_us:.0f}x)" for timing_us in timings_us),
    ]


def main() -> None:
    pin_to_one_core()
    window_batches = [
        simulate_sensor_values(WINDOW_COUNT, channels, window) for channels, window, _ in SHAPES
    ]
    with tempfile.TemporaryDirectory() as directory:
        paths = [Path(directory) / f"{index}.npy" for index in range(len(window_batches))]
        for path, windows in zip(paths, window_batches, strict=True):
            np.save(path, windows)
        peers = run_peer_benchmark("rockets_speed", *paths)
    print(
        "| Kind | Shape, classes | aeon | 1,000 devices, hop 16 | `predict_proba` "
        "| One device, hop 16 |\n" + "|---" * 6 + "|"
    )
    for kind in peers[0]:
        for (channels, window, classes), windows, peer in zip(
            SHAPES, window_batches, peers, strict=True
        ):
            cells = compare_with_aeon(kind, windows, classes, peer[kind])
            print(f"| `{kind}` | {channels} x {window}, {classes} |", " | ".join(cells), "|")


if __name__ == "__main__":
    main()
