"""Measures the other commands and the Python batch API on a recording of the base case's shape."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from time import process_time

import numpy as np
import onnx
import polars as pl

from benchmarks.survey import signals
from benchmarks.survey.cases import BASE_CASE
from benchmarks.survey.outcomes import require_count, run_command
from benchmarks.tcn import build_tcn_graphs
from stream_tsc import WindowClassifier, load

CAPTION = "CPU seconds. A command's start-up is included."
SAMPLES_PER_DEVICE = 32 * BASE_CASE.window
SMALL_DEVICE_COUNT, LARGE_DEVICE_COUNT = 4, 100

type Job = Callable[[], float]


def create_jobs(device_count: int, directory: Path, brokers: str) -> dict[str, Job]:
    """Return jobs by name. Each returns its CPU seconds, and may use the output of earlier jobs."""
    directory.mkdir()
    recording = signals.make_recording(BASE_CASE, device_count, SAMPLES_PER_DEVICE)
    label = pl.Series(recording.classes).gather(recording.label)
    table = signals.make_table(recording.samples, BASE_CASE).with_columns(label=label)
    data, model = signals.write_table(table, directory / "data.parquet"), directory / "model.stsc"
    network = directory / "network.onnx"
    onnx.save(
        build_tcn_graphs(BASE_CASE.channels, 5, 64, 3, BASE_CASE.window, len(recording.classes))[0],
        network,
    )

    window_flags = "--window", BASE_CASE.window, "--hop", BASE_CASE.hop
    topic_flags = "--brokers", brokers, "--topic", f"survey-{directory.name}"
    spec_flags = (
        "--channels",
        ",".join(recording.channels),
        "--classes",
        ",".join(recording.classes),
    )
    import_flags = (
        *spec_flags,
        *window_flags,
        "--rate",
        BASE_CASE.rate,
        "-o",
        directory / "imported.stsc",
    )

    window_shape = (-1, BASE_CASE.window, device_count)
    stack = recording.samples.values.reshape(*window_shape, BASE_CASE.channels).transpose(
        2, 0, 3, 1
    )
    windows = np.ascontiguousarray(stack.reshape(-1, BASE_CASE.channels, BASE_CASE.window))
    classes = recording.label.reshape(window_shape)[:, BASE_CASE.window // 2].T.ravel()

    def create_command_job(*arguments: object) -> Job:
        return lambda: run_command(*arguments).cpu_seconds

    def measure_record() -> float:
        seconds = run_command(
            "record", *topic_flags, "-o", directory / "recorded.parquet"
        ).cpu_seconds
        require_count(len(pl.read_parquet(directory / "recorded.parquet")), len(table), "samples")
        return seconds

    def measure_predict() -> float:
        loaded = load(model)
        loaded.predict_proba(windows[:1])
        return _measure_cpu_seconds(loaded.predict_proba, windows)

    return {
        "`--help`": create_command_job("--help"),
        "`train`": create_command_job("train", data, *window_flags, "-o", model),
        "`evaluate`": create_command_job("evaluate", model, data),
        "`evaluate --report`": create_command_job(
            "evaluate", model, data, "--report", directory / "page.html"
        ),
        "`explain`": create_command_job("explain", model, data),
        "`compare --folds 1`": create_command_job("compare", data, *window_flags, "--folds", 1),
        "`inspect`": create_command_job("inspect", model),
        "`import --reference`": create_command_job(
            "import", network, *import_flags, "--reference", data
        ),
        "`replay --speed max`": create_command_job("replay", data, *topic_flags, "--speed", "max"),
        "`record`": measure_record,
        "`check`, a file": create_command_job("check", model, data),
        "`check`, a topic's first 50,000": create_command_job("check", model, *topic_flags),
        "`fit`, windows end to end": partial(
            _measure_cpu_seconds, WindowClassifier().fit, windows, classes
        ),
        "`predict_proba`, the same": measure_predict,
    }


def _measure_cpu_seconds(function: Callable[..., object], *arguments: object) -> float:
    start_time = process_time()
    function(*arguments)
    return process_time() - start_time
