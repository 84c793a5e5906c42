from types import SimpleNamespace

import pytest

from stream_tsc.pipeline import Pipeline
from stream_tsc.service.runtime.memory_budget import MAX_LIMIT_CHANGE_COUNT, MemoryBudget
from stream_tsc.service.runtime.memory_limit import MEBIBYTE
from tests.support.models import make_random_model
from tests.support.partitions import make_partition


@pytest.mark.parametrize("partition_count", [1, 4])
def test_partitions_share_one_budget(partition_count):
    """The minimum budget of 32 MiB must also cover one partition's snapshot copy."""
    model = make_random_model()
    budget = MemoryBudget(SimpleNamespace(max_devices=None, max_memory_mib=1, labels_topic=None))
    partitions = [make_partition(number, Pipeline(model)) for number in range(partition_count)]
    for offset in range(80):
        partition = partitions[offset % partition_count]
        devices = [f"{offset}-{index}" for index in range(500)]
        budget.update_device_limit(partition, offset, devices, partitions)
        state = partition.pipeline.stream.state
        state.register_devices(
            devices[: max(partition.checkpoint.get_device_limit(offset) - len(state), 0)]
        )
        assert len(partition.checkpoint.device_limits) <= MAX_LIMIT_CHANGE_COUNT
    counts = [partition.pipeline.stream.device_count for partition in partitions]
    stream = partitions[0].pipeline.stream
    peak_bytes = (
        sum(counts) * stream.bytes_per_device + 2 * max(counts) * stream.state.bytes_per_device
    )
    assert 20 * MEBIBYTE < peak_bytes <= 32 * MEBIBYTE
