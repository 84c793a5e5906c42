import numpy as np
import pytest

from stream_tsc.training.cross_validation import describe_split, make_block_folds, make_folds
from tests.support.labeled_data import make_zero_windows


@pytest.mark.parametrize("seed", range(30))
def test_folds_exclude_training_windows_adjacent_to_validation_windows(seed):
    rng = np.random.default_rng(seed)
    label = np.repeat(rng.integers(0, 5, 20), rng.integers(1, 40, 20))
    data = make_zero_windows(label, np.sort(rng.integers(0, rng.integers(1, 8), len(label))))
    max_count = int(rng.integers(2, 9))

    folds = make_folds(data, max_count)

    assert 0 < len(folds) <= max_count
    validated = np.concatenate([fold.validation_indices for fold in folds])
    assert len(set(validated)) == len(validated)
    for fold in folds:
        training, validation = (
            data.drop_windows(fold.excluded_indices),
            data[fold.validation_indices],
        )
        distance = np.abs(training.windows.start[:, None] - validation.windows.start)
        assert (
            distance[training.device[:, None] == validation.device] >= 2 * data.windows.length
        ).all()
        assert set(validation.label) <= set(training.label)


def test_folds_are_grouped_by_device():
    data = make_zero_windows(np.tile(np.repeat([0, 1], 10), 6), np.repeat(np.arange(6), 20))
    folds = make_folds(data, 3)
    assert [set(data.device[fold.validation_indices]) for fold in folds] == [{0, 3}, {1, 4}, {2, 5}]
    assert [len(fold.validation_indices) for fold in folds] == [40] * 3
    assert describe_split(data) == "whole devices"


def test_folds_use_time_segments_when_class_has_one_device():
    data = make_zero_windows(np.repeat([0, 1, 0, 1, 2], 100), np.repeat(np.arange(5), 100))
    assert sum(len(fold.validation_indices) for fold in make_folds(data, 10)) == len(data)
    assert "stretches of time" in describe_split(data)


@pytest.mark.parametrize(
    ("device_count", "expected"), [(8, {0, 4}), (32, {0, 1, 8, 9, 16, 17, 24, 25})]
)
def test_block_folds_are_grouped_by_device(device_count, expected):
    device = np.repeat(np.arange(device_count), 3)
    assert set(device[make_block_folds(device)[0].validation_indices]) == expected


@pytest.mark.parametrize("block_counts", [[12, 12], [17, *[1] * 7]])
def test_block_folds_use_time_segments_when_devices_are_few_or_unbalanced(block_counts):
    folds = make_block_folds(np.repeat(np.arange(len(block_counts)), block_counts))
    assert len(folds) == 4
    assert folds[0].validation_indices.tolist() == [0, 1, 8, 9, 16, 17]
