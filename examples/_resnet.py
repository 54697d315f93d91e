"""A residual network whose parameters have the names that torchvision and timm use."""

from torch import nn


class Block(nn.Module):
    def __init__(self, inputs, width, stride):
        super().__init__()
        self.conv1 = nn.Conv2d(inputs, width, 3, stride, 1, bias=False)
        self.conv2 = nn.Conv2d(width, width, 3, 1, 1, bias=False)
        self.bn1, self.bn2 = nn.BatchNorm2d(width), nn.BatchNorm2d(width)
        self.act1, self.act2 = nn.ReLU(), nn.ReLU()
        self.downsample = nn.Sequential()
        if stride > 1:
            self.downsample.append(nn.Conv2d(inputs, width, 1, stride, bias=False))
            self.downsample.append(nn.BatchNorm2d(width))

    def forward(self, x):
        change = self.bn2(self.conv2(self.act1(self.bn1(self.conv1(x)))))
        return self.act2(self.downsample(x) + change)


def resnet(widths, depth, n_classes, stem_size):
    model = nn.Sequential()
    model.conv1 = nn.Conv2d(3, widths[0], stem_size, 2, stem_size // 2, bias=False)
    model.bn1, model.act1 = nn.BatchNorm2d(widths[0]), nn.ReLU()
    if stem_size > 3:
        model.maxpool = nn.MaxPool2d(3, 2, 1)
    for stage, width in enumerate(widths):
        first = Block(widths[stage - 1], width, 2) if stage else Block(width, width, 1)
        others = [Block(width, width, 1) for _ in range(depth - 1)]
        model.add_module(f"layer{stage + 1}", nn.Sequential(first, *others))
    model.pool, model.flatten = nn.AdaptiveAvgPool2d(1), nn.Flatten()
    model.fc = nn.Linear(widths[-1], n_classes)
    return model


def resnet18():
    """For ImageNet's 224 × 224 pixels."""
    return resnet([64, 128, 256, 512], depth=2, n_classes=1000, stem_size=7)


def resnet8():
    """For CIFAR-10's 32 × 32 pixels."""
    return resnet([16, 32, 64], depth=1, n_classes=10, stem_size=3)
