"""What the tests of renting share. The fixture `cloud` is in their conftest."""

from contextlib import suppress

import psutil
import pytest

from tests.rigs.clouds import RunPod, Vast

RUN = ("run", "train.py", "--gpu", "a100", "--yes")
only_runpod = pytest.mark.parametrize("cloud", [RunPod], indirect=True)
only_vast = pytest.mark.parametrize("cloud", [Vast], indirect=True)


def ours(cloud):
    return cloud.machines[3:]


def kill_with_guard(user, command):
    """As when the laptop is shut."""
    for process in user.processes():
        with suppress(psutil.Error):
            if process.pid != command.pid:
                process.kill()
    command.kill()
    command.wait()
