"""What differs between two runs."""

import difflib
import shlex
from collections.abc import Mapping
from typing import Any, Literal

from facejob.base.text import readable_name
from facejob.base.units import MIB, size
from facejob.metrics.names import flat
from facejob.records.base import Model
from facejob.records.receipt import Receipt
from facejob.runner.runs.code import code_members
from facejob.runner.runs.receipt import make_receipt
from facejob.runner.runs.run import Run
from facejob.runner.runs.status import look_at

_LARGEST_TEXT, _MOST_LINES = MIB, 20_000


class Change(Model):
    name: str
    a: Any
    b: Any
    """None where the run lacks it."""


class FileChange(Model):
    path: str
    change: Literal["added", "removed", "changed"]
    diff: str
    """Unified, or one line that says why there is none."""


class RunDiff(Model):
    """Each list has only what differs."""

    a: str
    b: str
    run: list[Change]
    params: list[Change]
    args: list[Change]
    env: list[Change]
    inputs: list[Change]
    packages: list[Change]
    metrics: list[Change]
    code: list[FileChange]
    notes: list[str]


def diff_runs(a: Run, b: Run) -> RunDiff:
    one, other = (make_receipt(run, look_at(run), with_artifacts=False) for run in (a, b))
    unknown = [receipt.run_id for receipt in (one, other) if not receipt.packages]
    sides = _sections(a, one), _sections(b, other)
    sections = {name: changes(sides[0][name], sides[1][name]) for name in sides[0]}
    return RunDiff(
        a=a.id,
        b=b.id,
        **sections,
        packages=[] if unknown else changes(one.packages, other.packages),
        code=[] if a.spec.code.sha256 == b.spec.code.sha256 else code_changes(_code_of(a), _code_of(b)),
        notes=[f"Run {run_id} has not recorded its packages, so they are not compared." for run_id in unknown],
    )


def _sections(run: Run, receipt: Receipt) -> dict[str, Mapping[str, Any]]:
    spec, args = run.spec, receipt.args
    git = spec.code.git_commit and spec.code.git_commit[:12] + " with uncommitted changes" * bool(spec.code.git_dirty)
    return {
        "run": {
            "job": spec.job,
            "command": shlex.join(spec.command[: len(spec.command) - len(args)]),
            "status": receipt.status,
            "on": receipt.provider,
            "gpu": receipt.host.gpu if receipt.host else spec.gpu,
            "base image": spec.environment.base_image,
            "git": git,
            "resumed from": spec.resume,
        },
        "params": _leaves(spec.params),
        "args": {"args": shlex.join(args) or None},
        "env": spec.env,
        "inputs": {given.name: f"{given.source} {(given.digest or '')[:16]}".strip() for given in receipt.inputs},
        "metrics": flat(receipt.metrics),
    }


def _leaves(values: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Like `flat`, but with the lists."""
    leaves: dict[str, Any] = {}
    for name, value in values.items():
        leaves |= _leaves(value, f"{prefix}{name}.") if value and isinstance(value, dict) else {prefix + name: value}
    return leaves


def changes(a: Mapping[str, Any], b: Mapping[str, Any]) -> list[Change]:
    pairs = ((name, a.get(name), b.get(name)) for name in {**a, **b})
    return [Change(name=name, a=x, b=y) for name, x, y in pairs if x != y or isinstance(x, bool) != isinstance(y, bool)]


def _code_of(run: Run) -> dict[str, bytes]:
    return {readable_name(member.name): content for member, content in code_members(run) if member.isfile()}


def code_changes(a: Mapping[str, bytes], b: Mapping[str, bytes]) -> list[FileChange]:
    return [
        FileChange(
            path=path,
            change="added" if path not in a else "removed" if path not in b else "changed",
            diff=_unified(path, a.get(path, b""), b.get(path, b"")),
        )
        for path in sorted({*a, *b})
        if a.get(path) != b.get(path)
    ]


def _unified(path: str, old: bytes, new: bytes) -> str:
    too_long = any(len(data) > _LARGEST_TEXT or data.count(b"\n") > _MOST_LINES for data in (old, new))
    if too_long or b"\0" in old or b"\0" in new:
        return f"{path} is binary or too large to compare: {size(len(old))}, then {size(len(new))}"
    before, after = ([line.decode(errors="backslashreplace") for line in data.splitlines()] for data in (old, new))
    lines = difflib.unified_diff(before, after, f"a/{path}", f"b/{path}", lineterm="")
    return "\n".join(lines) or f"{path} {'differs only in its line endings' if old and new else 'is empty'}"
