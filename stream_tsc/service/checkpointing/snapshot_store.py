"""Reads and writes snapshots on the state topic, NAME.state.

A snapshot is one input partition's device state at one offset. It is split into chunks, which may
span several transactions, and becomes valid when a committed checkpoint references it. Successive
snapshots alternate between two key sets, so compaction cannot delete the valid snapshot while the
next is being written.
"""

import secrets
import zlib
from collections import deque
from collections.abc import Callable
from contextlib import closing

import msgspec

from stream_tsc.config.settings import ServiceSettings
from stream_tsc.kafka.protocols import CommittedOffset, Connector, Producer, Record
from stream_tsc.service.checkpointing.checkpoint import SnapshotLocation

CHUNK_BYTES = 512 << 10  # half of the broker's default message.max.bytes
SNAPSHOT_ID_BYTES = 8


class SnapshotStore:
    """The pipeline's state topic. Methods take partition numbers of the input topic."""

    def __init__(
        self, connector: Connector, settings: ServiceSettings, input_topic_id: str
    ) -> None:
        self._connector, self.topic = connector, settings.get_output_topic("state")
        self._input_topic, self.input_topic_id = settings.topic, input_topic_id
        self._partition_count = connector.get_partition_count(self.topic) or 1
        self._required_offsets: dict[int, tuple[CommittedOffset, int]] = {}

    def get_state_partition(self, partition: int) -> int:
        return partition % self._partition_count

    def get_key_prefix(self, partition: int) -> bytes:
        return f"{self._input_topic}/{partition}/".encode()

    def build_chunk_keys(self, partition: int, location: SnapshotLocation) -> list[bytes]:
        prefix = self.get_key_prefix(partition)
        return [prefix + b"%d/%d" % (location.side, index) for index in range(location.chunk_count)]

    def is_readable(self, partition: int, committed: CommittedOffset) -> bool:
        """Return whether no open transaction hides records that were committed with `committed`."""
        partition_id = self.topic, self.get_state_partition(partition)
        if not (end_offsets := self._connector.get_end_offsets([partition_id]).get(partition_id)):
            return False
        # Ignore later transactions: a state partition that workers share may always have one open.
        previous_commit, required_offset = self._required_offsets.get(partition, (None, 0))
        if previous_commit != committed:
            required_offset = end_offsets.high_watermark
            self._required_offsets[partition] = committed, required_offset
        return end_offsets.last_stable_offset >= required_offset

    def read_snapshot(
        self,
        partition: int,
        location: SnapshotLocation | None,
        add_changelog_record: Callable[[bytes, bytes | None], None],
    ) -> bytearray:
        """Return the snapshot at `location`, or raise ValueError if it is incomplete or damaged.

        The partition's other records are passed to `add_changelog_record` without the key prefix,
        starting at the first chunk, or at the start of the log if `location` is None.
        """
        start_offsets, chunk_keys = {}, deque[bytes]()
        if location and location.partition < self._partition_count:
            start_offsets[location.partition] = location.offset
            chunk_keys += self.build_chunk_keys(partition, location)
        start_offsets.setdefault(self.get_state_partition(partition), 0)
        content, prefix = bytearray(), self.get_key_prefix(partition)
        for number, start in start_offsets.items():
            records = self._connector.read_partition(self.topic, number, start, committed_only=True)
            with closing(records):
                for key, value in records:
                    if location and chunk_keys and key == chunk_keys[0]:
                        if value and value.startswith(location.id):
                            content += memoryview(value)[SNAPSHOT_ID_BYTES:]
                            chunk_keys.popleft()
                    elif key and key.startswith(prefix):
                        add_changelog_record(key.removeprefix(prefix), value)
        if location and (chunk_keys or zlib.crc32(content) != location.crc32):
            raise ValueError(
                f"the chunks at offset {location.offset} of {self.topic} "
                "are incomplete or fail the CRC-32 check"
            )
        return content

    def delete_snapshot(
        self, partition: int, location: SnapshotLocation, producer: Producer
    ) -> None:
        """Write a tombstone for each chunk at `location`."""
        tombstones = [(key, None) for key in self.build_chunk_keys(partition, location)]
        producer.send_and_wait(self.topic, location.partition, tombstones)


class SnapshotWriter:
    """Writes `content` incrementally, under the key set that the `previous` snapshot is not in."""

    def __init__(
        self,
        store: SnapshotStore,
        partition: int,
        previous: SnapshotLocation | None,
        content: bytes,
    ) -> None:
        self._store, self._partition, self._content = store, partition, memoryview(content)
        self._location = SnapshotLocation(
            id=secrets.token_bytes(SNAPSHOT_ID_BYTES),
            side=1 - previous.side if previous else 0,
            partition=store.get_state_partition(partition),
            offset=-1,
            chunk_count=-(-len(content) // CHUNK_BYTES),
            crc32=zlib.crc32(content),
        )
        self._sent_chunk_count = 0

    @property
    def location(self) -> SnapshotLocation | None:
        """The snapshot's location, or None until the last chunk is acknowledged."""
        return self._location if self._sent_chunk_count == self._location.chunk_count else None

    def send_chunks(self, producer: Producer, max_bytes: int) -> None:
        """Send up to `max_bytes` of the remaining chunks, and wait for their acknowledgment."""
        location, start = self._location, self._sent_chunk_count
        keys = self._store.build_chunk_keys(self._partition, location)
        records: list[Record] = [
            (key, location.id + self._content[index * CHUNK_BYTES :][:CHUNK_BYTES])
            for index, key in enumerate(keys[start : start + max_bytes // CHUNK_BYTES], start)
        ]
        offset = producer.send_and_wait(self._store.topic, location.partition, records)
        if not start:
            self._location = msgspec.structs.replace(location, offset=offset)
        self._sent_chunk_count += len(records)
