"""A stand-in for the Hugging Face Hub that the real client talks to: repositories, buckets and Jobs."""

import base64
import hashlib
import json
import re
import shutil
import tempfile
import time
from contextlib import suppress
from dataclasses import dataclass, field
from fnmatch import fnmatch
from pathlib import Path
from urllib.parse import parse_qs, unquote, urlsplit

from tests.rigs.machines import Machine
from tests.rigs.processes import HttpServer

WRITE_TOKEN, READ_TOKEN, HOST_TOKEN = "hf_can_publish", "hf_read_only", "hf_for_hosts"


@dataclass
class Repo:
    private: bool
    files: dict = field(default_factory=dict)
    commits: list = field(default_factory=lambda: ["0" * 40])


class Hub(HttpServer):
    """`trouble` holds what goes wrong once: 429, stall, cut-upload, bad-image, drop:PATH, change:PATH.

    `no-sha256` and `no-jobs-right` last.
    """

    name = "hf"

    ssh_url = None
    """Of the SSH gateway, which a test supplies."""

    def __init__(self, folder, engine=None):
        super().__init__()
        self.folder, self.engine = folder, engine
        self.repos, self.buckets, self.large_files = {}, {}, {}
        self.machines, self.api_calls, self.trouble, self.machine_env = [], [], set(), {}
        self.violations, self._xet_folders = [], []
        self.env = {"HF_ENDPOINT": self.url, "HF_TOKEN": WRITE_TOKEN, "HF_HOME": str(folder / "cache")}
        self.env |= {"HF_HUB_DISABLE_XET": "1", "FACEJOB_PROVIDER_POLL": "0.2s", "HF_HUB_ETAG_TIMEOUT": "10"}

    def existing(self):
        return [machine for machine in self.machines if machine.state != "gone"]

    billing = existing

    def close(self):
        for machine in self.machines:
            machine.destroy()
        super().close()

    def _once(self, trouble):
        happens = trouble in self.trouble
        self.trouble.discard(trouble)
        return happens

    def handle(self, request):
        url = urlsplit(request.path)
        path, method = url.path, request.command
        token = request.headers.get("Authorization", "").removeprefix("Bearer ")
        if path.startswith("/api/"):
            self.api_calls.append((time.monotonic(), token, method, path))
        if self._once("stall"):
            time.sleep(30)
        if path.startswith("/upload/"):
            if self._once("cut-upload"):
                return request.reset()
            self.large_files[hashlib.sha256(request.body).hexdigest()] = request.body
            return request.reply(200)
        if token not in (WRITE_TOKEN, READ_TOKEN, HOST_TOKEN):
            return request.reply(401, {"error": "Invalid credentials"})
        reads = (method in ("GET", "HEAD") and "write" not in path) or "paths-info" in path
        if not reads and token != WRITE_TOKEN and not (token == HOST_TOKEN and "buckets/" in path):
            return request.reply(403, {"error": "This token can't write"})
        if found := re.fullmatch(r"(?:/api)?/buckets/([^/]+/[^/]+)/?([^/]*)/?(.*)", path):
            return request.reply(*self._bucket(request, found[1], found[2], unquote(found[3])))
        if path.startswith("/api/jobs/"):
            return request.reply(*self._jobs(request, path.split("/")[3:]))
        if path == "/api/validate-yaml":
            return request.reply(200, {})
        if path == "/api/repos/create":
            asked = json.loads(request.body)
            name = f"{asked['organization']}/{asked['name']}"
            self.repos.setdefault(name, Repo(asked.get("visibility") == "private"))
            return request.reply(200, {"url": f"{self.url}/{name}"})
        found = re.fullmatch(
            r"(?:/api/models|/api/datasets|/datasets)?/([^/]+/[^/]+?)(?:\.git)?(?:/([^/]+)/?(.*))?", path
        )
        if not found or found[1] not in self.repos:
            return request.reply(404, {"error": "Not found"}, {"X-Error-Code": "RepoNotFound"})
        return request.reply(*self._repo(request, found[1], found[2], unquote(found[3] or "")))

    def _describe(self, path, data):
        about = {"type": "file", "path": path, "rfilename": path, "size": len(data), "oid": _blob_id(data)}
        if _is_large(path, len(data)):
            lfs = {"size": len(data), "oid": hashlib.sha256(data).hexdigest(), "pointerSize": 130}
            about |= {"oid": _blob_id(b"pointer")} | ({} if "no-sha256" in self.trouble else {"lfs": lfs})
        return about

    def _repo(self, request, name, verb, rest):
        repo = self.repos[name]
        match verb:
            case None | "revision":
                siblings = [{"rfilename": path, "size": len(data)} for path, data in repo.files.items()]
                return 200, {"id": name, "private": repo.private, "sha": repo.commits[-1], "siblings": siblings}
            case "auth-check":
                return 200, {}
            case "tree":
                return 200, [self._describe(*item) for item in repo.files.items()]
            case "paths-info":
                paths = parse_qs(request.body.decode())["paths"]
                return 200, [self._describe(path, repo.files[path]) for path in paths if path in repo.files]
            case "resolve":
                if (data := repo.files.get(rest.partition("/")[2])) is None:
                    return 404, {}, {"X-Error-Code": "EntryNotFound"}
                return 200, data, {"ETag": f'"{_blob_id(data)}"', "X-Repo-Commit": repo.commits[-1]}
            case "preupload":
                return 200, {"files": [self._mode(repo, file) for file in json.loads(request.body)["files"]]}
            case "info":
                objects = json.loads(request.body)["objects"]
                actions = {"actions": {"upload": {"href": f"{self.url}/upload/file"}}}
                return 200, {
                    "objects": [item | ({} if item["oid"] in self.large_files else actions) for item in objects]
                }
        return self._commit(request, name, repo)

    def _mode(self, repo, file):
        path, large = file["path"], _is_large(file["path"], file["size"])
        ignored = any(fnmatch(path, line) for line in repo.files.get(".gitignore", b"").decode().split())
        known = repo.files.get(path)
        oid = known is not None and (hashlib.sha256(known).hexdigest() if large else _blob_id(known))
        return {"path": path, "uploadMode": "lfs" if large else "regular", "shouldIgnore": ignored, "oid": oid or None}

    def _commit(self, request, name, repo):
        if self._once("429"):
            return 429, {"error": "Too many commits"}, {"RateLimit": '"api";r=0;t=1'}
        for line in map(json.loads, request.body.splitlines()):
            value = line["value"]
            if line["key"] == "deletedFile":
                del repo.files[value["path"]]
            elif line["key"] != "header" and not self._once(f"drop:{value['path']}"):
                data = base64.b64decode(value["content"]) if line["key"] == "file" else self.large_files[value["oid"]]
                repo.files[value["path"]] = data + b"!" * self._once(f"change:{value['path']}")
        repo.commits.append(hashlib.sha1(f"{name}{len(repo.commits)}".encode()).hexdigest())
        return 200, {"commitOid": repo.commits[-1], "commitUrl": f"{self.url}/{name}/commit/{repo.commits[-1]}"}

    def _bucket(self, request, name, verb, rest):
        if request.command == "POST" and not verb:
            self.buckets.setdefault(name, Repo(json.loads(request.body).get("visibility") == "private"))
            return 200, {"url": f"{self.url}/buckets/{name}"}
        if not (bucket := self.buckets.get(name)):
            return 404, {"error": "Not found"}, {"X-Error-Code": "RepoNotFound"}
        match verb:
            case "":
                return 200, {
                    "id": name,
                    "private": bucket.private,
                    "createdAt": "2027-01-01T00:00:00.000Z",
                    "size": 0,
                    "totalFiles": 0,
                }
            case "xet-write-token":
                self._xet_folders.append(folder := tempfile.mkdtemp(dir=self.folder))
                access = {"casUrl": f"local://{folder}", "accessToken": "none", "exp": int(time.time()) + 3600}
                names = ("X-Xet-Cas-Url", "X-Xet-Access-Token", "X-Xet-Token-Expiration")
                return 200, access, dict(zip(names, access.values(), strict=True))
            case "tree":
                files = [(path, data) for path, data in list(bucket.files.items()) if path.startswith(rest)]
                return 200, [
                    {"type": "file", "path": path, "size": len(data), "xetHash": "0" * 64} for path, data in files
                ]
            case "batch":
                for change in map(json.loads, request.body.splitlines()):
                    if change["type"] == "addFile":
                        bucket.files[change["path"]] = self._from_xet(change["xetHash"])
                    else:
                        bucket.files.pop(change["path"], None)
                return 200, {}
        if (data := bucket.files.get(rest)) is None:
            return 404, {}, {"X-Error-Code": "EntryNotFound"}
        if wanted := re.fullmatch(r"bytes=(\d+)-(\d*)", request.headers.get("Range", "")):
            part = data[int(wanted[1]) : int(wanted[2]) + 1 if wanted[2] else None]
            return 206 if part else 416, part
        return 200, data

    def _from_xet(self, digest):
        """Xet's own client keeps its chunks in a folder when it is given a local:// address, and locks that."""
        import hf_xet

        for folder in reversed(self._xet_folders[-40:] if int(digest, 16) else []):
            with tempfile.TemporaryDirectory(dir=self.folder) as copy, suppress(RuntimeError, OSError):
                shutil.copytree(folder, f"{copy}/xet")
                with hf_xet.XetSession().new_file_download_group(endpoint=f"local://{copy}/xet") as group:
                    group.start_download_file(hf_xet.XetFileInfo(digest), f"{copy}/file")
                if data := Path(copy, "file").read_bytes():
                    return data
        return b""

    def _jobs(self, request, parts):
        def info(machine):
            stage = {"booting": "SCHEDULING", "running": "RUNNING", "gone": "COMPLETED"}[machine.state]
            status = {"stage": "ERROR", "message": machine.message} if machine.message else {"stage": stage}
            owner = {"id": "1", "name": "me", "type": "user"}
            status["sshUrl"] = self.ssh_url if getattr(machine, "request", {}).get("ssh") else None
            return {"id": machine.id, "labels": {"name": machine.name}, "status": status, "owner": owner}

        machine = next((machine for machine in self.machines if machine.id in parts), None)
        if parts == ["hardware"]:
            gpu = {"type": "gpu", "model": "A100", "quantity": "1", "vram": "80 GB", "manufacturer": "Nvidia"}
            price = {"unitCostMicroUSD": 41667, "unitCostUSD": 0.041667, "unitLabel": "minute"}
            flavor = {"name": "a100-large", "prettyName": "A100", "cpu": "12 vCPU", "ram": "142 GB", **price}
            sold_out = {"name": "t4-small", "accelerator": gpu | {"model": "T4"}, "availability": "not_available"}
            return 200, [flavor | {"accelerator": gpu}, flavor | sold_out, flavor | {"name": "cpu-basic"}]
        if "no-jobs-right" in self.trouble:
            return 403, {"error": "This token can't use Jobs"}
        if machine and parts[-1] == "logs":
            lines = (json.dumps({"data": line, "timestamp": "0"}) for line in machine.log().splitlines())
            return 200, "".join(f"data: {line}\n\n" for line in lines).encode()
        if len(parts) == 1 and request.command == "POST":
            job = json.loads(request.body)
            assert not job["environment"] and job["timeoutSeconds"]
            name, image = job["labels"]["name"], job["dockerImage"]
            machine = Machine(
                self.folder, name, job["secrets"], image, job["command"], engine=self.engine, restarts=False
            )
            machine.request, machine.extra_env = job, self.machine_env
            self.machines.append(machine)
            if self._once("bad-image"):
                (machine.folder / "console").write_text("exec: python3: executable file not found\n")
                machine.message = "the container could not be started"
                machine.destroy()
            machine.start()
        elif len(parts) == 1:
            return 200, [info(machine) for machine in self.existing()]
        if machine and parts[-1] == "cancel":
            machine.destroy()
        return (200, info(machine)) if machine else (404, {"error": "Not found"})


def _is_large(path, size):
    return path.endswith((".safetensors", ".pt")) or size > 2**20


def _blob_id(data):
    return hashlib.sha1(f"blob {len(data)}\0".encode() + data).hexdigest()
