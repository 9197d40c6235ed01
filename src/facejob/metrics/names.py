"""What the names and values of metrics mean."""

import json
import re
from collections.abc import Iterable, Mapping
from typing import Any

from facejob.base.text import one_line

STEP_NAMES = ("step", "global_step", "_step", "iteration", "iter", "iter_num", "update", "epoch")
"""What a curve is drawn against, the finest first."""
_BOOKKEEPING = re.compile(r"runtime|per_second|flos|(^|[_./])(time|timestamp|lr|learning_rate|grad_norm)($|[-_/])")
_HELD_OUT = re.compile(r"(^|[_./])(test|eval|val|valid|validation|metrics)($|[_./])")


def flat(values: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Nested objects get dotted names, as gates spell them. Lists are left out."""
    flattened: dict[str, Any] = {}
    for name, value in values.items():
        if isinstance(value, dict):
            flattened |= flat(value, f"{prefix}{name}.")
        elif not isinstance(value, list):
            flattened[prefix + name] = value
    return flattened


def is_number(value: object) -> bool:
    return type(value) is float or (type(value) is int and abs(value) < 1e308)


def shown(value: object) -> str:
    if isinstance(value, float):
        return f"{value:.6g}"
    return "" if value is None else one_line(value if isinstance(value, str) else json.dumps(value))


def lower_is_better(metric: str) -> bool:
    return (
        re.search(r"loss|err|perplexity|(^|[_./])(ppl|r?mse|mae|wer|fid|f[np]r|seconds)($|_)", metric.lower())
        is not None
    )


def step_name(names: Iterable[str]) -> str | None:
    """The one of these that counts progress."""
    spelled = {name.lower(): name for name in names}
    return next((spelled[name] for name in STEP_NAMES if name in spelled), None)


def by_interest(names: Iterable[str]) -> list[str]:
    """Scores on held-out data first, and clocks and counters last. Tables show the first few."""

    def rank(name: str) -> tuple[bool, bool]:
        is_counter = name.rpartition("/")[2] in STEP_NAMES
        return is_counter or bool(_BOOKKEEPING.search(name)), not _HELD_OUT.search(name)

    return sorted(names, key=lambda name: rank(name.lower()))
