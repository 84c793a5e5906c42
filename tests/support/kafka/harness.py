"""Runs the `stream-tsc` command in subprocesses, and inspects its topics with Kafka clients."""

import json
import os
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from http.client import HTTPConnection
from itertools import chain
from pathlib import Path
from signal import SIGCONT, SIGSTOP

from kafka import KafkaAdminClient, KafkaConsumer, KafkaProducer, TopicPartition
from kafka.admin import MemberToRemove
from kafka.errors import RetriableError
from prometheus_client.parser import text_string_to_metric_families
from stream_tsc_connectors.kafka.kafka_python.workarounds import ConsumerClient

from deploy.kafka import find_free_ports
from stream_tsc.kafka.config import DEFAULT_CLIENT

COMMAND = Path(sys.executable).with_name("stream-tsc")
TIMEOUT_SECONDS = 120
# Workers read this variable directly. ClusterClient always uses kafka-python.
CLIENT = os.environ.get("STREAM_TSC_CLIENT", DEFAULT_CLIENT)
CLIENTS = ("confluent", "kafka-python")
# Broker properties that make failure detection and log compaction take seconds.
SHORT_TIMEOUT_PROPERTIES = {
    "group.min.session.timeout.ms": 1_000,
    "transaction.abort.timed.out.transaction.cleanup.interval.ms": 200,
    "broker.heartbeat.interval.ms": 500,
    "broker.session.timeout.ms": 3_000,
    "log.cleaner.backoff.ms": 200,
}


def run_stream_tsc(*arguments):
    command = [COMMAND, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=TIMEOUT_SECONDS)


def wait_until(condition, describe_state=str, interval_seconds=0.05):
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not condition():
        assert time.monotonic() < deadline, (
            f"timed out after {TIMEOUT_SECONDS} s\n{describe_state()}"
        )
        time.sleep(interval_seconds)


@contextmanager
def suspend_broker(broker):
    broker._process.send_signal(SIGSTOP)
    try:
        yield
    finally:
        broker._process.send_signal(SIGCONT)


class ClusterClient:
    def __init__(self, address):
        self.address = address
        self.admin = KafkaAdminClient(bootstrap_servers=address)
        self.producer = KafkaProducer(bootstrap_servers=address)

    def create_topic(self, topic, partitions=1, configs=None):
        settings = {"num_partitions": partitions, "configs": configs or {}}
        self.admin.create_topics({topic: settings}, wait_for_metadata=True)

    def recreate_topic(self, topic, partitions=1):
        self.admin.delete_topics([topic])
        wait_until(lambda: topic not in self.admin.list_topics())
        self.create_topic(topic, partitions)
        self.producer.close()  # its sequence numbers are invalid for the new topic
        self.producer = KafkaProducer(bootstrap_servers=self.address)

    def add_partitions(self, topic, count):
        self.admin.create_partitions({topic: count})
        wait_until(lambda: len(self.admin.describe_topics([topic])[0]["partitions"]) == count)
        self.producer.close()  # its partition metadata would stay cached for minutes
        self.producer = KafkaProducer(bootstrap_servers=self.address)

    def send_messages(self, topic, values, key=None, partition=None):
        for future in [self.producer.send(topic, v, key, partition=partition) for v in values]:
            future.get(TIMEOUT_SECONDS)

    def get_partitions(self, topic):
        (description,) = self.admin.describe_topics([topic])
        return [TopicPartition(topic, n) for n in range(len(description["partitions"]))]

    def has_open_transaction(self, topic):
        def get_end_offsets(isolation):
            with KafkaConsumer(bootstrap_servers=self.address, isolation_level=isolation) as client:
                return client.end_offsets(self.get_partitions(topic))

        return get_end_offsets("read_committed") != get_end_offsets("read_uncommitted")

    def read_records(self, topic):
        """Return every record of `topic` that is visible with read_committed isolation."""
        partitions = self.get_partitions(topic)
        settings = {
            "auto_offset_reset": "earliest",
            "fetch_max_wait_ms": 10,
            "isolation_level": "read_committed",
        }
        with ConsumerClient(bootstrap_servers=self.address, **settings) as consumer:
            consumer.assign(partitions)
            end_offsets = consumer.end_offsets(partitions)
            records = []

            def has_read_all_records():
                for batch in consumer.poll(timeout_ms=200, max_records=100_000).values():
                    records.extend(batch)
                return all(consumer.position(source) >= end for source, end in end_offsets.items())

            wait_until(has_read_all_records)
        return records

    def read_values(self, topic):
        return [json.loads(record.value) for record in self.read_records(topic)]

    def get_member_ids(self, group):
        return {
            member["member_id"] for member in self.admin.describe_groups([group])[group]["members"]
        }

    def evict_member(self, group):
        (member,) = self.get_member_ids(group)
        self.admin.remove_group_members(group, [MemberToRemove(member_id=member)])

    def fence_producers(self, name):
        transactions = self.admin.list_transactions(transactional_id_pattern=f"{name}.*")
        for transaction in chain.from_iterable(transactions.values()):
            settings = {"transactional_id": transaction.transactional_id}
            with KafkaProducer(bootstrap_servers=self.address, **settings) as fencing_producer:
                fencing_producer.init_transactions()

    def get_committed_total(self, group):
        """Return the sum of the committed offsets of `group`, or None on a retriable error."""
        try:
            return sum(
                committed.offset
                for committed in self.admin.list_group_offsets(group)[group].values()
            )
        except RetriableError:  # the offsets topic is being created, or its leader has changed
            self.admin._manager.cluster._coordinators.clear()  # kafka-python never refreshes it
            return None

    def close(self):
        self.producer.close()
        self.admin.close()


class ServiceProcess:
    """A `stream-tsc run` process. `constants` maps dotted names of constants to overrides."""

    def __init__(self, *arguments, constants=None, executable=COMMAND):
        (self.port,) = find_free_ports(1)
        self._log = tempfile.NamedTemporaryFile("w+")  # noqa: SIM115
        flags = ["--metrics-port", self.port, *arguments]
        launcher = Path(__file__).with_name("with_constants.py")
        command = [sys.executable, launcher, json.dumps(constants)] if constants else [executable]
        self.process = subprocess.Popen([*command, "run", *map(str, flags)], stderr=self._log)

    def read_log(self):
        return Path(self._log.name).read_text()

    def http_get(self, path):
        """Return the HTTP status and body of `path`, or (None, "") if the connection fails."""
        connection = HTTPConnection("127.0.0.1", self.port, timeout=TIMEOUT_SECONDS)
        try:
            connection.request("GET", path)
            response = connection.getresponse()
            return response.status, response.read().decode()
        except ConnectionError:
            return None, ""
        finally:
            connection.close()

    def scrape_metrics(self):
        families = text_string_to_metric_families(self.http_get("/metrics")[1])
        return [sample for family in families for sample in family.samples]

    def get_metric(self, name, **labels):
        """Return the sum of the series of metric `name` that match `labels`."""
        return sum(
            sample.value
            for sample in self.scrape_metrics()
            if sample.name == f"stream_tsc_{name}" and labels.items() <= sample.labels.items()
        )

    def wait_until(self, condition, interval_seconds=0.05):
        def check_process_and_condition():
            assert self.process.poll() is None, self.read_log()
            return condition()

        wait_until(check_process_and_condition, self.read_log, interval_seconds)

    def wait_until_ready(self):
        self.wait_until(lambda: self.http_get("/readyz")[0] == 200)

    def wait_for_messages(self, count):
        self.wait_until(lambda: self.get_metric("messages_total") == count)

    def stop(self, signal_number):
        self.process.send_signal(signal_number)
        assert self.process.wait(TIMEOUT_SECONDS) == 0, self.read_log()

    def close(self):
        self.process.kill()
        self.process.wait()
        self._log.close()
