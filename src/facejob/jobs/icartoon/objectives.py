"""The two ways to train: ArcFace on identities, and triplets on face tracks."""

from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from facejob.jobs.common.networks.arcface import ArcFace
from facejob.jobs.definition import JobError
from facejob.jobs.icartoon.layouts import Face
from facejob.jobs.icartoon.splits import by_scene

Rows = NDArray[np.int64]
"""Positions among the training faces, as (example, image of the example)."""


class Identities(nn.Module):
    def __init__(self, faces: Sequence[Face], embedding_size: int) -> None:
        super().__init__()
        names, labels = np.unique([str(face.identity) for face in faces], return_inverse=True)
        self.head = ArcFace(embedding_size, len(names))
        self.labels: Tensor
        self.register_buffer("labels", torch.from_numpy(labels), persistent=False)
        self.examples = len(faces)

    def draw(self, random: np.random.Generator) -> Rows:
        return random.permutation(self.examples)[:, None]

    def forward(self, embeddings: Tensor, rows: Tensor) -> tuple[Tensor, Tensor]:
        """The loss, and the share of examples that add to it."""
        return self.head(embeddings[:, 0], self.labels[rows[:, 0]]), embeddings.new_ones(())


class Triplets(nn.Module):
    """The negative is always from the anchor's scene: in another scene it may be the same character."""

    def __init__(self, faces: Sequence[Face], examples: int, margin: float) -> None:
        super().__init__()
        scenes = (list(tracks.values()) for tracks in by_scene(faces).values() if len(tracks) >= 2)
        self._scenes = [
            (tracks, anchors) for tracks in scenes if (anchors := [n for n, t in enumerate(tracks) if t[1:]])
        ]
        if not self._scenes:
            raise JobError("no training scene has 2 tracks, one of them with 2 readable images. Add tracks.")
        self.examples, self._margin = examples, margin

    def draw(self, random: np.random.Generator) -> Rows:
        triplets = []
        for scene, track, first, second, other, image in random.integers(2**31, size=(self.examples, 6)).tolist():
            tracks, anchors = self._scenes[scene % len(self._scenes)]
            number = anchors[track % len(anchors)]
            own, negative = tracks[number], tracks[(number + 1 + other % (len(tracks) - 1)) % len(tracks)]
            positive = (first + 1 + second % (len(own) - 1)) % len(own)
            triplets.append((own[first % len(own)], own[positive], negative[image % len(negative)]))
        return np.array(triplets)

    def forward(self, embeddings: Tensor, rows: Tensor) -> tuple[Tensor, Tensor]:
        anchor, positive, negative = embeddings.unbind(1)
        losses = ((anchor * (negative - positive)).sum(1) + self._margin).relu()
        return losses.mean(), (losses > 0).float().mean()
