"""Quickly built models of realistic size, for timing only.

Networks keep their initial random weights, since their cost does not depend on them. Other kinds
are trained with their defaults on a few hundred windows, so a forest has shallower trees than with
real data, and pruning keeps the minimum feature count. Every model has a drift reference, so that
monitoring is enabled.
"""

from dataclasses import replace
from functools import cache
from pathlib import Path

from benchmarks.survey.cases import PRUNED, Case
from benchmarks.survey.outcomes import require_condition
from benchmarks.survey.signals import make_recording
from stream_tsc import Model, load
from stream_tsc.models.neural.scorer import NetworkScorer
from stream_tsc.models.registry import MODEL_KINDS, PRUNABLE_KINDS
from stream_tsc.pipeline import Pipeline
from stream_tsc.training.drift.reference import fit_drift_reference
from stream_tsc.training.neural.export import export_onnx
from stream_tsc.training.trainer import resolve_spec, train_model
from tests.support.networks import make_untrained_classifier

DEVICE_COUNT, MIN_SAMPLES_PER_DEVICE, WINDOWS_PER_DEVICE = 12, 512, 3


def get_model_path(case: Case, directory: Path) -> Path:
    """Return a model file, shared by cases that differ only in input. Its kernels are compiled."""
    return _create_model_file(
        replace(case.reduce_to_push_case(), devices=DEVICE_COUNT, jitter=0.0), directory
    )


@cache
def _create_model_file(case: Case, directory: Path) -> Path:
    path = directory / f"{case.kind}-{case.channels}-{case.window}-{case.hop}-{case.rate:g}.stsc"
    model = _create_model(case)
    require_condition(model.reference is not None, "the model has no drift reference")
    model.save(path)
    Pipeline(load(path)).warm_up()
    return path


def _create_model(case: Case) -> Model:
    recording = make_recording(
        case, DEVICE_COUNT, max(MIN_SAMPLES_PER_DEVICE, WINDOWS_PER_DEVICE * case.window)
    )
    if case.kind == PRUNED:
        model = train_model(
            recording, kind=PRUNABLE_KINDS[0], window=case.window, hop=case.hop, prune=True
        )
        require_condition("pruning" in model.training, "pruning removed no features")
        return model
    if not MODEL_KINDS[case.kind].is_neural:
        return train_model(recording, kind=case.kind, window=case.window, hop=case.hop)
    spec = resolve_spec(recording, case.window, case.hop)
    classifier = make_untrained_classifier(case.kind, spec)
    graph = export_onnx(classifier, len(spec.channels), spec.window)
    model = Model(spec, NetworkScorer(case.kind, spec, graph))
    return replace(model, reference=fit_drift_reference(recording, spec))
