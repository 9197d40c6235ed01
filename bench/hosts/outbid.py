"""A Trainer script on a spot host that is outbid five times, with the command killed."""

import random
import re
import subprocess
import time
from contextlib import suppress
from pathlib import Path

from bench.libraries.catalog import LIBRARIES, SAVE_EVERY
from bench.libraries.environment import libraries_python
from bench.libraries.training import ENV, WEIGHTS
from tests.rigs.clouds import Vast
from tests.rigs.hub import Hub
from tests.rigs.processes import until
from tests.rigs.renting import RUN
from tests.rigs.user import User

RETURNS = [False, False, False, True, True]
"""Whether the host comes back at once."""
STEPS, STEP_SECONDS = 160, 0.2


def outbid_trainer(folder, s3, seed):
    chance, library, python = random.Random(seed), LIBRARIES["trainer"], libraries_python()
    returns, outbids = chance.sample(RETURNS, len(RETURNS)), []
    (folder / "hub").mkdir()
    with Vast(folder) as cloud, Hub(folder / "hub") as hub:
        user = User(folder / "user", **hub.env | cloud.env, FACEJOB_STORE=s3.url("spot"))
        packages = next(python.parent.parent.glob("lib/*/site-packages"))
        cloud.machine_env = ENV | {"PYTHONPATH": str(packages), "HF_HOME": str(folder / "hf")}
        script = user.write("train.py", (Path(__file__).parents[1] / "libraries/scripts" / library.script).read_text())
        try:
            flags = ["--spot", "--publish", "me/model", "--no-gate", f"--resume-args={library.resume_args}"]
            command = user.start(*RUN, *flags, "--", f"--steps={STEPS}", f"--pause={STEP_SECONDS}")
            until(lambda: cloud.billing() and cloud.billing()[0].starts, seconds=300)
            command.kill()
            for comes_back in returns:
                outbids.append(_outbid(cloud, chance.randint(SAVE_EVERY + 8, 2 * SAVE_EVERY + 5), comes_back))
            until(lambda: not user.processes(), seconds=600, pause=1)
            receipt = user.json("runs", "receipt", "last", expect=None)
        finally:
            user.clean_up()
        left = [machine.id for machine in cloud.existing()]
        (folder / "unbroken").mkdir()
        unbroken = [python, script, f"--steps={STEPS}", "--pause=0"]
        subprocess.run(unbroken, cwd=folder / "unbroken", env=user.env | ENV, check=True, capture_output=True)
        published = hub.repos["me/model"].files if "me/model" in hub.repos else {}
        violations = {
            "it did not succeed": receipt["status"] != "succeeded",
            "other weights": published.get("model.safetensors") != (folder / "unbroken" / WEIGHTS).read_bytes(),
            "hosts are left": left,
        }
        return {
            "outbids": outbids,
            "hosts": len(cloud.machines),
            "published": sorted(published),
            "metered_usd": round(cloud.meter(), 5),
            "priced_usd": receipt["cost"]["total_usd"],
            "violations": [name for name, found in violations.items() if found],
        }


def _outbid(cloud, after_steps, comes_back):
    def progress():
        for machine in cloud.billing():
            with suppress(OSError):
                log = (machine.folder / "disk/run/job.log").read_text(errors="replace")
                start, *steps = map(int, re.findall(r"step (\d+)\n", log.rpartition("starting from")[2]) or [0])
                if log.count("starting from") == machine.starts and len(steps) >= after_steps:
                    return machine, start, steps[-1]
        return None

    machine, start, step = until(progress, seconds=400, pause=0.1)
    cloud.outbid(machine)
    if comes_back:
        time.sleep(1)
        cloud.restore(machine)
        until(lambda: machine.state == "running")
    return {"started_from": start, "outbid_at": step, "host_returned": comes_back}
