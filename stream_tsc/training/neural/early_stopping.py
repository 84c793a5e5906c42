"""Early stopping on the calibrated validation loss."""

import numpy as np
from scipy.special import log_softmax

from stream_tsc.core.batches import Float32Array, Int64Array
from stream_tsc.training.calibration import fit_logit_scale

PATIENCE = 8  # checkpoints
SEGMENT_COUNT = 20


class EarlyStopping:
    """Keeps the latest checkpoint whose calibrated loss is within one standard error of the best.

    On a small validation set the minimum loss is mostly noise, and often belongs to an undertrained
    network.
    """

    def __init__(self, labels: Int64Array) -> None:
        self._labels = labels
        self._best_loss = self._max_loss = np.inf
        self._bad_checkpoint_count = 0
        self.step = 0
        self.logits: Float32Array

    def should_stop(self, step: int, logits: Float32Array) -> bool:
        """Record the validation `logits` at `step`; return whether the patience is exhausted."""
        scale, loss = fit_logit_scale(logits, self._labels)
        if loss < self._best_loss:
            losses = -log_softmax(scale * logits, axis=1)[np.arange(len(logits)), self._labels]
            # Errors of adjacent windows are correlated, so use the batch-means standard error.
            means = [
                part.mean() for part in np.array_split(losses, min(SEGMENT_COUNT, len(losses)))
            ]
            self._best_loss, self._max_loss = loss, loss + np.std(means) / np.sqrt(len(means))
        if loss <= self._max_loss:
            self.step, self.logits, self._bad_checkpoint_count = step, logits, 0
        else:
            self._bad_checkpoint_count += 1
        return self._bad_checkpoint_count >= PATIENCE
