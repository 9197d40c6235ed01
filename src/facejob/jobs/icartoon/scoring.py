"""Rank@1 with its interval, and the mean reciprocal rank."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from facejob.jobs.definition import JobError
from facejob.jobs.icartoon.faces import Face
from facejob.jobs.icartoon.splits import by_scene

# Equal cosines can differ in their last bits, by where they fall in a matrix product.
_TIE = 1e-12
_ROWS_AT_ONCE = 256
_RESAMPLES = 1000


class Rank1(NamedTuple):
    correct: int
    total: int
    interval: tuple[float, float] | None

    @property
    def value(self) -> float:
        return self.correct / self.total


def _groups(embeddings: Tensor, faces: Sequence[Face]) -> Iterator[tuple[Tensor, Tensor]]:
    """Each group's unit embeddings, with a number for each identity and -1 for none, sorted by that."""
    for identities in by_scene(faces).values():
        named = [rows for name, rows in identities.items() if name is not None]
        labelled = [(-1, identities.get(None, [])), *enumerate(named)]
        labels = torch.tensor([label for label, rows in labelled for _ in rows], device=embeddings.device)
        yield normalize(embeddings[[row for _, rows in labelled for row in rows]].double()), labels


def rank1(embeddings: Tensor, faces: Sequence[Face], *, only_distractors: bool, by_group: bool) -> Rank1:
    """Each ordered pair of an identity's faces is a trial, and ties lose.

    The match must beat the faces with no identity or, without `only_distractors`, every other face of its group.
    """
    units: list[tuple[int, ...]] = []
    for unit, labels in _groups(embeddings, faces):
        rivals = labels < 0 if only_distractors else torch.ones_like(labels, dtype=torch.bool)
        gallery, gallery_labels = unit[rivals], labels[rivals]
        best = torch.cat(
            [
                (probes @ gallery.T).masked_fill_(own[:, None] == gallery_labels, -torch.inf).amax(1)
                for probes, own in zip(unit.split(_ROWS_AT_ONCE), labels.split(_ROWS_AT_ONCE), strict=True)
            ]
            if len(gallery)
            else [unit.new_full([len(unit)], -torch.inf)]
        )
        sizes = torch.bincount(labels + 1).tolist()
        counts = [
            (int((own @ own.T > limit[:, None] + _TIE).fill_diagonal_(False).sum()), len(own) * (len(own) - 1))
            for own, limit in zip(unit.split(sizes)[1:], best.split(sizes)[1:], strict=True)
            if len(own) >= 2
        ]
        units += [tuple(map(sum, zip(*counts, strict=True)))] if by_group and counts else counts
    if not units:
        raise JobError("the test set gives no trials: no identity has 2 readable images.")
    correct, total = np.array(units).T
    return Rank1(int(correct.sum()), int(total.sum()), bootstrap_interval(correct, total))


def bootstrap_interval(correct: np.ndarray, total: np.ndarray) -> tuple[float, float] | None:
    if len(correct) < 2:
        return None
    draws = np.random.default_rng(0).integers(len(correct), size=(_RESAMPLES, len(correct)))
    low, high = np.percentile(correct[draws].sum(1) / total[draws].sum(1), [2.5, 97.5])
    return float(low), float(high)


def mean_reciprocal_rank(embeddings: Tensor, faces: Sequence[Face]) -> float:
    """An identity's first two faces are probe and match in turn, against the other identities of its group."""
    reciprocals = []
    for unit, labels in _groups(embeddings, faces):
        sizes = torch.bincount(labels + 1)
        first = sizes.cumsum(0)[:-1][sizes[1:] >= 2]
        probes, matches = torch.cat([first, first + 1]), torch.cat([first + 1, first])
        for probe, match in zip(probes.split(_ROWS_AT_ONCE), matches.split(_ROWS_AT_ONCE), strict=True):
            cosines = unit[probe] @ unit.T
            ahead = (cosines > cosines.gather(1, match[:, None]) + _TIE) & (labels[probe][:, None] != labels)
            reciprocals.append(1 / (1 + ahead.sum(1).double()))
    if not len(every := torch.cat(reciprocals) if reciprocals else torch.empty(0)):
        raise JobError("the dev set gives no trials: no identity or track in it has 2 readable images.")
    return float(every.mean())
