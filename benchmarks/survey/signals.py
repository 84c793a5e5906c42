"""Generates seeded samples and labeled recordings of a case's shape."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl

from benchmarks.formats import EPOCH_MS
from benchmarks.monitoring import CLASSES, simulate_fleet
from benchmarks.survey.cases import Case
from stream_tsc.core.batches import SampleBatch
from stream_tsc.recordings.recording import Recording

MAX_DISTINCT_SIGNALS = 1_000  # additional devices reuse these signals
MAX_MILLISECOND_RESOLUTION_RATE = 100  # Hz


class Workload(NamedTuple):
    """Input samples. Both batches interleave the devices in time order."""

    first_windows: SampleBatch
    steady_state: SampleBatch
    prediction_count: int  # expected from steady_state


def make_workload(case: Case, hop_count: int) -> Workload:
    samples, _ = _simulate_samples(case, case.devices, case.window + hop_count * case.hop, seed=1)
    first = case.window * case.devices
    return Workload(samples[:first], samples[first:], hop_count * case.devices)


def make_recording(case: Case, device_count: int, sample_count: int) -> Recording:
    samples, label = _simulate_samples(case, device_count, sample_count, seed=0)
    return Recording(samples, case.channel_names, CLASSES, label, case.rate)


def _simulate_samples(
    case: Case, device_count: int, sample_count: int, seed: int
) -> tuple[SampleBatch, np.ndarray]:
    rng, signal_count = np.random.default_rng(seed), min(device_count, MAX_DISTINCT_SIGNALS)
    values, label = simulate_fleet(rng, signal_count, sample_count, case.channels)
    sample_index = np.arange(sample_count)[:, None] + rng.uniform(
        -case.jitter, case.jitter, label.shape
    )
    digits = -3 if case.rate <= MAX_MILLISECOND_RESOLUTION_RATE else 0
    time = EPOCH_MS * 1_000 + (sample_index * 1e6 / case.rate).round(digits).astype(np.int64)
    time, values, label = (
        array.take(np.arange(device_count) % signal_count, axis=1)
        for array in (time, values, label)
    )
    names = [f"device-{index}" for index in range(device_count)]
    device = np.tile(np.arange(device_count), sample_count)
    return SampleBatch(names, device, time.ravel(), values.reshape(len(device), -1)), label.ravel()


def make_table(samples: SampleBatch, case: Case) -> pl.DataFrame:
    device = pl.Series(samples.names).gather(samples.device)
    table = pl.DataFrame({"device": device, "time": samples.time.view("M8[us]")})
    return table.hstack(pl.from_numpy(samples.values, case.channel_names, orient="row"))


def write_table(table: pl.DataFrame, path: Path) -> Path:
    writers = {".parquet": table.write_parquet, ".csv": table.write_csv}
    writers.get(path.suffix, table.write_ndjson)(path)
    return path
