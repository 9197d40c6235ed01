"""Which run `last`, or the start of an id, means."""

import json
import shutil
import time

import pytest

from facejob.records.ids import spell


def run(user, *flags):
    user.script("write('model.pt', os.environ['FACEJOB_RUN_ID'].encode())")
    return user.json("run", "train.py", *flags)["run_id"]


def last(user, *flags):
    return user.json("runs", "receipt", "last", *flags)["run_id"]


@pytest.fixture
def store(user):
    user.env["FACEJOB_STORE"] = str(user.folder / "shared")
    return user.folder / "shared"


def test_it_is_never_a_colleagues_run_while_you_have_one(user, store):
    colleague = user.elsewhere()
    mine, theirs = run(user), run(colleague)
    assert (last(user), last(colleague), last(user.elsewhere())) == (mine, theirs, theirs)
    assert user.json("runs", "rm", "last", "--yes")["run_id"] == mine
    assert theirs in user.error("runs", "rm", "last", "--yes")
    assert last(user) == theirs


@pytest.mark.long
def test_it_is_never_in_another_store(user):
    other = user.folder / "other"
    first = run(user, "--store", other)
    assert f"{first}, is in {other}" in user.error("artifacts", "get", "last")
    here, newest = run(user), run(user, "--store", other)
    done = user("runs", "receipt", "last", "--json")
    assert json.loads(done.stdout)["run_id"] == here and f"{newest}, is in {other}" in done.stderr
    assert last(user, "--store", other) == newest
    assert "no run" in user.error("runs", "rm", here[:9], "--store", other, "--yes")


def test_removing_from_a_copy_leaves_the_original(user, store):
    mine = run(user)
    user.env["FACEJOB_STORE"] = str(shutil.copytree(store, user.folder / "copy"))
    user("runs", "rm", "last", "--yes")
    assert not (user.folder / "copy/runs" / mine).exists()
    assert user.files(mine, "--store", store) == {"model.pt": mine.encode()}


def test_a_run_that_another_machine_removed_is_passed_over(user, store):
    older, removed = run(user), run(user)
    user.elsewhere()("runs", "rm", removed, "--yes")
    assert last(user) == older
    said = user.error("runs", "rm", "last", "--yes")
    assert older in said and removed in said
    user("runs", "rm", removed, "--yes")
    assert user.json("runs", "rm", "last", "--yes")["run_id"] == older


def test_a_folder_by_another_name(user, store):
    mine = run(user)
    run(user.elsewhere())
    (user.folder / "link").symlink_to(store)
    assert user.json("runs", "rm", "last", "--store", f"{user.folder}/link/", "--yes")["run_id"] == mine
    assert not list(user.home.glob("ledger/runs/*"))


@pytest.mark.long
def test_a_bucket_with_other_options(user, s3, prefix):
    user.env["FACEJOB_STORE"] = s3.url(prefix)
    mine = run(user, "--store", s3.url(f"{prefix}/") + "/&timeout=7")
    run(user.elsewhere())
    assert last(user) == mine
    respelled = s3.url(prefix) + "&region=us-east-1"
    resumed = run(user, "--store", respelled, "--resume", "last")
    assert not s3.keys(f"{prefix}/inputs/")
    assert user.json("runs", "rm", "last", "--store", s3.url(prefix), "--yes")["run_id"] == resumed
    assert [path.stem for path in user.home.glob("ledger/runs/*")] == [mine]


@pytest.mark.parametrize("fault", ["403", "hang"])
@pytest.mark.long
def test_a_store_that_does_not_answer_is_an_error(user, proxy, fault):
    mine, other = run(user), run(user, "--store", user.folder / "other")
    proxy.always(fault)
    for command in ("runs", "receipt", "last"), ("runs", "rm", "last", "--yes"):
        assert f"you started there is {mine}" in user.error(*command)
    assert "whole id" in user.error("runs", "rm", other[:9], "--yes")
    assert user.files(other[:9]) == {"model.pt": other.encode()}


@pytest.mark.long
def test_ten_thousand_runs_in_the_ledger_and_many_in_the_store(user, store):
    mine, theirs = run(user), run(user.elsewhere())
    ledger = user.home / "ledger"
    entry = (ledger / "runs" / f"{mine}.json").read_text().replace(str(store), str(user.folder / "other"))
    age = int(next((ledger / "index").iterdir()).name[:13])
    for number in range(10_000):
        run_id = spell(number, 10)
        (ledger / "index" / f"{age + number - 5_000:013}-{run_id}").touch()
        (ledger / "runs" / f"{run_id}.json").write_text(entry.replace(mine, run_id))
    for number in range(250):
        (store / "index" / f"{age - 1:013}-{spell(20_000 + number, 10)}").touch()
    started = time.monotonic()
    assert user.json("runs", "rm", "last", "--yes")["run_id"] == mine
    assert last(user) == theirs
    assert time.monotonic() - started < 10
