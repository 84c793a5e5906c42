"""Validation of snapshots, and their compatibility across added and migrated state tables."""

import msgspec
import numpy as np
import pytest

from stream_tsc import InputError
from stream_tsc.pipeline import Pipeline
from tests.support.fleets import make_regular_samples
from tests.support.models import make_random_model


def create_snapshot(pipeline=None):
    """Return a snapshot of `pipeline` after 41 samples of one device."""
    pipeline = pipeline or Pipeline(make_random_model())
    pipeline.process_batch(make_regular_samples("a", 0, 41))
    return pipeline.create_snapshot()


def make_extended_pipeline(dtype, **options):
    """Return a pipeline with an additional state table, as a later release might have."""
    pipeline = Pipeline(make_random_model())
    return pipeline, pipeline.stream.state.add_table("extra", dtype, 2, **options)


def assert_window_is_restored(pipeline):
    assert pipeline.process_batch(make_regular_samples("a", 41, 44)).predictions.row.tolist() == [2]


@pytest.mark.parametrize("overrides", [{"window": 16}, {"channels": 2}, {"rate": 25.0}])
def test_restore_rejects_model_with_different_input(overrides):
    with pytest.raises(InputError, match=next(iter(overrides))):
        Pipeline(make_random_model(**overrides)).restore_snapshot(create_snapshot())


@pytest.mark.parametrize("table", ["ring_head", "channels", "grid", "clock", "seen", "evidence"])
@pytest.mark.parametrize("corrupt", [lambda data: b"\xff" * len(data), lambda data: data[:-1]])
def test_restore_rejects_out_of_range_or_truncated_table(table, corrupt):
    snapshot = msgspec.msgpack.decode(create_snapshot())
    snapshot["tables"][table] = corrupt(snapshot["tables"][table])
    with pytest.raises(ValueError, match=r"range|size"):
        Pipeline(make_random_model()).restore_snapshot(msgspec.msgpack.encode(snapshot))


def test_pipeline_keeps_predicting_when_snapshot_lacks_any_one_table():
    snapshot = msgspec.msgpack.decode(create_snapshot())
    for missing in snapshot["tables"]:
        tables = {name: data for name, data in snapshot["tables"].items() if name != missing}
        pipeline = Pipeline(make_random_model())
        pipeline.restore_snapshot(msgspec.msgpack.encode(snapshot | {"tables": tables}))
        assert len(pipeline.process_batch(make_regular_samples("a", 41, 90)).predictions), missing


def test_restore_rejects_newer_format():
    snapshot = msgspec.msgpack.decode(create_snapshot()) | {"format": 3}
    with pytest.raises(ValueError, match="snapshot format 3 is unsupported"):
        Pipeline(make_random_model()).restore_snapshot(msgspec.msgpack.encode(snapshot))


def test_added_table_gets_default_when_snapshot_lacks_it():
    pipeline, table = make_extended_pipeline(np.int32, default=7)
    pipeline.restore_snapshot(create_snapshot())
    assert table.rows[0].tolist() == [7, 7]
    assert_window_is_restored(pipeline)


def test_added_table_keeps_format_and_is_ignored_after_downgrade():
    snapshot = create_snapshot(make_extended_pipeline(np.int32, version=3)[0])
    assert msgspec.msgpack.decode(snapshot)["format"] == 2
    pipeline = Pipeline(make_random_model())
    pipeline.restore_snapshot(snapshot)
    assert_window_is_restored(pipeline)


def test_older_table_version_is_migrated_once():
    snapshot = create_snapshot(make_extended_pipeline(np.int32, default=1_500)[0])
    migrations = {1: lambda data: np.frombuffer(data, np.int32) / 1_000}
    for _ in range(2):
        pipeline, table = make_extended_pipeline(np.float64, version=2, migrations=migrations)
        pipeline.restore_snapshot(snapshot)
        assert table.rows[0].tolist() == [1.5, 1.5]
        snapshot = pipeline.create_snapshot()
    assert msgspec.msgpack.decode(snapshot)["format"] == 2
    assert_window_is_restored(pipeline)


@pytest.mark.parametrize(("stored", "current"), [(1, 2), (2, 1), (11, 1)])
def test_restore_rejects_table_version_without_migration(stored, current):
    snapshot = create_snapshot(make_extended_pipeline(np.int32, version=stored)[0])
    with pytest.raises(ValueError, match=f"'extra' has version {stored}, expected {current}"):
        make_extended_pipeline(np.int32, version=current)[0].restore_snapshot(snapshot)
