"""Boots that lose their command, or the provider's reply."""

import time

import pytest

from tests.rigs.clouds import RunPod
from tests.rigs.processes import until
from tests.rigs.renting import RUN, only_runpod, ours


@pytest.mark.long
def test_failover_goes_on_after_the_command_is_killed_during_a_stuck_boot(user, s3, prefix, tmp_path):
    with RunPod(tmp_path) as cloud:
        user.env |= cloud.env | {"FACEJOB_STORE": s3.url(prefix), "FACEJOB_BOOT_TIMEOUT": "25s"}
        user.script("write('model.pt', b'w')")
        cloud.trouble = ["stuck"]
        process = user.start("run", "train.py", "--gpu", "a100", "--yes")
        [stuck] = until(lambda: list(cloud.machines))
        process.kill()
        process.wait()
        user("runs", "list")
        assert cloud.billing() == [stuck]
        receipt = user.json("runs", "wait", "last")
        assert [file["path"] for file in receipt["artifacts"]] == ["model.pt"]
        assert len(cloud.machines) == 2 and not cloud.existing()


@only_runpod
@pytest.mark.long
@pytest.mark.parametrize("loses", ["the reply", "the command"])
def test_the_wait_before_a_host_is_asked_for_is_not_priced(user, cloud, loses):
    route, pauses = cloud.route, [3]

    def throttle(method, path, *rest):
        if method == "POST" and path.endswith("/pods") and pauses:
            time.sleep(pauses.pop())
            return 429, b"slow down"
        return route(method, path, *rest)

    if loses == "the reply":
        cloud.route, cloud.trouble = throttle, ["lost-reply"]
    else:
        rent = cloud.rent
        cloud.store.rule = lambda request: time.sleep(pauses.pop()) if "hosts.json" in request.path and pauses else None
        cloud.rent = lambda *arguments: (process.kill(), rent(*arguments))[1]
    process = user.start(*RUN)
    process.wait()
    lines = user.json("runs", "wait", "last")["cost"]["lines"]
    assert not pauses and sum(line["seconds"] for line in lines) < ours(cloud)[0].billed_seconds() + 2
