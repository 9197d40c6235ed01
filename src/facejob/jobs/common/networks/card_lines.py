"""Python for model cards, which needs no facejob."""

from facejob.jobs.common.vision.preparation import Preparation

READ_PHOTO = """
def read_photo(path):
    image = ImageOps.exif_transpose(Image.open(path)).convert("RGBA")
    return Image.alpha_composite(Image.new("RGBA", image.size, "white"), image).convert("RGB")
"""

IRESNET = """
def model(x):  # iResNet, from the tensors in `weights`
    def conv(x, name, stride=1):
        kernel = weights[f"{name}.weight"]
        return F.conv2d(x, kernel, weights.get(f"{name}.bias"), stride, kernel.shape[-1] // 2)

    def norm(x, name):
        terms = [weights.get(f"{name}.{key}") for key in ("running_mean", "running_var", "weight", "bias")]
        return x if terms[0] is None else F.batch_norm(x, *terms)

    x = F.prelu(norm(conv(x, "conv1"), "bn1"), weights["prelu.weight"])
    blocks = {tuple(map(int, key[5:].split(".")[:2])) for key in weights if key.startswith("layer")}
    for layer, index in sorted(blocks):
        at = f"layer{layer}.{index}."
        y = F.prelu(norm(conv(norm(x, at + "bn1"), at + "conv1"), at + "bn2"), weights[at + "prelu.weight"])
        shortcut = x if index else norm(conv(x[..., ::2, ::2], at + "downsample.0"), at + "downsample.1")
        x = norm(conv(y, at + "conv2", 1 if index else 2), at + "bn3") + shortcut
    return norm(F.linear(norm(x, "bn2").flatten(1), weights["fc.weight"], weights["fc.bias"]), "features")
"""

_EMBEDDING = """
import torch
from PIL import Image, ImageOps
from safetensors.torch import load_file
from torch.nn import functional as F
from torchvision.transforms.functional import normalize, to_tensor

weights = load_file("{weights}")
{model}
{read_photo}
@torch.no_grad()
def embed(path):  # A unit vector: compare two by their dot product.
    pixels = to_tensor(read_photo(path).resize(({size}, {size}), Image.Resampling.BILINEAR))[None]
    pixels = F.interpolate(pixels, {side}, mode="bilinear")
    return F.normalize(model(normalize(pixels, {mean}, {std})))[0]
"""


def embedding_lines(weights: str, model: str, preparation: Preparation) -> str:
    """`model` is the lines that make a function `model` from `weights`."""
    size, mean, std = preparation.size[0], preparation.mean, preparation.std
    side = preparation.side or size
    return _EMBEDDING.format(
        weights=weights, model=model, read_photo=READ_PHOTO, size=size, side=side, mean=mean, std=std
    )
