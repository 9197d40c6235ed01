"""Spot hosts that are outbid."""

import pytest

from facejob.runner.hosts.spot import not_needed
from tests.rigs.processes import until
from tests.rigs.renting import RUN, only_vast, ours

COUNTS = """
    step = int(open("model.pt").read()) + 1 if os.path.exists("model.pt") else 1
    open(os.environ["SIGNALS"] + "/starts", "a").write(str(step))
    write("model.pt", str(step).encode())
    tell(str(step))
    if step == 3:
        wait_for("go")
    else:
        time.sleep(600)
"""


def starts(user):
    return (user.signals / "starts").read_text() if (user.signals / "starts").exists() else ""


@pytest.mark.parametrize(
    ("stored", "goes_on", "names"),
    [(0, True, ""), (10, True, "a"), (25, True, "ac"), (0, False, "ac"), (float("inf"), False, "abc")],
)
def test_a_host_goes_once_its_work_was_done_again(stored, goes_on, names):
    assert not_needed({"a": 10, "b": 30, "c": 20}, stored, goes_on=goes_on) == [*names]


@only_vast
@pytest.mark.slow
def test_it_goes_on_there_and_then_elsewhere_with_the_command_killed(user, cloud):
    user.script(COUNTS)
    command = user.start(*RUN, "--spot")
    user.wait_for("1")
    command.kill()
    quote = command.communicate()[1].decode()
    assert "saves 5" in quote and "at risk" in quote
    user.committed(lambda files: any(file.since for file in files))
    (old,) = ours(cloud)
    cloud.outbid(old), cloud.restore(old)
    user.wait_for("2")
    user.committed(lambda files: any(file.since and file.version > 1 for file in files))
    cloud.outbid(old)
    user.wait_for("3")
    assert old.state == "stopped" and len(ours(cloud)) == 2
    cloud.outbid_ids.clear(), old.start()  # In spite of having been stopped.
    until(lambda: old.state != "booting"), until(lambda: old.state != "running")
    user.tell("go")
    until(lambda: not user.processes())
    receipt = user.json("runs", "receipt", "last")
    assert (receipt["status"], receipt["teardown"], starts(user)) == ("succeeded", "confirmed", "123")
    assert user.files() == {"model.pt": b"3"} and {machine.state for machine in ours(cloud)} == {"gone"}


@only_vast
@pytest.mark.long
def test_it_stops_after_two_restarts_that_made_no_progress(user, cloud):
    user.script("open(os.environ['SIGNALS'] + '/starts', 'a').write('x'); time.sleep(600)")
    command = user.start(*RUN, "--spot")
    for count in 1, 2, 3:
        until(lambda count=count: len(starts(user)) == count)
        cloud.outbid(machine := cloud.billing()[0])
        if count == 1:
            cloud.restore(machine)
    said = user.finish(command, expect=None).stdout
    assert command.returncode and "no progress" in said and "facejob recover" in said
    assert starts(user) == "xxx" and sorted(machine.state for machine in ours(cloud)) == ["gone", "stopped"]
