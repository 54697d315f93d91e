"""Keras 3 models give the values of their PyTorch twins."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

pytest.importorskip("torch")
pytest.importorskip("keras")

import keras
from torch import nn

import sklearn_xai
from sklearn_xai import neural
from tests.support.networks import KINDS, SUPERPIXEL_KINDS, built, noise

pytestmark = pytest.mark.filterwarnings("ignore:.*maps are all zero")

X = noise(3, 3, 12, 12)


@pytest.fixture(scope="module")
def twins():
    first = nn.Conv2d(3, 4, 3), nn.ReLU(), nn.MaxPool2d(2), nn.Conv2d(4, 5, 2), nn.ReLU()
    head = nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(5, 3), nn.Softmax(1)
    twin = built(lambda: nn.Sequential(*first, *head))
    layers = keras.layers
    model = keras.Sequential(
        [
            keras.Input((12, 12, 3)),
            layers.Conv2D(4, 3, activation="relu"),
            layers.MaxPooling2D(),
            layers.Dropout(0.5),
            layers.Conv2D(5, 2, activation="relu", name="last"),
            layers.GlobalAveragePooling2D(),
            layers.Dense(3, activation="softmax"),
        ]
    )
    axes = {1: (0,), 2: (1, 0), 4: (2, 3, 1, 0)}
    model.set_weights([w.detach().permute(axes[w.ndim]).numpy() for w in twin.parameters()])
    return model, twin


@pytest.mark.parametrize("method", ["auto", "raw"])
@pytest.mark.parametrize("kind", KINDS)
def test_a_keras_model_equals_its_pytorch_twin(twins, kind, method):
    options = {"n_segments": 4, "segmentation": "grid"} if kind in SUPERPIXEL_KINDS else {}
    results = [
        kind(model, response_method=method, **options).fit(batch).explain(batch)
        for model, batch in zip(twins, [X.transpose(0, 2, 3, 1), X], strict=True)
    ]
    assert results[0].scale == results[1].scale
    assert results[0].layers in (None, ["last"])
    actual, expected = (result.heatmaps() for result in results)
    assert_allclose(actual, expected, atol=1e-3 * np.abs(expected).max())
    assert all(weight.value.requires_grad for weight in twins[0].trainable_weights)


def test_a_keras_model_on_a_table_is_explained_quietly(capsys):
    model, rows = keras.Sequential([keras.Input((4,)), keras.layers.Dense(1)]), noise(20, 4)
    expected = (rows - rows.mean(axis=0)) * model.get_weights()[0][:, 0]
    for kind in (neural.DeepSHAPExplainer, neural.GradientSHAPExplainer, sklearn_xai.SHAPExplainer):
        assert_allclose(kind(model).fit_transform(rows), expected, atol=1e-5)
    assert not capsys.readouterr().out
