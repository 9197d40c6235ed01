"""ArcFace: a softmax over cosines, with an angular margin on the true class."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F


class ArcFace(nn.Module):
    """Holds one Xavier-uniform row per class. Calling it gives the mean loss."""

    def __init__(self, embedding_size: int, classes: int, scale: float = 64.0, margin: float = 0.5) -> None:
        super().__init__()
        self.scale = scale
        self.margin = margin
        self.weight = nn.Parameter(nn.init.xavier_uniform_(torch.empty(classes, embedding_size)))

    def logits(self, embeddings: Tensor, labels: Tensor) -> Tensor:
        # Half precision can't resolve cosines near 1, and the scale magnifies the error.
        with torch.autocast(embeddings.device.type, enabled=False):
            cosines = F.linear(F.normalize(embeddings.to(self.weight.dtype)), F.normalize(self.weight))
            cosine = cosines.gather(1, labels[:, None])
            sine = (1 - cosine.square()).clamp_min(1e-12).sqrt()  # The floor keeps the gradient finite.
            # Past pi, cos(theta + m) would rise again, so a linear penalty takes over.
            penalised = torch.where(
                cosine > math.cos(math.pi - self.margin),
                cosine * math.cos(self.margin) - sine * math.sin(self.margin),
                cosine - self.margin * math.sin(self.margin),
            )
            return cosines.scatter(1, labels[:, None], penalised) * self.scale

    def forward(self, embeddings: Tensor, labels: Tensor) -> Tensor:
        return F.cross_entropy(self.logits(embeddings, labels), labels)
