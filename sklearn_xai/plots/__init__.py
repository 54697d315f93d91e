"""Pictures of results. Each function takes `ax`, returns it, and never calls `show`."""

from sklearn_xai.plots._bars import bar
from sklearn_xai.plots._beeswarm import beeswarm
from sklearn_xai.plots._boruta import boruta
from sklearn_xai.plots._comparison import importance_comparison
from sklearn_xai.plots._curves import ale, partial_dependence
from sklearn_xai.plots._decision import decision
from sklearn_xai.plots._elimination import elimination
from sklearn_xai.plots._flow import flow
from sklearn_xai.plots._force import force
from sklearn_xai.plots._highlight import text
from sklearn_xai.plots._images import image, image_grid
from sklearn_xai.plots._importances import importances
from sklearn_xai.plots._interactions import dependence, interaction_matrix
from sklearn_xai.plots._lime import lime, neighborhood
from sklearn_xai.plots._performance import calibration, confusion_matrix, precision_recall, roc
from sklearn_xai.plots._residuals import predicted_vs_actual, residuals
from sklearn_xai.plots._rows import heatmap
from sklearn_xai.plots._waterfall import waterfall

__all__ = [
    "ale",
    "bar",
    "beeswarm",
    "boruta",
    "calibration",
    "confusion_matrix",
    "decision",
    "dependence",
    "elimination",
    "flow",
    "force",
    "heatmap",
    "image",
    "image_grid",
    "importance_comparison",
    "importances",
    "interaction_matrix",
    "lime",
    "neighborhood",
    "partial_dependence",
    "precision_recall",
    "predicted_vs_actual",
    "residuals",
    "roc",
    "text",
    "waterfall",
]
