"""The explainers that use a network's gradients. Needs the extra `bench-torch`."""

from functools import partial
from importlib.util import find_spec

import numpy as np

from benchmarks.harness import Peer, best_time, close, duration

SHAPES = {"MLP": (30,), "CNN": (3, 32, 32), "ResNet-8": (3, 32, 32), "ResNet-18": (3, 224, 224)}
LAST_LAYERS = {"ResNet-8": "layer3", "ResNet-18": "layer4"}


def run(bench):
    if find_spec("torch") is None:
        bench.row("Skipped: PyTorch is not installed", "", "", "", "")
        return
    deep_shap(bench, "MLP", n_inputs=200)
    deep_shap(bench, "CNN", n_inputs=10)
    deep_shap(bench, "ResNet-8", n_inputs=10)
    deep_shap(bench, "ResNet-8", n_inputs=1)
    deep_shap(bench, "ResNet-8", n_inputs=1, n_outputs=10)
    deep_shap(bench, "ResNet-18", n_inputs=4, n_background=8)

    gradient_shap(bench, "MLP", n_inputs=200)
    gradient_shap(bench, "ResNet-8", n_inputs=10)
    gradient_shap(bench, "ResNet-8", n_inputs=1)
    gradient_shap(bench, "ResNet-8", n_inputs=1, n_outputs=10)
    network_alone(bench, "ResNet-8", 2000, batch_size=200, backward=True)

    for method in (grad_cam, guided_backprop, guided_grad_cam):
        method(bench, "ResNet-8", n_inputs=256)
        method(bench, "ResNet-8", n_inputs=64, n_outputs=10)
        method(bench, "ResNet-18", n_inputs=1)
    grad_cam(bench, "ResNet-18", n_inputs=32)
    network_alone(bench, "ResNet-8", 256, batch_size=256)
    network_alone(bench, "ResNet-8", 256, batch_size=128, backward=True)
    network_alone(bench, "ResNet-18", 1, batch_size=1)
    network_alone(bench, "ResNet-18", 1, batch_size=1, backward=True)
    network_alone(bench, "ResNet-18", 32, batch_size=4)


def setting(name, n_outputs, *counts):
    """A model whose outputs every peer then explains, and no more; and batches of inputs."""
    import torch

    from benchmarks.networks import network

    model = network(name)
    model[-1] = torch.nn.Linear(model[-1].in_features, n_outputs)
    return model, *(torch.randn(count, *SHAPES[name]) for count in counts)


def title(method, name, n_inputs, n_outputs, each=""):
    work = f"{method}, {name}, {n_inputs} input{'s' * (n_inputs > 1)}{each}"
    return work if n_outputs == 1 else f"{work}, {n_outputs} outputs"


def all_outputs(n_outputs):
    return "prediction" if n_outputs == 1 else range(n_outputs)


def by_target(attribute, n_outputs):
    """The peers' results, which come for one output at a time."""
    return np.stack([attribute(target=k).detach() for k in range(n_outputs)], axis=-1)


def in_blocks(attribute, X, n_outputs):
    blocks = X.split(10 if X.ndim == 2 else 1)  # Larger blocks are slower.
    return np.concatenate([by_target(partial(attribute, block), n_outputs) for block in blocks])


def correlated(ours, theirs, least=0.95):
    return np.corrcoef(np.ravel(ours[: len(theirs)]), np.ravel(theirs))[0, 1] > least


def deep_shap(bench, name, n_inputs, n_background=100, n_outputs=1):
    import shap
    import torch
    from captum.attr import DeepLiftShap

    from sklearn_xai.neural import DeepSHAPExplainer

    model, X, background = setting(name, n_outputs, n_inputs, n_background)
    explainer = DeepSHAPExplainer(model, output=all_outputs(n_outputs))
    by_captum = partial(DeepLiftShap(model).attribute, baselines=background)

    def agree(ours, theirs):
        """Through some max pools the peers' values do not add up, and so cannot be ours."""
        with torch.no_grad():
            rise = (model(X) - model(background).mean(0)).numpy()
        ours, theirs = (np.reshape(values, (n_inputs, -1, n_outputs)) for values in (ours, theirs))
        peer_adds_up = close(rise, theirs.sum(axis=1))
        return close(rise, ours.sum(axis=1)) and (close(ours, theirs, 1e-2) or not peer_adds_up)

    bench.race(
        title("Deep SHAP", name, n_inputs, n_outputs, f" × {n_background} background"),
        lambda: explainer.fit(background).transform(X),
        {
            "shap": lambda: shap.DeepExplainer(model, background).shap_values(X),
            "captum": lambda: in_blocks(by_captum, X, n_outputs),
        },
        agree=agree,
    )


def gradient_shap(bench, name, n_inputs, n_outputs=1):
    import shap
    from captum.attr import GradientShap

    from sklearn_xai.neural import GradientSHAPExplainer

    model, X, background = setting(name, n_outputs, n_inputs, 100)
    explainer = GradientSHAPExplainer(model, output=all_outputs(n_outputs))
    by_captum = partial(GradientShap(model).attribute, baselines=background, n_samples=200)
    bench.race(
        title("Gradient SHAP", name, n_inputs, n_outputs, " × 200 samples"),
        lambda: explainer.fit(background).transform(X),
        {
            "shap": Peer(
                lambda n: shap.GradientExplainer(model, background).shap_values(X[:n]), n_inputs
            ),
            "captum": lambda: in_blocks(by_captum, X, n_outputs),
        },
        agree=correlated,
    )


def grad_cam(bench, name, n_inputs, n_outputs=1):
    from captum.attr import LayerAttribution, LayerGradCam
    from pytorch_grad_cam import GradCAM as PeerGradCAM

    from sklearn_xai.neural import GradCAM

    model, X = setting(name, n_outputs, n_inputs)
    layer = model.get_submodule(LAST_LAYERS[name])

    def by_grad_cam():
        with PeerGradCAM(model, [layer]) as peer:
            targets = ([lambda scores, k=k: scores[k]] * n_inputs for k in range(n_outputs))
            return np.stack([peer(X, each) for each in targets], axis=-1)

    def by_captum(target):
        coarse = LayerGradCam(model, layer).attribute(X, target, relu_attributions=True)
        return LayerAttribution.interpolate(coarse.detach(), X.shape[2:], "bilinear")

    def agree(ours, theirs):
        """grad-cam scales each map to the range from 0 to 1."""
        maps = (np.reshape(each, (n_inputs, -1, n_outputs)).mT for each in (ours, theirs))
        pairs = zip(*map(np.concatenate, maps), strict=True)
        is_alike = all(correlated(one, other) for one, other in pairs if one.any())
        return close(ours, theirs) or (is_alike and np.isclose(theirs.max(), 1, atol=0.01))

    peers = {"grad-cam": by_grad_cam, "captum": partial(by_target, by_captum, n_outputs)}
    race_maps(bench, "Grad-CAM", name, GradCAM(model, layer=layer), X, n_outputs, peers, agree)


def guided_backprop(bench, name, n_inputs, n_outputs=1):
    from captum import attr

    from sklearn_xai.neural import GuidedBackprop

    model, X = setting(name, n_outputs, n_inputs)
    by_captum = partial(attr.GuidedBackprop(model).attribute, X)
    peers = {"captum": partial(by_target, by_captum, n_outputs)}
    race_maps(bench, "Guided backpropagation", name, GuidedBackprop(model), X, n_outputs, peers)


def guided_grad_cam(bench, name, n_inputs, n_outputs=1):
    from captum.attr import GuidedGradCam

    from sklearn_xai.neural import GuidedGradCAM

    model, X = setting(name, n_outputs, n_inputs)
    layer = model.get_submodule(LAST_LAYERS[name])
    by_captum = partial(GuidedGradCam(model, layer).attribute, X, interpolate_mode="bilinear")
    peers = {"captum": partial(by_target, by_captum, n_outputs)}
    explainer = GuidedGradCAM(model, layer=layer)
    race_maps(bench, "Guided Grad-CAM", name, explainer, X, n_outputs, peers)


def race_maps(bench, method, name, explainer, X, n_outputs, peers, agree=None):
    """`fit` tries the model on a few images, which outweighs one map. So that gets both rows."""
    explainer.set_params(output=all_outputs(n_outputs))
    # Rounding can tip a ReLU or a max pool the other way, which changes a few pixels.
    agree = agree or partial(close, tolerance=0.05)
    work = title(method, name, len(X), n_outputs)
    bench.race(work, lambda: explainer.fit(X).transform(X), peers, agree=agree)
    if len(X) == 1 and bench.wants(work := f"{work}, after fit"):
        bench.race(work, partial(explainer.fit(X).transform, X), peers, agree=agree)


def network_alone(bench, name, n_inputs, batch_size, backward=False):
    """The least that a method needs: frozen weights, and the faster order in memory."""
    import torch

    passes = "forward and backward" if backward else "forward"
    if not bench.wants(work := title(f"The network alone, {passes}", name, n_inputs, 1)):
        return
    model, X = setting(name, 1, n_inputs)
    model.requires_grad_(False)
    batches = X.contiguous(memory_format=torch.channels_last).split(batch_size)

    def run_through():
        for batch in batches:
            output = model(batch := batch.detach().requires_grad_(backward))
            if backward:
                torch.autograd.grad(output.sum(), batch)

    bench.row(work, duration(best_time(run_through)[0]), "", "", "")
