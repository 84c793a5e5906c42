"""Files written by a release must load in every later release. Never regenerate these files."""

from pathlib import Path

import msgspec
import numpy as np
import pytest

import stream_tsc
from stream_tsc.pipeline import Pipeline
from stream_tsc.service.checkpointing.checkpoint import Checkpoint, SnapshotLocation
from tests.support.fleets import make_regular_samples
from tests.support.simulated_devices import interleave_devices, simulate_device

RELEASED_DIRECTORY = Path(__file__).with_name("released")


@pytest.mark.parametrize(
    ("name", "model_id", "expected"),
    [
        ("minirocket-1.stsc", "e217dd43", [0.54091, 0.31982, 0.13928]),
        ("onnx-1.stsc", "3cdc8fbd", [0.13489, 0.75326, 0.11186]),
    ],
)
def test_format_1_model_and_snapshot_give_released_predictions(name, model_id, expected):
    model = stream_tsc.load(RELEASED_DIRECTORY / name)
    pipeline = Pipeline(model)
    pipeline.restore_snapshot((RELEASED_DIRECTORY / "snapshot-1.msgpack").read_bytes())
    predictions = pipeline.process_batch(make_regular_samples("a", 41, 44)).predictions
    assert (model.id, predictions.row.tolist()) == (model_id, [2])
    np.testing.assert_allclose(predictions.probabilities, [expected], atol=1e-4)


@pytest.mark.parametrize(
    ("kind", "expected"),
    [
        ("rocket", 0.78029),
        ("multirocket", 0.97078),
        ("hydra", 0.96724),
        ("stats", 0.64234),
        ("twiesn", 0.84864),
    ],
)
def test_format_1_model_of_each_kind_gives_released_predictions(kind, expected):
    model = stream_tsc.load(RELEASED_DIRECTORY / f"{kind}-1.stsc")
    probabilities = model.predict_proba(2 * np.sin(np.arange(32.0)).reshape(1, 2, 16))
    assert (model.kind, probabilities[0, 0]) == (kind, pytest.approx(expected, abs=1e-3))


def test_format_1_checkpoint_is_decoded():
    checkpoint = Checkpoint.decode(
        '{"format":1,"offset":5,"snapshot":{"id":"MTIzNDU2Nzg=","side":1,"partition":0,"offset":7,'
        '"chunks":2,"crc32":99},"partition_count":3,"first_partition_count":2}'
    )
    assert (checkpoint.offset, checkpoint.partition_count) == (5, 3)
    assert checkpoint.snapshot == SnapshotLocation(b"12345678", 1, 0, 7, 2, 99)


def test_format_2_snapshot_restores_open_alarms_and_stable_class():
    pipeline = Pipeline(stream_tsc.load(RELEASED_DIRECTORY / "watched-1.stsc"))
    pipeline.restore_snapshot((RELEASED_DIRECTORY / "snapshot-2.msgpack").read_bytes())
    assert pipeline.count_open_alarms()["offset"] == 1
    out = pipeline.process_batch(
        interleave_devices([simulate_device(np.random.default_rng(1), 3_000)])[1_000:]
    )
    flow_alarms = [
        (alarm.kind, alarm.state, alarm.since) for alarm in out.alarms if alarm.channel == "flow"
    ]
    assert flow_alarms == [("offset", "cleared", 3_820_000)]
    assert not len(out.events)  # the device's event was emitted before the snapshot


def test_format_2_snapshot_has_same_content_after_restore():
    content = (RELEASED_DIRECTORY / "snapshot-2.msgpack").read_bytes()
    pipeline = Pipeline(stream_tsc.load(RELEASED_DIRECTORY / "watched-1.stsc"))
    pipeline.restore_snapshot(content)
    expected, actual = map(msgspec.msgpack.decode, (content, pipeline.create_snapshot()))
    del expected["tables"]["event_rivals"]  # restoring zeroes its unused entries
    actual["tables"] = {name: actual["tables"][name] for name in expected["tables"]}
    assert actual == expected
