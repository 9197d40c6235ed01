"""The geometry of a report's line charts."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from facejob.metrics.names import by_interest
from facejob.records.sketches import Sketch

WIDTH, HEIGHT, LEFT, BOTTOM, TOP, RIGHT = 420, 240, 56, 36, 10, 14
MOST_CHARTS = 24

Point = tuple[float, float]


@dataclass
class Chart:
    title: str
    x_label: str
    lines: dict[int, list[Point]]
    """By the number of the run, in pixels."""
    x_ticks: list[tuple[float, str]]
    y_ticks: list[tuple[float, str]]


def charts_of(runs: Sequence[Mapping[str, Sketch]]) -> list[Chart]:
    """One for each metric, and for each thing that runs draw it against."""
    return [
        _chart(
            name,
            x_label,
            {
                number: list(zip(curve.xs, curve.ys, strict=True))
                for number, curves in enumerate(runs)
                if (curve := curves.get(name)) and curve.x_label == x_label
            },
        )
        for name, x_label in chart_names(runs)[:MOST_CHARTS]
    ]


def chart_names(runs: Sequence[Mapping[str, Sketch]]) -> list[tuple[str, str]]:
    names = by_interest(dict.fromkeys(name for curves in runs for name in curves))
    return list(dict.fromkeys((name, curves[name].x_label) for name in names for curves in runs if name in curves))


def _chart(title: str, x_label: str, lines: dict[int, list[Point]]) -> Chart:
    xs, ys = zip(*(point for points in lines.values() for point in points), strict=True)
    x_ticks, y_ticks = ticks(min(xs), max(xs), whole=all(x == int(x) for x in xs)), ticks(min(ys), max(ys))

    def across(x: float) -> float:
        return round(LEFT + (x - x_ticks[0]) / (x_ticks[-1] - x_ticks[0]) * (WIDTH - LEFT - RIGHT), 1)

    def down(y: float) -> float:
        return round(HEIGHT - BOTTOM - (y - y_ticks[0]) / (y_ticks[-1] - y_ticks[0]) * (HEIGHT - BOTTOM - TOP), 1)

    return Chart(
        title,
        x_label,
        {number: [(across(x), down(y)) for x, y in points] for number, points in lines.items()},
        [(across(x), f"{x:.6g}") for x in x_ticks],
        [(down(y), f"{y:.5g}") for y in y_ticks],
    )


def ticks(low: float, high: float, *, whole: bool = False) -> list[float]:
    """Round values that enclose the range."""
    if high - low <= max(abs(high) * 1e-9, 1e-300):
        margin = abs(high) / 10 or 1
        low, high = low - margin, high + margin
    magnitude = 10.0 ** math.floor(math.log10((high - low) / 5))
    step = max(next(m * magnitude for m in (1, 2, 5, 10, 20) if (high - low) / (m * magnitude) <= 6), whole)
    return [number * step for number in range(math.floor(low / step), math.ceil(high / step) + 1)]
