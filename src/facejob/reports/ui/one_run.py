"""One run: its receipt, log and files, how it differs from another, and cancelling it."""

import codecs
import re
import shlex
import time
from collections.abc import Iterable, Mapping
from pathlib import PurePosixPath
from typing import Any, NamedTuple

from facejob.base.errors import FacejobError
from facejob.base.text import log_text, one_line
from facejob.base.threads import in_background
from facejob.base.units import KIB, MIB, counted, duration, size, usd
from facejob.metrics.names import flat, shown
from facejob.records.base import RUN_ID_PATTERN
from facejob.reports.tables import PICTURE_TYPES
from facejob.runner.client import Client
from facejob.runner.drive.follow import follow
from facejob.runner.history.diff import diff_runs
from facejob.runner.history.query import settings_of
from facejob.runner.history.summary import of_state
from facejob.runner.hosts import boot
from facejob.runner.runs import artifacts
from facejob.runner.runs.artifacts import Stored
from facejob.runner.runs.logs import LogReader
from facejob.runner.runs.lookup import open_run
from facejob.runner.runs.metrics import blocks_of
from facejob.runner.runs.receipt import make_receipt
from facejob.runner.runs.run import Run
from facejob.runner.runs.status import look_at
from facejob.store.logs import chunks_after

_LOG_SHOWN, _LARGEST_TEXT, _MOST_FILES = 256 * KIB, MIB, 500
_LISTING_SECONDS = 2


class Download(NamedTuple):
    name: str
    blocks: Iterable[bytes]
    picture_type: str | None = None
    """Anything else is saved, never shown."""


def opened(client: Client, run_id: str) -> Run:
    if re.fullmatch(RUN_ID_PATTERN, run_id) and (run := open_run(client, run_id)):
        return run
    raise FacejobError(f"there is no run {run_id} in {client.store_url}.")


def files_of(run: Run) -> list[Stored]:
    return artifacts.current(artifacts.stored_versions(run))


class OneRun:
    def __init__(self, client: Client) -> None:
        self._client = client
        self._listed: tuple[str, float, dict[str, Stored]] = ("", 0, {})
        """A gallery asks for many files of one run."""

    def details(self, run: str) -> dict[str, Any]:
        found = opened(self._client, run)
        state = look_at(found)
        receipt, summary, beat = make_receipt(found, state), of_state(found, state), state.heartbeat
        host, point, code = receipt.host, receipt.restore_point, receipt.code
        gpus = beat.gpus if beat and state.status == "running" else []
        facts = {
            "command": shlex.join(receipt.command),
            "by": receipt.user,
            "on": receipt.provider + (f", {host.gpu_count}x {host.gpu} at {usd(host.usd_per_hour)}/h" if host else ""),
            "GPU use": ", ".join(f"{gpu.percent:.0f}%" for gpu in gpus),
            "time": ", ".join(f"{name} {duration(time)}" for name, time in receipt.phases.items() if time >= 0.05),
            "cost": receipt.cost.total_usd and usd(receipt.cost.total_usd),
            "teardown": host and receipt.teardown,
            "files": f"{counted(len(receipt.artifacts), 'file')}, {size(sum(f.size for f in receipt.artifacts))}",
            "restore point": point and receipt.status != "succeeded" and f"{duration(point.age_seconds)} old",
            "metrics from": ", ".join(dict.fromkeys(receipt.metric_sources.values())),
            "git": code.git_commit and code.git_commit[:12] + " with uncommitted changes" * bool(code.git_dirty),
            **{f"input {given.name}": given.source for given in receipt.inputs},
            "resumed from": receipt.resumed_from,
            "published": ", ".join(publication.url for publication in receipt.published),
        }
        return {
            "id": found.id,
            "status": receipt.status,
            "live": state.is_live,
            "started": found.spec.created_at,
            "tags": [shown(tag) for tag in receipt.tags],
            **{name: shown(getattr(receipt, name)) for name in ("name", "note", "job", "reason", "sweep_id")},
            "gates": [{"passed": v.passed, "text": shown(f"{v.gate}: {v.detail}")} for v in receipt.gates],
            "notes": [shown(note) for note in (*receipt.notes, receipt.saving_behind) if note],
            "facts": _pairs({name: value for name, value in facts.items() if value}),
            "metrics": _pairs(flat(receipt.metrics) or summary.metrics),
            "params": _pairs(settings_of(summary)),
        }

    def diff(self, a: str, b: str) -> dict[str, Any]:
        found = diff_runs(opened(self._client, a), opened(self._client, b))
        names = ("run", "params", "args", "env", "inputs", "packages", "metrics")
        return {
            "sections": {
                name: [[shown(c.name), shown(c.a), shown(c.b)] for c in getattr(found, name)] for name in names
            },
            "code": [
                {"path": shown(file.path), "change": file.change, "lines": _lines(file.diff)} for file in found.code
            ],
            "notes": found.notes,
        }

    def log(self, run: str, offset: int | None = None) -> dict[str, Any]:
        """What follows `offset`, or the end of that if it is long. `start` says where the text begins."""
        found = opened(self._client, run)
        stored, _ = found.ask_stores(lambda records: chunks_after(records, max(offset or 0, 0)) or None)
        end = max((chunk.end for _, chunks in stored for chunk in chunks), default=0)
        reader, data = LogReader(found), b""
        reader.offset = max(offset or 0, end - _LOG_SHOWN, 0)
        for piece in reader.read():
            data = (data + piece)[-_LOG_SHOWN:]
        start = reader.offset - len(data)
        whole = re.sub(rb"\x1b(\[[0-?]*)?\Z", b"", data)  # What is cut off comes again with the rest of it.
        text, used = codecs.utf_8_decode(whole, "replace", False)
        return {"text": log_text(text), "start": start, "end": start + used}

    def whole_log(self, run: str) -> Download:
        return Download(f"{run}.log", LogReader(opened(self._client, run)).read())

    def files(self, run: str, find: str = "") -> dict[str, Any]:
        entries = [stored.entry for path, stored in self._files(run).items() if find.lower() in path.lower()]
        return {
            "more": max(0, len(entries) - _MOST_FILES),
            "files": [
                {
                    "path": entry.path,
                    "shown": one_line(entry.path),
                    "size": size(entry.size),
                    "sha256": entry.sha256,
                    "marks": ["unfinished"] * (not entry.complete) + ["inherited"] * entry.inherited,
                    "picture": _picture_type(entry.path) is not None,
                    "small": entry.size <= _LARGEST_TEXT,
                }
                for entry in entries[:_MOST_FILES]
            ],
        }

    def file(self, run: str, path: str, sha256: str = "") -> Download:
        """`sha256` only makes a new version's URL a new one."""
        if not (stored := self._files(run).get(path)):
            raise FacejobError(f"run {run} has no file {path}.")
        return Download(PurePosixPath(path).name, blocks_of(stored), _picture_type(path))

    def _files(self, run_id: str) -> dict[str, Stored]:
        known, at, files = self._listed
        if known != run_id or time.monotonic() - at > _LISTING_SECONDS:
            files = {stored.entry.path: stored for stored in files_of(opened(self._client, run_id))}
            self._listed = run_id, time.monotonic(), files
        return files

    def cancel(self, run: str) -> dict[str, Any]:
        found = opened(self._client, run)
        boot.cancel(found)
        in_background(lambda: follow(found, logs=False))  # It confirms that the host is gone.
        return {}


def _pairs(values: Mapping[str, Any]) -> list[tuple[str, str]]:
    return [(shown(name), shown(value)) for name, value in values.items()]


def _lines(diff: str) -> list[str]:
    return [one_line(line.expandtabs(4)) for line in diff.split("\n")]


def _picture_type(path: str) -> str | None:
    return PICTURE_TYPES.get(PurePosixPath(path).suffix.lower())
