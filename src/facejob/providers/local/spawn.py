"""Starting an agent on this machine. It imports little, so that it can be done before anything else."""

import subprocess
import sys
import threading

_waiting: list["subprocess.Popen[bytes]"] = []


def prestart_agent(store: str) -> None:
    """An agent that is never handed a launch exits when we do."""
    _waiting.append(_spawn(store.partition("://")[0] if "://" in store else ""))


def start_agent(launch: str) -> str:
    """Return once the agent holds its folder, with whatever it said if it died instead."""
    agent = _waiting.pop() if _waiting else _spawn("")
    assert agent.stdin and agent.stdout
    threading.Thread(target=agent.wait, daemon=True).start()
    try:
        with agent.stdin:
            agent.stdin.write(launch.encode())
    except BrokenPipeError:
        pass
    with agent.stdout:
        return agent.stdout.read().decode(errors="replace")


def _spawn(scheme: str) -> "subprocess.Popen[bytes]":
    return subprocess.Popen(
        [
            sys.executable,
            "-P",
            "-m",
            "facejob.agent",
            "--stdin",
            scheme,
        ],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        start_new_session=True,
    )
