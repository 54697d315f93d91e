"""Pictures of results. Each function takes `ax`, returns it, and never calls `show`."""

from sklearn_xai.plots._bars import bar
from sklearn_xai.plots._beeswarm import beeswarm
from sklearn_xai.plots._images import image, image_grid
from sklearn_xai.plots._waterfall import waterfall

__all__ = ["bar", "beeswarm", "image", "image_grid", "waterfall"]
