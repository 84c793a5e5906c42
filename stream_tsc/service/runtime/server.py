"""The entry point of a worker process: runs a Worker, and replaces it after a retriable error."""

import gc
import logging
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from time import sleep

from prometheus_client import CollectorRegistry

from stream_tsc.config.settings import ServiceSettings
from stream_tsc.kafka.admin import create_connector
from stream_tsc.kafka.protocols import AuthorizationError, ConnectorError, RetriableError
from stream_tsc.service.checkpointing.snapshot_store import SnapshotStore
from stream_tsc.service.observability.health import Health, HealthGauges
from stream_tsc.service.observability.http_server import serve_endpoints
from stream_tsc.service.observability.metrics import Metrics
from stream_tsc.service.observability.summary import IntervalSummary
from stream_tsc.service.output.marker_repair import MarkerRepair
from stream_tsc.service.output.publisher import Publisher
from stream_tsc.service.output.transactional_writer import TransactionalWriter
from stream_tsc.service.runtime.model_reloader import ModelReloader
from stream_tsc.service.runtime.processor import MessageProcessor
from stream_tsc.service.runtime.signals import SignalHandler
from stream_tsc.service.runtime.topic_setup import describe_acls, prepare_topics
from stream_tsc.service.runtime.worker import Worker

log = logging.getLogger(__name__)

RESTART_BACKOFF_SECONDS = 1
GC_THRESHOLD = 50_000  # more objects than a batch allocates, so that few survive a collection


def run_server(settings: ServiceSettings, signals: SignalHandler) -> None:
    """Run until `signals` requests a stop. Any error before the consumer is created is fatal."""
    reloader = ModelReloader(settings)
    signals.on_reload = reloader.request_reload
    metrics, health = Metrics(settings.name, reloader.model), Health(settings.stuck_seconds)
    processor = MessageProcessor(settings, reloader.model, metrics)
    summary, registry = IntervalSummary(metrics), create_metrics_registry(metrics, health)
    marker_repair = MarkerRepair(settings.name, partial(create_connector, settings))
    host, is_restart = settings.metrics_host, False
    with (
        serve_endpoints(host, settings.metrics_port, registry, health) as port,
        closing(reloader),
        closing(processor.fleet_reporter),
        closing(marker_repair),
    ):
        while not signals.is_stopping():
            try:
                with ExitStack() as stack:
                    connector = stack.enter_context(closing(create_connector(settings)))
                    topic_id = prepare_topics(connector, settings, is_restart)
                    store = SnapshotStore(connector, settings, topic_id)
                    with _suggest_at_least_once(settings, is_restart):
                        writer = TransactionalWriter(
                            connector, settings, store, marker_repair, metrics
                        )
                    stack.callback(writer.close)
                    if not is_restart:
                        # Compile before joining, or the other members' rebalance would stall.
                        reloader.start(metrics)
                        processor.start()
                        log.info(
                            "serving model %s; metrics on %s:%d", reloader.model.id, host, port
                        )
                    _freeze_garbage_collector()
                    consumer = connector.create_consumer(
                        settings.name, settings.topic, settings.session_seconds
                    )
                    stack.callback(consumer.close)
                    is_restart = True
                    publisher = Publisher(writer, settings, metrics, summary)
                    # Not bound to a variable, which would retain its device state after an error.
                    Worker(
                        settings, processor, consumer, writer, publisher, store, metrics, health
                    ).run_loop(reloader, signals.is_stopping)
            except AuthorizationError as error:
                raise AuthorizationError(f"{error}\n{describe_acls(settings)}") from error
            except RetriableError as error:
                if not is_restart:
                    raise
                metrics.increment_counter("interruptions")
                log.warning("%s; going back to the last commit", str(error))
                health.record_heartbeat(serving=False)
                if (
                    marker_repair.is_waiting_for_leader
                ):  # a restart would discard pending marker repairs
                    health.reset_progress_timeouts()
                sleep(RESTART_BACKOFF_SECONDS)
    log.info("stopped after %(samples)d samples, %(predictions)d predictions", metrics.get_totals())


def create_metrics_registry(metrics: Metrics, health: Health) -> CollectorRegistry:
    """Return the registry that /metrics exports."""
    registry = CollectorRegistry()
    registry.register(metrics)
    registry.register(HealthGauges(metrics.name, health))
    return registry


def _freeze_garbage_collector() -> None:
    """Exclude existing objects from collections. Scanning the libraries' takes about 0.1 s."""
    gc.unfreeze()  # an error's traceback references the previous worker's devices in a cycle
    gc.collect()
    gc.freeze()
    gc.set_threshold(GC_THRESHOLD)


@contextmanager
def _suggest_at_least_once(settings: ServiceSettings, is_restart: bool) -> Iterator[None]:
    """Add a hint to an error that may mean that the cluster does not support transactions."""
    try:
        yield
    except ConnectorError as error:
        if (
            is_restart
            or isinstance(error, AuthorizationError)
            or settings.guarantee != "exactly-once"
        ):
            raise
        hint = "if the cluster has no transactions, use --guarantee at-least-once"
        raise type(error)(f"{error}; {hint}") from error
