"""What one metric file holds, whatever its format: curves, and the last value of each metric."""

import math
import re
from array import array
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import chain, compress, islice
from operator import itemgetter, le
from typing import Any

from facejob.metrics.names import STEP_NAMES, flat, is_number, step_name

ROW = "row"
MOST_METRICS = 1000
_QUOTED_NUMBER = re.compile(r" *-?(0|[1-9]\d{0,17})(\.\d+([eE][-+]?\d+)?|[eE][-+]\d+)?", re.ASCII)


@dataclass
class Curve:
    x_label: str
    xs: "array[float]" = field(default_factory=lambda: array("d"))
    ys: "array[float]" = field(default_factory=lambda: array("d"))

    def followed_by(self, later: "Curve") -> "Curve":
        """Both are drawable. The later one takes over from its first step on."""
        if not later.xs or later.x_label != self.x_label:
            return later if later.xs else self
        kept = bisect_left(self.xs, later.xs[0])
        return Curve(self.x_label, self.xs[:kept] + later.xs, self.ys[:kept] + later.ys)

    def drawable(self) -> "Curve":
        """With only finite points, and an x that never goes back.

        A resumed job repeats some steps, and the later values stand. A step that starts over in each epoch is no x.
        """
        curve = self
        if not math.isfinite((sum(self.xs) + sum(self.ys)) * 1e8):
            curve = self._only([abs(x) < 1e300 and abs(y) < 1e300 for x, y in zip(self.xs, self.ys, strict=True)])
        if curve.x_label != ROW:
            if all(map(le, curve.xs, islice(curve.xs, 1, None))):
                return curve
            standing, lowest = [], math.inf
            for x in reversed(curve.xs):
                standing.append(x < lowest)
                lowest = min(x, lowest)
            if 2 * sum(standing) > len(standing):
                return curve._only(standing[::-1])
        return Curve(ROW, array("d", range(1, len(curve.ys) + 1)), curve.ys)

    def _only(self, kept: Sequence[bool]) -> "Curve":
        return Curve(self.x_label, array("d", compress(self.xs, kept)), array("d", compress(self.ys, kept)))


@dataclass
class Reading:
    final: dict[str, Any] = field(default_factory=dict)
    curves: dict[str, Curve] = field(default_factory=dict)
    doubt: str | None = None
    """Why the last values that could be read may not be the final ones."""

    def add(self, name: str, x_label: str | None, xs: Sequence[Any], values: Sequence[Any]) -> None:
        """A stretch of one metric. None is no value, and any other that is no number is left off the curve."""
        last = next((value for value in reversed(values) if value is not None), None)
        if last is None or (name not in self.final and len(self.final) >= MOST_METRICS):
            return
        self.final[name] = _unquoted(last)
        if name.lower() in STEP_NAMES or (isinstance(last, bool) and name not in self.curves):
            return
        curve = self.curves.setdefault(name, Curve(x_label or ROW))
        curve.xs += _numbers([0] * len(values) if curve.x_label == ROW else xs)
        curve.ys += _numbers(values)

    def add_rows(self, rows: Sequence[Mapping[str, Any]]) -> None:
        if not rows:
            return
        if any(isinstance(value, dict) for row in (rows[0], rows[-1]) for value in row.values()):
            rows = [flat(row) for row in rows]
        names = dict.fromkeys(chain.from_iterable(rows))
        having: dict[str, Sequence[Mapping[str, Any]]] = dict.fromkeys(names, rows)
        if sum(map(len, rows)) != len(names) * len(rows):
            sparse = defaultdict(list)
            for row in rows:
                for name in row:
                    sparse[name].append(row)
            having = dict(sparse)
        for name, its_rows in having.items():
            values = list(map(itemgetter(name), its_rows))
            if isinstance(values[-1], dict):
                nested = [row for row in its_rows if isinstance(row[name], dict)]
                step = step_name(nested[0])
                self.add_rows([flat(row[name], f"{name}.") | ({step: row.get(step)} if step else {}) for row in nested])
            elif not isinstance(values[-1], list):
                step = self.curves[name].x_label if name in self.curves else step_name(its_rows[0])
                self.add(name, step, _column(its_rows, step) if step and step not in (ROW, name) else values, values)


def _column(rows: Sequence[Mapping[str, Any]], name: str) -> list[Any]:
    try:
        return list(map(itemgetter(name), rows))
    except KeyError:
        return [row.get(name) for row in rows]


def _numbers(values: Iterable[Any]) -> "array[float]":
    with suppress(TypeError, OverflowError):
        return array("d", values)
    return array("d", (value if is_number(value) else math.nan for value in map(_unquoted, values)))


def _unquoted(value: Any) -> Any:
    """Scripts often round a value by formatting it, and log the text."""
    if type(value) is str and _QUOTED_NUMBER.fullmatch(value):
        return int(value) if value.isdigit() else float(value)
    return value
