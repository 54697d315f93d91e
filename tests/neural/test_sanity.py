"""On a trained network, the methods find the patch that decides the class."""

import copy

import numpy as np
import pytest

pytest.importorskip("torch")

import torch
from torch import nn

from sklearn_xai import neural
from tests.support.networks import KINDS, conv3

pytestmark = pytest.mark.filterwarnings("ignore:.*maps are all zero")


def planted(n_images, seed, n_classes=2):
    """Noise with a patch that is red (class 0), green (1) or absent (2), and a blue decoy."""
    rng = np.random.default_rng(seed)
    X, y = rng.normal(scale=0.3, size=(n_images, 3, 24, 24)), np.arange(n_images) % n_classes
    inside = np.zeros((n_images, 24, 24), dtype=bool)
    for image, label, patch in zip(X, y, inside, strict=True):
        (top, decoy_top), (left, decoy_left) = rng.permutation([2, 16]), rng.integers(19, size=2)
        patch[top : top + 6, left : left + 6] = True
        image[label, patch] += 1.5 * (label < 2)
        image[2, decoy_top : decoy_top + 6, decoy_left : decoy_left + 6] += 1.5
    return X.astype(np.float32), y, inside


@pytest.fixture(scope="module")
def model():
    torch.manual_seed(0)
    features = conv3(3, 8), nn.ReLU(), nn.MaxPool2d(2), conv3(8, 8), nn.ReLU()
    model = nn.Sequential(*features, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(8, 3))
    X, y, _ = map(torch.tensor, planted(60, seed=0, n_classes=3))
    optimiser = torch.optim.Adam(model.parameters(), 0.02, weight_decay=1e-3)
    for _ in range(60):
        optimiser.zero_grad()
        nn.functional.cross_entropy(model(X), y).backward()
        optimiser.step()
    return model


# Guided backpropagation alone hardly depends on the class, so it need not pass.
@pytest.mark.parametrize("kind", [kind for kind in KINDS if kind is not neural.GuidedBackprop])
def test_the_patch_is_found_and_random_weights_lose_it(model, kind):
    X, y, inside = planted(8, seed=1)

    def share_of_hits(network):
        maps = kind(network, output=[0, 1]).fit(X).explain(X).heatmaps()[np.arange(8), ..., y]
        peaks = (maps == maps.max(axis=(1, 2), keepdims=True)) & (maps > 0)
        return (peaks & inside).any(axis=(1, 2)).mean()

    assert share_of_hits(model) == 1
    shares = []
    for seed in range(3):
        torch.manual_seed(seed)
        randomised = copy.deepcopy(model)
        for layer in (0, 3, 7):
            randomised[layer].reset_parameters()
        shares.append(share_of_hits(randomised))
    assert np.mean(shares) < 0.6
