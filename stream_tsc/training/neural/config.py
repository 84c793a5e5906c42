"""Training hyperparameters of a network, and presets for the published architectures."""

from dataclasses import dataclass, field
from functools import partial

from stream_tsc.training.neural.augmentation import Augmentation


@dataclass(frozen=True, slots=True)
class NetworkConfig:
    """Training hyperparameters. The defaults are those of the TCN."""

    learning_rate: float = 0.003
    weight_decay: float = 0.2
    label_smoothing: float = 0.1
    batch_size: int = 64
    epochs: int = 12
    min_steps: int = 800  # on a small dataset, an epoch is only one or two steps
    max_steps: int = 5_000
    max_flops: float | None = None  # floating-point operations in the final run
    # If set, the validation run takes this fraction of the steps and does not stop early.
    validation_step_fraction: float | None = None
    min_window: int = 1
    augmentation: Augmentation = field(default_factory=Augmentation)


# No crosstalk or mean swapping: the channels may not be axes of one sensor, and the channel means
# may be what separates the classes.
_make_published_config = partial(
    NetworkConfig,
    augmentation=Augmentation(crosstalk=0, mean_swap_probability=0),
    min_window=9,
    max_flops=6e12,
)
make_small_config = partial(_make_published_config, epochs=200, validation_step_fraction=1.0)
# For the same FLOP budget, many small batches train better than a few large ones.
make_large_config = partial(
    _make_published_config, batch_size=16, epochs=80, min_steps=300, validation_step_fraction=1 / 3
)
