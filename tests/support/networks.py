"""Small networks of the well-known families, with their in-place and functional habits."""

from functools import partial

import numpy as np
import pytest

pytest.importorskip("torch")

import torch
from torch import nn
from torch.nn import functional as F

from sklearn_xai import images, neural

SUPERPIXEL_KINDS = [images.ImageLIMEExplainer, images.ImageSHAPExplainer]
KINDS = [*(getattr(neural, name) for name in neural.__all__), *SUPERPIXEL_KINDS]

relu = partial(nn.ReLU, inplace=True)
conv3 = partial(nn.Conv2d, kernel_size=3, padding=1)


def built(make, *args, seed=0, **options):
    """A model with seeded weights and batch statistics, in training mode as after training."""
    torch.manual_seed(seed)
    model = make(*args, **options)
    for layer in model.modules():
        if isinstance(layer, nn.Conv2d | nn.Linear):
            nn.init.kaiming_normal_(layer.weight)
        elif isinstance(layer, nn.BatchNorm1d | nn.BatchNorm2d) and layer.track_running_stats:
            layer.running_mean.normal_(0, 0.2)
            layer.running_var.uniform_(0.5, 2)
    return model


def noise(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape).astype(np.float32)


def outputs(model, X):
    with torch.no_grad():
        return model.eval()(torch.tensor(X, dtype=next(model.parameters()).dtype)).numpy()


def mlp(n_outputs=3, activation=nn.ReLU, n_features=6):
    layers = nn.Linear(n_features, 16), activation(), nn.Linear(16, 8), activation()
    return nn.Sequential(*layers, nn.Linear(8, n_outputs))


def plain_cnn(n_outputs=4, pool=nn.MaxPool2d):
    """For 12 × 12 images, of separate modules that work out of place, as the peers need."""
    first = nn.Conv2d(3, 4, 3), nn.ReLU(), pool(2)
    return nn.Sequential(*first, conv3(4, 6), nn.ReLU(), nn.Flatten(), nn.Linear(150, n_outputs))


class Wrapped(nn.Module):
    """Runs `function(input, *parts)`."""

    def __init__(self, function, *parts):
        super().__init__()
        self.function, self.parts = function, nn.ModuleList(parts)

    def forward(self, x):
        return self.function(x, *self.parts)


class Stack(nn.Module):
    """The AlexNet and VGG kind: features, a pool to a fixed size, and dense layers."""

    def __init__(self, *features):
        super().__init__()
        self.features = nn.Sequential(*features)
        self.avgpool = nn.AdaptiveAvgPool2d(6)
        self.classifier = nn.Sequential(nn.Dropout(), nn.Linear(288, 16), relu(), nn.Linear(16, 5))

    def forward(self, x):
        return self.classifier(torch.flatten(self.avgpool(self.features(x)), 1))


def alexnet():
    first = nn.Conv2d(3, 6, 5, stride=2, padding=2), relu(), nn.MaxPool2d(3, 2)
    return Stack(*first, conv3(6, 8), relu(), nn.MaxPool2d(3, 2))


def vgg():
    first = conv3(3, 4), nn.BatchNorm2d(4), relu(), nn.MaxPool2d(2)
    return Stack(*first, conv3(4, 8), relu(), conv3(8, 8), relu(), nn.MaxPool2d(2))


class Residual(nn.Module):
    def __init__(self, inputs, width, stride, in_place):
        super().__init__()
        self.conv1, self.bn1 = conv3(inputs, width, stride=stride), nn.BatchNorm2d(width)
        self.conv2, self.bn2 = conv3(width, width), nn.BatchNorm2d(width)
        self.downsample = nn.Conv2d(inputs, width, 1, stride) if stride > 1 else nn.Identity()
        self.relu = nn.ReLU(in_place)
        self.last_relu = None if in_place else nn.ReLU()

    def forward(self, x):
        out = self.bn2(self.conv2(self.relu(self.bn1(self.conv1(x)))))
        if self.last_relu:
            return self.last_relu(out + self.downsample(x))
        out += self.downsample(x)
        return self.relu(out)


class ResNet(nn.Module):
    def __init__(self, in_place=True):
        super().__init__()
        stem = conv3(3, 4), nn.BatchNorm2d(4), nn.ReLU(in_place), nn.MaxPool2d(3, 2, 1)
        self.stem = nn.Sequential(*stem)
        self.layer1, self.layer2 = Residual(4, 4, 1, in_place), Residual(4, 8, 2, in_place)
        self.avgpool, self.fc = nn.AdaptiveAvgPool2d(1), nn.Linear(8, 5)

    def forward(self, x):
        return self.fc(torch.flatten(self.avgpool(self.layer2(self.layer1(self.stem(x)))), 1))


def _grow(x, *layers):
    features = [x]
    for layer in layers:
        features.append(layer(torch.cat(features, 1)))
    return torch.cat(features, 1)


class DenseNet(nn.Module):
    def __init__(self):
        super().__init__()
        layers = [nn.Sequential(nn.BatchNorm2d(n), relu(), conv3(n, 2)) for n in (4, 6)]
        block = Wrapped(_grow, *layers)
        self.features = nn.Sequential(conv3(3, 4), block, nn.AvgPool2d(2), nn.BatchNorm2d(8))
        self.classifier = nn.Linear(8, 5)

    def forward(self, x):
        out = F.relu(self.features(x), inplace=True)
        return self.classifier(torch.flatten(F.adaptive_avg_pool2d(out, (1, 1)), 1))


def _fire(x, squeeze, narrow, wide, activation):
    x = activation(squeeze(x))
    return torch.cat([activation(narrow(x)), activation(wide(x))], 1)


class SqueezeNet(nn.Module):
    def __init__(self):
        super().__init__()
        fire = Wrapped(_fire, nn.Conv2d(6, 3, 1), nn.Conv2d(3, 4, 1), conv3(3, 4), relu())
        pool = nn.MaxPool2d(3, 2, ceil_mode=True)
        self.features = nn.Sequential(nn.Conv2d(3, 6, 3, 2), relu(), pool, fire)
        last = nn.Dropout(), nn.Conv2d(8, 5, 1), relu(), nn.AdaptiveAvgPool2d(1)
        self.classifier = nn.Sequential(*last)

    def forward(self, x):
        return torch.flatten(self.classifier(self.features(x)), 1)


class EncoderBlock(nn.Module):
    def __init__(self):
        super().__init__()
        self.ln_1, self.ln_2 = nn.LayerNorm(12), nn.LayerNorm(12)
        self.attention = nn.MultiheadAttention(12, 2, batch_first=True)
        self.mlp = nn.Sequential(nn.Linear(12, 24), nn.GELU(), nn.Linear(24, 12))

    def forward(self, tokens):
        x = self.ln_1(tokens)
        tokens = tokens + self.attention(x, x, x, need_weights=False)[0]
        return tokens + self.mlp(self.ln_2(tokens))


class VisionTransformer(nn.Module):
    """Reads its class from an extra token. Patches are 8 × 8."""

    def __init__(self, depth=2):
        super().__init__()
        self.conv_proj, self.token = nn.Conv2d(3, 12, 8, 8), nn.Parameter(torch.randn(1, 1, 12))
        self.blocks = nn.Sequential(*(EncoderBlock() for _ in range(depth)))
        self.ln, self.head = nn.LayerNorm(12), nn.Linear(12, 5)

    def forward(self, x):
        patches = self.conv_proj(x).flatten(2).permute(0, 2, 1)
        tokens = torch.cat([self.token.expand(len(x), -1, -1), patches], 1)
        return self.head(self.ln(self.blocks(tokens))[:, 0])


FAMILIES = [alexnet, vgg, ResNet, DenseNet, SqueezeNet]
"""They take 3 × 32 × 32 and give five logits."""
