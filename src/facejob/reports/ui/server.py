"""Who may ask, and what each path answers."""

import secrets
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import chain
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, quote

from pydantic import ValidationError, validate_call
from pydantic_core import to_json

from facejob.base.errors import FacejobError
from facejob.base.text import one_line, readable_name
from facejob.reports.ui.curves import Curves
from facejob.reports.ui.one_run import Download, OneRun
from facejob.reports.ui.run_table import RunTable
from facejob.reports.ui.spending import Spending
from facejob.runner.client import Client

_STATIC = Path(__file__).with_name("static")
_TYPES = {".js": "text/javascript", ".css": "text/css", ".svg": "image/svg+xml"}
_LOOPBACK = ("127.0.0.1", "localhost")
_PAGE_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"
)
_FILE_POLICY = "default-src 'none'; style-src 'unsafe-inline'; img-src data:; frame-ancestors 'none'; sandbox"
"""A job's SVG, opened in a tab of its own, runs no script and fetches nothing."""
_HEADERS = {
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cache-Control": "no-store",
}


class Server(ThreadingHTTPServer):
    request_queue_size = 64

    def __init__(self, client: Client, port: int = 0) -> None:
        try:
            super().__init__((_LOOPBACK[0], port), _Handler)
        except OSError as error:
            raise FacejobError(f"can't listen on port {port}: {error.strerror}. Give another --port.") from None
        self.token, self._ticket = secrets.token_urlsafe(24), ""
        table, run, curves = RunTable(client), OneRun(client), Curves(client)
        routes: dict[tuple[str, str], Callable[..., Any]] = {
            ("GET", "runs"): table.page,
            ("GET", "parameters"): table.parameters,
            ("GET", "spending"): Spending(client, table).page,
            ("GET", "curves"): curves.overlaid,
            ("GET", "run"): run.details,
            ("GET", "diff"): run.diff,
            ("GET", "log"): run.log,
            ("GET", "whole-log"): run.whole_log,
            ("GET", "files"): run.files,
            ("GET", "file"): run.file,
            ("POST", "cancel"): run.cancel,
        }
        self.routes = {key: validate_call(route) for key, route in routes.items()}

    @property
    def url(self) -> str:
        return f"http://{_LOOPBACK[0]}:{self.server_port}/?token={self.token}"

    def url_for_one_visit(self) -> str:
        """Other users can read a browser's command line, so the token is never put there."""
        self._ticket = secrets.token_urlsafe(24)
        return f"http://{_LOOPBACK[0]}:{self.server_port}/?once={self._ticket}"

    def takes_ticket(self, ticket: str) -> bool:
        is_right = bool(self._ticket) and _is_same(ticket, self._ticket)
        self._ticket = "" if is_right else self._ticket
        return is_right


def _is_same(given: str, secret: str) -> bool:
    return secrets.compare_digest(given.encode(errors="replace"), secret.encode())


class _Handler(BaseHTTPRequestHandler):
    server: Server
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    timeout = 120

    def do_GET(self) -> None:
        # A body is never read, so it must not be taken for the next request.
        self.close_connection |= self.headers.get("Content-Length", "0") != "0" or "Transfer-Encoding" in self.headers
        try:
            self._answer()
        except OSError:
            self.close_connection = True

    do_POST = do_GET

    def log_message(self, format: str, *args: Any) -> None:
        """Paths have the token."""

    def _answer(self) -> None:
        server, (path, _, query) = self.server, self.path.partition("?")
        asked = dict(parse_qsl(query, keep_blank_values=True))
        token, _, name = path[1:].partition("/")
        if refusal := self._refusal():
            self._fail(HTTPStatus.FORBIDDEN, refusal)
        elif path == "/" and server.takes_ticket(asked.get("once", "")):
            self._send(HTTPStatus.SEE_OTHER, "text/plain", b"", Location=f"/?token={server.token}")
        elif not _is_same(asked.get("token", "") if path == "/" else token, server.token):
            self._fail(HTTPStatus.FORBIDDEN, "open the whole URL that `facejob ui` printed, with its token.")
        elif path == "/":
            page = (_STATIC / "index.html").read_bytes().replace(b"TOKEN", server.token.encode())
            self._send(HTTPStatus.OK, "text/html; charset=utf-8", page)
        elif route := server.routes.get((self.command, name)):
            self._call(route, asked)
        elif file := next((file for file in _STATIC.iterdir() if file.name == name and file.suffix in _TYPES), None):
            self._send(HTTPStatus.OK, f"{_TYPES[file.suffix]}; charset=utf-8", file.read_bytes())
        else:
            self._fail(HTTPStatus.NOT_FOUND, "there is no such page.")

    def _refusal(self) -> str | None:
        """Any port will do, since `ssh -L` may lead here. A rebound name never will."""
        host, origin = self.headers.get("Host", ""), self.headers.get("Origin")
        name, _, port = host.partition(":")
        if name not in _LOOPBACK or not (port or "0").isdigit():
            return "this page answers only as 127.0.0.1 or localhost."
        if origin != f"http://{host}" and (origin is not None or self.command != "GET"):
            return "this page answers only itself."
        return None

    def _call(self, route: Callable[..., Any], asked: dict[str, str]) -> None:
        try:
            answer = route(**asked)
            if isinstance(answer, Download):
                answer = answer._replace(blocks=_started(answer.blocks))
        except ValidationError as error:
            problem = error.errors()[0]
            return self._fail(HTTPStatus.BAD_REQUEST, f"{'.'.join(map(str, problem['loc']))}: {problem['msg']}.")
        except FacejobError as error:
            return self._fail(HTTPStatus.BAD_REQUEST, str(error))
        if isinstance(answer, Download):
            return self._stream(answer)
        return self._send(HTTPStatus.OK, "application/json", to_json(answer, inf_nan_mode="null"))

    def _fail(self, status: HTTPStatus, why: str) -> None:
        self._send(status, "application/json", to_json({"error": one_line(readable_name(why))}))

    def _send(self, status: HTTPStatus, kind: str, body: bytes, **headers: str) -> None:
        self._begin(
            status, kind, {"Content-Security-Policy": _PAGE_POLICY, "Content-Length": str(len(body)), **headers}
        )
        self.wfile.write(body)

    def _begin(self, status: HTTPStatus, kind: str, headers: dict[str, str]) -> None:
        self.send_response(status)
        for name, value in {"Content-Type": kind, **_HEADERS, **headers}.items():
            self.send_header(name, value)
        if self.close_connection:
            self.send_header("Connection", "close")
        self.end_headers()

    def _stream(self, download: Download) -> None:
        """A file that fails its hash at the end lacks the last chunk, so the browser calls it failed."""
        shown = "inline" if download.picture_type else "attachment"
        headers = {
            "Content-Security-Policy": _FILE_POLICY,
            "Content-Disposition": f"{shown}; filename*=UTF-8''{quote(download.name, safe='')}",
            "Transfer-Encoding": "chunked",
        }
        self._begin(HTTPStatus.OK, download.picture_type or "application/octet-stream", headers)
        self.close_connection = True
        with suppress(FacejobError):
            for block in filter(None, download.blocks):
                self.wfile.write(b"%x\r\n%b\r\n" % (len(block), block))
            self.wfile.write(b"0\r\n\r\n")
            self.close_connection = False


def _started(blocks: Iterable[bytes]) -> Iterator[bytes]:
    """A small file is checked whole before any of it is sent."""
    rest = iter(blocks)
    return chain([next(rest, b""), next(rest, b"")], rest)
