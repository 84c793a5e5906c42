"""Fault injection for workers under load, and checks of their outputs against a fault-free run."""

import json
import os
import re
from collections import Counter
from signal import SIGKILL, SIGTERM

import numpy as np

from stream_tsc.core.monitoring_options import MonitoringRules
from stream_tsc.pipeline import Pipeline
from stream_tsc.serialization.decoding.json_decoder import JsonDecoder
from stream_tsc.serialization.encoding.events import encode_alarms, encode_events
from stream_tsc.serialization.messages import MessageBatch
from stream_tsc.service.checkpointing.checkpoint import Checkpoint
from tests.support.kafka.harness import wait_until

PARTITION_COUNT = 4
SEED = int(os.environ.get("CHAOS_SEED", "0"))
# Short thresholds make inactivity alarms frequent, and give a random model events.
MONITORING_OPTIONS = MonitoringRules(silent_seconds=1.5, debounce=0.2)
INTERRUPTION_PATTERN = r'"message":"(.*); going back'
# Consecutive snapshots that each span several transactions, as with a large fleet.
SMALL_SNAPSHOT_CONSTANTS = {
    "stream_tsc.service.checkpointing.snapshot_store.CHUNK_BYTES": 2 << 10,
    "stream_tsc.service.checkpointing.snapshot_scheduler.MAX_TRANSACTION_BYTES": 6 << 10,
    "stream_tsc.service.checkpointing.snapshot_scheduler.REPLAY_COST_RATIO": 1,
    "stream_tsc.service.checkpointing.snapshot_scheduler.MIN_REPLAY_SECONDS": 0,
}


class ChaosHarness:
    def __init__(self, cluster, name, load_generator, start_service):
        self.cluster, self.name, self.load_generator = cluster, name, load_generator
        self._start_service = start_service
        self.started_workers, self.running_workers = [], []

    def start_worker(self, session_seconds=2, constants=SMALL_SNAPSHOT_CONSTANTS, **options):
        flags = ["--session-seconds", session_seconds, "--debounce", MONITORING_OPTIONS.debounce]
        flags += ["--silent-seconds", MONITORING_OPTIONS.silent_seconds]
        worker = self._start_service(*flags, constants=constants, **options)
        self.started_workers.append(worker)
        self.running_workers.append(worker)
        return worker

    def kill_worker(self, worker):
        self.running_workers.remove(worker)
        worker.process.kill()
        assert worker.process.wait() == -SIGKILL, worker.read_log()

    def stop_worker(self, worker):
        self.running_workers.remove(worker)
        worker.stop(SIGTERM)

    def wait_until(self, condition):
        def check_workers_and_condition():
            assert all(worker.process.poll() is None for worker in self.running_workers), (
                self.read_logs()
            )
            return condition()

        wait_until(check_workers_and_condition, self.read_logs)

    def read_logs(self):
        return "\n".join(
            sorted(
                line for worker in self.started_workers for line in worker.read_log().splitlines()
            )
        )

    def wait_for_progress(self, workers=None):
        """Wait until `workers` own all partitions, have new predictions and have caught up."""
        workers = workers or self.running_workers
        initial_counts = [worker.get_metric("predictions_total") for worker in workers]
        sent_count = self.load_generator.sent_count
        self.wait_until(
            lambda: (
                (self.cluster.get_committed_total(self.name) or 0) > sent_count
                and sum(worker.get_metric("assigned_partitions") for worker in workers)
                == PARTITION_COUNT
                and all(worker.http_get("/readyz")[0] == 200 for worker in workers)
                and all(
                    worker.get_metric("predictions_total") > count
                    for worker, count in zip(workers, initial_counts, strict=True)
                )
            )
        )

    def get_checkpoints(self):
        offsets = self.cluster.admin.list_group_offsets(self.name)[self.name]
        return {
            source.partition: Checkpoint.decode(committed.metadata)
            for source, committed in offsets.items()
        }

    def wait_for_snapshots(self):
        """Wait until every partition has a snapshot beyond its current committed offset."""
        self.wait_for_progress()
        offsets = self.cluster.admin.list_group_offsets(self.name)[self.name]
        current_offsets = {
            source.partition: committed.offset for source, committed in offsets.items()
        }
        self.wait_until(
            lambda: all(
                checkpoint.offset > current_offsets[partition]
                for partition, checkpoint in self.get_checkpoints().items()
            )
        )

    def verify_outputs(self, *models):
        """Stop the load and the workers, check all outputs, and return the model ids in them."""
        self.wait_for_progress()
        self.load_generator.stop_and_flush()
        self.wait_until(
            lambda: self.cluster.get_committed_total(self.name) == self.load_generator.sent_count
        )
        for worker in list(self.running_workers):
            self.stop_worker(worker)
        assert "cold start of" not in self.read_logs(), self.read_logs()

        dead_letters = [
            (dead_letter["partition"], dead_letter["offset"])
            for dead_letter in self._read_committed_values("dead")
        ]
        assert sorted(dead_letters) == self.load_generator.get_undecodable_offsets() != [], (
            "dead letters differ"
        )
        predictions = sorted(self._read_committed_values("predictions"), key=lambda p: p["device"])
        model_ids = np.array([p["model"] for p in predictions])
        assert set(model_ids) <= {model.id for model in models}
        for model in models:
            device, time, probabilities = self.load_generator.predict_offline(model)
            np.testing.assert_array_equal([p["device"] for p in predictions], device.tolist())
            np.testing.assert_array_equal(
                np.array([p["time"][:-1] for p in predictions], "M8[us]"), time
            )
            actual = [[*p["probabilities"].values()] for p in predictions if p["model"] == model.id]
            np.testing.assert_allclose(actual, probabilities[model_ids == model.id], atol=1e-5)
        event_count, alarm_count = self._verify_events_and_alarms(models, predictions)
        print(
            f"\n{self.load_generator.sent_count} messages, {len(predictions)} predictions, "
            f"{len(dead_letters)} dead letters, {event_count} events, {alarm_count} alarm records, "
            f"{len(self.started_workers)} workers, "
            f"{len(parse_restored_device_counts(self.read_logs()))} partitions restored, "
            f"interruptions: {dict(Counter(re.findall(INTERRUPTION_PATTERN, self.read_logs())))}"
        )
        return set(model_ids)

    def _verify_events_and_alarms(self, models, predictions):
        """Events depend on when a model was reloaded, so they are compared only for one model."""
        events, alarms, expected_flags = self._compute_expected_outputs(models[0])
        actual_alarms = [alarm for alarm in self._read_committed_values("drift") if alarm["device"]]
        assert _sort_by_device(actual_alarms) == _sort_by_device(alarms) != [], "alarms differ"
        assert [p["input_alarm"] for p in predictions] == expected_flags
        if len(models) == 1:
            assert (
                _sort_by_device(self._read_committed_values("events"))
                == _sort_by_device(events)
                != []
            ), "events differ"
        return len(events), len(alarms)

    def _compute_expected_outputs(self, model):
        """Process each partition offline. Return events, alarms and flags sorted by device."""
        records = self.cluster.read_records(self.load_generator.topic)
        events, alarms, flags = [], [], []
        for partition in range(PARTITION_COUNT):
            partition_records = [
                (r.key, r.value, r.offset, r.timestamp) for r in records if r.partition == partition
            ]
            keys, values, *numeric_columns = zip(*partition_records, strict=True)
            messages = MessageBatch(keys, values, *np.array(numeric_columns))
            samples, source, _ = JsonDecoder(model.channels).decode(messages)
            output = Pipeline(model, monitoring=MONITORING_OPTIONS).process_batch(
                samples, messages.timestamps[source]
            )
            events += map(json.loads, encode_events(output.events, model.id))
            alarms += map(json.loads, encode_alarms(output.alarms, model.id))
            flags += zip(
                output.predictions.device, output.predictions.input_alarm.tolist(), strict=True
            )
        return events, alarms, [flag for _, flag in sorted(flags, key=lambda pair: pair[0])]

    def _read_committed_values(self, kind):
        """Wait for open transactions first, since one would hide later duplicates."""
        topic = f"{self.name}.{kind}"
        wait_until(lambda: not self.cluster.has_open_transaction(topic), self.read_logs)
        return self.cluster.read_values(topic)


def _sort_by_device(records):
    return [
        record | {"model": None} for record in sorted(records, key=lambda record: record["device"])
    ]


def parse_restored_device_counts(log):
    """Return the device count of each snapshot that `log` reports as restored."""
    return [int(count) for count in re.findall(r"([1-9]\d*) devices restored", log)]
