import numpy as np
import pytest

from stream_tsc import TimingRules
from stream_tsc.core.batches import SampleBatch
from stream_tsc.pipeline import Pipeline
from stream_tsc.serialization.messages import DecodedBatch, MessageBatch, Rejection
from stream_tsc.service.runtime.batch_sizing import MIN_WINDOW_COUNT, BatchSizer
from tests.support.models import make_random_model
from tests.support.partitions import make_partition


def make_batch(rng):
    """Return messages of 0 to 60 samples, from three devices. Empty messages are rejected."""
    sample_counts = rng.choice([0, 1, 5, 60], 12)
    message_index = np.repeat(np.arange(12), sample_counts)
    time = rng.choice(
        [20_000, 300_000, 6_000_000], len(message_index), p=[0.8, 0.15, 0.05]
    ).cumsum()
    values = rng.normal(size=(len(message_index), 3)).astype(np.float32)
    samples = SampleBatch(["a", "b", "a"], rng.integers(3, size=12)[message_index], time, values)
    rejections = [Rejection(index, "bad", "") for index in np.flatnonzero(sample_counts == 0)]
    messages = MessageBatch(
        [None] * 12, [b""] * 12, 100 + 2 * np.arange(12), np.zeros(12, np.int64)
    )
    return messages, DecodedBatch(samples, message_index, rejections)


@pytest.mark.parametrize("seed", range(20))
def test_steps_cover_batch_once_with_bounded_predictions(seed):
    model, (messages, decoded) = make_random_model(), make_batch(np.random.default_rng(seed))
    pipeline = Pipeline(model, timing=TimingRules(hold=model.channels))
    partition, sizer = make_partition(0, pipeline, offset=100), BatchSizer()
    for _ in range(5):
        sizer.record_step(1, 10.0)

    steps = list(sizer.split_batch(partition, messages, decoded))
    for step in steps:
        prediction_count = len(pipeline.process_batch(step.decoded.samples).predictions)
        assert prediction_count <= MIN_WINDOW_COUNT + 2 or len(step.decoded.samples) == 1
    times = np.concatenate([step.decoded.samples.time for step in steps])
    np.testing.assert_array_equal(times, decoded.samples.time)
    assert [r for step in steps for r in step.decoded.rejections] == decoded.rejections
    assert sum(step.message_count for step in steps) == len(messages)
    positions = [step.next_position for step in steps]
    assert positions == sorted(set(positions))
    assert positions[-1] == (123, 0)
    assert len(steps) > 1
