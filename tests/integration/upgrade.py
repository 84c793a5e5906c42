"""This version resumes from the last release's state. Run by `make test-upgrade`."""

import pytest

from tests.support.deployment import ROOT
from tests.support.kafka.chaos import parse_restored_device_counts
from tests.support.kafka.load_generator import DEVICE_COUNT

pytestmark = pytest.mark.kafka

RELEASED = {"executable": ROOT / ".venv-released/bin/stream-tsc", "constants": None}


def test_new_worker_continues_from_a_stopped_release(chaos, model):
    released = chaos.start_worker(**RELEASED)
    chaos.wait_until(lambda: released.get_metric("active_devices") == DEVICE_COUNT)
    chaos.wait_until(
        lambda: released.get_metric("open_alarms") and released.get_metric("events_total")
    )
    chaos.stop_worker(released)
    upgraded = chaos.start_worker()
    chaos.wait_for_progress()
    assert sum(parse_restored_device_counts(upgraded.read_log())) == DEVICE_COUNT
    chaos.kill_worker(upgraded)
    chaos.start_worker()
    chaos.verify_outputs(model)


def test_new_worker_continues_from_a_killed_release(chaos, model):
    released = chaos.start_worker(**RELEASED)
    chaos.wait_until(
        lambda: released.get_metric("open_alarms") and released.get_metric("events_total")
    )
    chaos.kill_worker(released)
    chaos.start_worker()
    chaos.verify_outputs(model)


def test_rolling_update_with_both_versions_in_the_group(chaos, model):
    first, second = chaos.start_worker(**RELEASED), chaos.start_worker(**RELEASED)
    chaos.wait_until(lambda: first.get_metric("open_alarms") and second.get_metric("open_alarms"))
    for released in first, second:
        chaos.start_worker()
        chaos.wait_for_progress()
        chaos.stop_worker(released)
        chaos.wait_for_progress()
    chaos.verify_outputs(model)
