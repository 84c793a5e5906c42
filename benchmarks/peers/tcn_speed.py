"""Print each peer's microseconds per window for a saved TCN, at its best batch size."""

import json
import sys
from pathlib import Path

import numpy as np
import onnxruntime
import tract

from benchmarks.stopwatch import measure_median_microseconds

DURATION_SECONDS = 0.3

directory, hops = Path(sys.argv[1]), [int(hop) for hop in sys.argv[2:]]
windows = np.load(directory / "windows.npy")
options = onnxruntime.SessionOptions()
options.intra_op_num_threads = 1
session = onnxruntime.InferenceSession(directory / "last_step.onnx", options)


def measure_onnxruntime(batch_size: int) -> float:
    return measure_median_microseconds(
        lambda: len(session.run(None, {"x": windows[:batch_size]})[0]), DURATION_SECONDS
    )


def measure_tract(stream_count: int, hop: int) -> float:
    """All streams advance in lockstep, and each pulse gives one prediction for each."""
    graph = tract.onnx().load(directory / "every_step.onnx")
    graph.set_input_fact(0, f"{stream_count},{windows.shape[1]},S,f32")
    model = graph.into_model()
    model.transform(tract.Pulse(hop, symbol="S"))
    state = model.into_runnable().spawn_state()
    batch = windows[:stream_count]
    padded = np.pad(batch, [(0, 0), (0, 0), (-batch.shape[2] % hop, 0)])
    for pulse in np.split(padded, padded.shape[2] // hop, axis=2):
        pulse = np.ascontiguousarray(pulse)
        streamed = state.run([pulse])[0].to_numpy()[:, :, -1].copy()
    np.testing.assert_allclose(streamed, session.run(None, {"x": batch})[0], atol=1e-3)
    return measure_median_microseconds(
        lambda: len(state.run([pulse])[0].to_numpy()), DURATION_SECONDS
    )


onnxruntime_us = min(measure_onnxruntime(batch_size) for batch_size in (4, 16, 64))
print(
    json.dumps(
        [
            {
                "onnxruntime": onnxruntime_us,
                "tract": min(measure_tract(stream_count, hop) for stream_count in (16, 64, 256)),
            }
            for hop in hops
        ]
    )
)
