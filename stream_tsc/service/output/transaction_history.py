"""Records the writes and transaction outcomes of one transactional id, for marker repair."""

import secrets
from collections.abc import Mapping
from typing import NamedTuple

from stream_tsc.kafka.protocols import PartitionId

# Per partition. A marker also ends the id's earlier transactions, so only the latest can lack one.
MAX_TRANSACTION_COUNT = 16


class TransactionOffsets(NamedTuple):
    """The offsets that identify one transaction."""

    first_offsets: Mapping[PartitionId, int]  # of its records, in each partition that it wrote to
    group_offsets: Mapping[PartitionId, int]  # that it commits for the consumer group


class TransactionHistory:
    """Written by the worker until `is_closed` is set, and by marker repair after that."""

    def __init__(self, pipeline_name: str) -> None:
        self.transactional_id = f"{pipeline_name}.{secrets.token_hex(8)}"
        self.committed_first_offsets: dict[PartitionId, tuple[int, ...]] = {}
        self.committed_group_offsets: Mapping[PartitionId, int] = {}
        self.has_open_transaction = False
        self.open_topics: set[str] = set()
        self.in_doubt: TransactionOffsets | None = None  # after a commit request timed out
        self.is_closed = False
        self.has_missing_marker = False  # set by marker repair, which needs the producer closed

    def record_write(self, topic: str) -> None:
        self.has_open_transaction = True
        self.open_topics.add(topic)

    def record_commit(self, transaction: TransactionOffsets) -> None:
        for partition, offset in transaction.first_offsets.items():
            earlier = self.committed_first_offsets.get(partition, ())
            self.committed_first_offsets[partition] = (*earlier, offset)[-MAX_TRANSACTION_COUNT:]
        self.committed_group_offsets = transaction.group_offsets or self.committed_group_offsets
        self.has_open_transaction, self.open_topics, self.in_doubt = False, set(), None
