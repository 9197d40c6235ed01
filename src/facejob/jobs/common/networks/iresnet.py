"""InsightFace's iResNet, with its checkpoint's key names, and strict loading of weights."""

import pickle
from collections.abc import Mapping, Sequence
from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor, nn

from facejob.jobs.common.seen import Seen
from facejob.jobs.common.training.checkpoint import load_weights, read_weights
from facejob.jobs.definition import JobError

IRESNET50_DEPTHS = (3, 4, 14, 3)


def _conv(inputs: int, outputs: int, kernel: int, stride: int, folded: bool) -> nn.Conv2d:
    return nn.Conv2d(inputs, outputs, kernel, stride, padding=kernel // 2, bias=folded)


def _norm_after_conv(width: int, folded: bool) -> nn.Module:
    return nn.Identity() if folded else nn.BatchNorm2d(width)


class Block(nn.Module):
    def __init__(self, inputs: int, width: int, stride: int, folded: bool) -> None:
        super().__init__()
        self.bn1 = nn.BatchNorm2d(inputs)
        self.conv1 = _conv(inputs, width, 3, 1, folded)
        self.bn2 = _norm_after_conv(width, folded)
        self.prelu = nn.PReLU(width)
        self.conv2 = _conv(width, width, 3, stride, folded)
        self.bn3 = _norm_after_conv(width, folded)
        self.stride = stride
        self.downsample: nn.Module = nn.Identity()
        if stride != 1:
            self.downsample = nn.Sequential(_conv(inputs, width, 1, 1, folded), _norm_after_conv(width, folded))

    def forward(self, x: Tensor) -> Tensor:
        hidden = self.prelu(self.bn2(self.conv1(self.bn1(x))))
        # The slice is the shortcut's stride: with few channels, a strided 1x1 convolution crashes PyTorch on a CPU.
        shortcut = x if self.stride == 1 else x[:, :, :: self.stride, :: self.stride]
        out: Tensor = self.bn3(self.conv2(hidden)) + self.downsample(shortcut)
        return out


class IResNet(nn.Module):
    """Maps RGB in [-1, 1] to an unnormalised embedding. The defaults give iResNet50.

    `folded` is the shape of an ONNX export, where each BN that follows a conv is merged into it.
    """

    def __init__(
        self,
        depths: Sequence[int] = IRESNET50_DEPTHS,
        width: int = 64,
        embedding_size: int = 512,
        image_size: int = 112,
        folded: bool = False,
    ) -> None:
        super().__init__()
        self.embedding_size = embedding_size
        self.conv1 = _conv(3, width, 3, 1, folded)
        self.bn1 = _norm_after_conv(width, folded)
        self.prelu = nn.PReLU(width)
        self.layer_names = [f"layer{number + 1}" for number in range(len(depths))]
        inputs, side = width, image_size
        for number, (name, depth) in enumerate(zip(self.layer_names, depths, strict=True)):
            outputs = width << number
            rest = (Block(outputs, outputs, 1, folded) for _ in range(depth - 1))
            self.add_module(name, nn.Sequential(Block(inputs, outputs, 2, folded), *rest))
            inputs, side = outputs, (side + 1) // 2
        self.bn2 = nn.BatchNorm2d(inputs)
        self.fc = nn.Linear(inputs * side * side, embedding_size)
        self.features = nn.BatchNorm1d(embedding_size)
        self.features.weight.requires_grad_(False)

    def forward(self, images: Tensor) -> Tensor:
        x = self.prelu(self.bn1(self.conv1(images)))
        for name in self.layer_names:
            x = self.get_submodule(name)(x)
        x = self.bn2(x).flatten(1)
        # A sum of 25,088 terms can overflow half precision.
        with torch.autocast(x.device.type, enabled=False):
            embeddings: Tensor = self.features(self.fc(x.to(self.fc.weight.dtype)))
        return embeddings


def is_safetensors(path: Path) -> bool:
    """By content, since a staged input may have lost its extension: a length, then a JSON header."""
    with path.open("rb") as file:
        return file.read(9)[8:] == b"{"


def recorded_seen(path: Path) -> Seen:
    """What a weights file says that it was trained on."""
    if not is_safetensors(path):
        return Seen()
    return Seen.recorded_in(read_weights(path)[1])


def read_state_dict(path: Path) -> dict[str, Tensor]:
    """Read safetensors, or a PyTorch state dict without running any code in it."""
    state: object
    try:
        state = load_file(path) if is_safetensors(path) else torch.load(path, map_location="cpu", weights_only=True)
    except (SafetensorError, pickle.UnpicklingError, OSError, RuntimeError, EOFError, LookupError) as error:
        raise JobError(
            f"{path.name} can't be read as weights: it is damaged or holds more than tensors. "
            "Give a .safetensors file or one saved with torch.save(model.state_dict(), ...)."
        ) from error
    if isinstance(state, Mapping):
        state = state.get("state_dict", state)
    if not isinstance(state, Mapping) or not all(isinstance(value, Tensor) for value in state.values()):
        raise JobError(f"{path.name} is not a state dict. Save it with torch.save(model.state_dict(), ...).")
    # DataParallel saves every key under "module.".
    return {str(key).removeprefix("module."): value for key, value in state.items()}


def load_strictly(model: nn.Module, state: Mapping[str, Tensor], source: str) -> None:
    """Load every entry, or raise JobError and leave the model as it was."""
    if broken := [key for key, value in state.items() if not value.isfinite().all()]:
        raise JobError(f"{source} holds values that are not finite (first: {broken[0]}). Give other weights.")
    load_weights(model, state, source)
