"""Other meanings of "absent" for `SHAPExplainer(value_function=...)`, and credit on a graph."""

from sklearn_xai._results.flow import FlowExplanation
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
