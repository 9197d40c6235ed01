"""The Docker engine, a base image for it, a registry and an SSH server."""

import fcntl
import getpass
import os
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

import docker
from tests.rigs.processes import ROOT, Missing, free_port, program, serving

BASE_IMAGE = "facejob-base:debian"
ENV = {"FACEJOB_BASE_IMAGE": BASE_IMAGE, "FACEJOB_DOCKER_NETWORK": "host"}


@contextmanager
def one_at_a_time(name):
    with Path(tempfile.gettempdir(), f"facejob-tests-{name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def engine_with_base():
    try:
        engine = docker.from_env(timeout=600)
    except docker.errors.DockerException:
        raise Missing("there is no Docker engine") from None
    with one_at_a_time("base"):
        if not engine.images.list(BASE_IMAGE):
            program("mmdebstrap")
            subprocess.run([ROOT / "docker/debian-base.sh", BASE_IMAGE], check=True, capture_output=True)
    return engine


def containers_of(engine, run_id):
    return engine.api.containers(all=True, filters={"name": f"facejob-{run_id}"})


@contextmanager
def registry(folder, password_line=None):
    port = free_port()
    config = f"version: 0.1\nstorage: {{filesystem: {{rootdirectory: {folder}}}}}\nhttp: {{addr: '127.0.0.1:{port}'}}\n"
    if password_line:
        (folder / "passwords").write_text(password_line)
        config += f"auth: {{htpasswd: {{realm: test, path: {folder}/passwords}}}}\n"
    (folder / "config.yml").write_text(config)
    with serving([program("docker-registry"), "serve", folder / "config.yml"], port, folder / "log"):
        yield f"127.0.0.1:{port}"


@contextmanager
def sshd(folder, **more):
    """Yields the host's URL, and the variables that make `ssh` use our keys and known hosts."""
    port = free_port()
    for name in "host", "client":
        subprocess.run([program("ssh-keygen"), "-q", "-t", "ed25519", "-N", "", "-f", folder / name], check=True)
    known_hosts = folder / "known_hosts"
    known_hosts.write_text(f"[127.0.0.1]:{port} {(folder / 'host.pub').read_text()}")
    (folder / "bin").mkdir()
    options = (
        f"-F /dev/null -i {folder}/client -oUserKnownHostsFile=${{KNOWN_HOSTS:-{known_hosts}}} -oIdentitiesOnly=yes"
    )
    (folder / "bin/ssh").write_text(f'#!/bin/sh\nexec {program("ssh")} {options} "$@"\n')
    (folder / "bin/ssh").chmod(0o755)
    settings = {
        "ListenAddress": f"127.0.0.1:{port}",
        "HostKey": folder / "host",
        "AuthorizedKeysFile": folder / "client.pub",
        "StrictModes": "no",
        "UsePAM": "yes",
        "PasswordAuthentication": "no",
        "PidFile": "none",
        "MaxSessions": 100,
        "SetEnv": f"FACEJOB_HOME={folder}/remote-home HOME={folder}",
        **more,
    }
    (folder / "config").write_text("".join(f"{name} {value}\n" for name, value in settings.items()))
    if os.getuid() == 0:
        os.makedirs("/run/sshd", exist_ok=True)
    with serving([program("sshd"), "-D", "-e", "-f", folder / "config"], port, folder / "log"):
        yield f"ssh://{getpass.getuser()}@127.0.0.1:{port}", {"PATH": f"{folder}/bin:{os.environ['PATH']}"}
