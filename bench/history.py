"""python -m bench.history: finding the best of 10,000 runs in S3, beside MLflow with the same runs in SQLite."""

import random
import shutil
import sqlite3
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import closing
from pathlib import Path
from typing import Any, NamedTuple

from bench.measure import HEADER, Timed, side_by_side
from bench.peers import QUIET, peer
from facejob.base.parallel import in_order
from facejob.records.ids import new_run_id
from facejob.records.launch import Credentials
from facejob.records.progress import Result
from facejob.records.spec import Spec
from facejob.store.layout import index_key, run_records
from facejob.store.registry import open_store
from tests.rigs.s3 import KEY_ID, SECRET, minio
from tests.rigs.user import User

COUNT, SHOWN = 10_000, 20
OUR_SEARCH = ("runs", "list", "--tag", "team-a", "--where", "accuracy>0.9", "--sort", "accuracy")
THEIR_SEARCH = {
    "experiment_ids": ["0"],
    "filter": "tags.team = 'team-a' and metrics.accuracy > 0.9",
    "order_by": ["metrics.accuracy DESC"],
    "max_results": SHOWN,
}
_SEARCH_SCRIPT = f"""
import mlflow
search = {THEIR_SEARCH}
for run in mlflow.MlflowClient().search_runs(filter_string=search.pop("filter"), **search):
    print(run.info.run_name, run.data.params, run.data.metrics)
"""


class MadeUp(NamedTuple):
    name: str
    team: str
    params: dict[str, Any]
    metrics: dict[str, float]


def made_up_runs() -> list[MadeUp]:
    """Each has ten parameters and five metrics."""
    draw = random.Random(0)
    return [
        MadeUp(
            f"try-{number}",
            f"team-{draw.choice('abcd')}",
            {f"p{n}": draw.randrange(1000) for n in range(10)},
            {name: draw.random() for name in ("accuracy", "loss", "val_loss", "f1", "auc")},
        )
        for number in range(COUNT)
    ]


def fill_store(user: User, runs: list[MadeUp]) -> None:
    """With copies of one real run's records."""
    user.script("")
    store = open_store(user.env["FACEJOB_STORE"], Credentials(key_id=KEY_ID, secret=SECRET))
    real = run_records(store, user.json("run", "train.py")["run_id"])
    spec, result = real.read(Spec), real.read(Result)
    user("runs", "rm", "last", "--yes")

    def copy(number: int) -> None:
        name, team, params, metrics = runs[number]
        own = {"run_id": new_run_id(), "created_at": spec.created_at - 60 * number}
        renamed = spec.model_copy(update={**own, "name": name, "tags": [team], "params": params})
        store.put(index_key(renamed), b"")
        for record in renamed, result.model_copy(update={"metrics": metrics}):
            run_records(store, renamed.run_id).write(record)

    for _ in in_order(copy, range(len(runs)), 4):
        pass


def _mlflow(database: Path, *command: str) -> str:
    env = {**QUIET, "MLFLOW_TRACKING_URI": f"sqlite:///{database}", "HOME": str(database.parent)}
    return subprocess.run(command, env=env, cwd=database.parent, capture_output=True, check=True, text=True).stdout


def fill_mlflow(database: Path, runs: list[MadeUp]) -> None:
    """MLflow makes the tables. Its API would take many minutes to fill them."""
    _mlflow(database, peer("mlflow", "python"), "-c", _SEARCH_SCRIPT)
    with closing(sqlite3.connect(database)) as tables, tables:

        def insert(table: str, **row: object) -> None:
            tables.execute(f"insert into {table} ({', '.join(row)}) values (:{', :'.join(row)})", row)

        for number, (name, team, params, metrics) in enumerate(runs):
            run, at = f"{number:032x}", int(time.time() - 60 * number) * 1000
            state = {"status": "FINISHED", "lifecycle_stage": "active", "source_type": "LOCAL", "user_id": "bench"}
            insert("runs", run_uuid=run, name=name, experiment_id=0, start_time=at, artifact_uri="none", **state)
            for key, text in ("team", team), ("mlflow.runName", name):
                insert("tags", run_uuid=run, key=key, value=text)
            for key, value in params.items():
                insert("params", run_uuid=run, key=key, value=str(value))
            for key, value in metrics.items():
                for table in "metrics", "latest_metrics":
                    insert(table, run_uuid=run, key=key, value=value, timestamp=at, step=0, is_nan=False)


def _finding(expected: list[str], answer: Callable[[], str], before: Callable[[], None] = lambda: None) -> Timed:
    """The answer must name those runs, in that order."""

    def timed(_: int) -> float:
        before()
        started = time.perf_counter()
        text = answer()
        seconds = time.perf_counter() - started
        assert [word for word in text.replace(",", " ").split() if word.startswith("try-")] == expected, text[:2000]
        return seconds

    return timed


def _make_a_hundredth_run(user: User) -> None:
    """Its command leaves the summary that a store of real runs would have."""
    index = user.home / "ledger/index"
    earlier = [index / f"{9 * 10**12 + number}-{new_run_id()}" for number in range(99)]
    for path in earlier:
        path.touch()
    run_id = user.json("run", "train.py")["run_id"]
    for path in earlier:
        path.unlink()
    user("runs", "rm", run_id, "--yes")


def rows(user: User, database: Path, runs: list[MadeUp], rounds: int = 3) -> Iterator[str]:
    matches = [run for run in runs if run.team == "team-a" and run.metrics["accuracy"] > 0.9]
    best = [run.name for run in sorted(matches, key=lambda run: -run.metrics["accuracy"])[:SHOWN]]

    def ours() -> str:
        return user(*OUR_SEARCH).stdout

    cold = _finding(best, ours, lambda: shutil.rmtree(user.home / "cache", ignore_errors=True))
    theirs = _finding(best, lambda: _mlflow(database, peer("mlflow", "python"), "-c", _SEARCH_SCRIPT))
    work, cached = f"The best {SHOWN} of {COUNT:,} runs", _finding(best, ours)
    yield side_by_side(f"{work}, first time, with no summary in the store", "MLflow's `search_runs`", theirs, cold, 1)
    _make_a_hundredth_run(user)
    yield side_by_side(f"{work}, first time", "MLflow's `search_runs`", theirs, cold, rounds)
    yield side_by_side(f"{work}, cached", "MLflow's `search_runs`", theirs, cached, rounds)

    names = [run.name for run in runs]
    our_table = _finding(names, lambda: user("runs", "list", "--csv").stdout)
    their_table = _finding(names, lambda: _mlflow(database, peer("mlflow"), "experiments", "csv", "-x", "0"))
    yield side_by_side("All of them as CSV, cached", "`mlflow experiments csv`", their_table, our_table, rounds)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, minio(Path(folder, "minio")) as server:
        person, made_up = User(Path(folder, "user"), FACEJOB_STORE=server.url("history")), made_up_runs()
        fill_store(person, made_up)
        fill_mlflow(Path(folder, "mlflow.db"), made_up)
        print(HEADER, *rows(person, Path(folder, "mlflow.db"), made_up), sep="\n")
