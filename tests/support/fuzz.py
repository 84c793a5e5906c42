"""Mutation fuzzing of every parser of external input, with memory and time limits.

python -m tests.support.fuzz [TARGET...] [--cases N] [--seed N]

A crash, a hang or an unexpected exception stops the run with a traceback.
"""

import argparse
import faulthandler
import io
import random
import resource
import tempfile
import zipfile
from collections import Counter
from contextlib import ExitStack
from pathlib import Path

import numpy as np

import stream_tsc
from benchmarks import formats
from stream_tsc import InputError, TimingRules
from stream_tsc.pipeline import Pipeline
from stream_tsc.records.messages import Unavailable
from stream_tsc.serialization.decoder_factory import load_decoder
from stream_tsc.serialization.encoding.dead_letters import encode_dead_letters
from stream_tsc.serialization.encoding.predictions import encode_predictions
from stream_tsc.serialization.messages import MessageBatch
from tests.support.fleets import make_regular_samples
from tests.support.models import make_random_model
from tests.support.mutation import mutate_bytes
from tests.support.onnx_graphs import make_random_causal_model, make_random_whole_window_model
from tests.support.schema_registry import MockRegistry

MAX_ADDRESS_SPACE_BYTES = 6 << 30  # threads and libraries reserve much of it
CASE_TIMEOUT_SECONDS = 120  # the first case may compile kernels


def create_model_target(stack):
    path, originals = Path(stack.enter_context(tempfile.TemporaryDirectory()), "model.stsc"), []
    for model in (
        make_random_model(features=84),
        make_random_causal_model(),
        make_random_whole_window_model(),
    ):
        model.save(path)
        with zipfile.ZipFile(path) as archive:
            originals.append({name: archive.read(name) for name in archive.namelist()})

    def run_case(rng):
        """Usually mutate a member of a valid zip, as checksums reject most other mutations."""
        members, buffer = dict(rng.choice(originals)), io.BytesIO()
        mutated_name = rng.choice([None, *members])
        with zipfile.ZipFile(buffer, "w") as archive:
            for name, content in members.items():
                archive.writestr(
                    name, mutate_bytes(rng, content) if name == mutated_name else content
                )
        path.write_bytes(
            buffer.getvalue() if mutated_name else mutate_bytes(rng, buffer.getvalue())
        )
        try:
            stream_tsc.Stream(stream_tsc.load(path)).warm_up()
        except InputError:
            return "rejected"
        return "accepted"

    return run_case


def create_snapshot_target(stack):
    model, timing = make_random_model(features=84), TimingRules(lateness=0.05)
    pipeline = Pipeline(model, timing=timing)
    pipeline.process_batch(make_regular_samples("a", 0, 41))
    original = pipeline.create_snapshot()

    def run_case(rng):
        restored = Pipeline(model, timing=timing)
        try:
            restored.restore_snapshot(mutate_bytes(rng, original))
        except ValueError:
            return "rejected"
        restored.process_batch(make_regular_samples("a", 41, 90))
        return "accepted"

    return run_case


def create_decoder_target(stack):
    """Decode a mutated message between two valid ones in each format, and encode the outputs."""
    pipeline, cases = Pipeline(make_random_model(6, 9, hop=1, features=84)), []
    rows = [
        {"device": name, "time": formats.EPOCH_MS + 20 * index}
        | dict.fromkeys(formats.CHANNELS, 0.25 * index)
        for index in range(3)
        for name in formats.DEVICES
    ]
    for message_format in (
        *formats.generate_json_formats(),
        *formats.generate_non_json_formats(stack.enter_context(MockRegistry())),
    ):
        decoder = load_decoder(message_format.mapping, formats.CHANNELS)
        bodies = message_format.encoder(rows)
        cases.append(
            (
                message_format.name,
                decoder,
                bodies,
                decoder.decode(make_batch(bodies[0], bodies[1]))[0],
            )
        )

    def run_case(rng):
        name, decoder, bodies, expected = rng.choice(cases)
        messages = make_batch(bodies[0], mutate_bytes(rng, rng.choice(bodies)), bodies[1])
        try:
            samples, message_index, rejections = decoder.decode(messages)
        except Unavailable:  # too many unknown schema ids in a second
            return "deferred"
        assert [rejection.message_index for rejection in rejections] == (
            [] if 1 in message_index else [1]
        ), name
        np.testing.assert_array_equal(samples.values[message_index != 1], expected.values, name)
        np.testing.assert_array_equal(samples.time[message_index != 1], expected.time, name)
        encode_dead_letters("topic", 0, messages, rejections)
        encode_predictions(pipeline.process_batch(samples).predictions, "model")
        list(map(str.encode, samples.names))
        return "rejected" if rejections else "accepted"

    return run_case


def make_batch(*bodies):
    count = len(bodies)
    return MessageBatch(
        [b"key"] * count, bodies, np.arange(count), np.full(count, formats.EPOCH_MS)
    )


TARGETS = {
    "models": create_model_target,
    "snapshots": create_snapshot_target,
    "decoders": create_decoder_target,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("targets", nargs="*", default=list(TARGETS))
    parser.add_argument("--cases", type=int, default=20_000)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    resource.setrlimit(resource.RLIMIT_AS, (MAX_ADDRESS_SPACE_BYTES, MAX_ADDRESS_SPACE_BYTES))
    faulthandler.enable()
    with ExitStack() as stack:
        for target in options.targets:
            run_case, outcomes = TARGETS[target](stack), Counter()
            for seed in range(options.seed, options.seed + options.cases):
                faulthandler.dump_traceback_later(CASE_TIMEOUT_SECONDS, exit=True)
                try:
                    outcomes[run_case(random.Random(seed))] += 1
                except Exception as error:
                    error.add_note(f"{target}, --seed {seed}")
                    raise
            print(target, dict(outcomes), flush=True)


if __name__ == "__main__":
    main()
