"""Explainers of any model of texts, over words, sentences or the user's own tokens."""

from sklearn_xai._results.texts import TextExplanation
from sklearn_xai.text._lime import TextLIMEExplainer
from sklearn_xai.text._shap import TextSHAPExplainer

__all__ = ["TextExplanation", "TextLIMEExplainer", "TextSHAPExplainer"]
