"""Explain models the scikit-learn way.

Each explainer is a transformer: `fit` takes the background, and `transform` turns rows into
attributions. Names are imported on first use, so importing the package costs next to nothing.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from sklearn_xai._explainers.dependence.accumulated import (
        AccumulatedLocalEffects as AccumulatedLocalEffects,
    )
    from sklearn_xai._explainers.dependence.partial import PartialDependence as PartialDependence
    from sklearn_xai._explainers.gini import GiniImportance as GiniImportance
    from sklearn_xai._explainers.lime.explainer import LIMEExplainer as LIMEExplainer
    from sklearn_xai._explainers.permutation.explainer import (
        PermutationImportance as PermutationImportance,
    )
    from sklearn_xai._explainers.sage.explainer import SAGEImportance as SAGEImportance
    from sklearn_xai._explainers.shap.explainer import SHAPExplainer as SHAPExplainer
    from sklearn_xai._reports.comparison import ModelComparison as ModelComparison
    from sklearn_xai._reports.importances import ImportanceTable as ImportanceTable
    from sklearn_xai._reports.importances import compare_importances as compare_importances
    from sklearn_xai._results.curves import Curves as Curves
    from sklearn_xai._results.differences import compare_explanations as compare_explanations
    from sklearn_xai._results.explanation import Explanation as Explanation
    from sklearn_xai._results.lime import LIMEExplanation as LIMEExplanation
    from sklearn_xai._results.lime import Neighborhood as Neighborhood
    from sklearn_xai._results.predictions import HeldOutPredictions as HeldOutPredictions
    from sklearn_xai._results.texts import TextExplanation as TextExplanation
    from sklearn_xai._selection.boruta import BorutaSelector as BorutaSelector
    from sklearn_xai._selection.rfecv import SHAPRFECV as SHAPRFECV
    from sklearn_xai._selection.shap import SHAPSelector as SHAPSelector
    from sklearn_xai._storage.loading import load as load
    from sklearn_xai.value_functions._flow import ShapleyFlow as ShapleyFlow

__version__ = "0.2.0"

_HOMES = {
    "AccumulatedLocalEffects": "_explainers.dependence.accumulated",
    "BorutaSelector": "_selection.boruta",
    "Curves": "_results.curves",
    "Explanation": "_results.explanation",
    "GiniImportance": "_explainers.gini",
    "HeldOutPredictions": "_results.predictions",
    "ImportanceTable": "_reports.importances",
    "LIMEExplainer": "_explainers.lime.explainer",
    "LIMEExplanation": "_results.lime",
    "ModelComparison": "_reports.comparison",
    "Neighborhood": "_results.lime",
    "PartialDependence": "_explainers.dependence.partial",
    "PermutationImportance": "_explainers.permutation.explainer",
    "SAGEImportance": "_explainers.sage.explainer",
    "SHAPExplainer": "_explainers.shap.explainer",
    "SHAPRFECV": "_selection.rfecv",
    "SHAPSelector": "_selection.shap",
    "ShapleyFlow": "value_functions._flow",
    "TextExplanation": "_results.texts",
    "compare_explanations": "_results.differences",
    "compare_importances": "_reports.importances",
    "load": "_storage.loading",
}
_MODULES = (
    "exceptions",
    "extend",
    "images",
    "metrics",
    "neural",
    "plots",
    "spark",
    "text",
    "value_functions",
)

__all__ = sorted(_HOMES)


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return import_module(f"{__name__}.{name}")
    if name in _HOMES:
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, *_MODULES]
