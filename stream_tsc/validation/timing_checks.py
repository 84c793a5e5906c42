"""Validation of samples against a model's rate, the timing rules and the training ranges.

A timing flag is suggested only if a simulation with it drops fewer samples or yields more windows.
"""

import math
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from stream_tsc.core.batches import MICROSECONDS_PER_SECOND, SampleBatch
from stream_tsc.core.timing_options import TimingRules
from stream_tsc.errors import InputError
from stream_tsc.models.model import Model
from stream_tsc.recordings.loader import read_recording
from stream_tsc.recordings.read_options import ReadOptions
from stream_tsc.recordings.sample_rate import infer_rate
from stream_tsc.streaming.timing.aligner import MAX_RESEND_US
from stream_tsc.streaming.timing.interpolation import RATE_TOLERANCE
from stream_tsc.streaming.timing.rows import DROP_RULES, TIMING_RULES
from stream_tsc.streaming.windower import Windower
from stream_tsc.validation.range_checks import compare_ranges
from stream_tsc.validation.report import Finding, ValidationReport

MAX_DROPPED_FRACTION = 0.02  # of all samples
MIN_RATE_RATIO = 0.75  # of the model's rate; below it, interpolation loses trained detail


class TimingSimulation(NamedTuple):
    """The sample count of each timing rule, and the window count, of one simulated run."""

    counts: dict[str, int]
    windows: int

    @property
    def dropped_count(self) -> int:
        return sum(self.counts.get(rule, 0) for rule in DROP_RULES)


class _Suggestion(NamedTuple):
    kind: str
    cause: str
    flag: str
    overrides: dict[str, Any]  # the TimingRules fields that the flag sets


_ARRIVAL_SUGGESTION = _Suggestion(
    "coarse_times",
    "distinct samples of a device have equal timestamps: either timestamps are coarser than "
    "the sample period, or several devices have the same ID",
    "--order arrival",
    {"order": "arrival", "lateness": 0},
)


def check_files(model: Model, paths: Iterable[Path], options: ReadOptions) -> ValidationReport:
    """Read the recordings at `paths` and validate them against `model`."""
    report = ValidationReport(model_rate=model.rate)
    # Read in arrival order, so that invalid timestamps become findings instead of loader errors.
    arrival_options = replace(options, timing=TimingRules("arrival")) if model.rate else options
    try:
        samples = read_recording(paths, arrival_options, model.channels, model.rate).samples
    except InputError as error:
        report.add_findings(Finding("unreadable", str(error)))
    else:
        check_samples(report, model, samples, options.timing)
    return report


def check_samples(
    report: ValidationReport,
    model: Model,
    samples: SampleBatch,
    rules: TimingRules,
    partial: bool = False,
) -> None:
    """Add statistics and findings for `samples` to `report`.

    Each index into `samples.names` is a distinct device. `partial` means that `samples` is only a
    subset of the source.
    """
    names = list(dict.fromkeys(samples.names))
    report.samples, report.devices, report.device_examples = len(samples), len(names), names[:3]
    baseline = _simulate_timing(model, samples, rules)
    report.timing, report.windows = baseline
    value_counts = np.isfinite(samples.values).sum(axis=0)
    # Timestamps are analyzed on one channel, because each may arrive in a separate message.
    rows = np.isfinite(samples.values[:, value_counts.argmax()])
    device, time = samples.device[rows], samples.time[rows]
    timeline = pl.DataFrame({"device": device, "time": time, "value": samples.values[rows].sum(1)})
    report.rate, is_coarse = _estimate_rate(timeline)

    causes = [
        Finding("missing_channel", f"{name} has no value in any sample")
        for name, count in zip(model.channels, value_counts, strict=True)
        if not count
    ]
    if not causes:
        suggestions = list(_suggest_hold(model, rules, value_counts))
        if model.rate and rules.order == "time":
            suggestions += (
                [_ARRIVAL_SUGGESTION] if is_coarse else _suggest_lateness(timeline, rules)
            )
        for suggestion in suggestions:
            causes += _verify_suggestion(model, samples, rules, baseline, suggestion)
    report.add_findings(*causes)
    has_periodic_channel = len(rules.hold) < len(model.channels)
    if model.rate and report.rate and has_periodic_channel:
        is_arrival_order = is_coarse or rules.order == "arrival"
        report.add_findings(*_compare_rates(report.rate, model.rate, is_arrival_order))
    if not causes:
        sample_counts = np.bincount(device).astype(float)
        if model.rate and report.rate and rules.order == "time":
            distinct_counts = np.bincount(timeline.unique()["device"].to_numpy())
            sample_counts = distinct_counts * model.rate / report.rate
        expected_windows = int(((sample_counts - model.window) // model.hop + 1).clip(0).sum())
        report.add_findings(
            *_check_data_loss(model, len(samples), baseline, expected_windows, partial)
        )
    report.add_findings(*compare_ranges(model, samples.values, rules.hold))


def _simulate_timing(model: Model, samples: SampleBatch, rules: TimingRules) -> TimingSimulation:
    windower = Windower(model.channels, model.window, model.hop, model.rate, rules)
    device_indices = windower.state.register_devices(list(map(str, range(len(samples.names)))))
    completed = windower.find_completed_windows(
        device_indices[samples.device], samples.time, samples.values
    )
    counts = zip(TIMING_RULES, windower.aligner.rule_counts.tolist(), strict=True)
    return TimingSimulation(
        {rule: count for rule, count in counts if count}, len(completed.window_end_rows)
    )


def _estimate_rate(timeline: pl.DataFrame) -> tuple[float | None, bool]:
    """Return the rate in Hz, and whether timestamps are coarser than the sample period."""
    timestamps = (
        timeline.group_by("device", "time")
        .agg(pl.len(), distinct=pl.col("value").n_unique())
        .sort("device", "time")
        .with_columns(step=pl.col("time").diff().over("device"))
    )
    is_coarse = bool(timestamps["distinct"].sum() > 1.2 * len(timestamps))
    rate = infer_rate(timestamps["step"].drop_nulls().to_numpy())
    if not (rate and is_coarse):
        return rate, is_coarse
    # A device's first and last timestamps may cover only part of a sample group.
    step = pl.col("step")
    sizes = timestamps.filter(step.is_not_null() & step.shift(-1).is_not_null())["len"].to_numpy()
    return (float(f"{rate * sizes.mean():.3g}") if len(sizes) else None), is_coarse


def _suggest_lateness(timeline: pl.DataFrame, rules: TimingRules) -> Iterator[_Suggestion]:
    first_arrivals = timeline.unique(["device", "time"], keep="first", maintain_order=True)
    delay = pl.col("time").cum_max().over("device") - pl.col("time")
    is_late = (delay > rules.lateness * MICROSECONDS_PER_SECOND) & (delay <= MAX_RESEND_US)
    delays_us = first_arrivals.select(delay.filter(is_late)).to_numpy()
    if len(delays_us) > len(first_arrivals) / 1000:
        max_delay = np.quantile(delays_us, 0.99, method="higher") / MICROSECONDS_PER_SECOND
        step = 10.0 ** math.floor(math.log10(max_delay))
        seconds = float(f"{(math.floor(max_delay / step + 1e-6) + 1) * step:.2g}")
        cause = f"{len(delays_us):,} samples arrive out of order, by up to about {max_delay:.3g} s"
        yield _Suggestion("disorder", cause, f"--lateness {seconds:g}", {"lateness": seconds})


def _suggest_hold(model: Model, rules: TimingRules, counts: np.ndarray) -> Iterator[_Suggestion]:
    sparse = [model.channels[index] for index in np.flatnonzero(counts < counts.max() / 2)]
    if sparse := [name for name in sparse if name not in rules.hold]:
        held = (*rules.hold, *sparse)
        cause = f"most samples have no value for {', '.join(sparse)}, as if it is sent on change"
        yield _Suggestion("rare_channel", cause, f"--hold {','.join(held)}", {"hold": held})


def _verify_suggestion(
    model: Model,
    samples: SampleBatch,
    rules: TimingRules,
    baseline: TimingSimulation,
    suggestion: _Suggestion,
) -> Iterator[Finding]:
    """Yield `suggestion` as a finding if simulating it improves on `baseline`."""
    kind, cause, flag, overrides = suggestion
    try:
        result = _simulate_timing(model, samples, replace(rules, **overrides))
    except InputError:  # the option exceeds its allowed range
        return
    recovered_count = baseline.dropped_count - result.dropped_count
    if recovered_count > 0 or result.windows > baseline.windows:
        yield Finding(
            kind,
            f"{cause}. With {flag}, {result.dropped_count:,} samples are dropped instead of "
            f"{baseline.dropped_count:,}, leaving {result.windows:,} windows instead of "
            f"{baseline.windows:,}",
            problem=recovered_count > MAX_DROPPED_FRACTION * len(samples)
            or result.windows > 1.1 * baseline.windows,
        )


def _compare_rates(rate: float, model_rate: float, is_arrival_order: bool) -> Iterator[Finding]:
    if abs(rate / model_rate - 1) <= RATE_TOLERANCE:
        return
    text = f"the rate is {rate:g} Hz and the model's is {model_rate:g} Hz"
    if is_arrival_order:
        yield Finding("rate", f"{text}, and --order arrival cannot resample: train at this rate")
    elif rate < MIN_RATE_RATIO * model_rate:
        yield Finding("rate", f"{text}, so high frequencies are missing: train at this rate")
    else:
        yield Finding("rate", f"{text}, so samples are resampled", problem=False)


def _check_data_loss(
    model: Model,
    sample_count: int,
    baseline: TimingSimulation,
    expected_windows: int,
    partial: bool,
) -> Iterator[Finding]:
    # Dropping a duplicate loses no data.
    dropped_count = baseline.dropped_count - baseline.counts.get("repeated", 0)
    if dropped_count > max(MAX_DROPPED_FRACTION * sample_count, 2):
        yield Finding(
            "dropped", f"the timing rules drop {dropped_count:,} of {sample_count:,} samples"
        )
    if not expected_windows and not baseline.windows:
        text = f"no device has the {model.window:,} samples of one window"
        advice = " in this sample, so timing is not verified: increase --messages or --seconds"
        yield Finding("no_windows", text + advice * partial, problem=not partial)
    elif baseline.windows < expected_windows / 2 and not (
        partial and baseline.windows == 0 == len(baseline.counts)
    ):
        yield Finding(
            "few_windows",
            f"got {baseline.windows:,} windows, expected {expected_windows:,} from contiguous "
            f"samples: a window needs {model.window:,} samples without a gap",
        )
