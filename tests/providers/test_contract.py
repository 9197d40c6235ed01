"""One suite for every provider, in real containers.

FACEJOB_TEST_LIVE=runpod, vast or hf runs it on that account instead, with the store in FACEJOB_STORE.
"""

import os
from contextlib import ExitStack
from pathlib import Path

import pytest

from tests.rigs import engine as engines
from tests.rigs.clouds import RunPod, Vast
from tests.rigs.hub import Hub
from tests.rigs.processes import until

LIVE = os.environ.get("FACEJOB_TEST_LIVE")
PROVIDERS = ["local", "docker", "ssh", "slurm", "slurm://", "runpod", "vast", "hf", "bare"]
"""`bare` comes from another package, through its entry point."""
PLAIN = ("local", "bare")
_OWN_SETTINGS = dict(os.environ)


def _case(name):
    mark = pytest.mark.slow if name in ("docker", "slurm") else pytest.mark.long
    return name if name in PLAIN else pytest.param(name, marks=mark)


@pytest.fixture(params=[LIVE] if LIVE else list(map(_case, PROVIDERS)))
def flags(request, user, tmp_path, prefix):
    name, rent = request.param, ["--yes", "--accept-loss", "--timeout", "5m", "--hold", "1m", "--max-cost", "0.25"]
    if LIVE:
        user.env = _OWN_SETTINGS
        yield ["--on", name, "--gpu", "cheap", *rent]
        return
    engine = request.getfixturevalue("engine") if name not in PLAIN else None
    server = request.getfixturevalue("s3" if name in PLAIN else "minio")
    user.env |= engines.ENV | {"FACEJOB_STORE": server.url(prefix)}
    with ExitStack() as stack:
        if name == "bare":
            user.env["PYTHONPATH"] = str(Path(__file__).parents[1] / "plugin/package")
        if name == "ssh":
            name, env = stack.enter_context(engines.sshd(tmp_path))
            user.env |= env
        if name.startswith("slurm"):
            cluster = request.getfixturevalue("slurm")
            user.env |= cluster.env | {"FACEJOB_SLURM_RUNTIME": "uv"}
            if name == "slurm://":
                name, user.env["PATH"] = stack.enter_context(cluster.login_node())
        if name not in ("runpod", "vast", "hf"):
            yield ["--on", name]
            return
        cloud = stack.enter_context({"runpod": RunPod, "vast": Vast, "hf": Hub}[name](tmp_path, engine))
        user.env |= cloud.env | {"FACEJOB_REGISTRY": request.getfixturevalue("registry")}
        yield ["--on", name, "--gpu", "a100", *rent[:-2]]
        assert not cloud.existing() and not cloud.violations
        assert all("@sha256:" in machine.image for machine in cloud.machines)


@pytest.mark.quick
def test_a_job_runs_through_to_confirmed_teardown(user, flags):
    user.write("data/x", "input")
    user.script("print('hello'); write('model.pt', open('data/x', 'rb').read() + os.environ['TOKEN'].encode())")
    user.env = user.env | {"TOKEN": " and secret"}
    receipt = user.json("run", "train.py", "--input", "data=data", "--output", "model.pt", "--secret", "TOKEN", *flags)
    assert receipt["teardown"] == "confirmed" and user.files(receipt["run_id"]) == {"model.pt": b"input and secret"}
    assert "hello" in user("logs", receipt["run_id"]).stdout
    assert receipt["run_id"] not in user("gc").stdout


def test_a_detached_run_is_found_cancelled_and_saved(user, flags):
    user.script("signal.signal(15, lambda *_: (write('last.pt', b'w'), sys.exit())); print('ready'); time.sleep(250)")
    run_id = user.json("run", "train.py", "--detach", *flags)["run_id"]
    until(lambda: "ready" in user("logs", run_id).stdout, 200, 0.5)
    assert [found["outcome"] for found in user.json("gc") if found["run_id"] == run_id] == ["live"]
    receipt = user.json("runs", "cancel", run_id)
    assert (receipt["status"], receipt["teardown"]) == ("cancelled", "confirmed")
    assert user.files(run_id) == {"last.pt": b"w"}
