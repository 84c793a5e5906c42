"""Measures label agreement between aeon and models imported by `from_aeon`, as a Markdown table.

    python -m benchmarks.from_aeon DATA [--sets a,b] [--kinds a,b]

Requires aeon. DATA contains a directory for each dataset, with train.parquet and test.parquet. The
classifiers use aeon's defaults. aeon is slow, so the training windows are subsampled and the test
windows do not overlap.
"""

import argparse
from pathlib import Path

import numpy as np
from aeon.classification.convolution_based import MiniRocketClassifier, RocketClassifier

from benchmarks.datasets import load_splits
from benchmarks.markdown import print_row
from stream_tsc import from_aeon
from stream_tsc.recordings.labeled_windows import label_windows
from stream_tsc.training.windowing import choose_default_window

CLASSIFIERS = {"minirocket": MiniRocketClassifier, "rocket": RocketClassifier}
TRAINING_WINDOW_COUNT = 400


def load_window_splits(directory):
    train_recording, test_recording = load_splits(directory)
    window, rate = choose_default_window(train_recording), train_recording.rate
    train_windows, test_windows = (
        label_windows(split, window, window, rate) for split in (train_recording, test_recording)
    )
    for split in train_windows.subsample_stratified(TRAINING_WINDOW_COUNT), test_windows:
        yield split.windows.to_stack(), np.array(split.classes)[split.label]


def measure_agreement(classifier, train_split, test_split):
    windows, y_true = test_split
    model = from_aeon(classifier.fit(*train_split))
    aeon_labels, probabilities = classifier.predict(windows), model.predict_proba(windows)
    imported_labels = np.array(model.classes)[probabilities.argmax(axis=1)]
    metrics = (
        imported_labels == aeon_labels,
        aeon_labels == y_true,
        imported_labels == y_true,
        probabilities.max(axis=1),
    )
    return [f"{len(windows):,}", *(f"{metric.mean():.2%}" for metric in metrics)]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("--sets", default="hapt,occupancy")
    parser.add_argument("--kinds", default=",".join(CLASSIFIERS))
    options = parser.parse_args()

    print("| Data | Classifier | Windows | Same label | aeon's accuracy | Ours | Mean confidence |")
    print("|---|---|--:|--:|--:|--:|--:|")
    for name in options.sets.split(","):
        splits = list(load_window_splits(options.data / name))
        for kind in options.kinds.split(","):
            cells = measure_agreement(CLASSIFIERS[kind](random_state=0), *splits)
            print_row(name, CLASSIFIERS[kind].__name__, *cells)


if __name__ == "__main__":
    main()
