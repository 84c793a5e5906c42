import json
import os
import shutil
import subprocess
import threading
from dataclasses import replace
from html.parser import HTMLParser
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import polars as pl
import pytest

from stream_tsc import InputError, Stream
from stream_tsc.core.batches import SampleBatch
from stream_tsc.core.monitoring_options import MonitoringRules
from stream_tsc.evaluation.evaluator import evaluate_predictions, predict_recording
from stream_tsc.evaluation.report.histograms import compute_confusion
from stream_tsc.evaluation.report.page import render_page
from stream_tsc.evaluation.report.timelines import build_timelines
from stream_tsc.models.spec import ModelSpec
from stream_tsc.recordings.recording import Recording
from tests.support.cli import invoke_cli
from tests.support.deployment import skip_or_fail_in_ci
from tests.support.models import make_random_model
from tests.support.onnx_graphs import make_random_whole_window_model
from tests.support.planted_signals import (
    WINDOW,
    add_linear_head,
    add_mean_pooling,
    make_burst_detector,
    make_burst_windows,
)

CLASSES = ("</title></svg><img src=/class>", "\"'><script src=/script></script>{{7*7}}")
CHANNELS = ("<link rel=stylesheet href=/channel>", "</style><iframe src=/frame>", "&amp; <!--")
DEVICES = ('" style="background:url(/device)', "<svg onload=fetch('/run')>")
UNKNOWN, FILE = "<object data=/label>", "<img src=file>"


class ParsedPage(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.attributes, self.texts = [], [], []
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.attributes += attributes

    def handle_data(self, text):
        self.texts.append(text.strip())


@pytest.fixture
def markup_paths(tmp_path):
    """Paths of a model and a recording in which every name contains HTML markup."""
    model = make_burst_detector(
        lambda builder, x: add_linear_head(builder, add_mean_pooling(builder, x))
    )
    paths = tmp_path / f"{FILE}.stsc", tmp_path / f"{FILE}.parquet"
    replace(model, spec=ModelSpec(CHANNELS, CLASSES, WINDOW, WINDOW, 50.0)).save(paths[0])
    stack = make_burst_windows([None, 9, 30, None, None, 44] * 2)
    labels = [*CLASSES, CLASSES[1], CLASSES[0], CLASSES[1], UNKNOWN] * 2
    pl.DataFrame(np.hstack(stack).T, CHANNELS).with_columns(
        device=pl.Series(np.repeat(DEVICES, 6 * WINDOW)), label=pl.Series(np.repeat(labels, WINDOW))
    ).write_parquet(paths[1])
    return paths


def open_in_chromium(html, directory):
    """Return the DOM that Chromium builds from `html`, and the paths that it requests."""
    if not (chromium := shutil.which("chromium")):
        skip_or_fail_in_ci("chromium is not on PATH")
    requested_paths = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            requested_paths.append(self.path)
            self.send_response(200)
            self.send_header("Content-Type", "text/html")
            self.end_headers()
            self.wfile.write(html.encode() if self.path == "/" else b"")

    flags = [
        *("--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
        *("--disable-background-networking", "--disable-component-update"),
        "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
        f"--user-data-dir={directory / 'profile'}",
        *(["--no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []),
    ]
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            command = [chromium, *flags, "--dump-dom", f"http://127.0.0.1:{server.server_port}/"]
            process = subprocess.run(command, capture_output=True, check=True, timeout=180)
        finally:
            server.shutdown()
    return ParsedPage(process.stdout.decode()), requested_paths


def test_browser_renders_markup_names_as_text_without_requests(markup_paths, tmp_path):
    invoke_cli("evaluate", *markup_paths, "--report", tmp_path / "report.html")
    html = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert "default-src 'none'" in html
    # Disable the Content Security Policy, which would mask an escaping failure.
    page, requested_paths = open_in_chromium(
        html.replace("Content-Security-Policy", "off"), tmp_path
    )
    assert requested_paths == ["/"]
    assert {*CLASSES, *CHANNELS, *DEVICES, UNKNOWN, *(p.name for p in markup_paths)} <= set(
        page.texts
    )
    assert not {"script", "img", "iframe", "object"} & set(page.tags)
    for name, value in page.attributes:
        assert name not in ("src", "data", "onload")
        assert name != "href" or value.startswith(("#", "data:"))
        assert name != "style" or "url(" not in value
    assert "url(" not in html.split("</style>")[0]


def test_report_metrics_match_json_output(markup_paths, tmp_path):
    result = invoke_cli("evaluate", *markup_paths, "--json", "--report", tmp_path / "r.html")
    metrics = json.loads(result.stdout)
    texts = ParsedPage((tmp_path / "r.html").read_text(encoding="utf-8")).texts
    assert metrics["accuracy"] == pytest.approx(8 / 12)
    for title, value in [
        ("Accuracy", metrics["accuracy"]),
        ("Macro F1", metrics["macro_f1"]),
        ("Latest event is right", metrics["operator"]["event_accuracy"]),
    ]:
        assert texts[texts.index(title) + 1] == f"{value:.1%}"
    assert {"Wrong: the most frequent errors", "Right: the largest classes"} <= set(texts)
    assert any("activations that enter its last layer" in text for text in texts)


def test_report_path_is_validated_before_reading_input(tmp_path):
    (tmp_path / "data.csv").write_text("never read")
    for output, reason in [("data.csv", "an input"), ("", "a directory"), ("no/r.html", "No such")]:
        with pytest.raises(InputError, match=reason):
            invoke_cli(
                "evaluate", tmp_path / "absent.stsc", tmp_path, "--report", tmp_path / output
            )


def make_noise_recording(model, device_count, row_count, cases=False, std=1.0):
    """Return a Gaussian noise recording, with the model's classes assigned round-robin."""
    shape = device_count * row_count, len(model.channels)
    values = np.random.default_rng(0).normal(0, std, shape).astype(np.float32)
    device, row = np.divmod(np.arange(device_count * row_count), row_count)
    samples = SampleBatch(
        [f"d{index}" for index in range(device_count)], device, row * 20_000, values
    )
    channels, classes = model.spec.channels, model.spec.classes
    return Recording(samples, channels, classes, device % len(classes), model.rate, cases)


def render_report(predictions):
    rules = MonitoringRules()
    return render_page(
        predictions, evaluate_predictions(predictions, rules), rules, "model.stsc", ["data.csv"]
    )


def test_confusion_matrix_and_timeline_include_each_prediction():
    model = make_random_model(classes=2, hop=32)
    recording = make_noise_recording(model, 1, 4 * 32)
    recording.label[:] = np.repeat([0, 0, 1, -1], 32)
    predictions = replace(
        predict_recording(model, recording), probabilities=np.eye(2, dtype="f")[[0, 1, 1, 0]]
    )
    confusion = compute_confusion(predictions)
    assert (confusion.counts, confusion.top_errors) == ([[1, 1], [0, 1]], [(0, 1, 1)])
    [panel] = build_timelines(predictions, confusion.shown).panels
    assert panel.lanes == [
        (0, [(0, 2)], [(0, 1)], [], [(3, 1)]),
        (1, [(2, 1)], [(2, 1)], [(1, 1)], []),
    ]


@pytest.mark.parametrize("cases", [False, True])
def test_report_size_is_bounded_for_many_devices_and_classes(cases):
    model = make_random_whole_window_model(channels=1, window=9, classes=300)
    html = render_report(predict_recording(model, make_noise_recording(model, 10_000, 9, cases)))
    assert len(html) < 1_000_000
    assert "50 of 300 classes" in html
    assert ("What an operator would see" in html) != cases


@pytest.mark.parametrize(("device_count", "std"), [(1, 1.0), (6, 0.0)])
def test_report_renders_for_single_or_constant_windows(device_count, std):
    model = make_random_model(channels=64, classes=2, rate=None)
    html = render_report(
        predict_recording(model, make_noise_recording(model, device_count, 32, std=std))
    )
    assert "There is no map" in html
    assert "nan" not in html


def test_overflowing_windows_are_dropped_as_in_stream():
    model = make_burst_detector(
        lambda builder, x: add_linear_head(builder, add_mean_pooling(builder, x))
    )
    recording = make_noise_recording(model, 4, 400)
    recording.samples.values[200:202] = [[3e38], [-3e38]]
    stream = Stream(model)
    streamed = stream.push_samples(recording.samples)
    assert stream.timing_counts["overflow"]
    predictions = predict_recording(model, recording)
    assert evaluate_predictions(predictions, MonitoringRules()).windows == len(streamed)
    assert "nan" not in render_report(predictions)

    recording.samples.values[::2], recording.samples.values[1::2] = 3e38, -3e38
    with pytest.raises(InputError, match="every window overflows"):
        predict_recording(model, recording)


def test_report_rescores_only_example_windows(monkeypatch):
    model, batch_sizes = make_random_model(), []
    predictions = predict_recording(model, make_noise_recording(model, 3, 8_000))
    compute_logits = type(model.scorer).compute_logits
    monkeypatch.setattr(
        type(model.scorer),
        "compute_logits",
        lambda *args: batch_sizes.append(len(args[1])) or compute_logits(*args),
    )
    assert "random-kernel features" in render_report(predictions)
    assert 0 < sum(batch_sizes) < 100 < len(predictions.y_true)
