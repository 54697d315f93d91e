"""Explainers of any model on images, over superpixels."""

from sklearn_xai._results.images import ImageExplanation
from sklearn_xai.images._lime import ImageLIMEExplainer
from sklearn_xai.images._shap import ImageSHAPExplainer

__all__ = ["ImageExplanation", "ImageLIMEExplainer", "ImageSHAPExplainer"]
