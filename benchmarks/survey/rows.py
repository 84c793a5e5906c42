"""Builds a case's table row: its cost through each interface, and the ratio to `Stream.push`."""

from pathlib import Path

from benchmarks.survey import serving
from benchmarks.survey.cases import Case
from benchmarks.survey.models import get_model_path
from benchmarks.survey.outcomes import try_measurement
from deploy.kafka import Broker

CAPTION = (
    "CPU microseconds a prediction, once windows are full. Start-up is the CPU seconds of "
    "`classify` on the first windows alone, and is not in its figure. A format's ratio is to "
    "`Stream.push` of the same samples."
)
HEADINGS = (
    *("Axis", "Case", "Shape", "Hop", "Devices", "Python"),
    *("`classify`", "Ratio", "Start-up", "Kafka", "Ratio"),
)


def measure_row(case: Case, directory: Path, broker: Broker, seconds: float) -> list[str]:
    """Return all cells of the row except the axis."""
    cells = [case.name, f"{case.channels} x {case.window:,}", f"{case.hop:,}", f"{case.devices:,}"]
    measurements = try_measurement(_measure_interfaces, case, directory, broker, seconds)
    cells += [measurements] if isinstance(measurements, str) else measurements
    return cells + [""] * (len(HEADINGS) - 1 - len(cells))


def _measure_interfaces(case: Case, directory: Path, broker: Broker, seconds: float) -> list[str]:
    model = get_model_path(case, directory)
    push_us = serving.measure_push(case.reduce_to_push_case(), model, seconds)

    def format_cost(cost: float | str) -> list[str]:
        return [cost, ""] if isinstance(cost, str) else [f"{cost:,.1f}", f"{cost / push_us:.1f}x"]

    cells = [f"{push_us:,.1f}" if case.file and case.client else ""]
    classify_cost = (
        try_measurement(serving.measure_classify, case, model, seconds, push_us)
        if case.file
        else ""
    )
    if isinstance(classify_cost, str):
        cells += [classify_cost, "", ""]
    else:
        cells += [*format_cost(classify_cost.microseconds), f"{classify_cost.start_seconds:.1f}"]
    if case.client:
        cells += format_cost(
            try_measurement(serving.measure_worker, case, model, seconds, push_us, broker)
        )
    return cells
