"""Measures event metrics at several hops and debounce times, as a Markdown table.

    python -m benchmarks.events DATA [--keep DIRECTORY]

DATA contains hapt/ and motionsense/, each with train.parquet and test.parquet. Models are trained
with the defaults of `stream-tsc train`. Only class changes that last over 5 s are counted.
"""

import argparse
from pathlib import Path

from benchmarks.datasets import DATASETS, SEED, open_cache_directory
from benchmarks.markdown import print_row
from stream_tsc.core.formatting import format_percent
from stream_tsc.core.monitoring_options import MonitoringRules
from stream_tsc.evaluation.evaluator import evaluate_model
from stream_tsc.evaluation.event_metrics import EventMetrics, compute_event_metrics
from stream_tsc.models.model import load
from stream_tsc.recordings.labeled_windows import cut_recording
from stream_tsc.recordings.loader import read_recording
from stream_tsc.training.trainer import train_model

MIN_CHANGE_SECONDS = 5
HOP_AND_DEBOUNCE: dict[str, list[tuple[int, float]]] = {
    "hapt": [(16, 1), (16, 0.5), (16, 0), (1, 1), (128, 1)],
    "motionsense": [(16, 1), (16, 0)],
}
HEADER = (
    *("Data", "Hop", "Debounce", "Label changes", "Event changes", "Found", "Delay", "Added"),
    *("False an hour", "Event accuracy"),
)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("--keep", type=Path, help="directory that caches the trained models")
    options = parser.parse_args()

    print_row(*HEADER)
    print("|---|" + "--:|" * (len(HEADER) - 1))
    calibration_errors = []
    with open_cache_directory(options.keep) as model_directory:
        for name in DATASETS:
            if not (model_path := model_directory / f"{name}.stsc").exists():
                train_model(
                    read_recording([options.data / name / "train.parquet"]), seed=SEED
                ).save(model_path)
            model = load(model_path)
            test_recording = read_recording([options.data / name / "test.parquet"])
            min_change_samples = MIN_CHANGE_SECONDS * (model.rate or 1)
            for hop, debounce in HOP_AND_DEBOUNCE[name]:
                _, windows = cut_recording(test_recording, model.window, hop, model.rate)
                probabilities = model.compute_probabilities(windows.windows)
                monitoring_options = MonitoringRules(debounce=debounce)
                metrics = compute_event_metrics(
                    model,
                    test_recording,
                    windows,
                    probabilities,
                    monitoring_options,
                    hop,
                    min_change_samples,
                )
                print_row(name, hop, debounce, *format_metrics(metrics))
            calibration_errors.append(
                f"{name} {evaluate_model(model, test_recording).calibration_error:.3f}"
            )
    print(f"\nCalibration error: {', '.join(calibration_errors)}")


def format_metrics(metrics: EventMetrics) -> list[str]:
    delays = metrics.detection_delay_seconds, metrics.added_delay_seconds
    return [
        f"{metrics.label_changes:,}",
        f"{metrics.event_changes:,}",
        f"{metrics.lasting_changes_found} of {metrics.lasting_changes}"
        if metrics.lasting_changes
        else "-",
        *("-" if seconds is None else f"{seconds:.2f} s" for seconds in delays),
        f"{metrics.false_events_per_device_hour:.1f}",
        format_percent(metrics.event_accuracy),
    ]


if __name__ == "__main__":
    main()
