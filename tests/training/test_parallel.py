"""Tests that the parallel transforms return the same ordered results for any thread count."""

import threading

import numpy as np
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

from stream_tsc.core.batches import WindowBatch
from stream_tsc.models.rocket.minirocket_kernels import MiniRocketKernels
from stream_tsc.training.parallel import CHUNK_WINDOW_COUNT, map_in_threads, transform_in_parallel


@pytest.mark.parametrize("threads", [1, 3])
def test_parallel_transform_matches_single_call(threads):
    stack = (
        np.random.default_rng(0).normal(size=(5 * CHUNK_WINDOW_COUNT + 7, 2, 32)).astype(np.float32)
    )
    windows = WindowBatch.from_stack(stack)
    kernels, reports = MiniRocketKernels.fit(windows, features=168), []
    with threadpool_limits(threads):
        features = transform_in_parallel(
            kernels.transform, windows, lambda done, _: reports.append(done)
        )
    np.testing.assert_array_equal(features, kernels.transform(windows))
    assert reports == [*range(CHUNK_WINDOW_COUNT, len(stack), CHUNK_WINDOW_COUNT), len(stack)]


def test_map_in_threads_runs_concurrently_with_bounded_prefetch():
    barrier, started = threading.Barrier(2, timeout=30), []

    def wait_at_barrier(item):
        started.append(item)
        barrier.wait()
        return item

    with threadpool_limits(2):
        before = threadpool_info()
        for expected, result in enumerate(map_in_threads(wait_at_barrier, range(20))):
            assert result == expected
            assert len(started) <= expected + 3
        assert threadpool_info() == before


def test_map_in_threads_propagates_exception():
    with threadpool_limits(2), pytest.raises(ZeroDivisionError):
        list(map_in_threads(lambda item: 1 / item, [2, 1, 0, 3]))
