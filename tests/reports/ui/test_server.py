"""What the page's server answers, and to whom."""

import threading

import httpx
import pytest

from facejob.reports.ui.one_run import files_of
from facejob.reports.ui.server import Server
from facejob.store.layout import run_records
from facejob.store.logs import Chunk
from tests.rigs.stored_runs import Shelf


@pytest.fixture
def shelf(tmp_path):
    return Shelf(tmp_path)


@pytest.fixture
def visit(shelf):
    started = []

    def start():
        server = Server(shelf.client())
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        http = httpx.Client(base_url=f"http://127.0.0.1:{server.server_port}/{server.token}/")
        started.append(server)
        return server, http

    yield start
    for server in started:
        server.shutdown()
        server.server_close()


def test_only_the_page_itself_with_its_token_is_answered(shelf, visit):
    run, (server, http) = shelf.add(), visit()
    root = f"http://127.0.0.1:{server.server_port}"
    assert (
        server.server_address[0] == "127.0.0.1"
        and "default-src 'none'" in http.get(server.url).headers["Content-Security-Policy"]
    )
    for url in "/", "/?token=", "/?once=", "/?token=é", "/runs", "//main.js", f"/{server.token[:-1]}/runs":
        assert http.get(root + url).status_code == 403
    for headers in (
        {"Host": "rebound.test"},
        {"Host": "127.0.0.1:1@x.test"},
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": "null"},
    ):
        assert http.get("runs", headers=headers).status_code == 403
    assert http.get("runs", headers={"Host": "localhost:9000"}).status_code == 200
    assert http.post(f"cancel?run={run}").status_code == 403 and http.get(f"cancel?run={run}").status_code == 404
    assert http.post(f"cancel?run={run}", headers={"Origin": root}).status_code == 200
    assert [http.get(path).status_code for path in ("main.js", "..%2Fserver.py", "run?run=../x", "runs?limit=x")] == [
        200,
        404,
        400,
        400,
    ]
    once = server.url_for_one_visit()
    assert [http.get(once, follow_redirects=True).status_code for _ in range(2)] == [200, 403]


def test_filtering_and_sorting(shelf, visit):
    for name, accuracy, tag in ("a", 0.7, "x"), ("b", 0.9, "x"), ("c", 0.95, "y z"), ("d", 0.8, "x"):
        shelf.add(name=f"try-{name}", tags=[tag], metrics={"acc": accuracy}, args=["--lr", str(accuracy), "--same"])
    _, http = visit()

    def names(**asked):
        return "".join(run["name"][-1] for run in http.get("runs", params=asked).json()["runs"])

    assert (names(), names(filter="tag:x acc > 0.75", sort="acc"), names(filter="TRY-C")) == ("dcba", "bd", "c")
    assert "Did you mean acc?" in http.get("runs", params={"filter": "accc>1"}).json()["error"]
    dots = http.get("parameters?filter=tag:x").json()
    assert dots["params"] == ["lr"] and [run["params"] for run in dots["runs"]] == [[0.8], [0.9], [0.7]]


def test_files_are_checked_and_never_served_as_a_page(shelf, visit):
    run, (_, http) = shelf.add(files={'a"\r\n.html': b"<script>", "b.svg": b"<svg/>", "c.pt": b"right"}), visit()
    shelf.store.put(f"runs/{run}/{files_of(shelf.run(run))[-1].entry.key}", b"wrong")
    page, picture, changed = (
        http.get("file", params={"run": run, "path": path}) for path in ('a"\r\n.html', "b.svg", "c.pt")
    )
    assert (page.content, page.headers["Content-Type"]) == (b"<script>", "application/octet-stream")
    assert picture.headers["Content-Security-Policy"].endswith("sandbox")
    assert changed.status_code == 400 and "SHA-256" in changed.text


def test_a_long_log_starts_at_its_end_and_no_letter_is_split(shelf, visit):
    run, (_, http) = shelf.add(), visit()
    records, log = run_records(shelf.store, run), b"x" * 300_000 + "\x1b[31mcafé".encode()
    shelf.store.put(Chunk(0, len(log) - 1).key(records), log[:-1])
    first = http.get(f"log?run={run}").json()
    shelf.store.put(Chunk(len(log) - 1, len(log)).key(records), log[-1:])
    second = http.get(f"log?run={run}&offset={first['end']}").json()
    assert first["start"] > 0 and first["text"].endswith("xcaf") and second["text"] == "é"
