import json
from pathlib import Path

from facejob.base.settings import Settings
from facejob.store.backends.s3_credentials import host_credentials
from facejob.store.registry import open_store
from tests.rigs.processes import HttpServer


class Cloudflare(HttpServer):
    def handle(self, request):
        self.path, self.asked = request.path, json.loads(request.body)
        request.reply(200, {"result": {"accessKeyId": "id", "secretAccessKey": "secret", "sessionToken": "token"}})


def test_r2_credentials_are_asked_for_by_prefix(monkeypatch):
    """Only the stand-in is contacted: opening a store makes no request."""
    monkeypatch.setenv("CLOUDFLARE_API_TOKEN", "parent")
    store = open_store("s3://models/team?endpoint=https://abc123.r2.cloudflarestorage.com")
    with Cloudflare() as api:
        settings = Settings(Path(), "", cloudflare_url=api.url)
        granted = host_credentials(store, settings, writes="runs/a/", reads=["inputs/b/"], seconds=7200)
    assert api.path == "/client/v4/accounts/abc123/r2/temp-access-credentials" and granted.token == "token"
    assert api.asked["prefixes"] == ["team/runs/a/", "team/inputs/b/"] and api.asked["ttlSeconds"] >= 7200
