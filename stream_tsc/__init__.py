"""Classify live sensor streams."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from stream_tsc.errors import InputError, StreamTscError

if TYPE_CHECKING:
    from stream_tsc.core.batches import Predictions
    from stream_tsc.core.timing_options import TimingRules
    from stream_tsc.evaluation.attribution.explanation import Explanation, explain
    from stream_tsc.models.model import Model, load
    from stream_tsc.streaming.stream import Stream
    from stream_tsc.training.aeon_import import from_aeon
    from stream_tsc.training.estimator import WindowClassifier

__all__ = [
    "Explanation",
    "InputError",
    "Model",
    "Predictions",
    "Stream",
    "StreamTscError",
    "TimingRules",
    "WindowClassifier",
    "explain",
    "from_aeon",
    "load",
]

# Imported on first use, so that `--help` does not import numba or scikit-learn.
_LAZY_EXPORT_MODULES = {
    "Explanation": "evaluation.attribution.explanation",
    "Model": "models.model",
    "Predictions": "core.batches",
    "Stream": "streaming.stream",
    "TimingRules": "core.timing_options",
    "WindowClassifier": "training.estimator",
    "from_aeon": "training.aeon_import",
    "explain": "evaluation.attribution.explanation",
    "load": "models.model",
}


def __getattr__(name: str) -> Any:
    if name not in _LAZY_EXPORT_MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_LAZY_EXPORT_MODULES[name]}"), name)
