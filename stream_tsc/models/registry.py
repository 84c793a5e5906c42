"""The registry of model kinds. To add a kind, add one entry to `MODEL_KINDS`.

Entries hold import paths, so that serving never imports training code, and one kind never imports
another kind's libraries.
"""

from typing import NamedTuple

NETWORK_SCORER = "stream_tsc.models.neural.scorer:NetworkScorer"


class ModelKind(NamedTuple):
    """How a model kind is loaded and trained. Paths have the form "module:attribute"."""

    scorer: str  # a `Scorer` class
    trainer: str | None  # a `FitFunction`, or None if the kind can only be imported
    auto_rank: int | None = None  # position, from 1, among the kinds that "auto" compares
    prunable: bool = False

    @property
    def is_neural(self) -> bool:
        return self.scorer == NETWORK_SCORER


def _define_network(trainer: str) -> ModelKind:
    return ModelKind(NETWORK_SCORER, f"stream_tsc.training.neural.architectures.{trainer}")


# The keys are stored as the `kind` of a model file.
MODEL_KINDS = {
    "minirocket": ModelKind(
        "stream_tsc.models.rocket.minirocket:MiniRocket",
        "stream_tsc.training.rocket.trainers:fit_minirocket",
        auto_rank=2,
        prunable=True,
    ),
    "rocket": ModelKind(
        "stream_tsc.models.rocket.rocket:Rocket", "stream_tsc.training.rocket.trainers:fit_rocket"
    ),
    "multirocket": ModelKind(
        "stream_tsc.models.rocket.multirocket:MultiRocket",
        "stream_tsc.training.rocket.trainers:fit_multirocket",
        auto_rank=4,
    ),
    "hydra": ModelKind(
        "stream_tsc.models.rocket.hydra:Hydra",
        "stream_tsc.training.rocket.trainers:fit_hydra",
        auto_rank=3,
    ),
    "stats": ModelKind(
        "stream_tsc.models.extra_trees:ExtraTrees",
        "stream_tsc.training.extra_trees:fit_stats",
        auto_rank=1,
    ),
    "twiesn": ModelKind(
        "stream_tsc.models.echo_state:EchoStateNetwork", "stream_tsc.training.echo_state:fit_twiesn"
    ),
    "tcn": _define_network("tcn:TCN.fit"),
    "mlp": _define_network("mlp:MLP.fit"),
    "fcn": _define_network("fcn:FCN.fit"),
    "resnet": _define_network("resnet:RESNET.fit"),
    "encoder": _define_network("encoder:ENCODER.fit"),
    "mcnn": _define_network("mcnn:MCNN.fit"),
    "tlenet": _define_network("tlenet:TLENET.fit"),
    "mcdcnn": _define_network("mcdcnn:MCDCNN.fit"),
    "time-cnn": _define_network("time_cnn:TIME_CNN.fit"),
    "inceptiontime": _define_network("inception:INCEPTIONTIME.fit"),
    "mlstm-fcn": _define_network("mlstm:MLSTM_FCN.fit"),
    "malstm-fcn": _define_network("mlstm:MALSTM_FCN.fit"),
    "onnx": ModelKind(NETWORK_SCORER, None),
}

TRAINABLE_KINDS = tuple(name for name, kind in MODEL_KINDS.items() if kind.trainer)
PRUNABLE_KINDS = tuple(name for name, kind in MODEL_KINDS.items() if kind.prunable)
_AUTO_RANKS = {name: kind.auto_rank for name, kind in MODEL_KINDS.items() if kind.auto_rank}
QUICK_KINDS = tuple(sorted(_AUTO_RANKS, key=_AUTO_RANKS.__getitem__))
