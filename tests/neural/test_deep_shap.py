"""Deep SHAP adds up, agrees with captum, and does not mind how a model is written."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

pytest.importorskip("torch")

import torch
from torch import nn
from torch.nn import functional as F

import sklearn_xai
from sklearn_xai.neural import DeepSHAPExplainer
from tests.support import networks
from tests.support.networks import Wrapped, built, mlp, noise, outputs, plain_cnn


def values(model, shape, n_background=5, **options):
    explainer = DeepSHAPExplainer(model, **options).fit(noise(n_background, *shape))
    return explainer.explain(noise(3, *shape, seed=1)).values


def assert_adds_up(model, shape, atol=1e-4, **options):
    columns = list(range(outputs(model, noise(2, *shape)).shape[1]))
    total = values(model, shape, output=columns, **options).reshape(3, -1, len(columns)).sum(axis=1)
    rise = outputs(model, noise(3, *shape, seed=1)) - outputs(model, noise(5, *shape)).mean(axis=0)
    assert np.abs(rise).max() > 100 * atol
    assert_allclose(total, rise, atol=atol)


@pytest.mark.filterwarnings("ignore:Setting forward")
@pytest.mark.parametrize(
    ("model", "shape"),
    [
        *((built(mlp, 3, kind), (6,)) for kind in (nn.ReLU, nn.Tanh, nn.Sigmoid, nn.ELU)),
        (built(plain_cnn, pool=nn.AvgPool2d), (3, 12, 12)),
    ],
)
def test_agrees_with_captum(model, shape):
    peer = pytest.importorskip("captum.attr").DeepLiftShap(model.eval())
    rows, background = torch.tensor(noise(3, *shape, seed=1)), torch.tensor(noise(5, *shape))
    expected = peer.attribute(rows.requires_grad_(), background, target=1).detach()
    assert_allclose(values(model, shape, output=1), expected, atol=2e-5)


@pytest.mark.filterwarnings("ignore:unrecognized nn.Module")
@pytest.mark.parametrize("batch_size", ["auto", 5])
def test_agrees_with_shap_through_a_max_pool(batch_size):
    model, rows = built(plain_cnn).eval(), torch.tensor(noise(3, 3, 12, 12, seed=1))
    peer = pytest.importorskip("shap").DeepExplainer(model, torch.tensor(noise(5, 3, 12, 12)))
    actual = values(model, (3, 12, 12), output=range(4), batch_size=batch_size)
    assert_allclose(actual, peer.shap_values(rows), atol=1e-6)


@pytest.mark.parametrize("family", networks.FAMILIES)
def test_adds_up_on_every_family(family):
    assert_adds_up(built(family), (3, 32, 32))


def test_in_place_residual_net_equals_its_out_of_place_twin():
    twins = [values(built(networks.ResNet, in_place), (3, 16, 16)) for in_place in (True, False)]
    assert_allclose(*twins, atol=1e-7)


def test_functions_and_reused_modules_equal_separate_modules():
    model = built(plain_cnn)

    def forward(x, first, second, dense, relu):
        x = F.max_pool2d(relu(first(x)), 2)
        return dense(relu(F.relu(second(x), inplace=True)).view(len(x), -1))

    twin = Wrapped(forward, model[0], model[3], model[6], nn.ReLU())
    assert_allclose(values(twin, (3, 12, 12)), values(model, (3, 12, 12)), atol=1e-6)


def half_in_place(h):
    h[:, :4].relu_()
    h[:, 4:] *= h[:, :4].clone()
    return h


def time_major(h):
    """Folds the batch into an inner axis."""
    return h.reshape(-1, 2, 4).transpose(0, 1).reshape(-1, 4).tanh().reshape(2, -1, 4).sum(0)


OPERATIONS = {
    **{name: getattr(F, name) for name in ("gelu", "silu", "mish", "softplus", "leaky_relu")},
    **{name: getattr(F, name) for name in ("relu6", "hardswish", "selu", "logsigmoid", "glu")},
    "in-place elu": lambda h: F.elu(h, inplace=True),
    "in-place method": lambda h: h.sigmoid_(),
    "in place on a view": half_in_place,
    "clamp": lambda h: h.clamp(min=0.1),
    "powers": lambda h: (h**2 + 1).sqrt() + 2**h,
    "square": lambda h: h * h,
    "gate": lambda h: h * h.mean(1, keepdim=True).sigmoid(),
    "quotient": lambda h: h / (1 + h.abs().sum(1, keepdim=True)) + 1 / (2 + h.tanh()),
    "softmax": lambda h: F.softmax(5 * h, dim=1),
    "log_softmax": lambda h: h.log_softmax(-1),
    "layer norm": lambda h: F.layer_norm(h, (8,), torch.arange(8.0), torch.ones(8)),
    "group norm": lambda h: F.group_norm(h.view(-1, 4, 2), 2, torch.arange(4.0)).flatten(1),
    "instance norm": lambda h: F.instance_norm(h.view(-1, 2, 4), bias=torch.ones(2)).flatten(1),
    "rms norm": lambda h: F.rms_norm(h, (8,), torch.arange(8.0)),
    "response norm": lambda h: F.local_response_norm(h.view(-1, 4, 2), 2, alpha=1).flatten(1),
    "normalize": lambda h: F.normalize(h) + F.normalize(h, p=1),
    "reconstruction error": lambda h: F.mse_loss(h.tanh(), h, reduction="none"),
    "max along an axis": lambda h: h.view(-1, 2, 4).max(dim=1).values,
    "amin": lambda h: h.view(-1, 2, 2, 2).amin((1, -1)),
    "maximum": lambda h: torch.max(h[:, :4], h[:, 4:]) + torch.minimum(torch.ones(1), h[:, :4]),
    "pool": lambda h: F.max_pool1d(h[:, None], 3, 1, padding=1)[:, 0],
    "resize": lambda h: F.interpolate(F.pad(h[:, None], (1, 0)), 4, mode="linear")[:, 0],
    "attention": lambda h: ((t := h.view(-1, 4, 2)) @ t.mT).softmax(-1).bmm(t).flatten(1),
    "time-major": time_major,
    "batch in the middle": lambda h: h.view(-1, 2, 4).transpose(0, 1).relu().sum(0),
}


@pytest.mark.parametrize("name", OPERATIONS)
def test_adds_up_through(name):
    model = built(lambda: nn.Sequential(nn.Linear(6, 8), Wrapped(OPERATIONS[name])))
    assert_adds_up(model, (6,))
    assert_allclose(values(model, (6,), batch_size=2), values(model, (6,)), atol=1e-4)


def test_a_product_gets_its_exact_shapley_values():
    def product(x):
        return x[:, 0] * x[:, 1] + 2 * x[:, 2]

    exact = sklearn_xai.SHAPExplainer(product, algorithm="exact").fit(noise(5, 3))
    assert_allclose(values(product, (3,)), exact.transform(noise(3, 3, seed=1)), atol=1e-6)


def test_softmax_of_two_logits_is_the_sigmoid_of_their_difference():
    model = built(mlp, 2)
    sigmoid = Wrapped(lambda x, net: (net(x) @ torch.tensor([-1.0, 1.0])).sigmoid(), model)
    softmax = nn.Sequential(model, nn.Softmax(1))
    assert_allclose(values(softmax, (6,)), values(sigmoid, (6,)), atol=1e-6)


def test_a_saturated_softmax_adds_up():
    model = Wrapped(lambda x, net: (300 * net(x)).softmax(1), built(mlp))
    assert_adds_up(model, (6,), atol=1e-3)


def test_values_hold_where_an_input_nearly_equals_the_background():
    model, background = built(mlp, 1, nn.Sigmoid), noise(1, 6)
    rows = np.concatenate([background, background + 1e-6 * noise(4, 6)])
    point = torch.tensor(background, requires_grad=True)
    expected = torch.autograd.grad(model(point), point)[0].numpy() * (rows - background)
    assert_allclose(DeepSHAPExplainer(model).fit(background).transform(rows), expected, rtol=1e-3)


class Cube(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x**3

    @staticmethod
    def backward(ctx, gradient):
        return gradient


@pytest.mark.parametrize(
    ("name", "operation"),
    [
        ("sort", lambda h: h.sort(1).values),
        ("cumprod", lambda h: h.cumprod(1)),
        ("std", lambda h: h + 1e-7 * h.std(1, keepdim=True)),
        ("gt", lambda h: h * (h > 0)),
        ("detach", lambda h: h + h.detach()),
        ("Cube", Cube.apply),
    ],
)
def test_an_operation_without_a_rule_is_named(name, operation):
    model = built(lambda: nn.Sequential(nn.Linear(6, 8), Wrapped(operation)))
    with pytest.raises(ValueError, match=rf"no rule .*\b{name}\b.*GradientSHAPExplainer"):
        values(model, (6,))


def test_composite_layers_without_a_rule_are_named():
    recurrent = Wrapped(lambda x, lstm: lstm(x)[0][:, -1], nn.LSTM(6, 2, batch_first=True))
    with pytest.raises(ValueError, match=r"lstm.*GradientSHAPExplainer"):
        DeepSHAPExplainer(recurrent).fit(noise(4, 5, 6))
    with pytest.raises(ValueError, match=r"multi_head_attention.*GradientSHAPExplainer"):
        DeepSHAPExplainer(networks.VisionTransformer()).fit(noise(2, 3, 16, 16))


def test_the_background_goes_forwards_once_for_all_images():
    model, sizes = built(plain_cnn), []
    explainer = DeepSHAPExplainer(model, batch_size=20).fit(noise(20, 3, 12, 12))
    model.register_forward_pre_hook(lambda _, inputs: sizes.append(len(inputs[0])))
    explainer.transform(noise(10, 3, 12, 12))
    assert sum(sizes) == 20 + 2 * 10


def test_a_model_that_squeezes_its_batch_axis_away_adds_up():
    model = Wrapped(lambda x, a, b: b(a(x).squeeze().relu()), nn.Linear(6, 8), nn.Linear(8, 2))
    assert_adds_up(built(lambda: model), (6,), batch_size=5)
