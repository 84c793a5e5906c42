from pkgutil import resolve_name

import pytest

from stream_tsc.models.registry import MODEL_KINDS, QUICK_KINDS
from stream_tsc.training.kinds import load_fit_function

SCORER_METHODS = (
    "from_arrays",
    "to_arrays",
    "get_summary",
    "compute_logits",
    "extract_features",
    "create_engine",
)


@pytest.mark.parametrize("name", MODEL_KINDS)
def test_entry_resolves_to_scorer_class_and_fit_function(name):
    kind = MODEL_KINDS[name]
    scorer_type = resolve_name(kind.scorer)
    assert [method for method in SCORER_METHODS if not hasattr(scorer_type, method)] == []
    assert kind.is_neural or scorer_type.kind == name
    assert kind.trainer is None or callable(load_fit_function(name))


def test_quick_kinds_are_sorted_by_auto_rank():
    assert QUICK_KINDS == ("stats", "minirocket", "hydra", "multirocket")
