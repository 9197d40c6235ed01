"""The metrics of a live run, each with a small curve."""

from collections.abc import Mapping, Sequence
from typing import Any

from facejob.metrics.names import flat, is_number

_BARS = "▁▂▃▄▅▆▇█"
_MOST_POINTS, _MOST_METRICS = 512, 64


class Trends:
    """It keeps what the heartbeats have shown, thinned as the run grows."""

    def __init__(self) -> None:
        self.latest: dict[str, float] = {}
        self._series: dict[str, list[float]] = {}
        self._seen: dict[str, int] = {}
        self._stride: dict[str, int] = {}

    def add(self, metrics: Mapping[str, Any]) -> None:
        numbers = dict([pair for pair in flat(metrics).items() if is_number(pair[1])][:_MOST_METRICS])
        for name, value in numbers.items():
            # A metric that is logged less often is repeated in every heartbeat meanwhile.
            if value == self.latest.get(name):
                continue
            series, stride = self._series.setdefault(name, []), self._stride.get(name, 1)
            self._seen[name] = self._seen.get(name, -1) + 1
            if self._seen[name] % stride == 0:
                series.append(value)
            if len(series) > _MOST_POINTS:
                self._series[name], self._stride[name] = series[::2], 2 * stride
        self.latest = numbers

    def curve(self, name: str, width: int) -> str:
        series = self._series.get(name, [])
        return "" if len(series) < 2 else sparkline(series, width)


def sparkline(values: Sequence[float], width: int) -> str:
    count = min(width, len(values))
    parts = (values[n * len(values) // count : (n + 1) * len(values) // count] for n in range(count))
    means = [sum(value / 4 / len(part) for value in part) for part in parts]  # Quartered, so that no span overflows.
    low, span = min(means), max(means) - min(means)
    return "".join(_BARS[round((mean - low) / span * (len(_BARS) - 1)) if span else 3] for mean in means)
