# The first command of a host with a plain base image: start the watchdog, fetch the agent, check it, become it.
# It is sent as text, with the watchdog's as `WATCHDOG`, and runs on any Python 3.
import hashlib
import json
import os
import subprocess
import sys
import time
import zlib
from contextlib import suppress
from typing import Any
from urllib.request import Request, urlopen


def fetch(link: Any, pattern: str) -> str:
    path: str = pattern % link["sha256"]
    if not os.path.exists(path):
        request = Request(link["url"], headers={"User-Agent": "facejob"})
        for name, value in link["headers"].items():
            request.add_unredirected_header(name, value)
        data = urlopen(request, timeout=30).read()
        if hashlib.sha256(data).hexdigest() != link["sha256"]:
            raise ValueError("the agent fails its SHA-256")
        with open(path + ".partial", "wb") as file:
            file.write(data)
        os.replace(file.name, path)
    return path


if __name__ == "__main__":
    env = os.environ
    count = sum(name.startswith("FACEJOB_LAUNCH_") for name in env)
    launch = json.loads(zlib.decompress(bytes.fromhex("".join(env[f"FACEJOB_LAUNCH_{n}"] for n in range(count)))))
    boot, folder, controls = launch["bootstrap"], launch["folder"], launch.get("controls", {})
    os.makedirs(folder + "/lease", exist_ok=True)
    watchdog = None
    if controls.get("park"):
        command = [sys.executable, "-c", globals()["WATCHDOG"], json.dumps([folder, controls, launch["allowance"]])]
        watchdog = subprocess.Popen(command, stdout=subprocess.PIPE)
        env["FACEJOB_WATCHDOG"] = str(watchdog.pid)
    for attempt in range(5):
        try:
            paths = {"ZIP": fetch(boot, folder + "/agent-%s.zip"), "LIBRARIES": ""}
            with suppress(Exception):  # The script then installs them from the index.
                paths["LIBRARIES"] = fetch(boot["libraries"], folder + "/lease/libraries-%s")
            subprocess.run(["/bin/sh", "-ec", boot["script"]], env={**env, **paths}, timeout=600, check=True)
            if watchdog and watchdog.stdout:
                watchdog.stdout.read()
            python = "/opt/facejob/agent/bin/python"
            os.execv(python, [python, "-I", "-m", "facejob.agent", "--in-container"])
        except Exception as error:
            said = f"installing it exited {error.returncode}" if hasattr(error, "returncode") else str(error)[:200]
            time.sleep(attempt)
    print("refused no agent:", said, file=sys.stderr, flush=True)
    if watchdog:  # The log goes with the host, so the client gets time to read it.
        time.sleep(controls["linger"])
        with open(folder + "/lease/allowance.json", "w") as over:
            json.dump({**launch["allowance"], "quoted": {"stop": 0, "end": 0}}, over)
        watchdog.wait()
    sys.exit(2)
