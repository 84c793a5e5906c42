"""Measures every feature through Python, the command line and Kafka, as Markdown tables.

    python -m benchmarks.survey [--only AXIS...] [--scale 0.1]

The base case is a MiniRocket on 6 x 128 at a hop of 16, for 1,000 devices that send JSON at 50 Hz,
one sample per message. The worker uses its default guarantee and client. `classify` and the worker
also monitor their input and encode their output, which `Stream.push` does not. All data is
generated. Each result is one short single-core run, so small differences are not significant.
Requires Linux, and exits with status 1 if a measurement failed.
"""

import argparse
import os
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path

from threadpoolctl import threadpool_limits

from benchmarks.fleet import pin_to_one_core
from benchmarks.survey import commands, rows
from benchmarks.survey.cases import AXES, BASE_CASE, generate_cases
from benchmarks.survey.outcomes import MarkdownTable, try_measurement
from benchmarks.traffic import SINGLE_THREAD_ENVIRONMENT
from deploy.kafka import Broker
from tests.support.schema_registry import MockRegistry

COMMANDS = "commands"
CELL_SECONDS = 1.0  # target duration of one measurement


def survey_serving(
    axes: Sequence[str], directory: Path, broker: Broker, scale: float
) -> MarkdownTable:
    table = MarkdownTable(rows.CAPTION, *rows.HEADINGS, text_columns=2)
    with MockRegistry() as registry:
        for axis in axes:
            for case in generate_cases(axis, registry, scale):
                table.print_row(
                    axis, *rows.measure_row(case, directory, broker, CELL_SECONDS * scale)
                )
    print()
    return table


def survey_commands(directory: Path, broker: Broker, scale: float) -> MarkdownTable:
    sizes = {
        "small": commands.SMALL_DEVICE_COUNT,
        "large": max(commands.SMALL_DEVICE_COUNT, round(commands.LARGE_DEVICE_COUNT * scale)),
    }
    columns = [
        commands.create_jobs(size, directory / name, broker.address) for name, size in sizes.items()
    ]
    headings = (f"{devices * commands.SAMPLES_PER_DEVICE:,} samples" for devices in sizes.values())
    table = MarkdownTable(commands.CAPTION, "Command or call", *headings)
    for name in columns[0]:
        costs = (try_measurement(jobs[name]) for jobs in columns)
        table.print_row(name, *(cost if isinstance(cost, str) else f"{cost:.2f}" for cost in costs))
    return table


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parts = (*AXES, COMMANDS)
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    parser.add_argument(
        "--scale", type=float, default=1, help="workload multiplier; below 1 also shrinks fleets"
    )
    options = parser.parse_args()
    os.environ.update(SINGLE_THREAD_ENVIRONMENT)
    threadpool_limits(1)
    tables = []
    with (
        tempfile.TemporaryDirectory() as temp_directory,
        Broker(Path(temp_directory) / "kafka") as broker,
    ):
        pin_to_one_core()  # after starting the broker, which must not inherit the affinity
        directory = Path(temp_directory)
        rows.measure_row(
            BASE_CASE, directory, broker, CELL_SECONDS
        )  # warms numba's cache and the broker
        if axes := [axis for axis in options.only if axis != COMMANDS]:
            tables.append(survey_serving(axes, directory, broker, options.scale))
        if COMMANDS in options.only:
            tables.append(survey_commands(directory, broker, options.scale))
    sys.exit(any(table.failure_count for table in tables))


if __name__ == "__main__":
    main()
