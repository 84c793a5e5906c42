"""Fit aeon's MiniRocketClassifier on the arrays in an .npz file, and save its test predictions."""

import sys

import numpy as np
from aeon.classification.convolution_based import MiniRocketClassifier


def main(input_path: str, output_path: str) -> None:
    arrays = np.load(input_path)
    classifier = MiniRocketClassifier(random_state=int(arrays["seed"]))
    classifier.fit(arrays["train"], arrays["labels"])
    np.savez(output_path, labels=classifier.predict(arrays["test"]))


if __name__ == "__main__":
    main(*sys.argv[1:])
