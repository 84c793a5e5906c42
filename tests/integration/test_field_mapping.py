import json
from signal import SIGTERM

import numpy as np
import pytest

from stream_tsc import Stream
from tests.support.kafka.harness import TIMEOUT_SECONDS
from tests.support.kafka.samples import EPOCH_MS, compute_window_ends, get_last_sample_indices

pytestmark = pytest.mark.kafka


def test_service_applies_field_mapping_from_config_file(
    cluster, start_service, model, name, topic, tmp_path
):
    config = tmp_path / "run.toml"
    lines = ["[input]", 'device_from = "header"', 'device = "serial"', 'time = "meta.ns"']
    for index, channel in enumerate(model.channels):
        lines.append(f'channels.{channel} = {{field = "imu.acc[{index}]", scale = 0.25}}')
    config.write_text("\n".join(lines))
    time = EPOCH_MS + 20 * np.arange(model.window + 2 * model.hop)
    values = np.random.default_rng(0).normal(size=(len(time), 3)).astype(np.float32)

    cluster.create_topic(topic)
    for time_ms, row in zip(time.tolist(), (values * 4).tolist(), strict=True):
        body = json.dumps({"meta": {"ns": time_ms * 10**6}, "imu": {"acc": row}}).encode()
        cluster.producer.send(topic, body, b"gateway", headers=[("serial", b"pump")])
    cluster.producer.flush(TIMEOUT_SECONDS)
    cluster.send_messages(topic, [body])
    service = start_service("--config", config)
    service.wait_for_messages(len(time) + 1)
    service.stop(SIGTERM)

    predictions = cluster.read_values(f"{name}.predictions")
    assert {record["device"] for record in predictions} == {"pump"}
    assert get_last_sample_indices(predictions) == compute_window_ends(model, 0, len(time))
    expected = Stream(model).push(["pump"] * len(time), time.astype("datetime64[ms]"), values)
    confidence = [record["confidence"] for record in predictions]
    np.testing.assert_allclose(confidence, expected.confidence, atol=1e-4)
    assert [record["reason"] for record in cluster.read_values(f"{name}.dead")] == ["no_device"]
