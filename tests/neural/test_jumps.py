"""Inputs through which no gradient flows, and inputs that are no arrays."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

pytest.importorskip("torch")

import torch

from sklearn_xai import images, neural

RNG = np.random.default_rng(0)
X = pd.DataFrame({"code": RNG.integers(5, size=40), "a": RNG.normal(size=40)})
IMAGES = RNG.random((4, 2, 6, 6)).astype(np.float32)
TABLE = torch.tensor([0.0, 3.0, -2.0, 1.0, 0.0])
SHAP = pytest.mark.parametrize("kind", [neural.GradientSHAPExplainer, neural.DeepSHAPExplainer])


def on_images(first):
    return lambda x: first(x).relu().flatten(2).sum(2)


@pytest.mark.parametrize(
    "term",
    [
        lambda code: TABLE[code.long()],
        lambda code: code.round(),
        lambda code: code.detach(),
        lambda code: code + (code > 2),
        lambda code: (code == 3).float(),
        lambda code: torch.from_numpy(code.detach().numpy() ** 2),
        torch.no_grad()(lambda code: 2 * code),
    ],
)
def test_a_column_without_a_gradient_is_refused_by_name(term):
    def model(x):
        return term(x[:, 0]) + 10 * x[:, 1].tanh()

    with pytest.raises(ValueError, match=r"with the column 'code' in a way.*Use SHAPExplainer"):
        neural.GradientSHAPExplainer(model).fit(X)
    with pytest.raises(ValueError, match="SHAPExplainer"):
        neural.DeepSHAPExplainer(model).fit(X).explain(X)


@SHAP
def test_a_flag_that_the_background_lacks_is_not_given_zero(kind):
    explainer = kind(lambda x: TABLE[x[:, 0].long()] + x[:, 1]).fit(X.assign(code=0))
    with pytest.raises(ValueError, match="long"):
        explainer.transform(X.assign(code=1)[:1])


@pytest.mark.parametrize(
    ("written", "plain"),
    [
        (lambda x: torch.where(x > 0.5, x, 0.5), lambda x: x.clamp(min=0.5)),
        (lambda x: (300 * x * (x > 0)).tanh(), lambda x: (300 * x.relu()).tanh()),
        (lambda x: (x - x.max(1, True).values.detach()).softmax(1), lambda x: x.softmax(1)),
    ],
)
def test_comparisons_that_make_no_jump_are_explained(written, plain):
    found, expected = (neural.GradientSHAPExplainer(f).fit_transform(X) for f in (written, plain))
    assert_allclose(found, expected, atol=1e-4)


def test_a_steep_but_smooth_model_is_not_taken_for_a_jump():
    neural.GradientSHAPExplainer(lambda x: (1e5 * torch.where(x > -9, x, -9)).tanh()).fit(X)


def test_an_output_that_is_not_explained_may_jump():
    def model(x):
        return torch.stack([x[:, 0].round(), x[:, 1]], dim=1)

    values = neural.GradientSHAPExplainer(model, output=1).fit_transform(X)
    assert_allclose(values, (X - X.mean()) * [0, 1], atol=1e-5)


@pytest.mark.parametrize("kind", [neural.GradientSHAPExplainer, neural.GuidedBackprop])
@pytest.mark.parametrize("n_fitted", [1, 4])
@pytest.mark.parametrize(
    "first", [lambda x: (9 * x).round(), lambda x: torch.cat([x[:, :1].detach(), x[:, 1:]], 1)]
)
def test_pixels_without_a_gradient_are_refused(kind, first, n_fitted):
    with pytest.raises(ValueError, match="its gradient does not show"):
        kind(on_images(first)).fit(IMAGES[:n_fitted]).explain(IMAGES)


@pytest.mark.parametrize(
    "kind", [neural.GradientSHAPExplainer, neural.GradCAM, images.ImageSHAPExplainer]
)
def test_a_data_set_is_refused_with_the_remedy(kind):
    dataset = torch.utils.data.TensorDataset(torch.tensor(IMAGES), torch.arange(4))
    for given in (dataset, torch.utils.data.DataLoader(dataset)):
        with pytest.raises(TypeError, match=r"torch\.cat"):
            kind(torch.nn.Flatten()).fit(given)
    with pytest.raises(ValueError, match="pass the images only"):
        kind(torch.nn.Flatten()).fit(list(dataset))


@SHAP
@pytest.mark.parametrize("size", [1e-320, 1e307])
@pytest.mark.parametrize("rows", [X.to_numpy(), IMAGES], ids=["table", "images"])
def test_weights_of_any_size_give_the_weighted_mean(kind, rows, size):
    weights = 8.0 * (1 + np.arange(len(rows)) % 2)
    explainer = kind(lambda x: x.flatten(1).sum(1)).fit(rows, sample_weight=size * weights)
    expected = rows - np.average(rows, axis=0, weights=weights)
    assert_allclose(explainer.explain(rows).values, expected, atol=1e-5)
