"""python -m bench.page: how soon `facejob ui` and MLflow's page show the same runs in Chromium."""

import random
import sqlite3
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from playwright.sync_api import Browser

from bench.history import COUNT, fill_mlflow, fill_store, made_up_runs
from bench.measure import HEADER, Timed, side_by_side
from bench.peers import QUIET, peer
from tests.rigs.browser import chromium
from tests.rigs.processes import free_port, serving
from tests.rigs.s3 import minio
from tests.rigs.user import User

POINTS, THEIR_RUN = 1_000_000, "0" * 32
_SCRIPT = f"""
import random
draw = random.Random(0).random
with open("metrics.jsonl", "w") as log:
    log.writelines(f'{{{{"step": {{step}}, "loss": {{draw()}}}}}}\\n' for step in range({POINTS}))
"""


def add_long_run(user: User, database: Path) -> str:
    """The same curve in both. Returns our run's id."""
    draw = random.Random(0).random
    with closing(sqlite3.connect(database)) as tables, tables:
        for table in "metrics", "latest_metrics":
            tables.execute(f"delete from {table} where run_uuid = ?", [THEIR_RUN])
            insert = (
                f"insert into {table} (run_uuid, key, value, timestamp, step, is_nan) values (?, 'loss', ?, ?, ?, 0)"
            )
            steps = range(POINTS) if table == "metrics" else [POINTS - 1]
            tables.executemany(insert, ((THEIR_RUN, draw(), step, step) for step in steps))
    user.script(_SCRIPT)
    return user.json("run", "train.py")["run_id"]


@contextmanager
def mlflow_page(database: Path) -> Iterator[str]:
    port, env = free_port(), {**QUIET, "HOME": str(database.parent), "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    command = [peer("mlflow"), "server", "--backend-store-uri", f"sqlite:///{database}", "--no-serve-artifacts"]
    command += ["--default-artifact-root", database.parent, "--workers", 1, "--port", port]
    with serving(command, port, database.with_suffix(".log"), env):
        yield f"http://127.0.0.1:{port}/"


def _until_shown(browser: Browser, url: str, selector: str) -> float:
    """In a window with nothing cached."""
    with browser.new_context(viewport={"width": 1400, "height": 900}) as window:
        page = window.new_page()
        started = time.perf_counter()
        page.goto(url, wait_until="commit")
        page.wait_for_function("wanted => document.querySelector(wanted)", arg=selector, timeout=120_000)
        return time.perf_counter() - started


def rows(user: User, run_id: str, mlflow: str, browser: Browser, rounds: int = 3) -> Iterator[str]:
    """MLflow's server is warm. Ours is started for each visit, and has only the cache that `runs list` leaves."""

    def ours(fragment: str, selector: str) -> Timed:
        def timed(_: int) -> float:
            server = user.start("ui")
            try:
                return _until_shown(browser, server.stdout.readline().decode().strip() + fragment, selector)
            finally:
                server.kill()

        return timed

    def theirs(fragment: str, selector: str) -> Timed:
        return lambda _: _until_shown(browser, mlflow + fragment, selector)

    user("runs", "list", "--sort", "loss")
    their_table = theirs("#/experiments/0/runs", f".ag-row a[href*='{THEIR_RUN}']")
    their_curve = theirs(f"#/experiments/0/runs/{THEIR_RUN}/model-metrics", ".scatterlayer .js-line")
    their_table(0)
    yield side_by_side(f"The table of {COUNT:,} runs", "MLflow's page", their_table, ours("", "tr[data-run]"), rounds)
    our_curve = ours(f"#run={run_id}", "path.curve")
    yield side_by_side(f"A curve of {POINTS:,} points", "MLflow's page", their_curve, our_curve, rounds)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, minio(Path(folder, "minio")) as s3:
        person, made_up = User(Path(folder, "user"), FACEJOB_STORE=s3.url("history")), made_up_runs()
        fill_store(person, made_up)
        fill_mlflow(sqlite := Path(folder, "mlflow.db"), made_up)
        long_run = add_long_run(person, sqlite)
        with mlflow_page(sqlite) as address, chromium() as opened:
            print(HEADER, *rows(person, long_run, address, opened), sep="\n")
