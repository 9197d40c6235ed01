"""Sweeps whose cells share rented hosts."""

import signal

import pytest

from tests.rigs.processes import until
from tests.rigs.renting import kill_with_guard, only_runpod, ours

pytestmark = pytest.mark.slow
CELL = """
    n = sys.argv[1]
    open(os.environ["SIGNALS"] + "/starts", "a").write(n)
    assert not os.path.exists("model.pt")
    tell(n)
    if n == "1":
        wait_for("go")
    write("model.pt", n.encode())
"""


def sweep(cells, *flags):
    values = ",".join(str(n + 1) for n in range(cells))
    return "sweep", "train.py", "--gpu", "a100", "--yes", "--grid", f"n={values}", *flags, "--", "{n}"


def starts(user):
    return "".join(sorted((user.signals / "starts").read_text()))


def test_hosts_finish_a_sweep_with_the_laptop_shut_and_the_receipts_add_up(user, cloud):
    user.script(CELL)
    command = sweep(4, "--max-parallel", "2", "--timeout", "5m", "--max-cost", "5")
    process = user.start(*command)
    user.wait_for("1"), user.wait_for("2")
    kill_with_guard(user, process)
    assert [run["status"] for run in user.json("runs", "list")].count("queued") in (1, 2)
    user.tell("go")
    until(lambda: not cloud.billing())
    runs = user.json(*command)["runs"]
    assert starts(user) == "1234" and len(ours(cloud)) == 2
    assert {(run["status"], run["teardown"]) for run in runs} == {("succeeded", "confirmed")}
    seconds = sum(line["seconds"] for run in runs for line in run["cost"]["lines"])
    assert seconds == pytest.approx(sum(machine.billed_seconds() for machine in ours(cloud)), abs=4)


@only_runpod
@pytest.mark.long
def test_cells_leave_a_slow_host_with_its_consent_and_a_lost_one_without(user, cloud):
    user.script(CELL.replace('n == "1"', 'n == "1" and not os.path.exists(os.environ["SIGNALS"] + "/5")'))
    process = user.start(*sweep(6, "--max-parallel", "2", "--retries", "1", "--json"))
    user.wait_for("5")
    assert not (user.signals / "3").exists()
    until(lambda: len(cloud.billing()) == 1)
    cloud.billing()[0].destroy()
    assert '"not_started": 0' in user.finish(process).stdout
    assert starts(user) == "1123456" and not cloud.billing() and len(user.json("runs", "list")) == 7


@only_runpod
@pytest.mark.long
def test_a_queued_cell_and_then_the_whole_sweep_are_cancelled(user, cloud):
    user.script(CELL)
    process = user.start(*sweep(3))
    user.wait_for("1")
    queued = [run["run_id"] for run in user.json("runs", "list") if run["status"] == "queued"]
    assert len(queued) == 2 and user.json("runs", "cancel", queued[0])["status"] == "cancelled"
    process.send_signal(signal.SIGINT)
    table = user.finish(process, expect=1).stdout
    assert table.count("cancelled") == 2 and "not started" in table and starts(user) == "1" and not cloud.billing()


@only_runpod
@pytest.mark.long
def test_a_host_that_holds_a_cell_keeps_it_until_it_is_recovered(user, cloud):
    user.script(CELL)
    command = sweep(2, "--hold", "1s")
    process = user.start(*command)
    user.wait_for("1")
    cloud.store.rule = lambda request: "503" if request.command == "PUT" and "result" in request.path else None
    user.tell("go")
    assert "held" in user.finish(process, expect=4).stdout and not cloud.billing()
    (host,) = user.json("hosts", "list")
    assert host["state"] == "parked" and "only copy" in user.error("hosts", "rm", host["lease_id"], "-y", expect=4)
    cloud.store.rule = lambda request: None
    assert user.json("recover", host["run_id"])["teardown"] == "confirmed"
    assert "2 of 2 succeeded" in user(*command).stdout and starts(user) == "12"
