"""Polls the model file, and loads, validates and warms up a new model on a background thread."""

import logging
import os
from queue import SimpleQueue
from threading import Event, Thread

from stream_tsc.config.settings import ServiceSettings
from stream_tsc.errors import InputError
from stream_tsc.models.model import Model, load
from stream_tsc.pipeline import Pipeline
from stream_tsc.service.observability.metrics import Metrics

log = logging.getLogger(__name__)

FILE_POLL_INTERVAL_SECONDS = 0.5

type FileSignature = tuple[int, ...] | None


class ModelReloader:
    """Loads `settings.model`. `model` is the latest valid model, which may not be serving yet."""

    def __init__(self, settings: ServiceSettings) -> None:
        self._path, self._hop, self._timing = settings.model, settings.hop, settings.timing_rules
        # Read before loading, so that a change during the load is detected.
        self._loaded_signature = self._read_signature()
        self.model = load(self._path)
        self._loaded_models: SimpleQueue[Model] = SimpleQueue()
        self._is_reload_requested = False
        self._closed = Event()

    def start(self, metrics: Metrics) -> None:
        """Warm up the initial model, and start polling the file."""
        self._metrics = metrics
        Pipeline(self.model, self._hop, self._timing).warm_up()
        Thread(target=self._watch_file, name="model", daemon=True).start()

    def request_reload(self) -> None:
        """Reload the file even if its signature is unchanged. Safe to call in a signal handler."""
        self._is_reload_requested = True

    def poll_model(self) -> Model | None:
        """Return the next reloaded model, if any. The caller must switch to it."""
        if self._loaded_models.empty():
            return None
        model = self._loaded_models.get()
        self._metrics.increment_counter("model_swaps")
        log.info("now serving model %s", model.id)
        return model

    def close(self) -> None:
        self._closed.set()

    def _read_signature(self) -> FileSignature:
        """Follow symbolic links, since Kubernetes updates a mounted file by replacing a link."""
        try:
            status = os.stat(self._path)
        except OSError:
            return None
        return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns

    def _watch_file(self) -> None:
        signature = self._loaded_signature
        while not self._closed.wait(FILE_POLL_INTERVAL_SECONDS):
            previous_signature, signature = signature, self._read_signature()
            # Wait until the signature is stable, since a partially copied file would be rejected.
            if (
                self._is_reload_requested
                or previous_signature == signature != self._loaded_signature
            ):
                self._is_reload_requested, self._loaded_signature = False, signature
                self._try_reload()

    def _try_reload(self) -> None:
        try:
            model = load(self._path)
            model.spec.validate_compatible_with(self.model.spec)
            if model.id == self.model.id:
                log.info("%s still contains model %s", self._path, model.id)
                return
            Pipeline(model, self._hop, self._timing).warm_up()
        except Exception as error:  # an invalid file must not interrupt the current model
            self._metrics.increment_counter("refused_models")
            log.error(
                "cannot reload %s; still serving model %s: %s",
                *(self._path, self.model.id, error),
                exc_info=not isinstance(error, InputError | OSError),
            )
            return
        self.model = model
        self._loaded_models.put(model)
