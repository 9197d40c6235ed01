"""Gates such as `test_accuracy>=0.95`. They are parsed, never evaluated as code."""

import math
import operator
import re
from collections.abc import Mapping
from difflib import get_close_matches
from typing import Any, NamedTuple

from facejob.base.errors import FacejobError
from facejob.base.text import some
from facejob.metrics.names import flat
from facejob.records.receipt import Verdict

_COMPARISONS = {">=": operator.ge, "<=": operator.le, "==": operator.eq, ">": operator.gt, "<": operator.lt}
_GATE = re.compile(r"([^\s<>=!][^<>=!]*?)\s*(>=|<=|==|>|<)\s*([-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)", re.ASCII)


class Gate(NamedTuple):
    metric: str
    comparison: str
    threshold: float

    @classmethod
    def parse(cls, text: str) -> "Gate":
        found = _GATE.fullmatch(text.strip().replace("≥", ">=").replace("≤", "<="))
        if not found or not math.isfinite(float(found[3])):
            raise FacejobError(
                f"can't read the gate {text!r}. Write a metric, one of >= > <= < ==, and a plain number, "
                "in quotes so that the shell leaves it alone: --gate 'test_accuracy>=0.95'."
            )
        return cls(found[1], found[2], float(found[3]))

    def __str__(self) -> str:
        return f"{self.metric}{self.comparison}{self.threshold!r}".removesuffix(".0")

    def judge(self, metrics: Mapping[str, Any], objection: str | None = None) -> Verdict:
        """`objection` is a reason to fail whatever the value is."""
        found = _look_up(metrics, self.metric)
        value = found if type(found) in (int, float) and abs(found) < 1e308 else None
        if value is not None:
            detail = f"{self.metric} is {value!r}"
        elif found is None:
            detail = f"the run has no metric {self.metric}{_hint(self.metric, metrics)}"
        else:
            detail = f"{self.metric} is {repr(found)[:40]}, not a finite number"
        passed = not objection and value is not None and _COMPARISONS[self.comparison](value, self.threshold)
        return Verdict(
            gate=str(self),
            passed=passed,
            value=value,
            threshold=self.threshold,
            detail=f"{detail}; {objection}" if objection else detail,
        )


def _hint(name: str, metrics: Mapping[str, Any]) -> str:
    names = list(flat(metrics))
    close = [other for other in names if other.endswith(f"/{name}")] or get_close_matches(name, names) or names
    return f", but it has {some(close)}" if close else ""


def _look_up(metrics: Mapping[str, Any], name: str) -> Any:
    """`eval.accuracy` is a key of that name, or else `accuracy` inside `eval`."""
    outer, _, inner = name.partition(".")
    if name not in metrics and isinstance(metrics.get(outer), dict):
        return _look_up(metrics[outer], inner)
    return metrics.get(name)
