"""The cells of a sweep: every combination of a grid, or a seeded sample of it and of ranges."""

import itertools
import math
import random
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from facejob.base.errors import FacejobError

MOST_CELLS = 10_000
_DRAWS_A_CELL = 50
_WORDS = {"log", "linear", "int", "float"}


def split_values(text: str) -> list[str]:
    """At commas outside brackets, so that a value may be a JSON list."""
    values, depth = [""], 0
    for character in text:
        depth += (character in "[{") - (character in "]}")
        if character == "," and not depth:
            values.append("")
        else:
            values[-1] += character
    return [value.strip() for value in values if value.strip()]


@dataclass(frozen=True)
class Range:
    low: float
    high: float
    log: bool
    whole: bool

    @classmethod
    def parse(cls, key: str, text: str) -> "Range":
        parts = [part.strip().lower() for part in text.split(":")]
        words = set(parts[2:])
        try:
            low, high = map(float, parts[:2])
        except ValueError:
            low = high = math.nan
        if not math.isfinite(high - low) or words - _WORDS or {"log", "linear"} <= words or {"int", "float"} <= words:
            raise FacejobError(f"can't read --range {key}={text}. Write LOW:HIGH[:log][:int], such as 1e-5:1e-2:log.")
        if low >= high:
            raise FacejobError(f"in --range {key}={text}, the first number must be less than the second.")
        if "log" in words and low <= 0:
            raise FacejobError(f"in --range {key}={text}, a log scale needs numbers above 0.")
        if "int" in words and not (low.is_integer() and high.is_integer()):
            raise FacejobError(f"in --range {key}={text}, :int needs whole numbers.")
        # Whoever writes 0:1 means a fraction.
        looks_whole = all(re.fullmatch(r"[+-]?\d+", part) for part in parts[:2]) and not -1 <= low < high <= 1
        return cls(low, high, "log" in words, "int" in words or (looks_whole and "float" not in words))

    def at(self, share: float) -> str:
        """The value at that share of the way up, as it would be typed."""
        low, high = self.low, self.high + self.whole
        value = (
            math.exp(math.log(low) * (1 - share) + math.log(high) * share) if self.log else low + (high - low) * share
        )
        if self.whole:
            return str(int(min(max(math.floor(value), self.low), self.high)))
        # Four digits of what varies, so that 0.999:0.9999 doesn't collapse.
        digits = 4 + max(0, math.ceil(math.log10(max(abs(low), abs(high)) / (high - low)) - 0.01))
        return repr(min(max(float(f"{value:.{digits}g}"), self.low), self.high))


@dataclass(frozen=True)
class SearchSpace:
    grid: Mapping[str, Sequence[Any]] = field(default_factory=dict)
    ranges: Mapping[str, Range] = field(default_factory=dict)
    sample: int | None = None
    seed: int = 0

    @classmethod
    def parse(cls, grid: Mapping[str, str], ranges: Mapping[str, str], sample: int | None, seed: int) -> "SearchSpace":
        parsed = {key: Range.parse(key, text) for key, text in ranges.items()}
        return cls({key: split_values(text) for key, text in grid.items()}, parsed, sample, seed)

    def cells(self, params: Mapping[str, Any]) -> list[Mapping[str, Any]]:
        self._check(params)
        names = sorted(self.grid)
        if self.sample is None:
            combinations = itertools.product(*(self.grid[name] for name in names))
            return [dict(zip(names, values, strict=True)) for values in combinations]
        # Only `random()` is the same in every Python. A larger sample begins with the smaller one.
        chance, drawn = random.Random(self.seed), dict[str, Mapping[str, Any]]()
        for _ in range(_DRAWS_A_CELL * self.sample):
            cell = {name: self._value(name, chance.random()) for name in sorted([*names, *self.ranges])}
            drawn.setdefault(str(cell), cell)
            if len(drawn) == self.sample:
                return list(drawn.values())
        raise FacejobError(f"--sample {self.sample} is more than the {len(drawn)} different cells that could be drawn.")

    @property
    def identity(self) -> list[Any]:
        """What decides a sample's cells, whatever their number."""
        return [self.seed, dict(self.grid), {key: vars(span) for key, span in self.ranges.items()}]

    def _value(self, name: str, share: float) -> Any:
        return (
            self.ranges[name].at(share) if name in self.ranges else self.grid[name][int(share * len(self.grid[name]))]
        )

    def _check(self, params: Mapping[str, Any]) -> None:
        if not self.grid and not self.ranges:
            raise FacejobError("a sweep needs a grid or a range: --grid KEY=A,B, or --range KEY=LOW:HIGH --sample N.")
        if self.ranges and self.sample is None:
            raise FacejobError("a --range has no end of values. Say how many cells to draw with --sample N.")
        flags = {"-p": params, "--grid": self.grid, "--range": self.ranges}
        for (one, keys), (other, more) in itertools.combinations(flags.items(), 2):
            if both := sorted(keys.keys() & more.keys()):
                raise FacejobError(f"{both[0]} is given both with {one} and with {other}.")
        for key, values in self.grid.items():
            if not values or len(set(map(str, values))) < len(values):
                raise FacejobError(f"the grid of {key} is empty or has a value twice.")
        if self.sample is not None and not 1 <= self.sample <= MOST_CELLS:
            raise FacejobError(f"--sample is {self.sample}. Give a number from 1 to {MOST_CELLS:,}.")
        if self.sample is None and (count := math.prod(map(len, self.grid.values()))) > MOST_CELLS:
            raise FacejobError(f"the grid has {count:,} cells. A sweep has at most {MOST_CELLS:,}: try --sample N.")
