"""Retrieval by cosine, and the PCA features that DeepID is compared with."""

import torch
from torch import Tensor
from torch.nn import functional

TOP = (1, 5, 10)
QUERIES_AT_ONCE = 256
ROWS_AT_ONCE = 4096
STRIP = 1024
# Equal cosines can differ in their last bits, by where they fall in the matrix product.
TIE = 1e-12


def retrieval_scores(
    queries: Tensor, query_labels: Tensor, gallery: Tensor, gallery_labels: Tensor, top: tuple[int, ...] = TOP
) -> dict[str, float]:
    """`topN`: the share of queries with a hit in the first N. `apN`: the mean of hits / N.

    Ties lose: another person's image ranks before an equally similar one of the right person.
    """
    gallery = functional.normalize(gallery.double())
    depth = min(max(top), len(gallery))
    place = torch.arange(1, depth + 1, device=gallery.device)
    chunks = []
    for some, labels in zip(queries.split(QUERIES_AT_ONCE), query_labels.split(QUERIES_AT_ONCE), strict=True):
        cosines = functional.normalize(some.double()) @ gallery.T
        same = labels[:, None] == gallery_labels
        right = cosines.masked_fill(~same, -torch.inf).topk(depth).values
        wrong = cosines.masked_fill_(same, -torch.inf).topk(depth).values
        ranks = place + (wrong[:, None, :] >= right[:, :, None] - TIE).sum(dim=2)
        chunks.append(torch.where(right.isfinite(), ranks, max(top) + 1))
    ranks = torch.cat(chunks)
    hits = {n: (ranks <= n).sum(dim=1) for n in top}
    return {f"top{n}": int(hits[n].count_nonzero()) / len(queries) for n in top} | {
        f"ap{n}": int(hits[n].sum()) / (n * len(queries)) for n in top
    }


def pca_features(train: Tensor, val: Tensor, size: int) -> tuple[Tensor, Tensor]:
    """PCA of raw pixels: fitted on `train`, centred, not whitened."""
    train, val = train.flatten(1), val.flatten(1)
    count, pixels = train.shape
    size = min(size, count - 1, pixels)
    mean = torch.stack([rows.float().sum(dim=0) for rows in train.split(ROWS_AT_ONCE)]).sum(dim=0) / count
    if count < pixels:
        centred = train - mean
        vectors = torch.linalg.eigh(centred @ centred.T).eigenvectors
        axes = functional.normalize(centred.T @ vectors[:, -size:], dim=0)
    else:
        # Iterating on twice the wanted axes finds them to fp32's precision, in a tenth of the time of finding all.
        axes = torch.svd_lowrank(_scatter(train, mean), min(2 * size, pixels), niter=6)[0][:, :size].flip(1)

    def project(images: Tensor) -> Tensor:
        return torch.cat([(rows - mean) @ axes for rows in images.split(ROWS_AT_ONCE)]).flip(1)

    return project(train), project(val)


def _scatter(images: Tensor, mean: Tensor) -> Tensor:
    """The matrix is symmetric, so only its upper half is summed."""
    upper = mean.new_zeros(len(mean), len(mean))
    for rows in images.split(ROWS_AT_ONCE):
        centred = rows - mean
        for start in range(0, len(mean), STRIP):
            upper[start : start + STRIP, start:].addmm_(centred[:, start : start + STRIP].T, centred[:, start:])
    return upper.triu_() + upper.triu(1).T
