"""Compares single-core MiniRocket speed with aeon and sktime-cython, as a Markdown table.

stream-tsc is timed over all of `Stream.push` or `predict_proba`. The peers are timed over the
transform only, on precomputed batches of windows.
"""

import tempfile

import numpy as np

from benchmarks.fleet import (
    RATE,
    measure_push_microseconds,
    pin_to_one_core,
    run_peer_benchmark,
    simulate_sensor_values,
)
from benchmarks.markdown import print_row
from benchmarks.stopwatch import measure_median_microseconds
from stream_tsc import WindowClassifier

# Channels, window, classes.
SHAPES = [
    (6, 128, 12),
    (1, 128, 2),
    (3, 32, 4),
    (9, 250, 6),
    (24, 51, 6),
    (64, 256, 5),
    (3, 2048, 4),
]


def measure_fastest_peer(windows: np.ndarray) -> tuple[str, float]:
    """Return the fastest peer's name, and its microseconds per window on `windows`."""
    with tempfile.NamedTemporaryFile(suffix=".npy") as file:
        np.save(file.name, windows)
        return min(run_peer_benchmark("rocket_speed", file.name).items(), key=lambda item: item[1])


def compare_with_peers(channels: int, window: int, classes: int) -> list[str]:
    windows = simulate_sensor_values(256, channels, window)
    labels = np.arange(len(windows)) % classes
    model = WindowClassifier(rate=RATE).fit(windows, labels).model_
    peer, peer_us = measure_fastest_peer(windows)
    timings_us = [measure_push_microseconds(model, hop) for hop in (1, 16, window)]
    timings_us.append(measure_median_microseconds(lambda: len(model.predict_proba(windows))))
    timings_us.append(measure_push_microseconds(model, 16, device_count=1))
    cells = [f"{timing_us:.1f} ({peer_us / timing_us:.0f}x)" for timing_us in timings_us]
    return [f"{channels} x {window}, {classes}", f"{peer_us:,.0f} ({peer})", *cells]


def main() -> None:
    pin_to_one_core()
    print(
        "| Shape, classes | Faster peer | Hop 1 | Hop 16 | No overlap | `predict_proba` "
        "| One device, hop 16 |\n" + "|---" * 7 + "|"
    )
    for shape in SHAPES:
        print_row(*compare_with_peers(*shape))


if __name__ == "__main__":
    main()
