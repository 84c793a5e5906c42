"""Compares single-core causal TCN speed with tract and onnxruntime, as a Markdown table."""

import tempfile
from pathlib import Path

import numpy as np
import onnx

from benchmarks.fleet import (
    RATE,
    measure_push_microseconds,
    pin_to_one_core,
    run_peer_benchmark,
    simulate_sensor_values,
)
from tests.support.onnx_graphs import GraphBuilder, make_onnx_model

CLASS_COUNT = 12
# Channels, blocks, width, taps, window, hops.
SHAPES = [
    (6, 5, 64, 3, 128, (1, 5, 16, 128)),
    (1, 3, 16, 3, 32, (1, 4)),
    (3, 6, 25, 5, 512, (1, 10, 64)),
    (32, 4, 128, 3, 64, (1, 8)),
]


def build_tcn_graphs(
    channels: int, blocks: int, width: int, taps: int, window: int, classes: int = CLASS_COUNT
) -> list[onnx.ModelProto]:
    """Return two graphs of one random TCN: with the head on the last step, and on every step."""
    builder, x = GraphBuilder(), "x"
    for block in range(blocks):
        inputs = width if block else channels
        y = builder.add_node("Relu", builder.add_conv(x, inputs, width, taps, 2**block))
        y = builder.add_node("Relu", builder.add_conv(y, width, width, taps, 2**block))
        x = builder.add_node(
            "Relu",
            builder.add_node("Add", y, x if block else builder.add_conv(x, inputs, width, 1)),
        )
    head, body_node_count = builder.make_weights(classes, width), len(builder.nodes)
    every_step = builder.to_model_proto(
        builder.add_node("Conv", x, head[:, :, None]), channels, "S"
    )
    del builder.nodes[body_node_count:], builder.initializers[-1]
    last_step = builder.add_node("Gemm", builder.add_node("Gather", x, -1, axis=2), head, transB=1)
    return [builder.to_model_proto(last_step, channels, window), every_step]


def main() -> None:
    pin_to_one_core()
    print("| Channels x window | Network | Hop | tract | onnxruntime | stream-tsc | Ratio |")
    print("|---|---|--:|--:|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as temp_directory:
        directory = Path(temp_directory)
        for channels, blocks, width, taps, window, hops in SHAPES:
            last_step, every_step = build_tcn_graphs(channels, blocks, width, taps, window)
            onnx.save(last_step, directory / "last_step.onnx")
            onnx.save(every_step, directory / "every_step.onnx")
            np.save(directory / "windows.npy", simulate_sensor_values(256, channels, window))
            model = make_onnx_model(last_step, channels, window, rate=RATE, classes=CLASS_COUNT)
            for hop, peers in zip(
                hops, run_peer_benchmark("tcn_speed", directory, *hops), strict=True
            ):
                push_us = measure_push_microseconds(model, hop)
                print(
                    f"| {channels} x {window} | {blocks} blocks of {width}, {taps} taps | {hop} "
                    f"| {peers['tract']:.1f} | {peers['onnxruntime']:.1f} | {push_us:.1f} "
                    f"| {min(peers.values()) / push_us:.1f}x |",
                    flush=True,
                )


if __name__ == "__main__":
    main()
