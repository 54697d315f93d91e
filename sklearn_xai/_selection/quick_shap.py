"""The cheap SHAP values of the selectors that fit and explain a model many times."""

from typing import Any

from sklearn_xai._data.groups import FeatureGroups
from sklearn_xai._explainers.folds import TrainingSet
from sklearn_xai._explainers.interface import fit_on
from sklearn_xai._explainers.shap.explainer import SHAPExplainer
from sklearn_xai._models.members import readers_of
from sklearn_xai._models.wrappers import as_model
from sklearn_xai.exceptions import UnsupportedModelError

_EVALS_PER_GROUP = 20
"""Where SHAP must sample. Only means over many rows are compared, so each row may be noisy."""


def quick_shap(model: Any, data: TrainingSet, groups: FeatureGroups, seed: int) -> SHAPExplainer:
    """An explainer of a fitted model: path-dependent for trees, and otherwise marginal."""
    (reader,) = readers_of([as_model(model)])
    scale = "raw" if reader and reader.scale else "auto"  # A log target is exact only on "raw".
    explainer = SHAPExplainer(
        model, value_function="tree_path", response_method=scale, random_state=seed, progress=False
    )
    try:
        return fit_on(explainer, data, groups)
    except UnsupportedModelError:
        # For sparse rows, the default counts only stored entries.
        max_evals = "auto" if data.table.is_sparse else _EVALS_PER_GROUP * len(groups)
        explainer.set_params(value_function="marginal", max_evals=max_evals)
        return fit_on(explainer, data, groups)
