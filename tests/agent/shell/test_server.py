"""The agent's SSH server, with OpenSSH's client."""

import os
import subprocess
import sys

import pytest

from facejob.providers.lease_ssh import PORT_VARIABLE, command_for, host_variables
from tests.rigs.processes import free_port, program

LEASE = "aaaaaaaaaa"
_AGENT = "from facejob.agent.shell.listener import *; listen_for_ssh('.'); print(flush=True); input()"


@pytest.fixture(scope="module")
def host(tmp_path_factory):
    program("ssh")
    home, port = tmp_path_factory.mktemp("a home, 100%"), free_port()
    env = os.environ | host_variables(home, LEASE) | {PORT_VARIABLE: f"127.0.0.1:{port}"}
    pipe = subprocess.PIPE
    with subprocess.Popen([sys.executable, "-c", _AGENT], env=env, stdin=pipe, stdout=pipe) as agent:
        agent.stdout.readline()
        yield lambda *words, lease=LEASE, **options: command_for(home, lease, "127.0.0.1", port, words, **options)
        agent.kill()


def run(command, data=b""):
    return subprocess.run(command, input=data, capture_output=True, timeout=60)


def test_streams_and_exit_codes(host):
    data = os.urandom(3_000_000)
    done = run(host("sh", "-c", "cat; echo said >&2; exit 3", terminal=False), data)
    assert (done.returncode, done.stdout == data, done.stderr) == (3, True, b"said\n")
    assert run(host("true", terminal=False)).returncode == 0


def test_a_terminal_is_the_controlling_one(host):
    done = run(host("sh", "-c", "echo hello > /dev/tty; exit 5", terminal=True))
    assert (done.returncode, done.stdout) == (5, b"hello\r\n")


def test_each_end_refuses_another_leases_key(host):
    other = host("true", lease="bbbbbbbbbb", terminal=False)
    assert b"Host key verification failed" in run(other).stderr
    identity = next(word for word in other if word.startswith("-oIdentityFile"))
    command = [identity if word.startswith("-oIdentityFile") else word for word in host("true", terminal=False)]
    assert b"Permission denied" in run(command).stderr
