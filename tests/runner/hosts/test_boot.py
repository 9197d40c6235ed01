"""A command that is killed leaves its boot to the next one."""

import pytest

from tests.rigs.clouds import RunPod
from tests.rigs.processes import until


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
