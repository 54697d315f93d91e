"""Explainers of any model on images, over superpixels."""

from sklearn_xai.images._lime import ImageLIMEExplainer

__all__ = ["ImageLIMEExplainer"]
