"""Whole runs whose checkpoints are mostly frozen."""

import hashlib
import json

import pytest

from facejob.base.units import MIB

FINE_TUNING = """
    import random
    frozen, shard = random.Random(0).randbytes(12 * 2**20), random.Random(1).randbytes(2 * 2**20)
    for step in map(int, sys.argv[1:]):
        os.mkdir(f"checkpoint-{step}")
        write(f"checkpoint-{step}/frozen.bin", shard)
        write(f"checkpoint-{step}/model.bin", b"step" * step + frozen + os.urandom(1000))
"""


def check(user, run, steps):
    files = user.files(run["run_id"])
    assert sorted(files) == [f"checkpoint-{step}/{name}.bin" for step in steps for name in ("frozen", "model")]
    assert {name: hashlib.sha256(data).hexdigest() for name, data in files.items()} == {
        artifact["path"]: artifact["sha256"] for artifact in run["artifacts"]
    }


@pytest.mark.slow
def test_a_run_and_the_one_that_resumes_it_send_the_frozen_bytes_once(user, proxy, s3, prefix):
    user.script(FINE_TUNING)
    first = user.json("run", "train.py", "--", 1)
    second = user.json("run", "train.py", "--resume", "last", "--", 2, 3)
    assert 14 * MIB < proxy.uploaded < 22 * MIB
    user("runs", "rm", first["run_id"], "--yes")
    check(user, second, (1, 2, 3))
    run = f"{prefix}/runs/{second['run_id']}/"
    entries = json.loads(s3.read(s3.keys(f"{run}manifests/")[0]))["files"]
    named = {entry["key"] for entry in entries} | {f"pieces/{e['pieces']}" for e in entries if "pieces" in e}
    assert {key.removeprefix(run) for key in s3.keys(f"{run}files/") + s3.keys(f"{run}pieces/")} == named


def test_a_file_that_is_written_again_unchanged_is_stored_once(user):
    user.script(FINE_TUNING)
    run = user.json("run", "train.py", "--", 1, 2)
    check(user, run, (1, 2))
    assert len({artifact["key"] for artifact in run["artifacts"]}) == 3
