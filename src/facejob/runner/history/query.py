"""Choosing and ordering runs by their labels, parameters and metrics."""

import math
import operator
import re
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, fields
from datetime import date, datetime, timedelta
from itertools import chain
from typing import Any, NamedTuple, get_args

from facejob.base.errors import FacejobError
from facejob.base.text import nearest
from facejob.base.units import parse_duration
from facejob.metrics.names import flat, is_number, lower_is_better
from facejob.records.labels import folded, split_words
from facejob.records.progress import Outcome, Phase
from facejob.runner.history.summary import Summary

STATUSES = (*get_args(Phase), *get_args(Outcome), "lost")
OWN_FIELDS = {
    **{name: name for name in ("name", "tags", "note", "user", "job", "status", "args", "provider")},
    "run": "run_id",
    "run_id": "run_id",
    "on": "provider",
    "sweep": "sweep_id",
    "sweep_id": "sweep_id",
    "started": "created_at",
    "created_at": "created_at",
    "time": "seconds",
    "seconds": "seconds",
    "cost": "cost_usd",
    "cost_usd": "cost_usd",
}
"""What every run has, by the names that may be typed."""
_COMPARISONS: dict[str, Callable[[Any, Any], bool]] = {
    ">=": operator.ge,
    "<=": operator.le,
    "!=": operator.ne,
    "==": operator.eq,
    "=": operator.eq,
    ">": operator.gt,
    "<": operator.lt,
}
_CONDITION = re.compile(rf"([^<>=!]+?)\s*({'|'.join(_COMPARISONS)})\s*([^<>=!\s][^<>]*)")
_OPTION = re.compile(r"(?:--?|\+{0,2}(?=.*=))([A-Za-z_][\w.-]*)(?:=(.*))?", re.DOTALL)


def settings_of(summary: Summary) -> dict[str, Any]:
    """Its parameters, and the options among its arguments: `--lr 0.1`, `--lr=0.1`, `lr=0.1` and `--amp`."""
    options: dict[str, Any] = {}
    waiting = None
    for word in summary.args:
        found = _OPTION.fullmatch(word)
        if waiting and not (found and word.startswith("-")):
            options[waiting], waiting = _typed(word), None
        elif found:
            options[found[1]] = True if found[2] is None else _typed(found[2])
            waiting = found[1] if found[2] is None else None
    lists = {name: value for name, value in summary.params.items() if isinstance(value, list)}
    return options | flat(summary.params) | lists


def _typed(text: str) -> Any:
    with suppress(ValueError):
        if math.isfinite(number := float(text)):
            return int(text) if text.lstrip("-").isdigit() else number
    return text


class Field(NamedTuple):
    """A name means the same for every run of a list."""

    kind: str
    """`metrics`, `params` or `run`."""
    name: str

    @classmethod
    def find(cls, typed: str, runs: Sequence[Summary]) -> "Field":
        """What every run has, or else a metric, or else a parameter. `metrics.` and `params.` say which."""
        name = typed.strip()
        if name in OWN_FIELDS:
            return cls("run", OWN_FIELDS[name])
        kind, _, rest = name.partition(".")
        named = [cls(kind, rest)] if kind in ("metrics", "params") else []
        for field in *named, cls("metrics", name), cls("params", name.lstrip("-")):
            if not runs or any(field.name in field.values_of(run) for run in runs):
                return field
        known = sorted({*chain.from_iterable((*run.metrics, *settings_of(run)) for run in runs[:2000]), *OWN_FIELDS})
        raise FacejobError(f"no run has a metric or parameter {name}. {nearest(name, known)[:600]}")

    def values_of(self, run: Summary) -> dict[str, Any]:
        return run.metrics if self.kind == "metrics" else settings_of(run)

    def of(self, run: Summary) -> Any:
        return getattr(run, self.name) if self.kind == "run" else self.values_of(run).get(self.name)


class Condition(NamedTuple):
    name: str
    comparison: str
    value: Any

    @classmethod
    def parse(cls, text: str) -> "Condition":
        found = _CONDITION.fullmatch(text.strip().replace("≥", ">=").replace("≤", "<=").replace("≠", "!="))
        if not found:
            raise FacejobError(
                f"can't read the condition {text!r}. Write a name, one of > >= < <= = != and a value, in quotes so "
                "that the shell leaves it alone: --where 'accuracy>0.9'. Repeat --where for each condition."
            )
        value = _typed(found[3].strip("'\""))
        if found[2][0] in "<>" and not is_number(value):
            raise FacejobError(f"in {text!r}, {found[2]} needs a plain number, such as 0.9.")
        return cls(found[1], found[2], value)

    def holds(self, value: Any) -> bool:
        """A run that lacks the value meets no condition."""
        compare = _COMPARISONS[self.comparison]
        value = _typed(value) if isinstance(value, str) else value
        if is_number(value) and is_number(self.value):
            return compare(value, self.value)
        if value is None or self.comparison[0] in "<>":
            return False
        return compare(folded(str(value)), folded(str(self.value)))


def parse_moment(text: str, flag: str = "--since") -> float:
    """A time ago, or a date or time on this machine's clock."""
    typed = text.strip().lower().removesuffix(" ago")
    if typed in ("today", "yesterday"):
        typed = str(date.today() - timedelta(days=typed == "yesterday"))
    with suppress(ValueError, OverflowError):
        if "-" in typed:
            return datetime.fromisoformat(typed.upper()).timestamp()
    if weeks := re.fullmatch(r"(\d{1,3})\s*w(?:eeks?)?", typed):
        return time.time() - int(weeks[1]) * 7 * 86400
    try:
        return time.time() - parse_duration(typed, flag)
    except FacejobError:
        raise FacejobError(
            f"{flag} is {text!r}. Give a time ago, such as 12h, 3d or 2w, or a date, such as 2027-01-31."
        ) from None


@dataclass(frozen=True, kw_only=True)
class Query:
    """As typed. A run must have all the tags and meet all the conditions, and have any one of each of the rest."""

    tags: Sequence[str] = ()
    statuses: Sequence[str] = ()
    jobs: Sequence[str] = ()
    users: Sequence[str] = ()
    since: str | None = None
    before: str | None = None
    where: Sequence[str] = ()
    sort: str | None = None
    """`NAME`, best first, or `NAME:min` or `NAME:max`."""

    def __post_init__(self) -> None:
        # An empty variable in `runs rm --tag "$TAG"` must not match every run.
        for flag, typed in (
            ("--tag", self.tags),
            ("--status", self.statuses),
            ("--job", self.jobs),
            ("--user", self.users),
        ):
            if any(not split_words([text]) for text in typed):
                raise FacejobError(f"{flag} is empty. Give it a value, or leave it out.")
        for status in self._statuses:
            if status not in STATUSES:
                raise FacejobError(f"there is no status {status}. {nearest(status, STATUSES)}")
        for condition in self.where:
            Condition.parse(condition)
        for flag, moment in ("--since", self.since), ("--before", self.before):
            if moment is not None:
                parse_moment(moment, flag)

    def __bool__(self) -> bool:
        return any(getattr(self, field.name) for field in fields(self))

    @property
    def _statuses(self) -> set[str]:
        return {folded(word).replace("-", "_").replace("canceled", "cancelled") for word in split_words(self.statuses)}

    @property
    def _order(self) -> tuple[str, str]:
        name, _, direction = (self.sort or "").rpartition(":")
        return (name, direction) if direction in ("min", "max") else (self.sort or "", "")

    @property
    def names(self) -> list[str]:
        """Those that it sorts and compares by."""
        names = [self._order[0], *(Condition.parse(text).name for text in self.where)]
        return list(dict.fromkeys(filter(None, names)))

    def select(self, runs: Sequence[Summary]) -> list[Summary]:
        chosen: Iterable[Summary] = runs
        for test in self._tests(runs):
            chosen = filter(test, chosen)
        return self._sorted(list(chosen), runs) if self.sort else list(chosen)

    def _tests(self, runs: Sequence[Summary]) -> Iterator[Callable[[Summary], bool]]:
        tags, jobs, users = (set(map(folded, split_words(typed))) for typed in (self.tags, self.jobs, self.users))
        if statuses := self._statuses:
            yield lambda run: run.status in statuses
        if self.since:
            since = parse_moment(self.since)
            yield lambda run: run.created_at >= since
        if self.before:
            before = parse_moment(self.before)
            yield lambda run: run.created_at < before
        if tags:
            yield lambda run: tags.issubset(map(folded, run.tags))
        if jobs:
            # A script's job is named for its file, wherever that was.
            jobs |= {job.rpartition("/")[2] for job in jobs}
            yield lambda run: not jobs.isdisjoint((job := folded(run.job), job.removesuffix(".py")))
        if users:
            yield lambda run: folded(run.user or "") in users
        for condition in map(Condition.parse, self.where):
            yield _meeting(condition, Field.find(condition.name, runs))

    def _sorted(self, chosen: list[Summary], runs: Sequence[Summary]) -> list[Summary]:
        """Numbers, then text, then the runs that have neither. Ties stay newest first."""
        name, direction = self._order
        field = Field.find(name, runs)
        pairs = [(field.of(run), run) for run in chosen]
        is_low = field.name in ("seconds", "cost_usd") or field.kind == "params" or lower_is_better(field.name)
        numbers = [pair for pair in pairs if is_number(pair[0])]
        numbers.sort(key=operator.itemgetter(0), reverse=direction == "max" or not (direction or is_low))
        # A metric's text is NaN or an infinity, which is never the best.
        texts = [pair for pair in pairs if not is_number(pair[0]) and pair[0] is not None]
        if field.kind != "metrics":
            texts.sort(key=lambda pair: folded(str(pair[0])), reverse=direction == "max")
        return [run for _, run in (*numbers, *texts, *(pair for pair in pairs if pair[0] is None))]


def _meeting(condition: Condition, field: Field) -> Callable[[Summary], bool]:
    return lambda run: condition.holds(field.of(run))
