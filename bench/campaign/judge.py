"""Reads a run out of the bucket as docs/storage.md describes it, and compares it with the job's journal."""

import hashlib
import json
from collections import defaultdict
from contextlib import suppress


def sha256(data):
    return hashlib.sha256(data).hexdigest()


class Truth:
    def __init__(self, journal):
        events = [json.loads(line) for line in journal.read_text().splitlines()] if journal.exists() else []
        self.starts = sum(event == "started" for event, *_ in events)
        self.finished = any(event == "finished" for event, *_ in events)
        self.pid = events[0][3] if events else None
        self.whole, self.closed = defaultdict(set), {}
        for event, path, digest, _ in events:
            if event == "opening":
                self.whole[path].add(digest)
                self.closed.pop(path, None)  # From here on, the job itself may have overwritten it.
            elif event == "closed":
                self.closed[path] = digest


def stored_run(s3, prefix):
    """The result, or None, and the newest sound manifest's entries, each with the hash of what is really there."""
    keys = s3.keys(f"{prefix}/runs/")
    result = None
    with suppress(StopIteration, ValueError):
        result = json.loads(s3.read(next(key for key in keys if key.endswith("/result.json"))))
    for key in reversed([key for key in keys if "/manifests/" in key]):
        data = s3.read(key)
        if key.endswith(f"-{sha256(data)}.json") and (not result or key.endswith(result.get("manifest", "?"))):
            root, entries, objects = key.partition("manifests/")[0], json.loads(data)["files"], {}
            for entry in entries:
                if entry["key"] not in objects:
                    objects[entry["key"]] = s3.read(root + entry["key"]) if root + entry["key"] in keys else b""
                whole, start = objects[entry["key"]], entry.get("offset")
                entry["found"] = sha256(whole if start is None else whole[start : start + entry["size"]])
            return result, entries
    return result, []


def unsound(entries, truth):
    """Committed files whose bytes are wrong, and torn ones that are called complete."""
    return [
        entry["path"]
        for entry in entries
        if entry["found"] != entry["sha256"]
        or (entry["complete"] and entry["sha256"] not in truth.whole[entry["path"]])
    ]


def missing(entries, truth, *, complete):
    there = {(entry["path"], entry["found"]) for entry in entries if entry["complete"] or not complete}
    return [path for path, digest in truth.closed.items() if (path, digest) not in there]
