"""Reads a topic without joining a consumer group or committing offsets."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from time import monotonic
from typing import Any

import msgspec

from stream_tsc.config.settings import SourceSettings
from stream_tsc.errors import InputError
from stream_tsc.kafka.admin import create_connector
from stream_tsc.kafka.protocols import Reader, RetriableError
from stream_tsc.recordings.name_matching import format_names
from stream_tsc.serialization.messages import MessageBatch, Rejection, split_into_batches

BROKER_CHECK_INTERVAL_SECONDS = 10  # time without messages after which the broker is probed
MAX_EXAMPLE_BYTES = 200

type PartitionBatches = Iterator[tuple[int, MessageBatch]]


@contextmanager
def open_topic(settings: SourceSettings) -> Iterator[Reader]:
    """Yield a reader for all partitions of `settings.topic`."""
    with closing(create_connector(settings)) as connector:
        partition_count = connector.get_partition_count(settings.topic)
        if partition_count is None:
            raise InputError(f"the topic {settings.topic} does not exist at {settings.brokers}")
        with closing(connector.create_reader(settings.topic, partition_count)) as reader:
            yield reader


def read_offset_ranges(
    reader: Reader, ranges: Sequence[tuple[int, int | None]], should_stop: Callable[[], bool]
) -> PartitionBatches:
    """Yield (partition, messages) until all `ranges` are read or `should_stop` returns True.

    `ranges` has a start offset and an exclusive end offset per partition. None is unbounded.
    """
    ends = {index: end for index, (start, end) in enumerate(ranges) if end is None or start < end}
    for partition in ends:
        reader.seek_and_resume(partition, ranges[partition][0])
    last_response_time = monotonic()
    while ends and not should_stop():
        for partition, messages in reader.poll(0.1).items():
            if (end := ends[partition]) is not None:
                messages = messages[: int(messages.offsets.searchsorted(end))]
            for batch in split_into_batches(messages) if len(messages) else ():
                yield partition, batch
            last_response_time = monotonic()
        # Transaction markers occupy offsets, so only the consumer position indicates the end.
        for partition, end in list(ends.items()):
            if end is not None and (reader.get_position(partition) or 0) >= end:
                reader.pause(partition)
                del ends[partition]
        if monotonic() > last_response_time + BROKER_CHECK_INTERVAL_SECONDS:
            try:
                reader.list_watermark_offsets()
            except RetriableError as error:
                raise RetriableError(f"the broker stopped responding: {error}") from None
            last_response_time = monotonic()


def parse_json_object(body: bytes | None) -> dict[str, Any]:
    """Return the fields of `body`, or an empty dict if it is not a JSON object."""
    with suppress(ValueError, RecursionError):
        return msgspec.json.decode(body or b"", type=dict[str, Any])
    return {}


class RejectionSummary:
    """Counts rejected messages by reason, and stores the first example of each reason."""

    def __init__(self) -> None:
        self.counts: Counter[str] = Counter()
        self._examples: dict[str, str] = {}

    def add_batch(
        self, partition: int, messages: MessageBatch, rejections: list[Rejection]
    ) -> None:
        for index, reason, detail in rejections:
            if reason not in self.counts:
                body = messages.values[index] or b""
                excerpt = body[:MAX_EXAMPLE_BYTES].decode(errors="replace")
                if reason == "missing_field" and (fields := parse_json_object(body)):
                    detail += f"; the message has {format_names(list(fields))}"
                location = f"partition {partition}, offset {messages.offsets[index]}"
                self._examples[reason] = f"{detail}. At {location}: {excerpt!r}"
            self.counts[reason] += 1

    def format_by_reason(self) -> dict[str, str]:
        """Return a description of each reason, most frequent first."""
        return {
            reason: f"{count:,} {'message is' if count == 1 else 'messages are'} "
            f"rejected as {reason}: {self._examples[reason]}"
            for reason, count in self.counts.most_common()
        }
