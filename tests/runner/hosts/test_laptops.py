"""The client away from Linux, and from more than one machine."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from facejob.agent.job.limits import Limits
from facejob.records.spec import RunControl
from facejob.store.backends.ssh import SshHost
from tests.rigs.laptops import imitate
from tests.rigs.launches import launch_for
from tests.rigs.processes import HttpServer, until
from tests.rigs.renting import RUN, only_runpod, ours

IMPORT_THE_CLIENT = """
import importlib, pkgutil, facejob
for package in "cli runner reports providers images inputs metrics store records base".split():
    for module in pkgutil.walk_packages(importlib.import_module(f"facejob.{package}").__path__, f"facejob.{package}."):
        if not module.name.endswith(("__main__", "slurm.chores")) and ".starters." not in module.name:
            importlib.import_module(module.name)
"""


@pytest.mark.long
@only_runpod
def test_a_rented_run_from_windows_whose_retry_keeps_a_signed_url(user, cloud):
    class Web(HttpServer):
        def handle(self, request):
            request.reply(200 if "token=signed" in request.path else 403, b"")

    imitate(user, "win32")
    subprocess.run([sys.executable, "-c", IMPORT_THE_CLIENT], env=user.env, check=True)
    assert "WSL" in user.error("run", "train.py")
    user.write("data/a", "local")
    user.script("""
        if not os.path.exists("last.pt"):
            write("tmp", open("data/a", "rb").read()); os.rename("tmp", "last.pt"); time.sleep(100)
    """)
    empty = "e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855"
    with Web() as web:
        inputs = "--input", "data=data", "--input", f"web={web.url}/file?token=signed#sha256={empty}"
        process = user.start(*RUN, *inputs, "--retries", 1, "--json")
        user.stored("last.pt")
        ours(cloud)[0].destroy()
        receipt = json.loads(user.finish(process).stdout)
    assert receipt["cost"]["lines"][0]["item"].startswith("earlier try") and receipt["artifacts"][0]["inherited"]
    assert user.files() == {"last.pt": b"local"} and user.json("gc") == []


@pytest.mark.long
def test_a_local_run_on_macos_is_extended_from_two_machines(user, s3, prefix):
    imitate(user, "darwin")
    user.env["FACEJOB_STORE"], other = s3.url(prefix), user.elsewhere()
    other.env["FACEJOB_STORE"] = s3.url(prefix)
    user.script("tell('ready'); wait_for('go'); write('model.pt', b'w')")
    process = user.start("run", "train.py", "--timeout", "5m")
    user.wait_for("ready")
    until(lambda: any(key.endswith("heartbeat.json") for key in s3.keys(prefix)))
    timeouts = [person.json("runs", "extend", "last", "--by", "1m")["timeout"] for person in (user, other, user)]
    user.tell("go")
    user.finish(process)
    assert timeouts == [360, 420, 480] and user.files() == {"model.pt": b"w"}


def test_the_agent_keeps_to_the_later_of_two_timeouts():
    limits = Limits(launch_for("local"))
    limits.start_job(0)
    for control in RunControl(timeout=1e12, revision=2), RunControl(timeout=1, revision=1):
        limits.obey(control)
        assert limits.stop() is None
    limits.obey(RunControl(timeout=1, revision=3))
    assert limits.stop().status == "timed_out"


def test_sshs_socket_fits_macos_whatever_tmpdir_is(monkeypatch):
    monkeypatch.setenv("TMPDIR", f"/var/folders/zz/{'x' * 30}/T")
    [option] = (word for word in SshHost("ssh://me@box").command(["true"]) if "ControlPath" in word)
    path = option.partition("=")[2].replace("%C", "0" * 40)
    assert len(path) + 17 <= 103 and Path(path).parent.stat().st_mode & 0o077 == 0
