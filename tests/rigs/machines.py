"""What a stand-in provider rents out: the real agent in a process or a container, restarted when it exits."""

import os
import secrets
import shutil
import subprocess
import sys
import threading
import time
from contextlib import suppress

from facejob.records.launch import Launch

NVIDIA_SMI = (
    '#!/bin/sh\n[ -z "$BROKEN_GPU" ] || { echo "driver is too old" >&2; exit 1; }\necho "Stand-in GPU, 0, 100"\n'
)


class Machine:
    """`state` is booting, running, stopped or gone."""

    def __init__(self, folder, name, env, image, command, *, engine=None, login=None, restarts=True):
        self.id, self.key = str(secrets.randbelow(10**9)), secrets.token_hex(12)
        self.name, self.env, self.image, self.command = name, env, image, command
        self.folder = folder / self.id
        (self.folder / "disk").mkdir(parents=True)
        (self.folder / "nvidia-smi").write_text(NVIDIA_SMI)
        (self.folder / "nvidia-smi").chmod(0o755)
        self.state, self.starts, self.extra_env, self.created_at = "booting", 0, {}, time.time()
        self.on_destroy = lambda machine: None
        self._engine, self._login, self._restarts, self._agent = engine, login, restarts, None
        self._lock = threading.RLock()

    def start(self):
        with self._lock:
            if self.state in ("booting", "stopped"):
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
        env = {**launch.to_env(), **self.extra_env, "PATH": f"{self.folder}:{os.defpath}"}
        with (self.folder / "console").open("ab") as console:
            command = [sys.executable, "-m", "facejob.agent"]
            return subprocess.Popen(command, env=env, stdout=console, stderr=console, start_new_session=True)

    def _container(self):
        if "@" in self.image:
            self._engine.images.pull(self.image, auth_config=self._login)
        volumes = [f"{self.folder}/disk:/facejob", f"{self.folder}/nvidia-smi:/usr/bin/nvidia-smi:ro"]
        trust = {}
        if authority := os.environ.get("SSL_CERT_FILE"):  # A real host needs none to reach the package index.
            volumes.append(f"{authority}:/ca.pem:ro")
            trust = {"SSL_CERT_FILE": "/ca.pem", "PIP_CERT": "/ca.pem"}
        return self._engine.containers.run(
            self.image,
            entrypoint=self.command,
            environment=self.env | self.extra_env | trust,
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
                agent.kill()
                agent.wait()

    def stop(self):
        with self._lock:
            if self.state != "gone":
                self.state = "stopped"
                self.kill()

    def destroy(self):
        with self._lock:
            if self.state != "gone":
                self.kill()
                self.on_destroy(self)
                self.state = "gone"
                shutil.rmtree(self.folder / "disk", ignore_errors=True)
