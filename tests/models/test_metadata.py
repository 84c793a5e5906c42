from dataclasses import replace

import msgspec

from stream_tsc import load
from stream_tsc.models.metadata import TrainingMetadata
from tests.support.models import make_random_model


def test_metadata_round_trips_stored_keys():
    training = {
        "seed": 0,
        "devices": 5,
        "classes_left_out": ["rare"],
        "held_out": "whole devices",
        "held_out_recall": {"a": 0.9, "b": None},
        "low_mean_high": {"x": [-1.0, 0.0, 2.0]},
    }
    metadata = TrainingMetadata.from_dict(training)
    assert (metadata.device_count, metadata.channel_ranges["x"].width) == (5, 3)
    assert msgspec.json.encode(metadata) == msgspec.json.encode(training)


def test_unknown_and_malformed_entries_are_stored_but_not_parsed(tmp_path):
    training = {"future_key": 1, "held_out_recall": "invalid", "held_out_accuracy": 0.9}
    replace(make_random_model(), training=training).save(tmp_path / "model.stsc")
    model = load(tmp_path / "model.stsc")
    assert model.training == training
    assert model.metadata == TrainingMetadata(held_out_accuracy=0.9)
