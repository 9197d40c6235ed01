"""Verification and identification figures. A pair is accepted if its score is at least the threshold."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Flags = NDArray[np.bool_]
Ints = NDArray[np.int64]
_TIE = 1e-12  # Equal cosines can differ in their last bits, by where they fall in a matrix product.


class Roc(NamedTuple):
    """A point for each distinct score, going down, after one that accepts nothing."""

    thresholds: Floats
    far: Floats
    tar: Floats

    @classmethod
    def of(cls, scores: Floats, same: Flags) -> "Roc":
        distinct, group = np.unique(-scores, return_inverse=True)
        far, tar = (np.append(0, np.bincount(group, kind).cumsum()) / max(kind.sum(), 1) for kind in (~same, same))
        return cls(np.append(np.inf, -distinct), far, tar)

    @property
    def area(self) -> float:
        return float(np.diff(self.far) @ (self.tar[1:] + self.tar[:-1]) / 2)

    @property
    def equal_error_rate(self) -> float:
        return float(np.interp(1, self.far + self.tar, self.far))

    def tar_at(self, far: float) -> float:
        return float(self.tar[self.far <= far * (1 + 1e-10)].max())


def best_threshold(scores: Floats, same: Flags) -> float:
    """The most accurate one, halfway between the scores on either side of it."""
    roc = Roc.of(scores, same)
    best = int(np.argmax(np.rint(roc.tar * same.sum() - roc.far * (~same).sum())))
    return float(roc.thresholds[best : best + 2].mean())


def fold_accuracies(scores: Floats, same: Flags, folds: Ints) -> Floats:
    """Each fold's, at the threshold that is best on all the others."""
    own = (folds == fold for fold in np.unique(folds))
    return np.array([np.mean((scores[m] >= best_threshold(scores[~m], same[~m])) == same[m]) for m in own])


def identification_ranks(probes: Floats, owners: Ints, gallery: Floats) -> Ints:
    """The place of each probe's own gallery row, `owners`, from 1. Ties lose."""
    ranks = []
    for start in range(0, len(probes), 1024):
        cosines = probes[start : start + 1024] @ gallery.T
        own = np.take_along_axis(cosines, owners[start : start + 1024, None], 1)
        ranks.append((cosines >= own - _TIE).sum(1))
    return np.concatenate(ranks)
