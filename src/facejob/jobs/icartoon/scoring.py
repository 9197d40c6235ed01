"""Rank@1 with its interval, and the mean reciprocal rank."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from facejob.jobs.common.intervals import bootstrap_interval
from facejob.jobs.definition import JobError
from facejob.jobs.icartoon.layouts import Face
from facejob.jobs.icartoon.splits import by_scene

# Equal cosines can differ in their last bits, by where they fall in a matrix product.
_TIE = 1e-12
_ROWS_AT_ONCE = 256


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


def mean_reciprocal_rank(embeddings: Tensor, faces: Sequence[Face]) -> float:
    """Each ordered pair of an identity's faces is ranked against the other identities of its group.

    Identities count equally, and ties lose, so a network that gives every face one embedding is not the best.
    """
    means = []
    for unit, labels in _groups(embeddings, faces):
        ends = torch.bincount(labels + 1).cumsum(0).tolist()
        for start, end in ((start, end) for start, end in pairwise(ends) if end - start >= 2):
            total = unit.new_zeros(())
            for first in range(start, end, _ROWS_AT_ONCE):
                cosines = unit[first : min(first + _ROWS_AT_ONCE, end)] @ unit.T
                rivals = torch.cat([cosines[:, :start], cosines[:, end:]], dim=1).sort().values
                ahead = rivals.shape[1] - torch.searchsorted(rivals, cosines[:, start:end] - _TIE)
                reciprocals = 1 / (1 + ahead.double())
                total += reciprocals.sum() - reciprocals.diagonal(first - start).sum()
            means.append(total / ((end - start) * (end - start - 1)))
    if not means:
        raise JobError("the dev set gives no trials: no identity or track in it has 2 readable images.")
    return float(torch.stack(means).mean())
