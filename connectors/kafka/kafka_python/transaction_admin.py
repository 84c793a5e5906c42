"""Inspection and repair of transactions, through requests to their coordinators.

A producer cannot do this: it adds a partition to a transaction only by writing a record there.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from time import monotonic, sleep
from typing import Any

from kafka import errors
from kafka.protocol.admin import DescribeTransactionsRequest
from kafka.protocol.consumer import OffsetFetchRequest
from kafka.protocol.metadata import CoordinatorType, FindCoordinatorRequest
from kafka.protocol.producer import (
    AddOffsetsToTxnRequest,
    AddPartitionsToTxnRequest,
    EndTxnRequest,
    InitProducerIdRequest,
)

from stream_tsc.kafka.protocols import Connection, PartitionId

from .bootstrap import open_admin
from .errors import translate_errors

TIMEOUT_SECONDS = 5.0  # for each method
RETRY_BACKOFF_SECONDS = 0.02
FINAL_STATES = "Empty", "CompleteCommit", "CompleteAbort", "Dead"

# A transaction that writes COMMIT markers must not be aborted, as that would abort the records
# under repair. It takes the longest of these timeouts that the broker allows, and the unusual
# value identifies it to a later call if this one is interrupted.
COMMIT_REPAIR_TIMEOUTS_MS = 899_993, 59_993, 9_993
ABORT_REPAIR_TIMEOUT_MS = 5_000


class KafkaPythonTransactionAdmin:
    def __init__(self, connection: Connection) -> None:
        self._admin = open_admin(connection)

    def is_committed(self, transactional_id: str) -> bool | None:
        with translate_errors(f"describe the transaction of {transactional_id}"):
            transaction = self._describe_transaction(transactional_id, _get_deadline())
        if transaction is None:
            return False
        state = transaction.transaction_state
        return state == "CompleteCommit" if state in FINAL_STATES else None

    def get_group_offsets(self, group: str) -> dict[PartitionId, int]:
        request = OffsetFetchRequest(
            group_id=group, topics=None, require_stable=False, min_version=2, max_version=7
        )

        def get_error_codes(response: Any) -> list[int]:
            partitions = (partition for topic in response.topics for partition in topic.partitions)
            return [response.error_code, *(partition.error_code for partition in partitions)]

        with translate_errors(f"fetch the offsets of the group {group}"):
            response = self._request_coordinator(
                group, request, _get_deadline(), get_error_codes, CoordinatorType.GROUP
            )
        return {
            (topic.name, partition.partition_index): partition.committed_offset
            for topic in response.topics
            for partition in topic.partitions
            if partition.committed_offset >= 0
        }

    def write_markers(
        self,
        transactional_id: str,
        partitions: Collection[PartitionId],
        group: str | None,
        commit: bool,
    ) -> None:
        deadline = _get_deadline()
        with translate_errors(f"write transaction markers for {transactional_id}"):
            previous = self._describe_transaction(transactional_id, deadline)
            if (
                previous is not None
                and previous.transaction_state == "Ongoing"
                and previous.transaction_timeout_ms in COMMIT_REPAIR_TIMEOUTS_MS
            ):
                self._end_transaction(transactional_id, previous, True, deadline)
            producer = self._init_producer(transactional_id, commit, deadline)
            if partitions:
                self._add_partitions(transactional_id, producer, partitions, deadline)
            if group is not None:
                request = AddOffsetsToTxnRequest(
                    transactional_id=transactional_id,
                    producer_id=producer.producer_id,
                    producer_epoch=producer.producer_epoch,
                    group_id=group,
                    max_version=3,
                )
                self._request_coordinator(transactional_id, request, deadline)
            if partitions or group is not None:
                self._end_transaction(transactional_id, producer, commit, deadline)

    def close(self) -> None:
        self._admin.close()

    def _describe_transaction(self, transactional_id: str, deadline: float) -> Any:
        """Return None if the coordinator does not know `transactional_id`."""
        request = DescribeTransactionsRequest(transactional_ids=[transactional_id])
        with suppress(errors.TransactionalIdNotFoundError):
            return self._request_coordinator(
                transactional_id,
                request,
                deadline,
                lambda response: [response.transaction_states[0].error_code],
            ).transaction_states[0]
        return None

    def _init_producer(self, transactional_id: str, commit: bool, deadline: float) -> Any:
        """Abort any open transaction, and return the producer id with its new epoch."""
        for timeout_ms in COMMIT_REPAIR_TIMEOUTS_MS if commit else [ABORT_REPAIR_TIMEOUT_MS]:
            request = InitProducerIdRequest(
                transactional_id=transactional_id,
                transaction_timeout_ms=timeout_ms,
                producer_id=-1,
                producer_epoch=-1,
                max_version=4,
            )
            with suppress(errors.InvalidTransactionTimeoutError):
                return self._request_coordinator(transactional_id, request, deadline)
        raise errors.InvalidTransactionTimeoutError(f"transaction_timeout_ms={timeout_ms}")

    def _add_partitions(
        self,
        transactional_id: str,
        producer: Any,
        partitions: Collection[PartitionId],
        deadline: float,
    ) -> None:
        partitions_by_topic = defaultdict(list)
        for topic, partition in partitions:
            partitions_by_topic[topic].append(partition)
        request = AddPartitionsToTxnRequest(
            v3_and_below_transactional_id=transactional_id,
            v3_and_below_producer_id=producer.producer_id,
            v3_and_below_producer_epoch=producer.producer_epoch,
            v3_and_below_topics=[
                AddPartitionsToTxnRequest.AddPartitionsToTxnTopic(name=topic, partitions=indexes)
                for topic, indexes in partitions_by_topic.items()
            ],
            max_version=3,
        )

        def get_error_codes(response: Any) -> list[int]:
            # OPERATION_NOT_ATTEMPTED only accompanies another partition's error.
            return [
                error_code
                for _, results in response.results_by_topic_v3_and_below
                for _, error_code in results
                if error_code != errors.OperationNotAttemptedError.errno
            ]

        self._request_coordinator(transactional_id, request, deadline, get_error_codes)

    def _end_transaction(
        self, transactional_id: str, producer: Any, commit: bool, deadline: float
    ) -> None:
        """Return when the coordinator has written the markers, which it does after responding."""
        request = EndTxnRequest(
            transactional_id=transactional_id,
            producer_id=producer.producer_id,
            producer_epoch=producer.producer_epoch,
            committed=commit,
            max_version=3,
        )
        self._request_coordinator(transactional_id, request, deadline)
        while (
            transaction := self._describe_transaction(transactional_id, deadline)
        ) is not None and transaction.transaction_state not in FINAL_STATES:
            sleep(RETRY_BACKOFF_SECONDS)

    def _request_coordinator(
        self,
        key: str,
        request: Any,
        deadline: float,
        get_error_codes: Callable[[Any], Iterable[int]] = lambda response: [response.error_code],
        key_type: CoordinatorType = CoordinatorType.TRANSACTION,
    ) -> Any:
        """Send `request` to the coordinator of `key`, retrying until `deadline`."""
        find_request = FindCoordinatorRequest(key=key, key_type=key_type.value, max_version=3)
        cause = "no response"
        while monotonic() < deadline:
            try:
                coordinator = self._admin.request_any_broker(find_request, deadline)
                _raise_first_error([coordinator.error_code])
                future = self._admin.submit_request(request, coordinator.node_id)
                response = future.result(deadline - monotonic())
                _raise_first_error(get_error_codes(response))
                return response
            except TimeoutError:
                break
            except errors.RetriableError as error:
                cause = str(error)
                sleep(RETRY_BACKOFF_SECONDS)
        raise errors.KafkaTimeoutError(
            f"{type(request).__name__} did not succeed within {TIMEOUT_SECONDS:g} s: {cause}"
        )


def _get_deadline() -> float:
    return monotonic() + TIMEOUT_SECONDS


def _raise_first_error(error_codes: Iterable[int]) -> None:
    for error_code in error_codes:
        if error_code:
            raise errors.for_code(error_code)()
