# The first command of a host with a plain base image: fetch the agent, check it, install it, become it.
# It is sent as text, runs on any Python 3, and must stay under Vast.ai's 4,096 characters.
import hashlib
import json
import os
import subprocess
import sys
import time
import zlib
from urllib.request import Request, urlopen

if __name__ == "__main__":
    env = os.environ
    count = sum(name.startswith("FACEJOB_LAUNCH_") for name in env)
    launch = json.loads(zlib.decompress(bytes.fromhex("".join(env[f"FACEJOB_LAUNCH_{n}"] for n in range(count)))))
    boot, folder, controls = launch["bootstrap"], launch["folder"], launch.get("controls", {})
    archive = f"{folder}/agent-{boot['sha256']}.zip"
    os.makedirs(folder, exist_ok=True)
    for attempt in range(5):
        try:
            if not os.path.exists(archive):
                request = Request(boot["url"], headers={"User-Agent": "facejob"})
                for name, value in boot["headers"].items():
                    request.add_unredirected_header(name, value)
                data = urlopen(request, timeout=30).read()
                if hashlib.sha256(data).hexdigest() != boot["sha256"]:
                    raise ValueError("the agent fails its SHA-256")
                with open(f"{archive}.partial", "wb") as file:
                    file.write(data)
                os.replace(f"{archive}.partial", archive)
            subprocess.run(["/bin/sh", "-ec", boot["script"]], env={**env, "ZIP": archive}, timeout=600, check=True)
            python = "/opt/facejob/agent/bin/python"
            os.execv(python, [python, "-I", "-m", "facejob.agent", "--in-container"])
        except Exception as error:
            said = f"installing it exited {error.returncode}" if hasattr(error, "returncode") else str(error)[:200]
            print("facejob: no agent:", said, file=sys.stderr, flush=True)
            time.sleep(attempt)
    # Nobody else will end the bill. A disk on which the job has run is kept.
    for call in controls.get("park" if os.path.exists(f"{folder}/start.json") else "release", []):
        url, body = (call[part].replace("HOST_ID", env.get(controls["id_variable"], "")) for part in ("url", "body"))
        headers = {"User-Agent": "facejob", "Content-Type": "application/json"}
        headers["Authorization"] = f"Bearer {env.get(controls['key_variable'])}"
        try:
            urlopen(Request(url, body.encode() or None, headers, method=call["method"]), timeout=20)
        except Exception as error:
            print("facejob: the host still bills:", error, file=sys.stderr, flush=True)
    sys.exit(2)
