import json

import numpy as np
import pytest

import stream_tsc
from stream_tsc import InputError
from stream_tsc.models import model_file
from tests.support.model_files import rewrite_array, rewrite_member
from tests.support.models import make_random_model


@pytest.fixture
def model_path(tmp_path):
    make_random_model().save(tmp_path / "model.stsc")
    return tmp_path / "model.stsc"


def test_file_is_reproducible_and_id_depends_on_arrays_and_spec(model_path, tmp_path):
    make_random_model().save(tmp_path / "again.stsc")
    assert (tmp_path / "again.stsc").read_bytes() == model_path.read_bytes()
    assert (
        len({make_random_model().id, make_random_model(seed=1).id, make_random_model(hop=8).id})
        == 3
    )


def test_corrupt_file_is_rejected_or_loads_same_model(model_path):
    content, expected_id = model_path.read_bytes(), stream_tsc.load(model_path).id
    rng, rejected_count = np.random.default_rng(0), 0
    for offset in rng.integers(len(content), size=200):
        flipped = content[:offset] + bytes([content[offset] ^ 0x10]) + content[offset + 1 :]
        model_path.write_bytes(content[:offset] if offset % 4 == 0 else flipped)
        try:
            assert stream_tsc.load(model_path).id == expected_id
        except InputError:
            rejected_count += 1
    assert rejected_count > 150


@pytest.mark.parametrize(
    ("name", "modify"),
    [
        ("dilation", lambda dilation: dilation * 9),
        ("channels", lambda channels: channels + 3),
        ("pattern", lambda pattern: pattern - 1),
        ("bias_count", lambda count: count + 1),
        ("weights", lambda weights: weights[:-1]),
        ("weights", lambda weights: weights.astype(object)),
        ("scale", lambda scale: scale * np.nan),
    ],
)
def test_load_rejects_inconsistent_arrays(model_path, name, modify):
    rewrite_array(model_path, name, modify)
    with pytest.raises(InputError, match="damaged"):
        stream_tsc.load(model_path)


@pytest.mark.parametrize(
    ("entry", "message"), [({"format": 99}, "upgrade"), ({"kind": "oracle"}, "kind 'oracle'")]
)
def test_load_reports_unsupported_format_or_kind(model_path, entry, message):
    rewrite_member(model_path, "manifest.json", lambda text: json.dumps(json.loads(text) | entry))
    with pytest.raises(InputError, match=message):
        stream_tsc.load(model_path)


def test_load_rejects_file_above_uncompressed_size_limit(model_path, monkeypatch):
    monkeypatch.setattr(model_file, "MAX_UNCOMPRESSED_BYTES", 1_000)
    with pytest.raises(InputError, match="uncompressed size exceeds"):
        stream_tsc.load(model_path)
