"""A user at a shell, with a home and a project folder of their own."""

import json
import os
import subprocess
import sys
import textwrap
from contextlib import suppress
from pathlib import Path

import psutil

from facejob.store.layout import newest_first, run_records
from facejob.store.registry import open_store
from tests.rigs import s3
from tests.rigs.processes import until

FACEJOB = str(Path(sys.executable).with_name("facejob"))
_NOT_INHERITED = ("AWS_", "FACEJOB_", "RUNPOD_", "VAST_", "HF_TOKEN", "HF_ENDPOINT", "KUBECONFIG", "VIRTUAL_ENV")
PRELUDE = """\
import json, os, signal, sys, time
PARAMS = json.loads(os.environ.get("FACEJOB_PARAMS", "{}"))
def write(path, data):
    with open(path, "wb") as file:
        file.write(data)
def wait_for(name):
    while not os.path.exists(os.path.join(os.environ["SIGNALS"], name)):
        time.sleep(0.02)
def tell(name):
    write(os.path.join(os.environ["SIGNALS"], name), b"")
def wait_until_stored(path):
    import hashlib, pathlib
    run = pathlib.Path(os.environ["SIGNALS"], "../home/store/runs", os.environ["FACEJOB_RUN_ID"])
    wanted, deadline = (path, hashlib.sha256(pathlib.Path(path).read_bytes()).hexdigest()), time.monotonic() + 60
    while True:
        try:
            files = json.loads(max(run.glob("manifests/0*.json")).read_bytes())["files"]
        except (OSError, ValueError):
            files = []
        if any((file["path"], file["sha256"]) == wanted and file.get("since") is not None for file in files):
            return
        assert time.monotonic() < deadline, f"{path} came into no restore point"
        time.sleep(0.05)
"""


class User:
    def __init__(self, folder, **env):
        self.folder = Path(folder)
        self.home, self.project, self.signals = (self.folder / name for name in ("home", "project", "signals"))
        for path in self.project, self.signals:
            path.mkdir(parents=True)
        self.env = {name: value for name, value in os.environ.items() if not name.startswith(_NOT_INHERITED)}
        for name in "PYTHONDONTWRITEBYTECODE", "UV_CONSTRAINT":  # make sets that one, for our own packages.
            self.env.pop(name, None)
        self.env |= s3.ENV | {
            "FACEJOB_HOME": str(self.home),
            "FACEJOB_CPU_WHEELS": "0",  # PyTorch's own index is no server of ours.
            "FACEJOB_GPU_QUEUE": str(self.folder / "gpus"),
            "SIGNALS": str(self.signals),
            "HF_TOKEN_PATH": str(self.folder / "no-token"),
            "HF_HUB_DISABLE_TELEMETRY": "1",
            "FACEJOB_AGENT_LIBRARIES": "index",  # Each test's home would pack them anew.
            "AWS_CONFIG_FILE": str(self.folder / "no-config"),
            "AWS_SHARED_CREDENTIALS_FILE": str(self.folder / "no-credentials"),
            "PYTHON_KEYRING_BACKEND": "keyring.backends.fail.Keyring",
            **env,
        }
        self.wrapper, self._started = [], []

    def elsewhere(self):
        """The same person on another machine."""
        own = ("FACEJOB_HOME", "SIGNALS")
        number = len(list(self.folder.glob("elsewhere*")))
        return User(self.folder / f"elsewhere{number}", **{k: v for k, v in self.env.items() if k not in own})

    def write(self, name, text):
        path = self.project / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(text if isinstance(text, bytes) else textwrap.dedent(text).encode())
        return path

    def script(self, text, name="train.py"):
        """With `write`, and `wait_for` and `tell` to keep in step with the test.

        `wait_until_stored` keeps in step with the agent, in a local run to the default store.
        """
        return self.write(name, PRELUDE + textwrap.dedent(text))

    def start(self, *arguments, **options):
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        command = [*self.wrapper, FACEJOB, *map(str, arguments)]
        self._started.append(subprocess.Popen(command, cwd=self.project, env=self.env, **pipes | options))
        return self._started[-1]

    def __call__(self, *arguments, expect=0, stdin=""):
        return self.finish(self.start(*arguments, stdin=subprocess.PIPE), expect, stdin)

    def finish(self, process, expect=0, stdin=""):
        out, err = (text.decode() for text in process.communicate(stdin.encode() or None, timeout=280))
        assert expect is None or process.returncode == expect, (
            f"exit {process.returncode}\n{out[-3000:]}\n{err[-3000:]}"
        )
        assert "/facejob/cli/" not in err, err
        return subprocess.CompletedProcess(process.args, process.returncode, out, err)

    def json(self, *arguments, expect=0):
        end = arguments.index("--") if "--" in arguments else len(arguments)
        return json.loads(self(*arguments[:end], "--json", *arguments[end:], expect=expect).stdout)

    def error(self, *arguments, expect=2):
        return self(*arguments, expect=expect).stderr

    def files(self, run="last", *options):
        """The run's files as `artifacts get` gives them."""
        out = self.folder / f"out{len(list(self.folder.glob('out*')))}"
        out.mkdir()
        self("artifacts", "get", run, "--out", out, *options)
        return {str(path.relative_to(out)): path.read_bytes() for path in out.rglob("*") if path.is_file()}

    def committed(self, condition):
        """Wait until the newest run's file entries meet the condition.

        It reads the store itself, since polling with the command would take the CPU from the agent.
        """
        store = open_store(self.env.get("FACEJOB_STORE") or str(self.home / "store"), None)
        run_id = until(lambda: next(newest_first(store), None), pause=0.1).partition("-")[2]
        records = run_records(store, run_id)
        until(lambda: (manifest := records.latest_manifest()) and condition(manifest.files), pause=0.1)

    def stored(self, path, count=1):
        """Wait until the live run has committed that version of the file."""
        self.committed(lambda files: any(file.path == path and file.version >= count for file in files))

    def tell(self, name):
        (self.signals / name).touch()

    def wait_for(self, name):
        until(lambda: (self.signals / name).exists(), pause=0.01)

    def processes(self):
        """Those that this user's commands started, found by their home."""
        found = []
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                if process.environ().get("FACEJOB_HOME") == str(self.home) and process.status() != "zombie":
                    found.append(process)
        return found

    def agent(self):
        return next(process for process in self.processes() if "facejob.agent" in process.cmdline())

    def clean_up(self):
        for process in self.processes():
            with suppress(psutil.Error):
                process.kill()
        for process in self._started:
            process.kill()
            process.wait()
