"""Embeddings, several inputs and outputs, and sequences, in PyTorch."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

pytest.importorskip("torch")

import torch
from torch import nn
from torch.nn import functional as F

import sklearn_xai
from sklearn_xai import plots
from sklearn_xai.neural import DeepSHAPExplainer, GradCAM, GradientSHAPExplainer, GuidedGradCAM
from tests.support.networks import ResNet, Wrapped, built, noise
from tests.support.pictures import new_axes, row_names

SHAP = pytest.mark.parametrize("kind", [DeepSHAPExplainer, GradientSHAPExplainer])
RNG = np.random.default_rng(0)
IDS = RNG.integers(1, 9, size=(8, 5)) * (np.arange(5) < RNG.integers(2, 6, size=(8, 1)))
IDS[:, 0] = 8  # A class token, in the last row of the embedding.


def text_model(forward, embedding=lambda: nn.Embedding(9, 4)):
    return built(lambda: Wrapped(forward, embedding(), nn.Linear(4, 2)))


def masked_mean(ids, embed, head):
    mask = (ids != 0)[..., None]
    return head((embed(ids).tanh() * mask).sum(1) / mask.sum(1))


def attention(ids, embed, head):
    x = embed(ids) + embed(torch.arange(5))
    return head(F.scaled_dot_product_attention(x, x, x, attn_mask=(ids > 0)[:, None])[:, 0])


@SHAP
@pytest.mark.parametrize(
    "model",
    [
        text_model(lambda ids, embed, head: head(embed(ids).sum(1))),
        text_model(lambda ids, embed, head: head(embed(ids.T.flip(0)).mul_(2).sum(0))),
        text_model(lambda ids, _, head: head(F.one_hot(ids, 9).float().sum(1)[:, :4])),
        text_model(lambda ids, bag, head: head(bag(ids)), lambda: nn.EmbeddingBag(9, 4)),
    ],
    ids=["plain", "time-major", "one-hot", "bag"],
)
def test_an_additive_model_of_tokens_gets_its_exact_shapley_values(kind, model):
    exact = sklearn_xai.SHAPExplainer(model, algorithm="exact").fit_transform(IDS)
    assert_allclose(kind(model).fit_transform(IDS), exact, atol=1e-5)


@pytest.mark.parametrize(
    ("kind", "tolerance"), [(DeepSHAPExplainer, 1e-5), (GradientSHAPExplainer, 0.01)]
)
@pytest.mark.parametrize("forward", [masked_mean, attention])
@pytest.mark.parametrize("background", [IDS, IDS[:1].clip(1)], ids=["padded", "not padded"])
def test_tokens_add_up_where_padding_is_masked(kind, tolerance, forward, background):
    model, weights = text_model(forward), np.arange(1, len(background) + 1)
    explainer = kind(model).fit(torch.tensor(background), sample_weight=weights)
    values = explainer.explain(IDS).values
    with torch.no_grad():
        start = np.average(model(torch.tensor(background)), axis=0, weights=weights)
        assert_allclose(
            values.sum(axis=1), model(torch.tensor(IDS)).numpy() - start, atol=tolerance
        )
    assert not values[:, 0].any()
    again = pickle.loads(pickle.dumps(explainer)).explain(IDS[3:4]).values
    assert_allclose(again, values[3:4], atol=1e-6)


@SHAP
def test_category_codes_stand_beside_numbers(kind):
    def forward(x, embed, head):
        return head(embed(x[:, [2, 0]].long() + torch.tensor([0, 4])).sum(1) + x[:, 1:2])

    model = text_model(forward)
    X = pd.DataFrame({"town": np.arange(12) % 5, "age": noise(12), "job": np.arange(12) % 4})
    exact = sklearn_xai.SHAPExplainer(model, algorithm="exact").fit_transform(X)
    assert_allclose(kind(model).fit_transform(X), exact, atol=1e-5)


@SHAP
def test_codes_with_another_use_and_fractions_are_refused(kind):
    model = text_model(lambda ids, embed, head: head(embed(ids).sum(1) * ids[:, 1:2]))
    with pytest.raises(ValueError, match=r"also uses them in another way.*SHAPExplainer"):
        kind(model).fit(IDS)
    with pytest.raises(ValueError, match="takes integers"):
        kind(text_model(masked_mean)).fit(IDS).transform(IDS / 2)


@SHAP
def test_several_inputs_are_refused_by_name(kind):
    with pytest.raises(TypeError, match=r"several inputs, \['input1', 'input2'\].*lambda x"):
        kind(nn.Bilinear(2, 3, 1)).fit([noise(4, 2), noise(4, 3)])
    with pytest.raises(TypeError, match="several inputs cannot be passed separately"):
        kind(nn.Flatten()).fit({"ids": IDS, "mask": IDS > 0})
    with pytest.raises(ValueError, match="Several inputs cannot be passed separately"):
        kind(nn.Flatten()).fit((noise(4, 2), noise(4, 3)))


@pytest.mark.filterwarnings("ignore:.*maps are all zero")
@pytest.mark.parametrize("kind", [GradCAM, GuidedGradCAM])
def test_a_function_picks_the_output_for_grad_cam(kind):
    model, X = built(ResNet).eval(), noise(2, 3, 16, 16)
    both = Wrapped(lambda x, net: {"input": x, "scores": net(x)}, model)
    found = kind(lambda x: both(x)["scores"]).fit_transform(X)
    assert found.any()
    assert_allclose(found, kind(model).fit_transform(X), atol=1e-6)


def test_a_bar_plot_sums_a_sequence_over_its_steps():
    X, weights = noise(6, 7, 3), torch.tensor([1.0, 0.1, 3.0])
    explanation = DeepSHAPExplainer(lambda x: x.sum(1) @ weights).fit(X).explain(X)
    totals = X.sum(axis=1) * weights.numpy()
    assert_allclose(explanation.to_table().values, totals - totals.mean(axis=0), atol=1e-5)
    assert explanation.to_table(axis=1).values.shape == (6, 7)
    names = row_names(plots.bar(explanation, ax=new_axes()))
    assert names == ["X[:, :, 2]", "X[:, :, 0]", "X[:, :, 1]"]
