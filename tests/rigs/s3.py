"""Real S3 servers, and a proxy that makes them misbehave."""

import http.client
import json
import subprocess
import sys
import threading
import time
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from urllib.parse import urlsplit

import boto3
from botocore.auth import S3SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.config import Config
from botocore.credentials import Credentials

from tests.rigs.processes import HttpServer, free_port, program, serving, until

KEY_ID, SECRET, BUCKET = "testkey", "test-store-secret", "bucket"
ENV = {
    "AWS_ACCESS_KEY_ID": KEY_ID,
    "AWS_SECRET_ACCESS_KEY": SECRET,
    "AWS_DEFAULT_REGION": "us-east-1",
    "AWS_EC2_METADATA_DISABLED": "true",
}
_KEPT_WHEN_SIGNING = ("range", "content-type", "x-amz-copy-source", "x-amz-metadata-directive")


@dataclass
class S3Server:
    endpoint: str
    certificate: str | None = None

    @cached_property
    def client(self):
        config = Config(request_checksum_calculation="when_required", response_checksum_validation="when_required")
        keys = {"aws_access_key_id": KEY_ID, "aws_secret_access_key": SECRET, "region_name": "us-east-1"}
        return boto3.Session(**keys).client("s3", endpoint_url=self.endpoint, verify=self.certificate, config=config)

    def url(self, prefix, through=None):
        return f"s3://{BUCKET}/{prefix}?endpoint={through.url if through else self.endpoint}"

    def keys(self, prefix):
        pages = self.client.get_paginator("list_objects_v2").paginate(Bucket=BUCKET, Prefix=prefix)
        return [item["Key"] for page in pages for item in page.get("Contents", ())]

    def read(self, key):
        return self.client.get_object(Bucket=BUCKET, Key=key)["Body"].read()

    def write(self, key, data):
        self.client.put_object(Bucket=BUCKET, Key=key, Body=data)

    def with_bucket(self):
        def made():
            with suppress(Exception):
                self.client.create_bucket(Bucket=BUCKET)
            with suppress(Exception):
                self.write("ready", b"yes")
                return True
            return False

        until(made, pause=0.3)
        return self


@contextmanager
def minio(folder, tls=False):
    port, certs = free_port(), folder / "certs"
    certs.mkdir(parents=True)
    command = [program("minio"), "server", "--quiet", "--certs-dir", certs, "--address", f"127.0.0.1:{port}"]
    if tls:
        request = "req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
        files = ["-keyout", certs / "private.key", "-out", certs / "public.crt"]
        subprocess.run([program("openssl"), *request.split(), *files], check=True, capture_output=True)
    env = {"MINIO_ROOT_USER": KEY_ID, "MINIO_ROOT_PASSWORD": SECRET, "MINIO_UPDATE": "off", "MINIO_BROWSER": "off"}
    with serving([*command, folder / "data"], port, folder / "log", env):
        yield S3Server(f"http{'s' * tls}://127.0.0.1:{port}", str(certs / "public.crt") if tls else None).with_bucket()


@contextmanager
def seaweedfs(folder):
    identity = {"name": "test", "credentials": [{"accessKey": KEY_ID, "secretKey": SECRET}], "actions": ["Admin"]}
    (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
    ports = {
        f"{part}.port{kind}": free_port() for part in ("master", "volume", "filer", "s3") for kind in ("", ".grpc")
    }
    options = {"dir": folder, "ip": "127.0.0.1", "ip.bind": "127.0.0.1", "s3.config": folder / "s3.json", **ports}
    options |= {"master.volumeSizeLimitMB": 256, "volume.max": 20, "master.telemetry": "false", "s3.port.iceberg": 0}
    command = [program("weed"), "server", "-s3", *(f"-{name}={value}" for name, value in options.items())]
    with serving(command, ports["s3.port"], folder / "log"):
        yield S3Server(f"http://127.0.0.1:{ports['s3.port']}").with_bucket()


@contextmanager
def moto(folder):
    port = free_port()
    with serving([sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", port], port, folder / "log"):
        yield S3Server(f"http://127.0.0.1:{port}").with_bucket()


class FaultyProxy(HttpServer):
    """`rule(request)` names what to do with each request, or returns None to pass it on.

    reset, hang, 400, 403, 501, 503: it never arrives. `ok-with-error`: nor here, but the answer is 200.
    `lost-reply`: it arrives and the answer is cut. `flip`: a bit changes on the way in, `flip-reply` on the way out.
    `short`: the store keeps less than it was sent. `lax`: the store ignores checksums. `picky`: it refuses them.

    `uplink` is the bytes a second that all request bodies share, or None. `uploaded` counts those bytes.
    """

    def __init__(self, server):
        self.uplink, self.uploaded = None, 0
        self._link, self._link_free_at = threading.Lock(), 0.0
        super().__init__()
        self.rule = lambda request: None
        self.requests = []
        self._upstream, self._connections = urlsplit(server.endpoint).netloc, threading.local()
        self._refusing = False

    def listen(self):
        super().listen()
        carry = self._carry

        class Metered(self._server.RequestHandlerClass):
            def setup(self):
                super().setup()
                self.rfile = _Uplink(self.rfile, carry)

        self._server.RequestHandlerClass = Metered

    def _carry(self, stream, most):
        """Connections take turns of 10 ms, so a small request never waits for a large one to end."""
        rate = self.uplink
        piece = stream.read(min(most, max(1, int(rate / 100)) if rate else 1 << 20))
        with self._link:
            self.uploaded += len(piece)
            if not rate:
                return piece
            now = time.monotonic()
            # A little credit makes up for sleeps that overshoot.
            due = self._link_free_at = max(self._link_free_at, now - 0.02) + len(piece) / rate
        time.sleep(max(0, due - now))
        return piece

    def always(self, fault):
        """`refuse` closes the port. None ends the trouble."""
        if self._refusing != (fault == "refuse"):
            self.listen() if self._refusing else super().close()
        self._refusing = fault == "refuse"
        self.rule = lambda request: "reset" if fault == "refuse" else fault

    def close(self):
        if not self._refusing:
            super().close()

    def landed(self, request, body):
        """For subclasses: the store accepted the request, with this body. The client has not heard yet."""

    def handle(self, request):
        if len(request.body) < int(request.headers.get("Content-Length") or 0):
            return request.reset()
        fault = self.rule(request)
        self.requests.append((request.command, request.path, fault))
        has_checksum = any(name.lower().startswith(("x-amz-checksum-", "x-amz-trailer")) for name in request.headers)
        errors = {"503": (503, "SlowDown"), "403": (403, "AccessDenied"), "ok-with-error": (200, "InternalError")}
        errors |= {"400": (400, "InvalidPart"), "501": (501, "NotImplemented")}
        if fault == "picky" and (has_checksum or "Transfer-Encoding" in request.headers):
            errors["picky"] = (501, "NotImplemented")
        if fault in errors:
            return request.reply(errors[fault][0], f"<Error><Code>{errors[fault][1]}</Code></Error>".encode())
        if fault == "hang":
            time.sleep(5)
        if fault in ("hang", "reset"):
            return request.reset()
        status, headers, body = self._forward(request, fault)
        if fault == "lost-reply":
            return request.reset()
        return request.reply(status, _flipped(body) if fault == "flip-reply" and status < 300 else body, headers)

    def _forward(self, request, fault):
        headers, body = {name: value for name, value in request.headers.items() if name != "Expect"}, request.body
        if fault in ("flip", "lax-flip") and request.command == "PUT":
            body = _flipped(body)
        if fault in ("short", "lax", "lax-flip"):
            body = body[:-1] if fault == "short" and request.command == "PUT" else body
            kept = {name: value for name, value in headers.items() if name.lower().startswith(_KEPT_WHEN_SIGNING)}
            signed = AWSRequest(request.command, f"http://{self._upstream}{request.path}", kept, body)
            S3SigV4Auth(Credentials(KEY_ID, SECRET), "s3", "us-east-1").add_auth(signed)
            headers = dict(signed.headers)
        for last in False, True:
            if last or not hasattr(self._connections, "upstream"):
                self._connections.upstream = http.client.HTTPConnection(self._upstream)
            try:
                self._connections.upstream.request(request.command, request.path, body, headers)
                reply = self._connections.upstream.getresponse()
                kept = {name: value for name, value in reply.getheaders() if name != "Transfer-Encoding"}
                answer = reply.read()
                if reply.status < 300:
                    self.landed(request, body)
                return reply.status, kept, answer
            except (OSError, http.client.HTTPException):
                if last:
                    raise
        raise AssertionError


class _Uplink:
    """A connection's input. Headers come by `readline`, so only bodies are metered."""

    def __init__(self, stream, carry):
        self._stream, self._carry = stream, carry
        self.readline, self.close = stream.readline, stream.close

    def read(self, size):
        pieces = []
        while size and (piece := self._carry(self._stream, size)):
            pieces.append(piece)
            size -= len(piece)
        return b"".join(pieces)


def _flipped(data):
    middle = len(data) // 2
    return data and data[:middle] + bytes([data[middle] ^ 1]) + data[middle + 1 :]


def is_data_upload(request):
    return request.command == "PUT" and ("/files/" in request.path or "/packs/" in request.path)
