"""The status of a snapshot, and that looking changes nothing."""

import copy

import pytest

from facejob.records.progress import Heartbeat
from facejob.runner.runs.status import status_of
from tests.rigs.processes import until
from tests.rigs.snapshots import ACCEPTED, HOLDING, RESULT, TRAINING, snapshot


@pytest.mark.parametrize(
    ("seen", "status", "teardown", "needs_a_command"),
    [
        (snapshot("booting"), "starting", "pending", False),
        (snapshot("booting", at=1000), "starting", "pending", True),
        (snapshot("running", at=1000, heartbeat=ACCEPTED), "starting", "pending", False),
        (snapshot("failed"), "starting", "pending", True),
        (snapshot("running", heartbeat=TRAINING), "running", "pending", False),
        (snapshot(heartbeat=TRAINING, provider_trouble="down"), "running", "pending", False),
        (snapshot("gone", heartbeat=TRAINING), "lost", "confirmed", False),
        (snapshot("gone", store_trouble="down"), "starting", "pending", False),
        (snapshot("gone", host_id=None), "starting", "pending", False),
        (snapshot("gone", host_id=None, at=200), "lost", "confirmed", False),
        (snapshot("gone", ours=False), "starting", "pending", False),
        (snapshot("gone", busy=True), "starting", "pending", False),
        (snapshot("held", heartbeat=HOLDING), "held", "parked", False),
        (snapshot("held", heartbeat=Heartbeat(started_at=1, refused=True)), "lost", "parked", True),
        (snapshot("stopped", on="local", heartbeat=TRAINING), "held", "parked", False),
        (snapshot("running", heartbeat=HOLDING), "held", "pending", False),
        (snapshot("running", on="local", heartbeat=HOLDING), "saving", "pending", False),
        (snapshot("held", heartbeat=HOLDING, busy=True), "saving", "pending", False),
        (snapshot(ours=False, teardown="parked", heartbeat=TRAINING), "held", "parked", False),
        (snapshot("gone", result=RESULT), "succeeded", "confirmed", False),
        (snapshot("running", result=RESULT), "succeeded", "pending", True),
        (snapshot("running", result=RESULT, damage="no manifest"), "held", "pending", False),
        (snapshot("stopped", on="docker", result=RESULT), "succeeded", "confirmed", False),
        (snapshot("stopped", on="kubernetes", result=RESULT), "succeeded", "pending", True),
        (snapshot("stopped", on="ssh://box", result=RESULT, staged=True), "succeeded", "pending", True),
        (snapshot(on="local", ours=False, result=RESULT), "succeeded", "confirmed", False),
        (snapshot(ours=False, result=RESULT), "succeeded", "pending", False),
    ],
)
def test_status(seen, status, teardown, needs_a_command):
    before = copy.deepcopy(seen)
    state = status_of(seen)
    assert (state.status, state.teardown, bool(state.to_do)) == (status, teardown, needs_a_command)
    assert seen == before


def test_a_lost_host_is_billed_until_it_was_last_heard():
    assert status_of(snapshot("gone", heartbeat=TRAINING)).lease.attempt.ended_at == TRAINING.at


def test_commands_that_look_change_nothing(user):
    user.script("write('model.pt', b'w')")
    run_id = user.json("run", "train.py", "--detach")["run_id"]
    until(lambda: not user.processes())

    def everything():
        return {path: path.read_bytes() for path in user.home.rglob("*") if path.is_file()}

    before = everything()
    receipt = user.json("runs", "show", run_id)
    assert (receipt["status"], receipt["teardown"]) == ("succeeded", "confirmed")
    for command in ("runs", "list"), ("logs", "-f", run_id), ("artifacts", "list", run_id), ("report", run_id):
        user(*command)
    assert everything() == before
    user("gc")
    assert not list(user.home.glob("hosts/*")) and not list(user.home.glob("ledger/open/*"))
