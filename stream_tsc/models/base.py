"""The interfaces that every model kind implements."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Protocol, Self

from numpy.typing import NDArray

from stream_tsc.core.batches import BoolArray, Float32Array, Int64Array, WindowBatch
from stream_tsc.models.spec import ModelSpec

type NamedArrays = Mapping[str, NDArray[Any]]


class Engine(Protocol):
    """Streaming inference at a fixed hop, with a per-device cache for overlapping windows."""

    @property
    def bytes_per_device(self) -> int: ...

    def compute_logits(
        self, windows: WindowBatch, device_index: Int64Array, cache_miss: BoolArray
    ) -> Float32Array:
        """Return the same logits as `Scorer.compute_logits`.

        Windows with the same `device_index` must be adjacent and in time order. Each starts one hop
        after the device's previous window, unless `cache_miss` invalidates the device's cache.
        """


class Scorer(Protocol):
    """An immutable classifier of windows. Its logits include the calibration."""

    @property
    def kind(self) -> str: ...

    @classmethod
    def from_arrays(cls, kind: str, spec: ModelSpec, arrays: NamedArrays) -> Self:
        """Deserialize from a model file. Raise ValueError if `arrays` do not match `spec`."""

    def to_arrays(self) -> NamedArrays:
        """Serialize for the model file. The keys and the values determine `Model.id`."""

    def get_summary(self) -> dict[str, str]:
        """Return the fields that `inspect` prints under `scorer`."""

    def compute_logits(self, windows: WindowBatch) -> Float32Array:
        """Return class logits of shape (windows, classes)."""

    def extract_features(self, windows: WindowBatch) -> tuple[Float32Array, str]:
        """Return the head's input, of shape (windows, features), and its name for the report."""

    def create_engine(self, hop: int) -> Engine:
        """Create a streaming engine for windows that are `hop` samples apart."""


@dataclass(frozen=True, slots=True)
class StatelessEngine:
    """An engine without a cache: it calls `score_windows` on every complete window."""

    score_windows: Callable[[WindowBatch], Float32Array]
    bytes_per_device: int = 0

    def compute_logits(
        self, windows: WindowBatch, device_index: Int64Array, cache_miss: BoolArray
    ) -> Float32Array:
        return self.score_windows(windows)


def split_windows(windows: WindowBatch, batch_size: int) -> Iterator[WindowBatch]:
    """Yield batches of at most `batch_size` windows, or one empty batch if `windows` is empty."""
    for first in range(0, len(windows) or 1, batch_size):
        yield windows[first : first + batch_size]


def cast_arrays(arrays: NamedArrays, dtypes: dict[str, type]) -> dict[str, NDArray[Any]]:
    """Return the arrays named in `dtypes` in C order and native byte order, for compiled code.

    Raises TypeError if an array has another dtype.
    """
    return {
        name: arrays[name].astype(dtype, order="C", casting="equiv")
        for name, dtype in dtypes.items()
    }
