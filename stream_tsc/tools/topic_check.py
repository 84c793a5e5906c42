"""Validates the newest messages of each partition of a topic against a model."""

from collections import Counter
from itertools import starmap
from time import monotonic

import numpy as np

from stream_tsc.config.settings import SourceSettings
from stream_tsc.core.batches import SampleBatch
from stream_tsc.models.model import Model
from stream_tsc.recordings.name_matching import format_names
from stream_tsc.serialization.decoding.retries import decode_with_retries
from stream_tsc.tools.topic_reader import RejectionSummary, open_topic, read_offset_ranges
from stream_tsc.validation.report import Finding, ValidationReport
from stream_tsc.validation.timing_checks import check_samples

MAX_VALUES = 20_000_000  # bounds memory use, regardless of the samples per message


def check_topic(
    model: Model, settings: SourceSettings, max_messages: int, timeout_seconds: float
) -> ValidationReport:
    """Validate up to `max_messages` messages, divided equally among the nonempty partitions."""
    decoder, summary = settings.create_decoder(model.channels), RejectionSummary()
    # Keyed by partition too, because the service keeps separate device state per partition.
    devices: dict[tuple[int, str], int] = {}
    batches: list[SampleBatch] = []
    message_count = value_count = 0
    with open_topic(settings) as reader:
        watermarks = reader.list_watermark_offsets()
        quota = max(max_messages // max(sum(low < high for low, high in watermarks), 1), 1)
        offset_ranges = [(max(low, high - quota), high) for low, high in watermarks]
        deadline, is_partial = monotonic() + timeout_seconds, offset_ranges != watermarks

        def should_stop() -> bool:
            return value_count > MAX_VALUES or monotonic() > deadline

        for partition, messages in read_offset_ranges(reader, offset_ranges, should_stop):
            samples, _, rejections = decode_with_retries(decoder, messages)
            summary.add_batch(partition, messages, rejections)
            indices = [
                devices.setdefault((partition, name), len(devices)) for name in samples.names
            ]
            device = np.array(indices, np.int64)[samples.device]
            batches.append(SampleBatch((), device, samples.time, samples.values))
            message_count += len(messages)
            value_count += samples.values.size
        is_partial |= should_stop()

    report = ValidationReport(
        messages=message_count,
        partitions=len(watermarks),
        rejected=dict(summary.counts),
        model_rate=model.rate,
    )
    report.add_findings(*starmap(Finding, summary.format_by_reason().items()))
    if not message_count:
        cause = f"arrived within {timeout_seconds:g} s" if is_partial else "is committed"
        report.add_findings(Finding("no_messages", f"no message {cause} on {settings.topic}"))
    if value_count:
        names = [name for _, name in devices]
        if duplicates := [name for name, count in Counter(names).items() if count > 1]:
            text = (
                f"some devices are on several partitions ({format_names(duplicates, 3)}), so each "
                "partition receives only part of their samples: key messages by device"
            )
            report.add_findings(Finding("spread_devices", text))
        columns = zip(*((batch.device, batch.time, batch.values) for batch in batches), strict=True)
        samples = SampleBatch(names, *map(np.concatenate, columns))
        check_samples(report, model, samples, settings.timing_rules, is_partial)
    return report
