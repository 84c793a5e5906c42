"""A 2-D embedding of model features by metric multidimensional scaling (SMACOF)."""

from typing import NamedTuple

import numpy as np
from scipy.spatial.distance import pdist
from sklearn.decomposition import PCA
from sklearn.manifold import smacof
from sklearn.metrics import euclidean_distances
from sklearn.preprocessing import StandardScaler

from stream_tsc.evaluation.evaluator import RecordingPredictions
from stream_tsc.recordings.labeled_windows import group_indices

MAX_POINTS = 500
MAX_SAMPLE_VALUES = 1 << 24  # total over all windows
MAX_FEATURES = 10_000


class Point(NamedTuple):
    x: float  # x and y are in [-1, 1], on the same scale
    y: float
    y_true: int
    y_pred: int


class FeatureMap(NamedTuple):
    points: list[Point]
    centers: dict[int, list[float]]  # by class
    features: str
    stress: float  # Kruskal's stress-1


def build_feature_map(predictions: RecordingPredictions, shown: list[int]) -> FeatureMap | None:
    """Embed a sample of the windows of the classes `shown`. Return None if it is degenerate."""
    model = predictions.model
    groups = [
        group
        for group in group_indices(predictions.y_true)
        if predictions.y_true[group[0]] in shown
    ]
    max_points = min(MAX_POINTS, MAX_SAMPLE_VALUES // (model.window * len(model.channels)))
    if not 0 < len(groups) <= max_points:
        return None
    sizes = [min(len(group), max_points // len(groups)) for group in groups]
    selected = np.concatenate(
        [group[np.arange(n) * len(group) // n] for group, n in zip(groups, sizes, strict=True)]
    )
    raw, description = model.scorer.extract_features(
        predictions.cut.windows[predictions.labeled[selected]]
    )
    is_finite = np.isfinite(raw).all(axis=1)
    selected, raw = selected[is_finite], raw[is_finite, :: -(-raw.shape[1] // MAX_FEATURES)]
    if len(selected) < 3 or (raw == raw[0]).all():
        return None
    features = StandardScaler().fit_transform(raw.astype(np.float64))
    distances = euclidean_distances(features)
    # PCA is the classical MDS solution, so it is a good and deterministic initialization.
    initial = PCA(2, random_state=0).fit_transform(np.pad(features, ((0, 0), (0, 1))))
    embedding = smacof(distances, init=initial, n_init=1, max_iter=100, eps=1e-6)[0]
    target_distances = distances[np.triu_indices(len(embedding), 1)]
    stress = float(
        np.linalg.norm(pdist(embedding) - target_distances) / np.linalg.norm(target_distances)
    )
    embedding -= (embedding.min(axis=0) + embedding.max(axis=0)) / 2
    embedding /= np.abs(embedding).max()
    y_true, y_pred = predictions.y_true[selected], predictions.y_pred[selected]
    points = list(map(Point, *embedding.T.tolist(), y_true.tolist(), y_pred.tolist(), strict=False))
    centers = {
        int(y_true[g[0]]): np.median(embedding[g], axis=0).tolist() for g in group_indices(y_true)
    }
    return FeatureMap(points, centers, description, stress)
