"""Deep SHAP, Gradient SHAP and Grad-CAM. Needs the extra `bench-torch`."""

from importlib.util import find_spec

import numpy as np

from benchmarks.harness import Peer, close


def run(bench):
    if find_spec("torch") is None:
        return bench.row("Skipped: PyTorch is not installed", "", "", "", "")
    deep_shap(bench, "MLP", (30,), n_rows=200, n_background=100)
    deep_shap(bench, "CNN", (3, 32, 32), n_rows=10, n_background=100)
    deep_shap(bench, "ResNet-8", (3, 32, 32), n_rows=10, n_background=100)
    deep_shap(bench, "ResNet-18", (3, 224, 224), n_rows=4, n_background=8)
    gradient_shap(bench, "MLP", (30,), n_rows=200)
    gradient_shap(bench, "ResNet-8", (3, 32, 32), n_rows=10)
    grad_cam(bench, "ResNet-8", (3, 32, 32), 256, "layer3")
    return grad_cam(bench, "ResNet-18", (3, 224, 224), 32, "layer4")


def setting(name, shape, *counts):
    import torch

    from benchmarks.networks import network

    return network(name), *(torch.randn(count, *shape) for count in counts)


def last_output(model):
    """The model with one output, which every peer then explains, and no more."""
    from torch import nn

    model[-1] = nn.Linear(model[-1].in_features, 1)
    return model


def deep_shap(bench, name, shape, n_rows, n_background):
    import shap
    import torch
    from captum.attr import DeepLiftShap

    from sklearn_xai.neural import DeepSHAPExplainer

    model, X, background = setting(name, shape, n_rows, n_background)
    model = last_output(model)

    def by_captum():
        blocks = X.split(10 if name == "MLP" else 1)  # Larger blocks are slower.
        return torch.cat([DeepLiftShap(model).attribute(b, background).detach() for b in blocks])

    def agree(ours, theirs):
        """Through some max pools the peers' values do not add up, and so cannot be ours."""
        with torch.no_grad():
            rise = (model(X) - model(background).mean()).numpy()
        theirs = np.asarray(theirs).reshape(ours.shape)
        peer_adds_up = close(rise, theirs.sum(axis=1))
        return close(rise, ours.sum(axis=1)) and (close(ours, theirs, 1e-2) or not peer_adds_up)

    bench.race(
        f"Deep SHAP, {name}, {n_rows} inputs × {n_background} background",
        lambda: DeepSHAPExplainer(model, output="prediction").fit(background).transform(X),
        {
            "shap": lambda: shap.DeepExplainer(model, background).shap_values(X),
            "captum": by_captum,
        },
        agree=agree,
    )


def gradient_shap(bench, name, shape, n_rows):
    import shap
    import torch
    from captum.attr import GradientShap

    from sklearn_xai.neural import GradientSHAPExplainer

    model, X, background = setting(name, shape, n_rows, 100)
    model, few = last_output(model), X[: n_rows // 5]

    def by_captum():
        blocks = X.split(10 if name == "MLP" else 1)
        return torch.cat([GradientShap(model).attribute(b, background, 200) for b in blocks])

    bench.race(
        f"Gradient SHAP, {name}, {n_rows} inputs × 200 samples",
        lambda: GradientSHAPExplainer(model, output="prediction").fit(background).transform(X),
        {
            "shap": Peer(lambda: shap.GradientExplainer(model, background).shap_values(few), 0.2),
            "captum": by_captum,
        },
        target=1,
        agree=lambda ours, theirs: correlated(ours[: len(theirs)], np.asarray(theirs)),
    )


def correlated(ours, theirs):
    return np.corrcoef(ours.ravel(), theirs.ravel())[0, 1] > 0.95


def grad_cam(bench, name, shape, n_images, layer):
    from captum.attr import LayerAttribution, LayerGradCam

    from sklearn_xai.neural import GradCAM

    model, X = setting(name, shape, n_images)
    module, work = model.get_submodule(layer), f"Grad-CAM, {name}, {n_images} images"

    def ours():
        return GradCAM(model, layer=layer, output=3).fit(X).explain(X).values

    def by_grad_cam():
        with pytorch_grad_cam.GradCAM(model, [module]) as peer:
            return peer(X, [lambda scores: scores[3]] * len(X))

    def by_captum():
        coarse = LayerGradCam(model, module).attribute(X, 3, relu_attributions=True).detach()
        return LayerAttribution.interpolate(coarse, shape[1:], "bilinear").numpy()

    def agree_when_scaled(maps, theirs):
        """grad-cam scales each map to the range from 0 to 1."""
        pairs = zip(maps, theirs, strict=True)
        return all(correlated(one, other) for one, other in pairs if one.any())

    if find_spec("pytorch_grad_cam"):
        import pytorch_grad_cam

        bench.race(work, ours, {"grad-cam": by_grad_cam}, agree=agree_when_scaled)
    bench.race(work, ours, {"captum": by_captum}, target=1)
