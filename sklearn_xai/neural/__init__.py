"""Explainers that look inside a neural network: PyTorch, or Keras on TensorFlow or PyTorch."""

from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from sklearn_xai.neural._deep import DeepSHAPExplainer as DeepSHAPExplainer
    from sklearn_xai.neural._gradcam import GradCAM as GradCAM
    from sklearn_xai.neural._gradient import GradientSHAPExplainer as GradientSHAPExplainer
    from sklearn_xai.neural._guided import GuidedBackprop as GuidedBackprop
    from sklearn_xai.neural._guided import GuidedGradCAM as GuidedGradCAM

_HOMES = {
    "DeepSHAPExplainer": "_deep",
    "GradCAM": "_gradcam",
    "GradientSHAPExplainer": "_gradient",
    "GuidedBackprop": "_guided",
    "GuidedGradCAM": "_guided",
}

__all__ = sorted(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    if not (find_spec("torch") or find_spec("tensorflow")):
        raise ImportError(
            f'{name} needs PyTorch or TensorFlow: pip install "sklearn_xai[torch]" or '
            '"sklearn_xai[tensorflow]"'
        )
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
