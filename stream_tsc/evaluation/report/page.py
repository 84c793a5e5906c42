"""HTML rendering. Python computes the data; only the templates emit markup, with autoescaping."""

from collections.abc import Sequence

import jinja2

from stream_tsc.core.formatting import escape_text, format_percent
from stream_tsc.core.monitoring_options import MonitoringRules
from stream_tsc.core.timestamps import format_rfc3339
from stream_tsc.evaluation.attribution.baseline_windows import describe_baseline
from stream_tsc.evaluation.attribution.explanation import METHOD_DESCRIPTIONS
from stream_tsc.evaluation.evaluator import Evaluation, RecordingPredictions
from stream_tsc.evaluation.report.examples import explain_examples
from stream_tsc.evaluation.report.feature_map import build_feature_map
from stream_tsc.evaluation.report.histograms import compute_calibration_curve, compute_confusion
from stream_tsc.evaluation.report.timelines import build_timelines

MAX_NAME_LENGTH = 80


def render_page(
    predictions: RecordingPredictions,
    metrics: Evaluation,
    rules: MonitoringRules,
    model_name: str,
    data_names: Sequence[str],
) -> str:
    """Render the evaluation report as a self-contained HTML document."""
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, ""),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters |= {
        "name": lambda text: escape_text(text, MAX_NAME_LENGTH),
        "count": "{:,}".format,
        "percent": format_percent,
        "timestamp": format_rfc3339,
    }
    confusion = compute_confusion(predictions)
    return templates.get_template("page.html").render(
        model=predictions.model,
        model_name=model_name,
        data_names=data_names,
        cases=predictions.recording.has_cases,
        devices=len(predictions.recording.samples.names) - metrics.devices_without_windows,
        classes=predictions.classes,
        metrics=metrics,
        rules=rules,
        confusion=confusion,
        calibration=compute_calibration_curve(predictions),
        timelines=build_timelines(predictions, confusion.shown),
        map=build_feature_map(predictions, confusion.shown),
        examples=explain_examples(predictions),
        methods=METHOD_DESCRIPTIONS,
        baseline_description=describe_baseline(predictions.model),
    )
