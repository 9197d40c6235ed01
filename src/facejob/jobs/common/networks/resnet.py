"""ResNet18 with torchvision's names. Importing torchvision takes longer than a GPU takes to tune it."""

from collections import OrderedDict

from torch import Tensor, nn


class Block(nn.Module):
    def __init__(self, inputs: int, width: int) -> None:
        super().__init__()
        stride = width // inputs
        self.conv1: nn.Module = nn.Conv2d(inputs, width, 3, stride, 1, bias=False)
        self.bn1 = nn.BatchNorm2d(width)
        self.conv2: nn.Module = nn.Conv2d(width, width, 3, 1, 1, bias=False)
        self.bn2 = nn.BatchNorm2d(width)
        shortcut = [nn.Conv2d(inputs, width, 1, stride, bias=False), nn.BatchNorm2d(width)] if stride > 1 else []
        self.downsample = nn.Sequential(*shortcut)

    def forward(self, maps: Tensor) -> Tensor:
        out: Tensor = self.bn2(self.conv2(self.bn1(self.conv1(maps)).relu_()))
        return out.add_(self.downsample(maps)).relu_()


class ResNet18(nn.Sequential):
    """Without classes, it gives its 512 pooled features."""

    def __init__(self, classes: int = 0) -> None:
        widths = enumerate([(64, 64), (64, 128), (128, 256), (256, 512)], 1)
        super().__init__(
            OrderedDict(
                conv1=nn.Conv2d(3, 64, 7, 2, 3, bias=False),
                bn1=nn.BatchNorm2d(64),
                relu=nn.ReLU(inplace=True),
                maxpool=nn.MaxPool2d(3, 2, 1),
                **{
                    f"layer{n}": nn.Sequential(Block(inputs, width), Block(width, width))
                    for n, (inputs, width) in widths
                },
                avgpool=nn.AdaptiveAvgPool2d(1),
                flatten=nn.Flatten(),
                fc=nn.Linear(512, classes) if classes else nn.Identity(),
            )
        )
