"""A trained window classifier with its input specification."""

import hashlib
import os
import pkgutil
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from numpy.typing import ArrayLike

from stream_tsc.core.batches import Float32Array, WindowBatch
from stream_tsc.errors import InputError
from stream_tsc.jit.decorators import compiled
from stream_tsc.models import model_file
from stream_tsc.models.base import NamedArrays, Scorer
from stream_tsc.models.drift_reference import (
    DriftReference,
    deserialize_reference,
    serialize_reference,
)
from stream_tsc.models.metadata import TrainingMetadata
from stream_tsc.models.registry import MODEL_KINDS
from stream_tsc.models.spec import ModelSpec

# Lower bound on every class probability, which keeps the log loss finite.
PROBABILITY_FLOOR = 1e-6


@dataclass(frozen=True, eq=False)
class Model:
    """A trained window classifier, returned by `load`, `from_aeon` or training.

    A model is immutable, so several streams can share it.

    Parameters
    ----------
    spec
        The channels, classes, window, hop and sample rate.
    scorer
        The kind-specific classifier.
    training
        Training metadata as a JSON object, as printed by `inspect`.
    reference
        The drift reference. Without it, input drift alarms are disabled.
    """

    spec: ModelSpec
    scorer: Scorer = field(repr=False)
    training: dict[str, Any] = field(default_factory=dict, repr=False)
    reference: DriftReference | None = field(default=None, repr=False)

    @property
    def channels(self) -> list[str]:
        """The channel names, in input order."""
        return list(self.spec.channels)

    @property
    def classes(self) -> list[str]:
        """The class names, in the order of the probability columns."""
        return list(self.spec.classes)

    @property
    def window(self) -> int:
        """The window length in samples."""
        return self.spec.window

    @property
    def hop(self) -> int:
        """The default number of samples between predictions."""
        return self.spec.hop

    @property
    def rate(self) -> float | None:
        """The sample rate in Hz, or None if samples are indexed by arrival order."""
        return self.spec.rate

    @property
    def kind(self) -> str:
        """The model kind, such as "minirocket"."""
        return self.scorer.kind

    @cached_property
    def id(self) -> str:
        """Eight hex digits of a SHA-256 hash of the kind, the spec and all arrays."""
        digest = hashlib.sha256(msgspec.json.encode([self.kind, self.spec]))
        for name, array in sorted(self._to_arrays().items()):
            digest.update(name.encode() + array.tobytes())
        return digest.hexdigest()[:8]

    @cached_property
    def metadata(self) -> TrainingMetadata:
        """The typed view of `training`."""
        return TrainingMetadata.from_dict(self.training)

    def predict_proba(self, windows: ArrayLike) -> Float32Array:
        """Return class probabilities of shape (n, classes).

        Parameters
        ----------
        windows
            Finite values of shape (n, channels, window).
        """
        stack = to_float32_array(windows, "windows")
        expected = (len(self.spec.channels), self.window)
        if stack.shape[1:] != expected:
            raise InputError(
                f"windows must have the shape (n, {expected[0]}, {expected[1]}), not {stack.shape}"
            )
        if not np.isfinite(stack).all():
            raise InputError("windows must not contain NaN or infinity; a Stream fills short gaps")
        return self.compute_probabilities(WindowBatch.from_stack(stack))

    def compute_probabilities(self, windows: WindowBatch) -> Float32Array:
        """Return class probabilities for `windows`, without validating them."""
        return compute_softmax(self.scorer.compute_logits(windows))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model file atomically.

        Parameters
        ----------
        path
            The destination. An existing file is replaced.
        """
        manifest = model_file.Manifest(
            model_file.FORMAT_VERSION, self.kind, self.spec, self.training
        )
        model_file.write_archive(Path(path), manifest, self._to_arrays())

    def _to_arrays(self) -> NamedArrays:
        return {**self.scorer.to_arrays(), **serialize_reference(self.reference)}


def load(path: str | os.PathLike[str]) -> Model:
    """Load a model file.

    Parameters
    ----------
    path
        A file written by `Model.save` or by the command line.

    Raises
    ------
    InputError
        If the file is corrupt, or has an unsupported format version or model kind.
    """
    with open(path, "rb") as file:
        try:
            manifest, arrays = model_file.read_archive(file)
            if manifest.kind not in MODEL_KINDS:
                raise InputError(f"model kind {manifest.kind!r} is not supported by this release")
            kind, spec = manifest.kind, manifest.spec
            scorer = pkgutil.resolve_name(MODEL_KINDS[kind].scorer).from_arrays(kind, spec, arrays)
            return Model(spec, scorer, manifest.training, deserialize_reference(spec, arrays))
        except InputError as error:
            raise InputError(f"cannot use the model {path}: {error}") from error
        except Exception as error:  # zipfile, zlib and NumPy raise many exception types
            raise InputError(f"{path} is damaged, or is not a model file: {error}") from error


def to_float32_array(values: ArrayLike, parameter_name: str) -> Float32Array:
    """Convert `values` to C-ordered float32. Values that overflow become infinite."""
    if isinstance(values, np.ndarray) and values.dtype == np.float32:
        return np.asarray(values, order="C")  # np.errstate is slow relative to a small push
    try:
        with np.errstate(over="ignore"):
            return np.asarray(values, dtype=np.float32, order="C")
    except (TypeError, ValueError) as error:
        raise InputError(
            f"{parameter_name} must be a rectangular array of numbers: {error}"
        ) from error


@compiled
def compute_softmax(logits: Float32Array) -> Float32Array:
    """Compute the softmax of each row, rescaled so that no value is below PROBABILITY_FLOOR."""
    probabilities = np.empty_like(logits)
    row_count, class_count = logits.shape
    for row in range(row_count):
        max_logit, total = logits[row, 0], 0.0
        for label in range(class_count):
            max_logit = max(max_logit, logits[row, label])
        for label in range(class_count):
            probabilities[row, label] = np.exp(logits[row, label] - max_logit)
            total += probabilities[row, label]
        scale = (1 - class_count * PROBABILITY_FLOOR) / total
        for label in range(class_count):
            probabilities[row, label] = probabilities[row, label] * scale + PROBABILITY_FLOOR
    return probabilities
