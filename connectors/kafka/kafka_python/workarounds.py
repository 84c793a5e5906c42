"""Subclasses of kafka-python's clients that correct its defects.

No other module uses the library's private names. tests/integration/test_kafka_python_workarounds.py
reproduces each defect on the unmodified library, so a failure there marks a workaround to delete.
"""

import random
import socket
import ssl
from collections.abc import Callable, Mapping
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import suppress
from time import monotonic, sleep
from typing import Any

from kafka import KafkaAdminClient, KafkaConsumer, KafkaProducer, errors
from kafka.consumer.fetcher import Fetcher
from kafka.future import Future as KafkaFuture
from kafka.net.compat import KafkaNetClient
from kafka.net.inet import KafkaNetSocket
from kafka.net.manager import KafkaConnectionManager
from kafka.net.selector import NetworkSelector
from kafka.net.transport import KafkaSSLTransport, KafkaTCPTransport
from kafka.protocol.admin import DescribeConfigsRequest
from kafka.protocol.producer import EndTxnRequest
from kafka.structs import ConsumerGroupMetadata

BOOTSTRAP_STAGGER_SECONDS = 0.25  # between connection attempts to successive bootstrap addresses
HEDGE_DELAY_SECONDS = 0.4  # before a pending request is also sent to another broker
RETRY_BACKOFF_SECONDS = 0.05
TOPIC_RESOURCE_TYPE = 2

# Receives a failed bootstrap connection and its error. Returns an exception to stop retrying.
type BootstrapErrorHandler = Callable[[Any, BaseException], BaseException | None]


def escape_scram_username(username: str) -> str:
    """Apply the escaping of RFC 5802, which the library omits."""
    return username.replace("=", "=3D").replace(",", "=2C")


class TcpTransport(KafkaTCPTransport):
    def _sock_recv(self) -> tuple[bytes, Exception | None]:
        # The library discards a response, such as a SASL error, that it reads together with EOF.
        # The next read reports the EOF again.
        data, error = super()._sock_recv()
        return data, None if data else error


class TlsTransport(TcpTransport, KafkaSSLTransport):
    async def complete_handshake(self, deadline: float) -> None:
        """Unlike the inherited `handshake`, time out, and close the socket on failure."""
        try:
            while True:
                try:
                    return self._sock.do_handshake()
                except ssl.SSLWantReadError:
                    await self._net.wait_read(self._sock, timeout_at=deadline)
                except ssl.SSLWantWriteError:
                    await self._net.wait_write(self._sock, timeout_at=deadline)
        except BaseException:
            self.abort()
            raise


class ConnectionManager(KafkaConnectionManager):
    def __init__(
        self, net: Any, on_bootstrap_error: BootstrapErrorHandler | None, **config: Any
    ) -> None:
        super().__init__(net, **config)
        self._on_bootstrap_error = on_bootstrap_error
        self._fatal_bootstrap_error: BaseException | None = None
        # The library accepts this setting but does not pass it to its metadata requests.
        self.cluster.config["allow_auto_create_topics"] = False

    def get_connection(self, *args: Any, **kwargs: Any) -> Any:
        """The library retries every bootstrap error, even a wrong password, until its timeout."""
        handler = self._on_bootstrap_error
        if self.bootstrapped or handler is None:
            return super().get_connection(*args, **kwargs)
        if self._fatal_bootstrap_error:
            raise self._fatal_bootstrap_error
        connection = super().get_connection(*args, **kwargs)

        def record_error(error: BaseException) -> None:
            self._fatal_bootstrap_error = handler(connection, error) or self._fatal_bootstrap_error

        connection.close_future.add_errback(record_error)
        return connection

    async def _do_bootstrap(self, deadline: float) -> Any:
        """The library spends its whole timeout on one random address, even an unresponsive one."""
        nodes = self.cluster.bootstrap_brokers()
        if connection := await self._connect_to_any_node(nodes, deadline):
            connected_nodes = [node for node in nodes if node.node_id == connection.node_id]
            self.cluster.bootstrap_brokers = lambda: (
                connected_nodes if connection.connected else nodes
            )
        return await super()._do_bootstrap(deadline)

    async def _connect_to_any_node(self, nodes: list[Any], deadline: float) -> Any:
        remaining_nodes, next_attempt_time = random.sample(nodes, len(nodes)), 0.0
        attempts: list[Any] = []
        while (now := monotonic()) < deadline and not any(c.connected for c in attempts):
            all_failed = all(connection.closed for connection in attempts)
            if remaining_nodes and (all_failed or now > next_attempt_time):
                node_id, timeout_ms = remaining_nodes.pop().node_id, (deadline - now) * 1000
                attempts.append(
                    self.get_connection(node_id, timeout_ms, refresh_metadata_on_err=False)
                )
                next_attempt_time = now + BOOTSTRAP_STAGGER_SECONDS
            elif all_failed:
                break
            await self._net.sleep(0.002)
        established = next((connection for connection in attempts if connection.connected), None)
        for connection in attempts:
            if established and connection is not established:
                connection.close()
        return established

    async def _build_transport(self, node: Any, timeout_at: float) -> TcpTransport:
        sock = await self._connect_socket(node, timeout_at)
        if not self.ssl_enabled:
            return TcpTransport(self._net, sock, host=node.host)
        ssl_config = {key: value for key, value in self.config.items() if key.startswith("ssl_")}
        transport = TlsTransport(self._net, sock, host=node.host, **ssl_config)
        try:
            await transport.complete_handshake(timeout_at)
        except Exception as error:
            raise errors.KafkaConnectionError(f"TLS handshake failed: {error}") from error
        return transport

    async def _connect_socket(self, node: Any, deadline: float) -> socket.socket:
        """The library leaves failed sockets to the garbage collector, which may not run in time."""
        factory = KafkaNetSocket()
        cause = "DNS resolution failed"
        for family, kind, protocol, _, address in factory.dns_lookup(node.host, node.port):
            sock = None
            try:
                sock = socket.socket(family, kind, protocol)
                sock.setblocking(False)
                for option in self.config["socket_options"]:
                    sock.setsockopt(*option)
                await factory.sock_connect(self._net, sock, address, timeout_at=deadline)
                connected_socket, sock = sock, None
                return connected_socket
            except (OSError, errors.KafkaError) as error:
                cause = str(error)
            finally:
                if sock is not None:
                    sock.close()
        raise errors.KafkaConnectionError(f"connection to {node.host}:{node.port} failed: {cause}")


class NetworkClient(KafkaNetClient):
    def __init__(self, on_bootstrap_error: BootstrapErrorHandler | None, **config: Any) -> None:
        selector = NetworkSelector(**config)
        super().__init__(selector, ConnectionManager(selector, on_bootstrap_error, **config))
        self.end_transaction_request_count = 0

    def await_ready(self, node_id: Any, timeout_ms: int = 30_000) -> bool:
        # If this raises, the producer drops the transactional request that it was about to send.
        try:
            return super().await_ready(node_id, timeout_ms)
        except errors.KafkaConnectionError:
            return False

    def send(self, node_id: Any, request: Any, **kwargs: Any) -> Any:
        """The producer retries EndTxn only after KafkaConnectionError. A timeout would be fatal."""
        response = super().send(node_id, request, **kwargs)
        if not isinstance(request, EndTxnRequest):
            return response
        self.end_transaction_request_count += 1
        result = KafkaFuture()
        response.add_callback(result.success)
        response.add_errback(lambda error: result.failure(errors.KafkaConnectionError(error)))
        return result


def create_client[Client](
    client_class: Callable[..., Client],
    config: Mapping[str, Any],
    on_bootstrap_error: BootstrapErrorHandler | None = None,
) -> Client:
    """Construct a client on NetworkClient. The library leaks its I/O thread if that fails."""
    network_clients = []

    def create_network_client(**network_config: Any) -> NetworkClient:
        network_clients.append(NetworkClient(on_bootstrap_error, **network_config))
        return network_clients[-1]

    try:
        return client_class(**config, kafka_client=create_network_client)
    except BaseException:
        for network_client in network_clients:
            network_client.close()
        raise


class AdminClient(KafkaAdminClient):
    """Adds thread-safe requests with a deadline. The inherited methods take no timeout."""

    def submit_request(self, request: Any, node_id: int | None = None) -> Future[Any]:
        """Send `request` to `node_id`, or to the least loaded broker, without waiting."""
        manager = self._manager

        async def send_request() -> Any:
            if node_id is not None and manager.cluster.broker_metadata(node_id) is None:
                await manager.cluster.request_update()
                if manager.cluster.broker_metadata(node_id) is None:
                    raise errors.NodeNotReadyError(node_id)
            return await manager.send(request, node_id=node_id)

        result: Future[Any] = Future()
        response = manager.call_soon(send_request)
        response.add_callback(result.set_result).add_errback(result.set_exception)
        return result

    def request_any_broker(self, request: Any, deadline: float) -> Any:
        """Return the first response to a read-only `request`, retrying until `deadline`."""
        pending: set[Future[Any]] = set()
        while (remaining_seconds := deadline - monotonic()) > 0:
            pending.add(self.submit_request(request))
            timeout_seconds = min(remaining_seconds, HEDGE_DELAY_SECONDS)
            completed, pending = wait(pending, timeout_seconds, FIRST_COMPLETED)
            for future in completed:
                with suppress(errors.RetriableError):
                    return future.result()
            if completed:
                sleep(RETRY_BACKOFF_SECONDS)
        raise errors.KafkaTimeoutError(f"no broker responded to {type(request).__name__}")

    def get_topic_config(self, topic: str, name: str, deadline: float) -> str:
        """The inherited `describe_configs` ignores the response's error code."""
        resource = DescribeConfigsRequest.DescribeConfigsResource(
            resource_type=TOPIC_RESOURCE_TYPE, resource_name=topic, configuration_keys=[name]
        )
        request = DescribeConfigsRequest(resources=[resource])
        (result,) = self.request_any_broker(request, deadline).results
        if result.error_code:
            raise errors.for_code(result.error_code)(topic)
        (config,) = result.configs
        return config.value


class _PartitionRecords(Fetcher.PartitionRecords):
    def _contains_abort_marker(self, batch: Any) -> bool:
        """The inherited method raises on a control batch that compaction has emptied."""
        record = next(batch, None) if batch.is_control_batch else None
        return record is not None and record.abort


class ConsumerClient(KafkaConsumer):
    """With isolation_level="read_committed", `highwater` returns the last stable offset."""

    def __init__(self, **config: Any) -> None:
        super().__init__(**config)
        fetcher = self._fetcher
        fetcher.PartitionRecords = _PartitionRecords
        parse_fetched_data = fetcher._parse_fetched_data

        def parse_with_last_stable_offset(completed_fetch: Any) -> Any:
            # Every fetch response has the last stable offset, but the library discards it.
            partition_data = completed_fetch.partition_data
            if partition_data.last_stable_offset >= 0:
                partition_data.high_watermark = partition_data.last_stable_offset
            return parse_fetched_data(completed_fetch)

        if self.config["isolation_level"] == "read_committed":
            fetcher._parse_fetched_data = parse_with_last_stable_offset

    def is_rejoin_needed(self) -> bool:
        return self._coordinator.need_rejoin()

    def request_rejoin(self) -> None:
        """Call on revocation.

        If a metadata change starts a rebalance and a poll times out during it, the library
        abandons the join and never fetches again.
        """
        self._coordinator.request_rejoin()

    def discard_offset_fetches(self) -> None:
        """Call on assignment.

        After `committed` times out, its next call returns the late response, however stale.
        """
        self._coordinator._offset_fetch_futures.clear()

    def get_cached_partition_count(self, topic: str) -> int:
        """Unlike `partitions_for_topic`, never block, so that a rebalance listener can call it."""
        return len(self._cluster.partitions_for_topic(topic) or ())


class CommitOutcomeError(errors.KafkaError):
    """The coordinator may have accepted a commit request whose response was not received."""


class ProducerClient(KafkaProducer):
    """Adds transactional methods with a timeout. The inherited ones can block indefinitely."""

    def send_offsets_with_timeout(
        self, offsets: Mapping[Any, Any], group: ConsumerGroupMetadata, timeout_seconds: float
    ) -> None:
        result = self._transaction_manager.send_offsets_to_transaction(offsets, group)
        self._wait_for_result(result, timeout_seconds)

    def commit_with_timeout(self, timeout_seconds: float) -> None:
        """Raise CommitOutcomeError unless the transaction is known not to be committed."""
        network_client = self._sender._client
        network_client.end_transaction_request_count = 0
        result = self._transaction_manager.begin_commit()
        try:
            self._wait_for_result(result, timeout_seconds)
        except errors.KafkaError as error:
            rejections = (
                errors.ProducerFencedError,
                errors.InvalidTxnStateError,
                errors.AuthorizationError,
            )
            # A rejected retry does not determine the outcome of the previous request.
            if isinstance(error, rejections) and network_client.end_transaction_request_count < 2:
                raise
            raise CommitOutcomeError(str(error)) from error

    def abort_with_timeout(self, timeout_seconds: float) -> None:
        self._wait_for_result(self._transaction_manager.begin_abort(), timeout_seconds)

    def close(self, timeout: float | None = None, null_logger: bool = False) -> None:
        """If its flush times out, the inherited method raises and leaves the sender retrying."""
        if not hasattr(self, "_sender"):  # __del__ after a failed constructor
            return
        try:
            super().close(timeout, null_logger)
        except errors.KafkaTimeoutError:
            self._sender.force_close()
            self._closed = True

    def _wait_for_result(self, result: Any, timeout_seconds: float) -> None:
        self._sender.wakeup()
        if not result.wait(timeout_seconds * 1000):
            raise errors.KafkaTimeoutError(
                f"the transaction coordinator did not respond within {timeout_seconds:g} s"
            )
