"""Finished runs written straight into a store, for tests that need many."""

import hashlib
import secrets
import time

from facejob.base.settings import Settings
from facejob.records.hosts import Hosts
from facejob.records.ids import new_run_id
from facejob.records.manifest import FileEntry, Manifest
from facejob.records.progress import Result
from facejob.records.spec import Code, Environment, Spec
from facejob.runner.client import Client
from facejob.runner.runs.labels import edit_labels
from facejob.runner.runs.lookup import find_run
from facejob.store.labels import add_name
from facejob.store.layout import CODE, index_key, run_records
from facejob.store.tar import TAR_END, tar_header, tar_padding


class Shelf:
    def __init__(self, folder):
        self.folder, self._clock = folder, time.time() - 3600
        self.store = self.client().store()

    def client(self, home="home"):
        """As a new command would have it."""
        return Client(Settings(home=self.folder / home, store=str(self.folder / "store")))

    def add(self, run_id=None, *, status="succeeded", metrics=None, code=None, packages=None, files=None, **fields):
        self._clock += 1
        tar = b"".join(tar_header(n, len(data)) + data + tar_padding(len(data)) for n, data in (code or {}).items())
        tar, args = tar + TAR_END, fields.setdefault("args", [])
        spec = Spec(
            run_id=run_id or new_run_id(),
            code=Code(sha256=hashlib.sha256(tar).hexdigest(), files=len(code or ()), size=0),
            store=self.store.url,
            **{
                "environment": Environment(),
                "provider": "local",
                "created_at": self._clock,
                "job": "train.py",
                "command": ["python", "train.py", *args],
                **fields,
            },
        )
        records = run_records(self.store, spec.run_id)
        self.store.put(records.prefix + CODE, tar)
        self.store.put(index_key(spec), b"")
        add_name(self.store, spec, spec.name)
        entries = [self._store(records, name, data) for name, data in (files or {}).items()]
        times = dict.fromkeys(("started_at", "job_started_at", "job_ended_at", "sealed_at"), spec.created_at + 0.5)
        result = Result(
            status=status,
            reason="",
            manifest=records.commit(Manifest(files=entries)),
            file_count=len(entries),
            metrics=metrics or {},
            packages=packages or {},
            **times,
        )
        for record in spec, result, Hosts(teardown="confirmed"):
            records.write(record)
        return spec.run_id

    def _store(self, records, name, data):
        key = f"files/{secrets.token_hex(4)}/file"
        self.store.put(records.prefix + key, data)
        return FileEntry(path=name, size=len(data), sha256=hashlib.sha256(data).hexdigest(), key=key)

    def run(self, typed):
        return find_run(self.client(), typed)

    def find(self, typed, **options):
        return find_run(self.client(), typed, **options).id

    def edit(self, typed, **changes):
        edit_labels(find_run(self.client("editor"), typed), **changes)
