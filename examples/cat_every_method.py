"""Explain a pretrained ResNet-18's view of a cat with every method.

Needs sklearn_xai[torch,images], huggingface_hub and safetensors, and downloads 45 MB of weights.
"""

import argparse

import numpy as np
from _resnet import resnet18
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file
from skimage import data, filters, transform

from sklearn_xai import plots
from sklearn_xai.images import ImageLIMEExplainer, ImageSHAPExplainer
from sklearn_xai.neural import (
    DeepSHAPExplainer,
    GradCAM,
    GradientSHAPExplainer,
    GuidedBackprop,
    GuidedGradCAM,
)

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--size", type=int, default=224, help="the image's side in pixels")
parser.add_argument("--samples", type=int, default=1000, help="masked images for LIME and SHAP")
parser.add_argument("--out", default="cat", help="how the pictures' paths begin")
options = parser.parse_args()

model = resnet18()
model.load_state_dict(load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors")))


def as_input(pictures):
    """ImageNet's normalisation, with the colours first."""
    return ((np.array(pictures) - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]).transpose(
        0, 3, 1, 2
    )


cat = transform.resize(data.cat()[:, 75:375], (options.size, options.size))
X = as_input([cat])
# The background says what "absent" looks like. Here it is the cat, blurred beyond recognition.
blurs = [filters.gaussian(cat, options.size / n, channel_axis=-1) for n in (2, 4, 8, 16)]
background = as_input(blurs)

shared = {"class_names": {281: "tabby", 282: "tiger cat", 285: "Egyptian cat"}}
explainers = [
    ImageLIMEExplainer(model, n_samples=options.samples, **shared),
    ImageSHAPExplainer(model, max_evals=options.samples, **shared),
    DeepSHAPExplainer(model, **shared),
    GradientSHAPExplainer(model, n_samples=options.samples // 5, **shared),
    GradCAM(model, **shared),
    GuidedBackprop(model, **shared),
    GuidedGradCAM(model, **shared),
]
explanations = [explainer.fit(background).explain(X) for explainer in explainers]
print(explanations[0])

stages = GradCAM(model, layer=["layer1", "layer2", "layer3", "layer4"], **shared).fit(X).explain(X)
grids = {"shapley": explanations[:4], "gradients": explanations[4:], "layers": stages}
for name, shown in grids.items():
    axes = plots.image_grid(shown, images=[cat])
    axes[0, 0].figure.savefig(f"{options.out}_{name}.png", dpi=120)
