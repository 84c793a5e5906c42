"""Small labeled recordings in which each class is a sine wave of a distinct frequency."""

import numpy as np
import polars as pl

from stream_tsc.core.batches import WindowBatch
from stream_tsc.recordings.labeled_windows import LabeledWindows
from stream_tsc.recordings.loader import read_recording

RATE = 50
TONE_FREQUENCIES_HZ = {"slow": 2.0, "brisk": 6.0, "fast": 13.0, "odd": 21.0, None: 0.0}
DEFAULT_LABEL_RUNS = (("slow", 300), ("brisk", 300), (None, 100), ("fast", 300))


def make_tone_table(runs_by_device, seed=0, noise=0.3, rate=RATE):
    """Return a table for `runs_by_device`, which maps a device to (label, sample count) pairs."""
    rng = np.random.default_rng(seed)
    frames = []
    for device, runs in runs_by_device.items():
        labels = [label for label, samples in runs for _ in range(samples)]
        phase = np.cumsum([TONE_FREQUENCIES_HZ[label] for label in labels]) * 2 * np.pi / RATE
        time = 1_700_000_000_000_000 + np.arange(len(labels)) * round(1e6 / rate)
        columns = {
            "device": device,
            "time": time.astype("datetime64[us]"),
            "x": np.sin(phase) + rng.normal(0, noise, len(labels)),
            "y": rng.normal(5, noise, len(labels)),
            "label": pl.Series(labels, dtype=pl.String),
        }
        frames.append(pl.DataFrame(columns))
    return pl.concat(frames)


def make_tone_fleet_table(devices=4, **options):
    return make_tone_table({f"d{index}": DEFAULT_LABEL_RUNS for index in range(devices)}, **options)


def convert_table_to_recording(table, directory):
    table.write_parquet(directory / "recording.parquet")
    return read_recording([directory / "recording.parquet"])


def make_zero_windows(label, device, length=16, hop=4):
    """Return all-zero windows, for code that uses only their positions, labels and devices."""
    label, device = np.asarray(label), np.asarray(device)
    start = np.arange(len(label)) * hop + device * length
    windows = WindowBatch(np.zeros((start[-1] + length, 1), np.float32), start, length)
    classes = tuple(map(str, range(label.max() + 1)))
    return LabeledWindows(windows, classes, label, device, np.ones(len(label), bool))
