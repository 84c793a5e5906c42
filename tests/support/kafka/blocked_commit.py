"""An in-process worker whose commit of the first 50 messages blocks until it is released."""

import gc
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from threading import Event
from types import SimpleNamespace
from weakref import WeakSet

from stream_tsc.config.settings import ServiceSettings
from stream_tsc.kafka.admin import connect_plaintext
from stream_tsc.service.output.transactional_writer import TransactionalWriter
from stream_tsc.service.runtime import server
from stream_tsc.service.runtime.worker import Worker
from tests.support.kafka.harness import CLIENT, TIMEOUT_SECONDS, wait_until
from tests.support.kafka.samples import compute_window_ends, get_last_sample_indices, make_messages


@contextmanager
def block_first_commit(cluster, model, model_path, name, topic, monkeypatch, **options):
    """Run a worker and yield once its commit of offset 50 is blocked.

    When the test sets the `release` event of the yielded namespace, the commit calls
    `before_commit` with its producer and then proceeds. `options` are service settings.
    """
    commit_reached, stopping = Event(), Event()
    end_transaction = TransactionalWriter._end_transaction
    get_seconds_until_commit = TransactionalWriter.get_seconds_until_commit
    blocked_commit = SimpleNamespace(
        release=Event(), before_commit=lambda _: None, workers=WeakSet()
    )

    def block_commit(writer, tracked_producer, writes, commits, assignment):
        if commits and commits[0].offset >= 50 and not commit_reached.is_set():
            commit_reached.set()
            assert blocked_commit.release.wait(TIMEOUT_SECONDS)
            blocked_commit.before_commit(tracked_producer.producer)
        end_transaction(writer, tracked_producer, writes, commits, assignment)

    def postpone_next_commit(*arguments):
        is_blocked = commit_reached.is_set() and not blocked_commit.release.is_set()
        return 0.1 if is_blocked else get_seconds_until_commit(*arguments)

    def create_worker(*arguments):
        blocked_commit.workers.add(worker := Worker(*arguments))
        return worker

    monkeypatch.setattr(server, "Worker", create_worker)
    monkeypatch.setattr(TransactionalWriter, "_end_transaction", block_commit)
    monkeypatch.setattr(TransactionalWriter, "get_seconds_until_commit", postpone_next_commit)
    source = {"brokers": cluster.address, "client": CLIENT, "topic": topic}
    settings = ServiceSettings(
        model=str(model_path), name=name, metrics_port=0, **source, **options
    )
    with ExitStack() as stack:
        blocked_commit.connector = stack.enter_context(
            closing(connect_plaintext(CLIENT, cluster.address))
        )
        pool = stack.enter_context(ThreadPoolExecutor(1))
        stack.callback(gc.unfreeze)
        stack.callback(stopping.set)
        stack.callback(blocked_commit.release.set)
        cluster.send_messages(topic, make_messages(model, 0, 50))
        server_future = pool.submit(
            server.run_server, settings, SimpleNamespace(is_stopping=stopping.is_set)
        )
        wait_until(
            lambda: commit_reached.is_set() or (server_future.done() and server_future.result())
        )
        yield blocked_commit
    server_future.result()


def assert_predicted_exactly_once(cluster, model, name, message_count):
    wait_until(lambda: cluster.get_committed_total(name) == message_count)
    wait_until(lambda: not cluster.has_open_transaction(f"{name}.predictions"))
    actual = get_last_sample_indices(cluster.read_values(f"{name}.predictions"))
    assert actual == compute_window_ends(model, 0, message_count)
