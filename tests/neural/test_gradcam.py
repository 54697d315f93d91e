"""Grad-CAM and the guided methods, against captum and closed forms."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

pytest.importorskip("torch")

import torch
from sklearn.base import clone
from torch import nn
from torch.nn import functional as F

from sklearn_xai.neural import GradCAM, GuidedBackprop, GuidedGradCAM
from tests.support import networks
from tests.support.networks import ResNet, Wrapped, built, noise, outputs, plain_cnn

pytestmark = pytest.mark.filterwarnings("ignore:.*maps are all zero", "ignore:Setting backward")

IMAGES = noise(3, 3, 32, 32)


def explain(kind, model, images=IMAGES, **options):
    return kind(model, **options).fit(images).explain(images)


def resized(maps, size=32):
    return F.interpolate(maps.detach(), size, mode="bilinear")[:, 0].numpy()


@pytest.mark.parametrize(
    ("family", "name"),
    [
        (networks.alexnet, "features"),
        (networks.vgg, "features"),
        (ResNet, "layer2"),
        (networks.DenseNet, "features"),
        (networks.SqueezeNet, "classifier.2"),
    ],
)
def test_finds_the_last_layer_and_agrees_with_captum(family, name):
    model = built(family)
    explanation = explain(GradCAM, model, positive_only=False)
    assert explanation.layers == [name]
    assert_array_equal(explanation.outputs, outputs(model, IMAGES).argmax(axis=1))
    peer = pytest.importorskip("captum.attr").LayerGradCam(model, model.get_submodule(name))
    coarse = peer.attribute(torch.tensor(IMAGES), target=explanation.outputs.tolist())
    assert coarse.abs().max() > 1e-3
    assert_allclose(explanation.values, resized(coarse), atol=1e-5)
    assert_allclose(explain(GradCAM, model).values, resized(coarse.relu()), atol=1e-5)


def test_equals_the_class_activation_map_before_a_global_pool():
    model = built(ResNet).eval()
    features = model.layer2(model.layer1(model.stem(torch.tensor(IMAGES))))
    expected = (features * model.fc.weight[3, :, None, None]).sum(1, keepdim=True) / 64
    values = explain(GradCAM, model, output=3, positive_only=False).values
    assert_allclose(values, resized(expected), atol=1e-6)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_maps_are_resized_bilinearly_to_any_shape(dtype):
    model, images = built(ResNet).eval(), noise(2, 3, 21, 46)
    features = model.layer2(model.layer1(model.stem(torch.tensor(images))))
    coarse = (features * model.fc.weight[3, :, None, None]).mean(1, keepdim=True)
    expected = resized(coarse, (21, 46))
    expected /= np.abs(expected).max(axis=(1, 2), keepdims=True)
    options = {"output": 3, "positive_only": False, "normalize": True}
    values = explain(GradCAM, model.to(dtype), images, **options).values
    assert_allclose(values, expected, atol=16 * torch.finfo(dtype).eps)


def test_guided_grad_cam_takes_one_forward_pass():
    model, sizes = built(ResNet), []
    explainer = GuidedGradCAM(model, top_k=2).fit(IMAGES)
    model.register_forward_pre_hook(lambda _, inputs: sizes.append(len(inputs[0])))
    explainer.transform(IMAGES)
    assert sizes == [len(IMAGES)]


def test_several_layers_and_classes_equal_one_at_a_time():
    model = built(ResNet)
    for kind in (GradCAM, GuidedGradCAM):
        both = explain(kind, model, layer="stages", output=[4, 1])
        assert both.layers == ["stem.2", "layer1", "layer2"]
        for name in both.layers:
            single = explain(kind, model, layer=model.get_submodule(name), output=1)
            assert_allclose(both.for_layer(name).for_output(1).values, single.values, atol=1e-7)


def test_normalised_maps_peak_at_one():
    values = explain(GradCAM, built(ResNet), normalize=True, positive_only=False).values
    assert_allclose(np.abs(values).max(axis=(1, 2)), 1)


def test_a_reused_module_is_read_at_its_last_feature_map():
    model = built(plain_cnn)

    def forward(x, first, second, dense, relu):
        return dense(relu(relu(second(F.max_pool2d(relu(first(x)), 2))).flatten(1)))

    twin, images = (
        Wrapped(forward, model[0], model[3], model[6], nn.ReLU(True)),
        noise(2, 3, 12, 12),
    )
    masked = Wrapped(lambda x, net: net[6](net[:6](x).relu()), model)
    assert_allclose(explain(GradCAM, twin, images).values, explain(GradCAM, masked, images).values)


def test_a_backbone_under_no_grad_gives_the_same_map():
    def forward(x, net):
        with torch.no_grad():
            features = net.avgpool(net.layer2(net.layer1(net.stem(x)))).flatten(1)
        return net.fc(features)

    model = built(ResNet)
    assert_allclose(
        explain(GradCAM, Wrapped(forward, model)).values, explain(GradCAM, model).values
    )


@pytest.mark.parametrize(("height", "width"), [(32, 32), (16, 40)])
def test_a_vision_transformer_is_read_before_its_last_attention(height, width):
    model, images = built(networks.VisionTransformer).eval(), noise(3, 3, height, width)
    explanation = explain(GradCAM, model, images, output=0, positive_only=False)
    assert explanation.layers == ["blocks.1.ln_1"]

    seen = []
    model.blocks[1].ln_1.register_forward_hook(lambda *call: seen.append(call[2]))
    (gradient,) = torch.autograd.grad(model(torch.tensor(images))[:, 0].sum(), seen)
    expected = (seen[0][:, 1:] * gradient[:, 1:].mean(1, keepdim=True)).sum(2)
    expected = resized(expected.reshape(3, 1, height // 8, width // 8), (height, width))
    assert np.abs(expected).max() > 1e-3
    assert_allclose(explanation.values, expected, atol=1e-6)


def test_an_all_zero_map_is_reported():
    with pytest.warns(UserWarning, match="3 of 3 Grad-CAM maps are all zero.*'blocks.1'"):
        explain(GradCAM, built(networks.VisionTransformer), layer="blocks.1")


def test_a_layer_with_its_channels_last_is_recognised_or_reshaped():
    model = built(ResNet)
    last = Wrapped(lambda x: x.permute(0, 2, 3, 1))
    twin = nn.Sequential(model.stem, last, Wrapped(lambda x: x.mean((1, 2))))
    usual = nn.Sequential(model.stem, Wrapped(lambda x: x.mean((2, 3))))
    expected = explain(GradCAM, usual).values
    assert_allclose(explain(GradCAM, twin, layer="1").values, expected, atol=1e-7)
    turned = explain(GradCAM, twin, layer="1", reshape=lambda x: x.permute(0, 3, 2, 1))
    assert_allclose(turned.values, expected.transpose(0, 2, 1), atol=1e-7)


def test_a_clone_keeps_a_layer_given_as_a_module():
    model = built(ResNet)
    assert clone(GradCAM(model, layer=[model.layer1])).fit(IMAGES).layers_ == ["layer1"]


@pytest.mark.parametrize(
    ("layer", "message"),
    [
        ("layer_2", "no layer 'layer_2'.*layer2"),
        ("fc", r"'fc' gives shape \(2, 5\)"),
        (nn.ReLU(), "not part of the model"),
        ([], "layer is empty"),
    ],
)
def test_a_bad_layer_is_refused_with_its_cause(layer, message):
    with pytest.raises(ValueError, match=message):
        GradCAM(ResNet(), layer=layer).fit(IMAGES)


def test_a_model_without_feature_maps_is_refused():
    with pytest.raises(ValueError, match=r"No layer.*GradientSHAPExplainer"):
        GradCAM(nn.Sequential(nn.Flatten(), nn.Linear(3072, 2))).fit(IMAGES)
    with pytest.raises(ValueError, match="for 2-D images"):
        GradCAM(nn.Sequential(nn.Conv1d(8, 4, 3), nn.Flatten())).fit(noise(2, 8, 8))


def test_guided_methods_on_an_in_place_net_agree_with_captum_on_its_twin():
    peers = pytest.importorskip("captum.attr")
    model, twin = built(ResNet), built(ResNet, in_place=False).eval()
    inputs = torch.tensor(IMAGES, requires_grad=True)
    expected = peers.GuidedBackprop(twin).attribute(inputs, target=2)
    assert_allclose(explain(GuidedBackprop, model, output=2).values, expected, atol=1e-6)
    peer = peers.GuidedGradCam(twin, twin.layer2)
    expected = peer.attribute(inputs, target=2, interpolate_mode="bilinear").detach()
    assert expected.abs().max() > 1e-5
    assert_allclose(explain(GuidedGradCAM, model, output=2).values, expected, atol=1e-8)


def test_guidance_reaches_a_relu_that_overwrites_a_view():
    def forward(x, net):
        hidden = net[0](x)
        hidden.flatten(2).relu_()
        return net[5:](F.relu(net[2:4](hidden)))

    model, images = built(plain_cnn), noise(2, 3, 12, 12)
    twins = [
        explain(GuidedBackprop, net, images).values for net in (model, Wrapped(forward, model))
    ]
    assert_allclose(*twins, atol=1e-6)


@pytest.mark.parametrize("family", networks.FAMILIES)
def test_guided_grad_cam_is_the_product_on_every_family(family):
    model = built(family)
    product = explain(GuidedBackprop, model).values * explain(GradCAM, model).values[:, None]
    assert product.any()
    assert_allclose(explain(GuidedGradCAM, model).values, product)


def test_guidance_without_a_relu_is_reported():
    with pytest.warns(UserWarning, match="No ReLU"):
        GuidedBackprop(networks.VisionTransformer()).fit(IMAGES)
