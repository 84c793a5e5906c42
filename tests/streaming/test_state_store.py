import numpy as np

from stream_tsc.streaming.state_store import DeviceStateStore


def test_table_handle_keeps_rows_when_store_grows():
    state = DeviceStateStore()
    table = state.add_table("counts", np.int64, default=-1)
    [index] = state.register_devices(["first"])
    table.rows[index] = 5
    indices = state.register_devices([f"d{n}" for n in range(100)])
    assert table.rows[index] == 5
    assert (table.rows[indices] == -1).all()


def test_reused_index_starts_with_table_default():
    state = DeviceStateStore()
    table = state.add_table("pairs", np.dtype([("a", "i4"), ("b", "f4")]), default=(1, 0.5))
    indices = state.register_devices(["removed"])
    table.rows[indices] = (9, 9)
    state.remove_devices(indices)
    assert state.register_devices(["added"]) == indices
    assert table.rows[indices].tolist() == [(1, 0.5)]


def test_non_durable_table_is_neither_exported_nor_imported():
    state = DeviceStateStore()
    table = state.add_table("scratch", np.uint8, durable=False)
    state.import_tables(["d"], {"scratch": memoryview(b"\x07")})
    assert table.rows[0] == 0
    assert state.export_tables() == (["d"], {})
