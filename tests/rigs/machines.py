"""What a stand-in provider rents out: the real agent in a process or a container, restarted when it exits."""

import os
import secrets
import shutil
import signal
import subprocess
import sys
import threading
import time
from contextlib import suppress
from itertools import pairwise

import psutil

from facejob.agent.job.process import end_leftovers
from facejob.records.launch import Launch

NVIDIA_SMI = """\
#!/bin/sh
[ -z "$BROKEN_GPU" ] || { echo "driver is too old" >&2; exit 1; }
case "$1" in
  *mig*) echo "${GPU_NAME:-Stand-in GPU}, ${GPU_MB:-81920}, ${GPU_MIG:-Disabled}";;
  -L) echo "  MIG 1g.10gb Device 0";;
  *) echo "${GPU_NAME:-Stand-in GPU}, 0, 100";;
esac
"""
NO_KERNEL = {"FACEJOB_GPU_CHECK": "off"}
"""There is no GPU behind that nvidia-smi."""
WRONG_CLOCK = """\
import sys, time
if any("facejob.agent" in word or "watchdog" in word for word in sys.orig_argv):
    time.time = lambda real=time.time: real() + {}
"""


class Machine:
    """`state` is booting, running, stopped, down or gone. It bills while it boots or runs."""

    def __init__(self, folder, name, env, image, command, *, engine=None, login=None, restarts=True):
        self.id, self.key = str(secrets.randbelow(10**9)), secrets.token_hex(12)
        self.name, self.env, self.image, self.command = name, env, image, command
        self.folder = folder / self.id
        (self.folder / "disk").mkdir(parents=True)
        (self.folder / "nvidia-smi").write_text(NVIDIA_SMI)
        (self.folder / "nvidia-smi").chmod(0o755)
        self.starts, self.extra_env, self.created_at = 0, {}, time.time()
        self.history, self.message = [("booting", self.created_at)], ""
        self.usd_per_hour = self.usd_per_gb = self.gb_moved = 0
        self.move(0)
        self.on_destroy = lambda machine: None
        self._engine, self._login, self._restarts, self._agent = engine, login, restarts, None
        self._lock = threading.RLock()

    @property
    def state(self):
        return self.history[-1][0]

    @state.setter
    def state(self, state):
        self.history.append((state, time.time()))

    def billed_seconds(self):
        spells = pairwise([*self.history, (None, time.time())])
        return sum(end - start for (state, start), (_, end) in spells if state in ("booting", "running"))

    def meter(self):
        """Dollars, without the disk of a stopped host."""
        return self.usd_per_hour * self.billed_seconds() / 3600 + self.usd_per_gb * self.gb_moved

    def move(self, gb):
        """Traffic in. The host reads it as it would the kernel's counters."""
        self.gb_moved += gb
        (self.folder / "net").write_text(f"\n\neth0: {int(self.gb_moved * 1e9)}{' 0' * 15}\n")
        (self.folder / "net").replace(self.folder / "net-dev")

    def set_clock(self, ahead):
        (self.folder / "sitecustomize.py").write_text(WRONG_CLOCK.format(ahead))
        paths = [str(self.folder), self.extra_env.get("PYTHONPATH")]
        self.extra_env["PYTHONPATH"] = os.pathsep.join(filter(None, paths))

    def hang(self):
        with suppress(Exception):
            self._agent.send_signal(signal.SIGSTOP)

    def log(self):
        with suppress(Exception):
            return self._agent.logs().decode()
        return (self.folder / "console").read_text() if (self.folder / "console").exists() else ""

    def start(self):
        with self._lock:
            if self.state in ("booting", "stopped", "down"):
                self.state = "booting"
                threading.Thread(target=self._keep_running, daemon=True).start()

    def _keep_running(self):
        while True:
            with self._lock:
                if self.state not in ("booting", "running"):
                    return None
                agent = self._agent = self._container() if self._engine else self._process()
                self.state, self.starts = "running", self.starts + 1
            with suppress(Exception):
                agent.wait()
            if not self._restarts:
                return self.destroy()
            time.sleep(0.2)
            with self._lock:
                if self._agent is not agent:
                    return None
                self.kill()

    def _process(self):
        """The image is left out: the agent and the job use this Python."""
        launch = Launch.pop_from(dict(self.env))
        launch = launch.model_copy(update={"folder": str(self.folder / "disk/run"), "python": sys.executable})
        launch.install = None
        env = {**launch.to_env(), "FACEJOB_NET_DEV": str(self.folder / "net-dev"), **NO_KERNEL, **self.extra_env}
        env |= {"PATH": f"{self.folder}:{os.defpath}"}
        with (self.folder / "console").open("ab") as console:
            command = [sys.executable, "-m", "facejob.agent"]
            return subprocess.Popen(command, env=env, stdout=console, stderr=console, start_new_session=True)

    def _container(self):
        if "@" in self.image:
            self._engine.images.pull(self.image, auth_config=self._login)
        volumes, trust = trusting_our_index()
        volumes += [f"{self.folder}/disk:/facejob", f"{self.folder}/nvidia-smi:/usr/bin/nvidia-smi:ro"]
        return self._engine.containers.run(
            self.image,
            entrypoint=self.command,
            environment=self.env | NO_KERNEL | self.extra_env | trust | {"FACEJOB_NET_DEV": "/none"},
            network_mode="host",
            detach=True,
            volumes=volumes,
        )

    def crash(self):
        """The command dies, and the provider starts it again."""
        with suppress(Exception):
            self._agent.kill()

    def kill(self):
        agent, self._agent = self._agent, None
        with suppress(Exception):
            if self._engine:
                with (self.folder / "console").open("ab") as console:
                    console.write(agent.logs())
                agent.remove(force=True)
            else:
                for pid in psutil.pids():  # As in a container, the watchdog goes too.
                    with suppress(OSError):
                        if os.getsid(pid) == agent.pid:
                            os.kill(pid, signal.SIGKILL)
                agent.wait()

    def stop(self, state="stopped"):
        with self._lock:
            if self.state != "gone":
                self.state = state
                self.kill()
                end_leftovers(self.folder / "disk/run/scratch")

    def destroy(self):
        with self._lock:
            if self.state != "gone":
                self.state = "gone"
                self.kill()
                self.on_destroy(self)
                shutil.rmtree(self.folder / "disk", ignore_errors=True)


def trusting_our_index():
    """A container's volumes and variables. A real host needs none to reach the package index."""
    if authority := os.environ.get("SSL_CERT_FILE"):
        return [f"{authority}:/ca.pem:ro"], {"SSL_CERT_FILE": "/ca.pem", "PIP_CERT": "/ca.pem"}
    return [], {}


def fake_torch(folder):
    """The variables of a Python whose torch has one GPU. With KERNEL_ERROR set, its kernels fail."""
    (folder / "libraries").mkdir()
    (folder / "libraries/torch.py").write_text(
        "import os, types, unittest.mock\n"
        "__version__, version = '9.9', types.SimpleNamespace(cuda='13.0')\n"
        "def ones(count, device):\n"
        "    if error := os.environ.get('KERNEL_ERROR') or (device != 'cuda:0' and 'invalid device'):\n"
        "        raise RuntimeError(error)\n"
        "    tensor = unittest.mock.MagicMock()\n"
        "    (tensor * 2).sum().item.return_value = 2 * count\n"
        "    return tensor\n"
    )
    return {"PYTHONPATH": str(folder / "libraries"), "FACEJOB_GPU_CHECK": "on"}
