"""The job of every order's trial. Its last state is right only if each step went on from the one before."""

import fcntl
import hashlib
import os
import sys
import time
from pathlib import Path

name, steps, signals = sys.argv[1], int(sys.argv[2]), Path(os.environ["SIGNALS"])
with (signals / f"{name}.starts").open("a") as starts:
    try:
        fcntl.flock(starts, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        (signals / "beside").write_text(name)
    print(os.environ["FACEJOB_RUN_ID"], file=starts, flush=True)
    Path("run.txt").write_text(os.environ["FACEJOB_RUN_ID"])
    done, state = Path("model.pt").read_text().split() if os.path.exists("model.pt") else ("0", name)
    for step in range(int(done) + 1, steps + 1):
        time.sleep(1.5)
        state = hashlib.sha256(state.encode()).hexdigest()
        Path("model.tmp").write_text(f"{step} {state}")
        os.replace("model.tmp", "model.pt")
