"""Models: recognising them, writing them out as components, and computing with those.

Importing a family's module registers it.
"""

from sklearn_xai._models import (
    calibration,
    ebm,
    linear,
    mlp,
    naive_bayes,
    one_vs_rest,
    qda,
    rbf,
    stacking,
    statsmodels,
    steps,
    sums,
    targets,
    thresholds,
    wrappers,
)
from sklearn_xai._models.spark import pipeline
from sklearn_xai._models.trees import readers

__all__ = [
    "calibration",
    "ebm",
    "linear",
    "mlp",
    "naive_bayes",
    "one_vs_rest",
    "pipeline",
    "qda",
    "rbf",
    "readers",
    "stacking",
    "statsmodels",
    "steps",
    "sums",
    "targets",
    "thresholds",
    "wrappers",
]
