"""The training loop shared by all network architectures.

A validation run, with some devices held out, determines the early-stopping step and the logit
scale. A final run then trains on all devices for that number of steps. If
`NetworkConfig.validation_step_fraction` is set, the validation run is a complete, possibly shorter,
learning-rate cycle that determines only the logit scale.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import islice
from math import ceil
from typing import NamedTuple

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from stream_tsc.core.batches import Float32Array, Int64Array
from stream_tsc.errors import InputError
from stream_tsc.models.neural.scorer import NetworkScorer
from stream_tsc.models.spec import ModelSpec
from stream_tsc.recordings.labeled_windows import LabeledWindows
from stream_tsc.training.calibration import fit_logit_scale
from stream_tsc.training.cross_validation import make_holdout_split
from stream_tsc.training.kinds import FitResult, ProgressCallback, TrainingOptions
from stream_tsc.training.neural.augmentation import generate_batches
from stream_tsc.training.neural.classifier import NetworkClassifier
from stream_tsc.training.neural.config import NetworkConfig
from stream_tsc.training.neural.cost_estimation import estimate_network_cost
from stream_tsc.training.neural.early_stopping import EarlyStopping
from stream_tsc.training.neural.export import export_onnx

CHECKPOINT_COUNT = 20
MIN_BATCH_SIZE = 32
MAX_VALIDATION_WINDOWS = 4_000
WARMUP_FRACTION = 0.15
EMA_FRACTION = 0.03  # time constant of the weights' moving average, as a fraction of all steps
MAX_GRADIENT_NORM = 1.0
MAX_PARAMETER_COUNT = 50_000_000
MAX_FLOPS_OVERRUN = 8  # factor by which `min_steps` may exceed `max_flops`
EXPORT_STAGE = "Exporting the network"


class TrainedNetwork(NamedTuple):
    classifier: NetworkClassifier
    step_count: int
    held_out_labels: Int64Array
    held_out_logits: Float32Array


@dataclass(frozen=True, slots=True)
class NetworkTrainer:
    """Trains the model kind `kind` with the hyperparameters in `config`.

    `build_network` returns a module that maps (batch, channels, window) to (batch, classes). In
    training mode, an ensemble returns (batch, classes, members).
    """

    kind: str
    build_network: Callable[[ModelSpec], nn.Module]
    config: NetworkConfig

    def fit(
        self,
        data: LabeledWindows,
        spec: ModelSpec,
        options: TrainingOptions,
        progress: ProgressCallback,
    ) -> FitResult:
        """Train the network on `data` and export it to ONNX."""
        classifier, step_count, labels, logits = self.train_network(data, spec, options, progress)
        progress(EXPORT_STAGE, 0, 1)
        graph = export_onnx(classifier, len(spec.channels), spec.window)
        scorer = NetworkScorer(self.kind, spec, graph)
        progress(EXPORT_STAGE, 1, 1)
        return FitResult(scorer, labels, logits, {"steps": step_count, "windows": len(data)})

    def train_network(
        self,
        data: LabeledWindows,
        spec: ModelSpec,
        options: TrainingOptions,
        progress: ProgressCallback,
    ) -> TrainedNetwork:
        """Do the validation run and the final run, and calibrate the final classifier."""
        has_cuda = options.training_device != "cpu" and torch.cuda.is_available()
        if options.training_device == "cuda" and not has_cuda:
            raise InputError("--device is cuda, but PyTorch finds no CUDA device: use --device cpu")
        device = torch.device("cuda" if has_cuda else "cpu")
        step_count = last_step = self.compute_step_count(spec, len(data))
        fraction = self.config.validation_step_fraction
        run_steps = partial(self._run_training_steps, spec, options.seed, device)
        labels, logits = data.label[:0], np.empty((0, len(data.classes)), np.float32)
        with torch.random.fork_rng([device] if has_cuda else []):
            if (options.validate or not fraction) and (split := make_holdout_split(data)):
                validation = split.validation.subsample_stratified(MAX_VALIDATION_WINDOWS)
                stopping = EarlyStopping(validation.label)
                cycle_steps = ceil(step_count * (fraction or 1))
                report = partial(progress, "Validating the network")
                checkpoints = run_steps(cycle_steps, split.training, cycle_steps, report)
                for step, classifier in list(checkpoints)[-1:] if fraction else checkpoints:
                    if stopping.should_stop(step, classifier.compute_logits(validation.windows)):
                        report(step, step)
                        break
                labels, logits = validation.label, stopping.logits
                last_step = step_count if fraction else stopping.step
            report = partial(progress, "Fitting the network")
            *_, (_, classifier) = run_steps(step_count, data, last_step, report)
        scale, _ = fit_logit_scale(logits, labels)
        classifier.scale.fill_(scale)
        return TrainedNetwork(classifier, last_step, labels, scale * logits)

    def compute_step_count(self, spec: ModelSpec, window_count: int) -> int:
        """Return the length of the learning-rate cycle for a dataset of `window_count` windows.

        Raises InputError if the window shape in `spec` is too short or too large for the network.
        """
        config, max_steps = self.config, self.config.max_steps
        if spec.window < config.min_window:
            raise InputError(
                f"{self.kind} needs a window of at least {config.min_window} samples, "
                f"not {spec.window}"
            )
        if config.max_flops:
            batch_size = self._get_batch_size(window_count)
            parameter_count, flops = estimate_network_cost(self.build_network, spec, batch_size)
            flops_limit = MAX_FLOPS_OVERRUN * config.max_flops
            if parameter_count > MAX_PARAMETER_COUNT or config.min_steps * flops > flops_limit:
                raise InputError(
                    f"{self.kind} is too large to train on windows of {spec.window:,} samples "
                    f"by {len(spec.channels):,} channels: choose a shorter --window, "
                    "fewer channels or another --model"
                )
            max_steps = min(max_steps, max(config.min_steps, int(config.max_flops / flops)))
        epoch_steps = config.epochs * window_count // config.batch_size
        return min(max(epoch_steps, config.min_steps), max_steps)

    def _get_batch_size(self, window_count: int) -> int:
        return min(self.config.batch_size, max(MIN_BATCH_SIZE, window_count // 4))

    def _run_training_steps(
        self,
        spec: ModelSpec,
        seed: int,
        device: torch.device,
        cycle_steps: int,
        data: LabeledWindows,
        last_step: int,
        progress: Callable[[int, int], None],
    ) -> Iterator[tuple[int, NetworkClassifier]]:
        """Run AdamW up to `last_step` of a one-cycle schedule of length `cycle_steps`.

        At each checkpoint, yields the step and the classifier with the averaged weights.
        """
        config, rng = self.config, np.random.default_rng(seed)
        torch.manual_seed(rng.integers(2**63))
        averaged = NetworkClassifier(self.build_network(spec), data).to(device)
        network = self.build_network(spec).to(device)
        network.load_state_dict(averaged.network.state_dict())
        means, weights = averaged.network.state_dict().values(), network.state_dict().values()
        pairs = [pair for pair in zip(means, weights, strict=True) if pair[0].is_floating_point()]
        optimizer = torch.optim.AdamW(
            network.parameters(), weight_decay=config.weight_decay, fused=True
        )
        schedule = torch.optim.lr_scheduler.OneCycleLR(
            optimizer, config.learning_rate, cycle_steps, pct_start=WARMUP_FRACTION
        )
        batch_size = self._get_batch_size(len(data))
        batches = generate_batches(data, batch_size, config.augmentation.shift, rng)
        for step, (windows, labels) in enumerate(islice(batches, last_step), 1):
            standardized = averaged.standardize_windows(windows.to(device))
            logits = network(config.augmentation.augment_batch(standardized))
            target = labels if logits.ndim == 2 else labels[:, None].expand(-1, logits.shape[2])
            loss = functional.cross_entropy(
                logits, target.to(device), label_smoothing=config.label_smoothing
            )
            optimizer.zero_grad()
            loss.backward()
            if not nn.utils.clip_grad_norm_(network.parameters(), MAX_GRADIENT_NORM).isfinite():
                raise InputError(
                    f"the gradient overflowed float32 at training step {step}: "
                    "check the data for extreme values"
                )
            optimizer.step()
            schedule.step()
            for mean, weight in pairs:
                mean.lerp_(weight, 1 / min(step, max(1, EMA_FRACTION * cycle_steps)))
            progress(step, last_step)
            if step * CHECKPOINT_COUNT % cycle_steps < CHECKPOINT_COUNT:
                yield step, averaged
