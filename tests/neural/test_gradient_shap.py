"""Gradient SHAP is the mean of integrated gradients over the background."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

pytest.importorskip("torch")

import torch
from torch import nn

from sklearn_xai.neural import GradientSHAPExplainer
from tests.support import networks
from tests.support.networks import Wrapped, built, mlp, noise, plain_cnn


@pytest.mark.parametrize(
    ("model", "shape"), [(built(mlp, 3, nn.Tanh), (6,)), (built(plain_cnn), (3, 12, 12))]
)
def test_agrees_with_captums_integrated_gradients(model, shape):
    peer = pytest.importorskip("captum.attr").IntegratedGradients(model.eval())
    rows, background = torch.tensor(noise(2, *shape, seed=1)), torch.tensor(noise(3, *shape))
    each = [peer.attribute(rows, start[None], target=2, n_steps=400) for start in background]
    expected = torch.stack(each).mean(0).numpy()
    values = GradientSHAPExplainer(model, n_samples=1500, output=2).fit(background).explain(rows)
    assert_allclose(values.values, expected, atol=0.01 * np.abs(expected).max())


@pytest.mark.parametrize("n_background", [1, 7])
def test_standard_errors_match_the_spread_over_seeds(n_background):
    model, rows = built(mlp, 1), noise(20, 6, seed=1)
    explainers = (GradientSHAPExplainer(model, n_samples=28, random_state=s) for s in range(40))
    runs = [explainer.fit(noise(n_background, 6)).explain(rows) for explainer in explainers]
    actual = np.var([run.values for run in runs], axis=0, ddof=1).mean()
    stated = np.mean([run.standard_errors**2 for run in runs])
    assert 0.9 < np.sqrt(stated / actual) < 1.6


def test_every_background_row_gets_an_equal_share_of_samples():
    assert GradientSHAPExplainer(mlp(), n_samples=50).fit(noise(7, 6)).n_samples_ == 56


@pytest.mark.parametrize(
    ("model", "shape"),
    [
        (built(networks.VisionTransformer), (3, 16, 16)),
        (built(lambda: Wrapped(lambda x, gru: gru(x.transpose(0, 1))[1][0], nn.GRU(4, 3))), (5, 4)),
    ],
)
def test_adds_up_on_models_that_deep_shap_refuses(model, shape):
    explainer = GradientSHAPExplainer(model, n_samples=600).fit(noise(2, *shape))
    explanation = explainer.explain(noise(2, *shape, seed=1))
    total = explanation.base_values + explanation.values.reshape(2, -1).sum(axis=1)
    assert_allclose(total, explanation.predictions, atol=0.01)
