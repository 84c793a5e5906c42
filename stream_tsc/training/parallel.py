"""Multithreaded feature transforms. The transforms release the GIL, so threads run in parallel."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager
from functools import cache

import numpy as np
import scipy.linalg  # noqa: F401 - loads SciPy's own BLAS, so that threadpoolctl detects it
from threadpoolctl import ThreadpoolController

from stream_tsc.core.batches import Float32Array, WindowBatch

CHUNK_WINDOW_COUNT = 64
MAX_THREADS = 16  # each thread holds one batch of features in memory


@cache
def _get_blas_controller() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


def limit_blas_to_one_thread() -> AbstractContextManager[object]:
    return _get_blas_controller().limit(limits=1)


def map_in_threads[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item]
) -> Iterator[Result]:
    """Yield `function(item)` for each of `items` in order, using as many threads as BLAS has.

    BLAS is limited to one thread in the meantime, because its idle threads busy-wait.
    """
    thread_count = min(
        max((pool["num_threads"] for pool in _get_blas_controller().info()), default=1), MAX_THREADS
    )
    if thread_count == 1:
        yield from map(function, items)
        return
    with limit_blas_to_one_thread(), ThreadPoolExecutor(thread_count) as pool:
        pending: deque[Future[Result]] = deque()
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > thread_count:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


def transform_in_parallel(
    transform: Callable[[WindowBatch], Float32Array],
    windows: WindowBatch,
    progress: Callable[[int, int], None] = lambda done, total: None,
) -> Float32Array:
    """Return `transform(windows)`, computed in chunks on several threads."""
    features = np.empty((len(windows), transform(windows[:1]).shape[1]), np.float32)

    def transform_chunk(start: int) -> int:
        features[start : start + CHUNK_WINDOW_COUNT] = transform(
            windows[start : start + CHUNK_WINDOW_COUNT]
        )
        return min(start + CHUNK_WINDOW_COUNT, len(windows))

    for done in map_in_threads(transform_chunk, range(0, len(windows), CHUNK_WINDOW_COUNT)):
        progress(done, len(windows))
    return features
