"""Untrained networks, of separate modules that work out of place, as the peers require."""

import torch
from torch import nn

from examples._resnet import resnet8, resnet18


def mlp():
    hidden = nn.Linear(30, 128), nn.ReLU(), nn.Linear(128, 128), nn.ReLU()
    return nn.Sequential(*hidden, nn.Linear(128, 1))


def cnn():
    first = nn.Conv2d(3, 16, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2)
    second = nn.Conv2d(16, 32, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2)
    return nn.Sequential(*first, *second, nn.Flatten(), nn.Linear(2048, 10))


def network(name):
    torch.manual_seed(0)
    return {"MLP": mlp, "CNN": cnn, "ResNet-8": resnet8, "ResNet-18": resnet18}[name]().eval()
