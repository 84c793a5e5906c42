"""Measures accuracy under several timing perturbations, as a Markdown table.

python -m benchmarks.timing MODEL RECORDING
"""

import argparse
from collections.abc import Callable
from dataclasses import replace

import numpy as np
from scipy.signal import resample_poly

import stream_tsc
from stream_tsc.core.batches import MICROSECONDS_PER_SECOND, SampleBatch
from stream_tsc.evaluation.evaluator import evaluate_model
from stream_tsc.recordings.labeled_windows import group_indices
from stream_tsc.recordings.loader import read_recording
from stream_tsc.recordings.recording import Recording

# Maps one device's values to new values and their fractional indices in the original rows.
type Perturbation = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]
RNG = np.random.default_rng(0)


def make_jitter_perturbation(jitter: Callable[[int], np.ndarray]) -> Perturbation:
    def perturb_values(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        repeat_counts = RNG.choice([0, 1, 2], len(values), p=[0.01, 0.98, 0.01])
        positions = np.arange(len(values)) + jitter(len(values))
        return values.repeat(repeat_counts, axis=0), positions.repeat(repeat_counts)

    return perturb_values


def make_linear_resampler(rate_factor: float) -> Perturbation:
    def perturb_values(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        source_positions = np.arange(len(values))
        target_positions = np.arange(0, len(values) - 1, 1 / rate_factor)
        return np.column_stack(
            [np.interp(target_positions, source_positions, column) for column in values.T]
        ), target_positions

    return perturb_values


def upsample_band_limited(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return resample_poly(values, 2, 1, padtype="mean"), np.arange(2 * len(values)) / 2


PERTURBATIONS: dict[str, Perturbation] = {
    "As recorded": make_linear_resampler(1),
    "Jitter uniform within 20%, 1% lost, 1% repeated": make_jitter_perturbation(
        lambda n: RNG.uniform(-0.2, 0.2, n)
    ),
    "The same, with normal jitter of deviation 20%": make_jitter_perturbation(
        lambda n: RNG.normal(0, 0.2, n)
    ),
    "Twice the rate, band-limited": upsample_band_limited,
    "Twice the rate, by straight lines": make_linear_resampler(2),
    "Half the rate": make_linear_resampler(0.5),
}


def perturb_recording(recording: Recording, perturb_values: Perturbation, rate: float) -> Recording:
    samples, parts = recording.samples, []
    for rows in group_indices(samples.device):
        values, positions = perturb_values(samples.values[rows])
        source = rows[np.rint(positions).astype(int).clip(0, len(rows) - 1)]
        time = samples.time[rows[0]] + np.rint(positions * MICROSECONDS_PER_SECOND / rate).astype(
            np.int64
        )
        parts.append((source, time, values.astype(np.float32)))
    source, time, values = map(np.concatenate, zip(*parts, strict=True))
    perturbed = SampleBatch(
        samples.names, samples.device[source], time, np.ascontiguousarray(values)
    )
    return replace(recording, samples=perturbed, label=recording.label[source])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model")
    parser.add_argument("recording", help="regularly sampled at the model's rate")
    options = parser.parse_args()
    model = stream_tsc.load(options.model)
    recording = read_recording([options.recording], channels=model.channels)
    print("| Input | Windows | Accuracy |\n|---|--:|--:|")
    for name, perturb_values in PERTURBATIONS.items():
        evaluation = evaluate_model(model, perturb_recording(recording, perturb_values, model.rate))
        print(f"| {name} | {evaluation.windows:,} | {evaluation.accuracy:.1%} |", flush=True)


if __name__ == "__main__":
    main()
