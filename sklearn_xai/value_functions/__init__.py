"""Other meanings of "absent" for `SHAPExplainer(value_function=...)`, and credit on a graph."""

from sklearn_xai._results.flow import FlowExplanation
from sklearn_xai._utils.storage import exported_by
from sklearn_xai.value_functions._anomalies import MinimumScore, NearestBackground
from sklearn_xai.value_functions._dependent import Causal, Conditional
from sklearn_xai.value_functions._flow import ShapleyFlow

__all__ = [
    "Causal",
    "Conditional",
    "FlowExplanation",
    "MinimumScore",
    "NearestBackground",
    "ShapleyFlow",
]

for _kind in (Causal, Conditional, MinimumScore, NearestBackground):
    exported_by(__name__)(_kind)
