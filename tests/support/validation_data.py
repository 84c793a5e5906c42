"""Simulated wearable data and a model trained on it, for input validation tests."""

import numpy as np
import polars as pl

from stream_tsc.training.trainer import train_model
from tests.support.labeled_data import convert_table_to_recording

CHANNELS = ["acc_x", "acc_y", "acc_z", "heat", "light"]
ACCELERATION = pl.col("^acc_.$")
ROW_INDEX = pl.int_range(pl.len())


def simulate_wearable(seed, device="a", rows=2000, tilt=0.3):
    """Simulate a device that is at rest with no light for half of `rows`, then walking."""
    rng = np.random.default_rng(seed)
    walking = np.arange(rows) >= rows // 2
    gravity = np.array([np.cos(tilt), np.sin(tilt), 0])
    acc = gravity + rng.normal(size=(rows, 3)) * np.where(walking, 0.3, 0.005)[:, None]
    columns = {
        "device": device,
        "time": (1_700_000_000_000 + 20 * np.arange(rows)).astype("datetime64[ms]"),
        **dict(zip(CHANNELS, acc.T, strict=False)),
        "heat": rng.normal(21, 1, rows),
        "light": walking * rng.uniform(100, 500, rows),
        "label": np.where(walking, "walk", "rest"),
    }
    return pl.DataFrame(columns)


def train_wearable_model(directory):
    """Train on four simulated devices and return the model path."""
    table = pl.concat(simulate_wearable(n, f"d{n}", tilt=n / 4) for n in range(4))
    train_model(convert_table_to_recording(table, directory), window=32, hop=8, features=84).save(
        directory / "m.stsc"
    )
    return directory / "m.stsc"


def assert_single_finding(report, kind, problem=True):
    (finding,) = report.findings
    assert (finding.kind, finding.problem, report.ok) == (kind, problem, not problem)
    return finding.text
