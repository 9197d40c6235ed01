"""`shell` and `forward` on a user's own machines."""

import pytest

from facejob.base.errors import FacejobError
from facejob.runner.inside.forward import Ports
from tests.providers.shell_checks import check_shell_after_a_failure, check_shell_and_forward
from tests.rigs import engine as engines
from tests.rigs.processes import free_port


@pytest.mark.long
def test_on_this_machine(user):
    check_shell_and_forward(user)


def test_in_a_container_with_a_network_of_its_own(user, engine):
    user.env |= engines.ENV
    user.env["FACEJOB_DOCKER_NETWORK"] = "none"
    check_shell_and_forward(user, "--on", "docker")


@pytest.mark.long
def test_over_ssh(user, engine, tmp_path):
    with engines.sshd(tmp_path) as (host, env):
        user.env |= engines.ENV | env
        check_shell_and_forward(user, "--on", host)


@pytest.mark.long
def test_in_a_kept_container_after_its_job_has_failed(user, engine):
    user.env |= engines.ENV
    try:
        check_shell_after_a_failure(user, "--on", "docker")
    finally:
        user("hosts", "rm", "--idle")


def test_no_secret_reaches_the_disk_and_no_port_is_taken_from_the_job(user):
    user.env["PASSWORD"] = "only-in-memory"
    user.script("tell('up'); wait_for('end')")
    run, port = user.json("run", "train.py", "--secret", "PASSWORD", "--detach")["run_id"], free_port()
    user.wait_for("up")
    forward = user.start("forward", run, port)
    assert f":{port} leads".encode() in forward.stdout.readline()
    user("shell", run, "--", "python", "-c", f"import socket; socket.create_server(('127.0.0.1', {port}))")
    assert not [path for path in user.home.rglob("*") if path.is_file() and b"only-in-memory" in path.read_bytes()]
    assert "only the machine" in user.elsewhere().error("shell", run, "--store", user.home / "store")
    user.tell("end")
    assert "is gone" in user.finish(forward).stderr


def test_ports_as_people_type_them():
    assert [Ports.parse(typed) for typed in ("6006", " 0:80", "1:localhost:2")] == [(6006, 6006), (0, 80), (1, 2)]
    for typed in "0", "80:", "70000:80", "1:elsewhere:2", "tensorboard":
        with pytest.raises(FacejobError, match="LOCAL:REMOTE"):
            Ports.parse(typed)
