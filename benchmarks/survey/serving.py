"""Measures steady-state CPU microseconds per prediction through each interface.

Each interface processes a backlog of about `seconds`, and at least one hop per device, and must
produce exactly the expected predictions. `estimated_us` is used to size the backlog.
"""

import os
from contextlib import closing
from dataclasses import replace
from functools import cache
from itertools import count
from pathlib import Path
from time import process_time
from typing import NamedTuple
from unittest.mock import patch

import numpy as np
import polars as pl
from msgspec.json import encode

from benchmarks import traffic
from benchmarks.service import BenchmarkPipeline
from benchmarks.survey import messages, signals
from benchmarks.survey.cases import Case
from benchmarks.survey.outcomes import require_condition, require_count, run_command
from deploy.kafka import Broker
from stream_tsc import Stream, load

ROWS_PER_PUSH = 16_000
PROBE_DEVICE_COUNT, PROBE_HOP_COUNT = 16, 4
MAX_VALUE_COUNT = 8_000_000
# Estimates of the worker's overhead.
MESSAGE_COST_US, VALUE_COST_US, PREDICTION_COST_US = 4, 0.2, 30

_pipeline_names = (f"survey-{number}" for number in count())


class ClassifyCost(NamedTuple):
    microseconds: float
    start_seconds: float


@cache
def measure_push(case: Case, model: Path, seconds: float) -> float:
    estimated_us = _time_pushes(
        replace(case, devices=min(case.devices, PROBE_DEVICE_COUNT)), model, PROBE_HOP_COUNT
    )
    return _time_pushes(case, model, _choose_hop_count(case, seconds, estimated_us))


def measure_classify(case: Case, model: Path, seconds: float, estimated_us: float) -> ClassifyCost:
    """Time `classify` on the whole file, and subtract its time on the first windows only."""
    first, steady_state, prediction_count = signals.make_workload(
        case, _choose_hop_count(case, seconds, estimated_us)
    )
    # Sorting by device makes the first windows faster, which reduces their timing noise.
    first_table = signals.make_table(first[first.device.argsort(kind="stable")], case)
    path, costs = model.with_name(f"samples.{case.file}"), []
    for table, expected_count in (
        (first_table, 0),
        (pl.concat([first_table, signals.make_table(steady_state, case)]), prediction_count),
    ):
        result = run_command("classify", model, signals.write_table(table, path))
        require_count(result.output.count(b"\n"), case.devices + expected_count)
        costs.append(result.cpu_seconds)
    require_condition(
        costs[1] > costs[0], f"CPU seconds {costs} are within start-up noise; raise --scale"
    )
    return ClassifyCost((costs[1] - costs[0]) / prediction_count * 1e6, costs[0])


def measure_worker(
    case: Case, model: Path, seconds: float, estimated_us: float, broker: Broker
) -> float:
    estimated_us += PREDICTION_COST_US + case.hop * (
        MESSAGE_COST_US / case.samples_per_message + VALUE_COST_US * case.channels
    )
    backlog = messages.make_case_backlog(case, _choose_hop_count(case, seconds, estimated_us))
    pipeline = BenchmarkPipeline(broker, model, next(_pipeline_names))
    with (
        patch.dict(os.environ, STREAM_TSC_INPUT=encode(messages.get_field_mapping(case)).decode()),
        closing(pipeline.producer),
        pipeline.start_worker("--client", case.client) as service,
    ):
        service.wait_until_ready()
        cost = traffic.drain_backlog(pipeline, service.process, backlog)
        require_condition(not service.get_metric("interruptions_total"), service.read_log())
    return cost.cpu_seconds / backlog.prediction_count * 1e6


def _choose_hop_count(case: Case, seconds: float, microseconds: float) -> int:
    prediction_count = min(
        seconds * 1e6 / microseconds, MAX_VALUE_COUNT / (case.hop * case.channels)
    )
    return max(1, round(prediction_count / case.devices))


def _time_pushes(case: Case, model: Path, hop_count: int) -> float:
    first, steady_state, prediction_count = signals.make_workload(case, hop_count)
    stream = Stream(load(model))
    require_count(len(stream.push_samples(first)), case.devices)
    device = np.array(steady_state.names, object)[steady_state.device]
    time = steady_state.time.view("M8[us]")
    row_slices = [
        slice(offset, offset + ROWS_PER_PUSH)
        for offset in range(0, len(steady_state), ROWS_PER_PUSH)
    ]
    pushes = [
        (device[row_slice].tolist(), time[row_slice], steady_state.values[row_slice])
        for row_slice in row_slices
    ]
    start_time = process_time()
    actual_count = sum(len(stream.push(*arguments)) for arguments in pushes)
    cpu_seconds = process_time() - start_time
    require_count(actual_count, prediction_count)
    return cpu_seconds / actual_count * 1e6
