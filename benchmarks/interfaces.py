"""Measures the overhead of the Python API and the command line, as a Markdown table."""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.fleet import measure_push_microseconds, pin_to_one_core
from benchmarks.markdown import print_row
from benchmarks.monitoring import (
    CHANNELS,
    PERIOD_US,
    make_sample_batch,
    simulate_fleet,
    train_simulated_model,
)
from benchmarks.stopwatch import measure_median_microseconds, measure_microseconds
from stream_tsc import Stream

COMMAND = Path(sys.executable).with_name("stream-tsc")


def measure_single_sample_push(model):
    stream, values = Stream(model, hop=2**30), np.ones((1, len(CHANNELS)), np.float32)
    timestamps, period = np.array(["2027-01-01"], "M8[us]"), np.timedelta64(PERIOD_US, "us")

    def push_samples():
        for timestamp in (timestamps + period * np.arange(1_000))[:, None]:
            stream.push(["device"], timestamp, values)
        timestamps[0] += period * 1_000
        return 1_000

    push_us = measure_median_microseconds(push_samples)
    print_row("One sample of one device, with no window due", f"{push_us:.0f} us")


def measure_classify_command(model, directory, device_count=100, sample_count=30_000):
    samples = make_sample_batch(
        simulate_fleet(np.random.default_rng(2), device_count, sample_count)[0], 0
    )
    device, timestamps = np.array(samples.names)[samples.device], samples.time.view("M8[us]")
    table = pl.DataFrame({"device": device, "time": timestamps})
    table.hstack(pl.from_numpy(samples.values, CHANNELS)).write_parquet(directory / "data.parquet")
    model.save(directory / "model.stsc")
    command = [COMMAND, "classify", directory / "model.stsc", directory / "data.parquet"]
    seconds = []
    for function in (
        lambda: Stream(model).push(device, timestamps, samples.values),
        lambda: subprocess.run(command, stdout=subprocess.DEVNULL, check=True),
    ):
        seconds.append(measure_microseconds(lambda function=function: bool(function())) / 1e6)
    print(
        f"| `classify` on {len(samples):,} Parquet rows, start-up included | {seconds[1]:.1f} s, "
        f"{seconds[1] / seconds[0]:.2f}x `Stream.push` |"
    )


def measure_fleet_scaling(model):
    small_fleet_us, large_fleet_us = (
        measure_push_microseconds(model, 16, device_count) for device_count in (1_000, 100_000)
    )
    print(
        f"| A window at 100,000 devices | {large_fleet_us:.0f} us, "
        f"{large_fleet_us / small_fleet_us:.2f}x that at 1,000 |"
    )


if __name__ == "__main__":
    pin_to_one_core()
    print("| What | Figure |\n|---|---|")
    model = train_simulated_model(features=10_000)
    Stream(model).warm_up()
    with tempfile.TemporaryDirectory() as temp_directory:
        measure_single_sample_push(model)
        measure_classify_command(model, Path(temp_directory))
        measure_fleet_scaling(model)
