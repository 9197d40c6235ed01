"""`--driver ssh://`, on a real sshd."""

import os
import sys
from pathlib import Path

import pytest

from tests.rigs.clouds import ACCOUNT_KEY, RunPod
from tests.rigs.engine import sshd
from tests.rigs.processes import until
from tests.rigs.renting import RUN
from tests.rigs.s3 import SECRET


@pytest.mark.long
def test_it_retries_with_this_machine_off_and_stores_no_key(user, s3, prefix, tmp_path):
    (box := tmp_path / "box").mkdir()
    variables = {name: value for name, value in os.environ.items() if name.startswith(("UV_", "PIP_", "SSL_"))}
    variables |= {"FACEJOB_HOME": box / "home", "HOME": box, "PATH": f"{Path(sys.executable).parent}:{os.defpath}"}
    variables |= {"AWS_EC2_METADATA_DISABLED": "true"}
    setting = " ".join(f'"{name}={value}"' for name, value in variables.items())
    with RunPod(tmp_path) as cloud, sshd(box, SetEnv=setting) as (host, env):
        user.env |= env | cloud.env | {"FACEJOB_STORE": s3.url(prefix)}
        cloud.machine_env = {"SIGNALS": str(user.signals)}
        user.script("tell('ready'); wait_for('go'); write('model.pt', b'w')")
        said = user(*RUN, "--retries", "1", "--driver", host, "--detach").stderr
        assert "RUNPOD_API_KEY" in said and ACCOUNT_KEY not in said
        user.wait_for("ready")
        user.clean_up()
        cloud.machines[0].stop()
        cloud.machines[0].destroy()
        user.tell("go")
        until(lambda: len(cloud.machines) == 2 and not cloud.existing(), seconds=120)
        assert [run["status"] for run in user.json("runs", "list")] == ["succeeded", "lost"]
        assert user.files() == {"model.pt": b"w"}
    kept = [path for path in (box / "home").rglob("*") if path.is_file() and "/python-" not in str(path)]
    assert kept and not [path for path in kept for key in (ACCOUNT_KEY, SECRET) if key.encode() in path.read_bytes()]
