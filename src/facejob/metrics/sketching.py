"""Thinning a curve for a chart."""

import math

from facejob.metrics.curves import Curve
from facejob.records.sketches import Points, Sketch

_MOST_POINTS = 800


def sketch_of(curve: Curve) -> Sketch:
    """The ends, and the lowest and highest of each stretch, so that spikes stay. The curve is drawable."""
    xs, ys, count = curve.xs, curve.ys, len(curve.ys)
    if count <= _MOST_POINTS:
        return Sketch(x_label=curve.x_label, xs=xs.tolist(), ys=ys.tolist())
    stretch, ends, middles, means = math.ceil(2 * count / _MOST_POINTS), {0, count - 1}, [], []
    for start in range(0, count, stretch):
        part = ys[start : start + stretch].tolist()
        ends |= {start + part.index(min(part)), start + part.index(max(part))}
        middles.append(xs[start + len(part) // 2])
        means.append(sum(part) / len(part))
    kept = sorted(ends)
    return Sketch(
        x_label=curve.x_label, xs=[xs[n] for n in kept], ys=[ys[n] for n in kept], means=Points(xs=middles, ys=means)
    )
