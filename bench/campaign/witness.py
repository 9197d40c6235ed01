"""A proxy that remembers every restore point that the bucket ever offered."""

import re
from urllib.parse import parse_qs, unquote, urlsplit

from bench.campaign.stored import RECORD, assemble, parsed
from tests.rigs.s3 import BUCKET, FaultyProxy


class Witness(FaultyProxy):
    def __init__(self, server):
        super().__init__(server)
        self._log = []

    def landed(self, request, body):
        url = urlsplit(request.path)
        key, query = unquote(url.path).removeprefix(f"/{BUCKET}/"), parse_qs(url.query, keep_blank_values=True)
        if request.command == "POST" and "delete" in query:
            self._log += [(key, None) for key in re.findall(r"<Key>(.*?)</Key>", body.decode())]
        elif request.command == "DELETE" and "uploadId" not in query:
            self._log.append((key, None))
        elif request.command == ("POST" if "uploadId" in query else "PUT"):
            self._log.append((key, body if RECORD.fullmatch(key) else b""))

    def points(self):
        """What a host lost at each moment would have left: a point's entries, less those whose bytes were gone."""
        records, deleted, stored, history = {}, set(), assemble({}), [{}]
        for key, body in self._log[:]:
            (deleted.add if body is None else deleted.discard)(key)
            if RECORD.fullmatch(key):
                records[key] = body and parsed(key, body)
                stored = assemble({key: record for key, record in records.items() if record})
            elif body is not None:
                continue
            point = {path: entry for path, entry in stored.point().items() if deleted.isdisjoint(stored.keys_of(entry))}
            if point != history[-1]:
                history.append(point)
        return history
