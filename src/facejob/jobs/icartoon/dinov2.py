"""DINOv2's vision transformer, with its checkpoints' key names, computing the class token only."""

import math
import re
from collections.abc import Mapping

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from facejob.jobs.icartoon.params import PATCH
from facejob.jobs.icartoon.sizes import Size

_HEAD_WIDTH = 64
_OUR_NAMES = {
    # Meta's
    r"mlp\.w12\.": "mlp.fc1.",
    r"mlp\.w3\.": "mlp.fc2.",
    # Those of transformers
    r"^(dinov2\.)?(embeddings\.)?": "",
    r"^position_embeddings": "pos_embed",
    r"^patch_embeddings\.projection": "patch_embed.proj",
    r"^layernorm": "norm",
    r"^encoder\.layer": "blocks",
    r"attention\.attention": "attn",
    r"attention\.output\.dense": "attn.proj",
    r"layer_scale(\d)\.lambda1": r"ls\1.gamma",
    r"weights_in": "fc1",
    r"weights_out": "fc2",
}


def _attend(queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
    if queries.is_cpu and queries.dtype == torch.bfloat16:  # There the fused kernel is the slower one.
        return torch.softmax(queries * _HEAD_WIDTH**-0.5 @ keys.contiguous().mT, -1) @ values
    return F.scaled_dot_product_attention(queries, keys, values)


class Block(nn.Module):
    def __init__(self, size: Size) -> None:
        super().__init__()
        width, self.gated = size.width, size.gated
        self.norm1 = nn.LayerNorm(width, eps=1e-6)
        self.attn = nn.ModuleDict({"qkv": nn.Linear(width, 3 * width), "proj": nn.Linear(width, width)})
        self.ls1 = nn.ParameterDict({"gamma": torch.ones(width)})
        self.norm2 = nn.LayerNorm(width, eps=1e-6)
        expanded = size.hidden * (2 if size.gated else 1)
        self.mlp = nn.ModuleDict({"fc1": nn.Linear(width, expanded), "fc2": nn.Linear(size.hidden, width)})
        self.ls2 = nn.ParameterDict({"gamma": torch.ones(width)})

    def forward(self, tokens: Tensor, wanted: int | None = None) -> Tensor:
        """The first `wanted` output tokens. All the input tokens are attended to."""
        projected = self.attn["qkv"](self.norm1(tokens)).unflatten(2, (3, -1, _HEAD_WIDTH))
        queries, keys, values = (part.transpose(1, 2) for part in projected.unbind(2))
        if wanted:
            tokens, queries = tokens[:, :wanted], queries[:, :, :wanted]
        attended = _attend(queries, keys, values).transpose(1, 2).flatten(2)
        tokens = tokens.addcmul(self.attn["proj"](attended), self.ls1["gamma"])
        hidden = self.mlp["fc1"](self.norm2(tokens))
        if self.gated:
            gate, hidden = hidden.chunk(2, dim=2)
            hidden = F.silu(gate) * hidden
        else:
            hidden = F.gelu(hidden)
        return tokens.addcmul(self.mlp["fc2"](hidden), self.ls2["gamma"])


class DinoV2(nn.Module):
    def __init__(self, size: Size, image_size: int) -> None:
        super().__init__()
        self.embedding_size = size.width
        self.grid = image_size // PATCH
        self.patch_embed = nn.ModuleDict({"proj": nn.Conv2d(3, size.width, PATCH, PATCH)})
        self.cls_token = nn.Parameter(torch.zeros(1, 1, size.width))
        self.pos_embed = nn.Parameter(torch.zeros(1, 1 + self.grid**2, size.width))
        self.blocks = nn.ModuleList(Block(size) for _ in range(size.depth))
        self.norm = nn.LayerNorm(size.width, eps=1e-6)

    def forward(self, images: Tensor) -> Tensor:
        patches = self.patch_embed["proj"](images).flatten(2).mT
        tokens = torch.cat([self.cls_token.expand(len(images), 1, -1), patches], dim=1) + self.pos_embed
        *body, last = self.blocks
        for block in body:
            tokens = block(tokens)
        embeddings: Tensor = self.norm(last(tokens, wanted=1)[:, 0])
        return embeddings

    def adapt(self, state: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """Fit a state dict of Meta's, timm's or transformers' to this model's names and image size."""
        adapted = {}
        for key, value in state.items():
            for theirs, ours in _OUR_NAMES.items():
                key = re.sub(theirs, ours, key)
            adapted[key] = value
        adapted.pop("mask_token", None)
        for key in [key for key in adapted if ".query." in key]:
            parts = [key.replace("query", part) for part in ("query", "key", "value")]
            if adapted.keys() >= set(parts):
                adapted[key.replace("query", "qkv")] = torch.cat([adapted.pop(part) for part in parts])
        if "pos_embed" in adapted:
            adapted["pos_embed"] = _resize_positions(adapted["pos_embed"], self.grid)
        return adapted


def _resize_positions(positions: Tensor, grid: int) -> Tensor:
    side = math.isqrt(positions.shape[1]) if positions.dim() == 3 else 0
    if side in (0, grid) or positions.shape[:2] != (1, 1 + side**2):
        return positions  # Either it fits already, or loading refuses it.
    plane = positions[:, 1:].float().mT.unflatten(2, (side, side))
    # DINOv2 adds 0.1 here, which moves the samples slightly; its published figures include that.
    resized = F.interpolate(plane, scale_factor=(grid + 0.1) / side, mode="bicubic")
    return torch.cat([positions[:, :1].float(), resized.flatten(2).mT], dim=1)
