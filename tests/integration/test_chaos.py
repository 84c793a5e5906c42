"""After each injected fault, committed outputs equal those of a fault-free run.

`make chaos` raises CHAOS_KILLS, which also repeats the other faults. CHAOS_SEED seeds them.
"""

import os
import random
import shutil
import time
from collections import Counter
from signal import SIGCONT, SIGSTOP

import pytest

from stream_tsc.service.checkpointing.snapshot_store import SNAPSHOT_ID_BYTES
from tests.support.kafka.chaos import PARTITION_COUNT, SEED, parse_restored_device_counts
from tests.support.kafka.load_generator import DEVICE_COUNT
from tests.support.models import make_random_model

pytestmark = pytest.mark.kafka

KILL_COUNT = int(os.environ.get("CHAOS_KILLS", "2"))
FAULT_ROUNDS = range(1 + KILL_COUNT // 25)


@pytest.fixture
def rng():
    return random.Random(SEED)


def test_outputs_are_exactly_once_with_random_kills(chaos, rng, model):
    """Each killed worker has partitions and is replaced at once, so kills also hit rebalances."""
    chaos.start_worker(), chaos.start_worker()
    chaos.wait_for_snapshots()
    phase_counts = Counter()
    for _ in range(KILL_COUNT):
        worker = rng.choice(chaos.running_workers)
        worker.wait_until(
            lambda worker=worker: "assigned partitions" in worker.read_log(), interval_seconds=0.005
        )
        time.sleep(rng.choice([0.1, 0.5, 2]) * rng.random())
        phase_counts[
            "serving" if worker.http_get("/readyz")[0] == 200 else "joining or restoring"
        ] += 1
        chaos.kill_worker(worker)
        chaos.start_worker()
    chaos.verify_outputs(model)
    assert parse_restored_device_counts(chaos.read_logs())
    print(f"{KILL_COUNT} kills: {dict(phase_counts)}")


def test_outputs_are_exactly_once_with_kills_during_snapshot_and_restore(
    chaos, cluster, rng, model, name
):
    def has_partial_snapshot():
        last_values = {
            record.partition: record.value for record in cluster.read_records(f"{name}.state")
        }
        complete_ids = {checkpoint.snapshot.id for checkpoint in chaos.get_checkpoints().values()}
        return any(
            value and value[:SNAPSHOT_ID_BYTES] not in complete_ids
            for value in last_values.values()
        )

    def kill_during_snapshot():
        worker = chaos.start_worker()
        chaos.wait_for_snapshots()
        initial_bytes = worker.get_metric("snapshot_bytes_total")
        worker.wait_until(
            lambda: worker.get_metric("snapshot_bytes_total") > initial_bytes,
            interval_seconds=0.005,
        )
        time.sleep(rng.uniform(0.1, 0.25))
        chaos.kill_worker(worker)
        return has_partial_snapshot()

    def kill_during_restore():
        worker = chaos.start_worker()
        worker.wait_until(
            lambda: parse_restored_device_counts(worker.read_log()), interval_seconds=0.002
        )
        chaos.kill_worker(worker)
        return len(parse_restored_device_counts(worker.read_log())) < PARTITION_COUNT

    for _ in FAULT_ROUNDS:
        assert any(kill_during_snapshot() for _ in range(10))
        assert any(kill_during_restore() for _ in range(10))
    last_worker = chaos.start_worker()
    chaos.verify_outputs(model)
    assert len(parse_restored_device_counts(last_worker.read_log())) >= PARTITION_COUNT


def test_outputs_are_exactly_once_when_scaling_up_and_down(chaos, rng, model):
    chaos.start_worker()
    for _ in FAULT_ROUNDS:
        while len(chaos.running_workers) > 1:
            chaos.stop_worker(rng.choice(chaos.running_workers))
        chaos.wait_for_snapshots()
        new_workers = chaos.start_worker(), chaos.start_worker()
        chaos.wait_for_progress()
        assert all(parse_restored_device_counts(worker.read_log()) for worker in new_workers)
        chaos.stop_worker(rng.choice(chaos.running_workers))
        chaos.wait_for_progress()
    chaos.verify_outputs(model)


def test_worker_suspended_past_session_timeout_is_fenced(chaos, rng, model):
    """It resumes with uncommitted outputs for input that the other worker has processed."""

    def is_fenced_after_suspension():
        suspended, other = rng.sample(chaos.running_workers, 2)
        interruption_count = suspended.get_metric("interruptions_total")
        # Predictions are counted when sent, so an increment implies an open transaction.
        sent_count = suspended.get_metric("predictions_total")
        suspended.wait_until(
            lambda: suspended.get_metric("predictions_total") > sent_count, interval_seconds=0
        )
        suspended.process.send_signal(SIGSTOP)
        chaos.wait_for_progress([other])
        suspended.process.send_signal(SIGCONT)
        chaos.wait_for_progress()
        return suspended.get_metric("interruptions_total") > interruption_count

    chaos.start_worker(), chaos.start_worker()
    chaos.wait_for_progress()
    for _ in FAULT_ROUNDS:
        assert any(is_fenced_after_suspension() for _ in range(10))
    chaos.verify_outputs(model)


def test_outputs_are_exactly_once_across_broker_restart_and_crash(chaos, broker, model):
    """Open transactions time out during the outage, and the broker may skip their markers."""
    chaos.start_worker(), chaos.start_worker()
    for _ in FAULT_ROUNDS:
        for stop_broker in (broker.stop, broker.kill):
            chaos.wait_for_progress()
            stop_broker()
            sent_count = chaos.load_generator.sent_count
            broker.start()
            assert chaos.load_generator.sent_count > sent_count
    chaos.verify_outputs(model)


def test_snapshots_are_restored_after_state_topic_compaction(chaos, cluster, model, name):
    state_topic = f"{name}.state"
    compaction_configs = {
        "segment.ms": "200",
        "min.cleanable.dirty.ratio": "0",
        "delete.retention.ms": "0",
    }
    cluster.create_topic(
        state_topic, PARTITION_COUNT, {"cleanup.policy": "compact"} | compaction_configs
    )
    worker = chaos.start_worker()
    for _ in FAULT_ROUNDS:
        chaos.wait_for_snapshots()
        obsolete_ids = {checkpoint.snapshot.id for checkpoint in chaos.get_checkpoints().values()}

        def is_compacted(obsolete_ids=obsolete_ids):
            return not obsolete_ids & {
                record.value[:SNAPSHOT_ID_BYTES]
                for record in cluster.read_records(state_topic)
                if record.value
            }

        chaos.wait_until(is_compacted)
        chaos.kill_worker(worker)
        worker = chaos.start_worker()
        chaos.wait_for_progress()
        assert (
            sum(parse_restored_device_counts(worker.read_log())[:PARTITION_COUNT]) == DEVICE_COUNT
        )
    chaos.verify_outputs(model)


def test_outputs_are_exactly_once_with_crash_after_model_reload(
    chaos, rng, model, model_path, tmp_path
):
    path, models = tmp_path / "live.stsc", [model]
    shutil.copy(model_path, path)
    worker = chaos.start_worker(path=path)
    for _ in FAULT_ROUNDS:
        chaos.wait_for_progress()
        models.append(make_random_model(seed=len(models), classes=3 + len(models)))
        models[-1].save(path)
        worker.wait_until(
            lambda worker=worker: "now serving" in worker.read_log(), interval_seconds=0.005
        )
        time.sleep(rng.uniform(0, 0.3))
        chaos.kill_worker(worker)
        worker = chaos.start_worker(path=path)
    assert chaos.verify_outputs(*models) == {saved_model.id for saved_model in models}
