"""What sharing a host saves: the wait for a job's first line, and a sweep's bill."""

import json
import os
import statistics
import subprocess
import sys
import time
import zlib
from contextlib import contextmanager
from pathlib import Path

from tests.rigs.clouds import RunPod
from tests.rigs.machines import NO_KERNEL, Machine
from tests.rigs.renting import RUN
from tests.rigs.user import User

EDITS, CELLS = 7, 20
CELL = """
import torch
model = torch.nn.Linear(32, 1)
for _ in range(200):
    (model(torch.randn(64, 32)) - 1).square().mean().backward()
    with torch.no_grad():
        for weight in model.parameters():
            weight -= weight.grad * float(sys.argv[1]) / 1000
            weight.grad = None
torch.save(model.state_dict(), "model.pt")
"""


@contextmanager
def renting(folder, s3):
    """The provider is asked as seldom as a real one."""
    with RunPod(folder) as cloud:
        user = User(folder / "user", **cloud.env, FACEJOB_STORE=s3.url(folder.name))
        del user.env["FACEJOB_PROVIDER_POLL"]
        cloud.machine_env = {"OMP_NUM_THREADS": "1"}
        try:
            yield user, cloud
        finally:
            user.clean_up()


def warm_start(folder, s3):
    printed, shown = [], []
    with renting(folder / "warm", s3) as (user, cloud):
        user.script("")
        user(*RUN, "--keep", "10m")
        for edit in range(EDITS):
            user.script(f"print('edit {edit} at', time.time()); time.sleep(1)")
            began, command = time.time(), user.start(*RUN)
            line = next(line for line in command.stdout if line.startswith(b"edit"))
            shown.append(time.time() - began)
            printed.append(float(line.split()[-1]) - began)
            user.finish(command)
        return {
            "hosts": len(cloud.machines),
            "seconds_until_printed": _spread(printed),
            "seconds_until_shown": _spread(shown),
        }


def _spread(seconds):
    return {"median": round(statistics.median(seconds), 2), "longest": round(max(seconds), 2)}


def sweep_bills(folder, s3, other, boot):
    ours, theirs = (
        _sweep(folder / name, s3, bin_folder, boot)
        for name, bin_folder in [("ours", Path(sys.executable).parent), ("theirs", other)]
    )
    ratio = round(theirs["host_seconds"] / ours["host_seconds"], 2)
    return {"boot_seconds": boot, "facejob": ours, "other": theirs, "ratio": ratio}


def _sweep(folder, s3, bin_folder, boot):
    class Host(Machine):
        """It runs that facejob's agent. The wait stands for pulling an image and installing torch."""

        def _process(self):
            time.sleep(boot)
            names = [f"FACEJOB_LAUNCH_{n}" for n in range(sum(name.startswith("FACEJOB_LAUNCH_") for name in self.env))]
            launch = json.loads(zlib.decompress(bytes.fromhex("".join(map(self.env.get, names)))))
            launch |= {"folder": str(self.folder / "disk/run"), "python": sys.executable, "install": None}
            env = {names[0]: zlib.compress(json.dumps(launch).encode()).hex(), "PATH": f"{self.folder}:{os.defpath}"}
            env |= {"FACEJOB_NET_DEV": str(self.folder / "net-dev"), **NO_KERNEL, **self.extra_env}
            return subprocess.Popen([bin_folder / "python", "-m", "facejob.agent"], env=env, start_new_session=True)

    with renting(folder, s3) as (user, cloud):
        cloud.kind_of_machine = Host
        user.wrapper = ["sh", "-c", 'shift; exec "$0" "$@"', bin_folder / "facejob"]
        user.script(CELL)
        grid = "n=" + ",".join(map(str, range(CELLS)))
        command = user.start(
            "sweep", *RUN[1:], "--grid", grid, "--max-parallel", "2", "--output", "model.pt", "--", "{n}"
        )
        said = command.communicate()
        assert command.returncode == 0 and not cloud.existing(), said
        return {"hosts": len(cloud.machines), "host_seconds": round(sum(m.billed_seconds() for m in cloud.machines), 1)}
