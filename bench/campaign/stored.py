"""Reads a run out of the bucket as docs/storage.md describes it, in format 1 or 2."""

import json
import re
from contextlib import suppress
from dataclasses import dataclass, field

from bench.campaign.truth import sha256

RECORD = re.compile(r"(?P<run>.*/runs/[^/]+/)(?P<kind>manifests|changes)/\d+-(?P<sha256>[0-9a-f]{64})\.json")


@dataclass
class Stored:
    run: str = ""
    """Its prefix in the bucket."""
    entries: list[dict] = field(default_factory=list)
    points: list[dict] | None = None
    """None in format 1."""
    result: dict | None = None

    def current(self):
        """Each path's newest complete version, unless the job deleted it."""
        entries = sorted(self.entries, key=lambda entry: entry.get("version", 1))
        return {entry["path"]: entry for entry in entries if is_complete(entry) and entry.get("until") is None}

    def point(self):
        """The restore point's entries by path. In format 1, that is whatever is complete."""
        if self.points is None:
            return self.current()
        newest = max((point["number"] for point in self.points), default=None)
        return {entry["path"]: entry for entry in self.entries if newest is not None and _is_in(entry, newest)}

    def keys_of(self, entry):
        origin = entry.get("origin")
        prefix = self.run.rpartition("runs/")[0] + origin if origin else self.run
        return [prefix + part["key"] for part in entry.get("segments") or [entry]]


def is_complete(entry):
    return entry.get("complete", True)


def _is_in(entry, point):
    since, until = entry.get("since"), entry.get("until")
    return since is not None and since <= point and (until is None or point < until)


def parsed(key, data):
    """A manifest or a change, if it is sound."""
    return json.loads(data) if RECORD.fullmatch(key)["sha256"] == sha256(data) else None


def assemble(records):
    """The newest manifest among one run's sound records, with the changes that follow it."""
    manifests = [key for key in records if RECORD.fullmatch(key)["kind"] == "manifests"]
    if not manifests:
        return Stored()
    full = records[max(manifests)]
    points = full.get("points") or [] if full.get("format", 1) > 1 else None
    stored, sequence = Stored(RECORD.fullmatch(max(manifests))["run"], full["files"], points), full.get("sequence", 0)
    changes = {records[key]["sequence"]: records[key] for key in sorted(records) if key not in manifests}
    while change := changes.get(sequence := sequence + 1):
        before = {entry["path"]: entry for entry in sorted(stored.entries, key=lambda entry: entry.get("version", 1))}
        files = [_with_all_segments(entry, before) for entry in change.get("files", ())]
        touched = {*change.get("removed", ()), *(entry["path"] for entry in files)}
        stored.entries = [entry for entry in stored.entries if entry["path"] not in touched] + files
        stored.points = change.get("points") or []
    return stored


def _with_all_segments(entry, before):
    if not (count := entry.get("kept_segments")):
        return entry
    return entry | {"segments": before[entry["path"]]["segments"][:count] + (entry.get("segments") or [])}


def stored_run(s3, prefix, run_id=None):
    """The prefix's only run, or that one. Each entry gets the hash of what is really there, as `found`."""
    everything = set(s3.keys(f"{prefix}/"))
    keys = [key for key in everything if key.startswith(f"{prefix}/runs/{f'{run_id}/' if run_id else ''}")]
    result = None
    with suppress(StopIteration, ValueError):
        result = json.loads(s3.read(next(key for key in keys if key.endswith("/result.json"))))
    if result:
        keys = [key for key in keys if key.endswith(result.get("manifest") or "?")]
    records = {key: parsed(key, s3.read(key)) for key in keys if RECORD.fullmatch(key)}
    stored, objects = assemble({key: record for key, record in records.items() if record}), {}
    stored.result = result
    for entry in stored.entries:
        parts = stored.keys_of(entry)
        objects |= {key: s3.read(key) if key in everything else b"" for key in parts if key not in objects}
        whole, start = b"".join(objects[key] for key in parts), None if entry.get("segments") else entry.get("offset")
        entry["found"] = sha256(whole if start is None else whole[start : start + entry["size"]])
    return stored
