"""Models: recognising them, writing them out as components, and computing with those.

Importing a family's module registers it.
"""

from sklearn_xai._models import linear, mlp, naive_bayes, qda, rbf, steps, sums, wrappers
from sklearn_xai._models.trees import readers

__all__ = ["linear", "mlp", "naive_bayes", "qda", "rbf", "readers", "steps", "sums", "wrappers"]
