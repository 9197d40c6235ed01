"""--max-cost against the stand-ins' own meters. Each cap pays for about a minute."""

import json
import threading
import time

import pytest

from tests.rigs.processes import until
from tests.rigs.renting import RUN, kill_with_guard, only_runpod, only_vast, ours
from tests.rigs.s3 import KEY_ID

pytestmark = pytest.mark.slow
CAP = 0.018
CAPPED = (*RUN, "--max-cost", CAP, "--timeout", "2s", "--grace", "1s", "--hold", "1s", "--json")
TRAINS_ON = "signal.signal(15, lambda *_: (write('last.pt', b'w'), sys.exit())); tell('ready'); time.sleep(1000)"


@pytest.fixture(autouse=True)
def short_boots(user):
    user.env["FACEJOB_BOOT_TIMEOUT"] = "18s"


def assert_priced_as_metered(receipt, cloud):
    priced = sum(line["usd"] for line in receipt["cost"]["lines"] if line["item"] != "parked disk")
    assert priced == pytest.approx(cloud.meter(), rel=0.05, abs=2 * 1.3 / 3600)


@only_runpod
@pytest.mark.parametrize("ends_it", ["the watchdog", "the driver"])
@pytest.mark.long
def test_a_hung_agent_on_a_wrong_clock_is_parked_inside_the_cap(user, cloud, ends_it):
    cloud.clock_ahead = -600
    user.script("write('model.pt', b'w'); tell('ready'); time.sleep(1000)")
    process = user.start(*CAPPED)
    user.wait_for("ready")
    [machine] = ours(cloud)
    machine.hang()
    if ends_it == "the watchdog":
        kill_with_guard(user, process)
    else:
        cloud.habits = {"own-key-forbidden"}
        assert "deadline" in json.loads(user.finish(process, expect=4).stdout)["reason"]
    until(lambda: not cloud.billing())
    assert machine.state == "stopped"
    cloud.habits = set()
    receipt = user.json("recover", "last")
    assert user.files() == {"model.pt": b"w"} and cloud.meter() <= CAP
    assert_priced_as_metered(receipt, cloud)


@only_vast
def test_a_stuck_boot_ends_after_the_command_is_killed(user, cloud):
    cloud.trouble, user.env["FACEJOB_BOOT_TIMEOUT"] = ["stuck"], "3s"
    process = user.start(*CAPPED)
    until(lambda: cloud.billing())
    process.kill()
    until(lambda: len(cloud.existing()) == 3 and not user.processes())
    assert cloud.meter() <= CAP
    assert_priced_as_metered(user.json("runs", "wait", "last", expect=1), cloud)


@only_vast
def test_traffic_counts_against_the_cap_and_is_in_the_receipt(user, cloud):
    cloud.clock_ahead = 600
    user.script(TRAINS_ON)
    process = user.start(*RUN, "--max-cost", 1, "--json")
    user.wait_for("ready")
    ours(cloud)[0].move(88)
    receipt = json.loads(user.finish(process, expect=1).stdout)
    assert "stay under $1.00" in receipt["reason"] and user.files() == {"last.pt": b"w"}
    assert {line["item"]: line["usd"] for line in receipt["cost"]["lines"]}["traffic"] == pytest.approx(0.88, abs=0.001)
    assert receipt["phases"]["boot"] < 60 and cloud.meter() < 1


@only_runpod
@pytest.mark.long
def test_extensions_move_the_watchdog(user, cloud):
    user.script(TRAINS_ON)
    user(*RUN, "--timeout", "10m", "--detach")
    told = ours(cloud)[0].folder / "disk/run/lease/allowance.json"
    before = json.loads(told.read_text())["quoted"]["end"]
    user.elsewhere()("runs", "extend", "last", "--by", "5m")
    until(lambda: json.loads(told.read_text())["quoted"]["end"] == before + 300)


@only_runpod
@pytest.mark.long
def test_a_host_that_vanishes_while_the_store_holds_up_its_boot_is_priced_until_then(user, cloud):
    def slow_for_the_client(request):
        if request.path.endswith("heartbeat.json") and KEY_ID in request.headers.get("Authorization", ""):
            answers.wait()

    answers, cloud.store.rule = threading.Event(), slow_for_the_client
    user.script("tell('ready'); time.sleep(100)")
    process = user.start(*RUN, "--json")
    user.wait_for("ready")
    (machine := ours(cloud)[0]).destroy()
    time.sleep(5)
    answers.set()
    lines = json.loads(user.finish(process, expect=1).stdout)["cost"]["lines"]
    assert sum(line["seconds"] for line in lines) == pytest.approx(machine.billed_seconds(), abs=1.5)


@only_runpod
@pytest.mark.parametrize("fault", ["403", "reset"])
@pytest.mark.long
def test_what_a_command_saw_of_the_bill_while_the_store_was_down_outlives_it(user, cloud, fault):
    user.script("tell('ready'); time.sleep(100)")
    process = user.start(*RUN)
    next(line for line in process.stderr if b"stored in" in line)
    user.wait_for("ready")
    cloud.store.always(fault)
    (machine := ours(cloud)[0]).destroy()
    time.sleep(13)  # A look that the store holds up ends after ten.
    kill_with_guard(user, process)
    cloud.store.always(None)
    lines = user.json("runs", "wait", "last", expect=1)["cost"]["lines"]
    assert sum(line["seconds"] for line in lines) == pytest.approx(machine.billed_seconds(), abs=1.5)
