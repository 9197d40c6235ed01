"""The store misbehaves while real agents save to it."""

import hashlib
import itertools
import json
import random
import signal
import time

import pytest

from tests.rigs.marks import first_only
from tests.rigs.processes import until
from tests.rigs.s3 import BUCKET, is_data_upload

WEIGHTS = "import random; weights = random.Random(1).randbytes(20 << 20)\n"
EXPECTED = random.Random(1).randbytes(20 << 20)


def start_until_training(user, *flags, ending=""):
    user.script(f"{WEIGHTS}print('started'); wait_for('go'); write('model.pt', weights); print('done')\n{ending}")
    if user.env.get("FACEJOB_ON") == "docker":  # It can't see our signals, but it can see its host folder.
        flags = (*flags, "--env", "SIGNALS=/facejob/scratch")
    process = user.start("run", "train.py", "--output", "model.pt", "--json", *flags)
    until(lambda: b"started" in process.stderr.readline() or process.poll() is not None, pause=0)
    if user.env.get("FACEJOB_ON") == "docker":
        [user.signals] = user.home.glob("hosts/*/scratch")
    return process


@pytest.mark.parametrize(
    ("fault", "seconds"),
    [
        ("reset", 2),
        ("503", 2),
        pytest.param("hang", 4, marks=pytest.mark.long),
        pytest.param("refuse", 60, marks=pytest.mark.long),
    ],
)
def test_outputs_are_stored_after_an_outage(user, proxy, fault, seconds):
    process = start_until_training(user)
    proxy.always(fault)
    user.tell("go")
    if fault != "refuse":
        until(lambda: any(made and "/files/" in path for _, path, made in proxy.requests))
    time.sleep(seconds)
    assert process.poll() is None
    proxy.always(None)
    receipt = json.loads(user.finish(process).stdout)
    assert user.files() == {"model.pt": EXPECTED} and "done" in user("logs", "last").stdout
    assert fault == "hang" or receipt["phases"]["hold"] > seconds / 4


@pytest.mark.parametrize("fault", ["403", *(pytest.param(kind, marks=pytest.mark.long) for kind in ("refuse", "hang"))])
def test_a_store_that_stays_down_means_held_then_recover(user, on, proxy, fault):
    process = start_until_training(user, "--hold", "1s")
    proxy.always(fault)
    user.tell("go")
    receipt = json.loads(user.finish(process, expect=4).stdout)
    assert (receipt["status"], receipt["teardown"], receipt["exit_code"]) == ("held", "parked", 0)
    assert not user.processes()
    if fault != "hang":
        assert [run["status"] for run in user.json("runs", "list")] == ["held"]
        assert "--discard" in user.error("runs", "rm", receipt["run_id"], "--yes")
        assert "still held" in user.error("recover", receipt["run_id"], expect=4)
        assert [finding["outcome"] for finding in user.json("gc")] == ["held"]
    proxy.always(None)
    for _ in range(2):
        assert user.json("recover", "last")["status"] == "succeeded"
    assert user.elsewhere().files() == {"model.pt": EXPECTED} and not list((user.home / "hosts").iterdir())


def test_the_fallback_store_takes_over(user, on, proxy, s3, prefix):
    process = start_until_training(user, "--hold", "1s", "--fallback-store", s3.url(f"{prefix}-spare"))
    proxy.always("503")
    user.tell("go")
    receipt = json.loads(user.finish(process).stdout)
    assert "-spare" in receipt["store"] and user.files(receipt["run_id"]) == {"model.pt": EXPECTED}
    proxy.always(None)
    other = user.elsewhere()
    assert other.files() == {"model.pt": EXPECTED} and "done" in other("logs", "last").stdout


@pytest.mark.long
def test_recover_to_another_store_survives_being_interrupted(user, proxy, s3, prefix):
    process = start_until_training(user, "--hold", "0")
    proxy.always("403")
    user.tell("go")
    run_id = json.loads(user.finish(process, expect=4).stdout)["run_id"]
    proxy.rule = lambda request: "hang" if is_data_upload(request) else None
    interrupted = user.start("recover", run_id)
    until(lambda: any(fault == "hang" for *_, fault in proxy.requests))
    user.agent().kill()
    interrupted.kill()
    user.clean_up()
    proxy.always("refuse")
    assert user.json("recover", run_id, "--to", user.folder / "rescue")["status"] == "succeeded"
    assert user.elsewhere().files(run_id, "--store", user.folder / "rescue") == {"model.pt": EXPECTED}


def test_discarding_a_held_run(user, proxy):
    process = start_until_training(user, "--hold", "0")
    proxy.always("403")
    user.tell("go")
    user.finish(process, expect=4)
    proxy.always(None)
    user("runs", "rm", "last", "--yes", "--discard")
    assert user.json("runs", "list") == [] and not list((user.home / "hosts").iterdir())


def test_a_store_that_never_takes_a_write_fails_preflight(user, proxy):
    user.script("tell('started')")
    proxy.rule = lambda request: "403" if request.command == "PUT" else None
    assert "AccessDenied" in user.error("run", "train.py")
    assert not list(user.signals.iterdir())


def test_a_store_that_only_the_host_cannot_write_is_exit_2(user, proxy):
    user.script("tell('started')")

    def after_the_clients_records(request):
        records = [path for method, path, _ in proxy.requests if method == "PUT" and "spec.json" in path]
        return "403" if records and "probe" in request.path and request.command != "DELETE" else None

    proxy.rule = after_the_clients_records
    assert "could not start the job" in user.error("run", "train.py")
    assert not list(user.signals.iterdir()) and user.json("runs", "list") == []


@pytest.mark.parametrize("habit", first_only(["picky", "lax"]))
def test_stores_without_checksums_are_worked_with(user, proxy, habit):
    turns = itertools.count()
    proxy.rule = lambda r: "lax-flip" if habit == "lax" and is_data_upload(r) and next(turns) == 0 else habit
    user.script(f"{WEIGHTS}write('model.pt', weights)")
    user("run", "train.py")
    assert user.files() == {"model.pt": EXPECTED}


@pytest.mark.parametrize("fault", first_only(["ok-with-error", "short"]))
def test_acknowledged_but_wrong_bytes_never_succeed(user, proxy, fault):
    proxy.rule = lambda request: fault if is_data_upload(request) else None
    user.script("write('model.pt', b'weights')")
    assert user.json("run", "train.py", "--hold", "1s", expect=4)["status"] == "held"


@pytest.mark.parametrize("count", first_only([1, 40]), ids=["plain", "packed"])
def test_bytes_that_change_later_are_noticed(user, s3, prefix, count):
    user.env["FACEJOB_STORE"] = s3.url(prefix)
    user.script(f"for n in range({count}): write(f'f{{n}}', b'weights %03d' % n)")
    key = f"{prefix}/{user.json('run', 'train.py')['artifacts'][0]['key']}"
    user("artifacts", "verify", "last")
    s3.write(key, s3.read(key).replace(b"weights 000", b"weights bad"))
    assert "f0" in user.error("artifacts", "verify", "last", expect=3)
    assert "f0" in user.error("artifacts", "get", "last", "--out", "out", expect=3)
    assert sorted(path.name for path in (user.project / "out").iterdir()) == sorted(f"f{n}" for n in range(1, count))


@pytest.mark.parametrize("path", first_only(["../escaped", "/tmp/escaped", "a/../../escaped"]))
def test_a_forged_manifest_cannot_write_outside(user, path):
    user.script("write('f', b'x')")
    folder = user.home / "store/runs" / user.json("run", "train.py")["run_id"]
    result = json.loads((folder / "result.json").read_text())
    forged = (folder / result["manifest"]).read_text().replace('"path":"f"', f'"path":"{path}"').encode()
    (folder / result["manifest"]).write_bytes(forged)
    assert "was changed" in user.error("artifacts", "get", "last", "--out", "out", expect=3)
    result["manifest"] = f"manifests/00000009-{hashlib.sha256(forged).hexdigest()}.json"
    (folder / result["manifest"]).write_bytes(forged)
    (folder / "result.json").write_text(json.dumps(result))
    assert "leaves its folder" in user.error("artifacts", "get", "last", "--out", "out", expect=3)
    assert not list(user.folder.rglob("escaped"))


def test_a_damaged_result_leaves_the_files_within_reach(user):
    """A host may vanish before it can repeat a write that the store has cut short."""
    user.script("write('model.pt', b'w')")
    run_id = user.json("run", "train.py")["run_id"]
    (user.home / "store/runs" / run_id / "result.json").write_text('{"format":1,"status":"succ')
    receipt = user.json("runs", "wait", run_id, expect=1)
    assert receipt["status"] == "lost" and "result.json" in receipt["reason"]
    assert user.files() == {"model.pt": b"w"} and [run["status"] for run in user.json("runs", "list")] == ["lost"]
    user.script("assert open('model.pt').read() == 'w'")
    user("run", "train.py", "--resume", run_id)
    user("runs", "rm", run_id, "--yes")


@pytest.mark.parametrize("stop", first_only(["cancel", "timeout"]))
def test_teardown_waits_for_a_slow_upload(user, proxy, stop):
    proxy.rule = lambda request: time.sleep(2) if is_data_upload(request) else None
    user.script(f"{WEIGHTS}write('x', weights); os.rename('x', 'model.pt'); tell('saved'); time.sleep(100)")
    process = user.start("run", "train.py", "--json", *(["--timeout", "2s"] if stop == "timeout" else []))
    user.wait_for("saved")
    if stop == "cancel":
        process.send_signal(signal.SIGINT)
    receipt = json.loads(user.finish(process, expect=1).stdout)
    assert receipt["status"] == {"cancel": "cancelled", "timeout": "timed_out"}[stop]
    assert user.files()["model.pt"] == EXPECTED


@pytest.mark.parametrize(
    ("ending", "code"), [("", 0), ("sys.exit(1)", 1), ("sys.exit(42)", 42), ("os.kill(os.getpid(), 9)", 137)]
)
@pytest.mark.long
def test_exit_status_with_and_without_a_working_store(user, proxy, ending, code):
    user.script(f"write('model.pt', b'w')\n{ending}")
    receipt = user.json("run", "train.py", expect=min(code, 1))
    assert (receipt["exit_code"], receipt["status"]) == (code, "failed" if code else "succeeded")
    proxy.rule = lambda request: "403" if is_data_upload(request) else None
    assert user.json("run", "train.py", expect=4)["exit_code"] == code
    proxy.always(None)
    assert user.json("recover", "last")["exit_code"] == code
    user("runs", "wait", "last", expect=min(code, 1))
    assert user.files() == {"model.pt": b"w"}


@pytest.mark.long
def test_an_absent_store_never_blocks_the_job(user, proxy):
    process = start_until_training(user, ending="for n in range(300): print('x' * 100_000)\ntell('finished')")
    proxy.always("hang")
    user.tell("go")
    user.wait_for("finished")
    proxy.always(None)
    user.finish(process)
    assert user.elsewhere()("logs", "last").stdout.count("x" * 100_000) == 300


def test_the_last_complete_version_survives_an_outage_and_a_kill(user, proxy):
    ending = (
        "time.sleep(1.5); file = open('model.pt', 'wb'); file.write(b'torn'); file.flush(); os.kill(os.getpid(), 9)"
    )
    process = start_until_training(user, "--hold", "0", ending=ending)
    proxy.always("refuse")
    user.tell("go")
    user.finish(process, expect=4)
    proxy.always(None)
    user("recover", "last")
    assert user.files() == {"model.pt": EXPECTED}


def test_an_agent_killed_mid_upload_is_replaced_and_leaves_no_parts(user, proxy, minio, prefix):
    proxy.rule = lambda request: "hang" if is_data_upload(request) else None
    process = start_until_training(user)
    user.tell("go")
    until(
        lambda: (
            any(fault == "hang" for *_, fault in proxy.requests) and user.json("runs", "list")[0]["status"] == "saving"
        )
    )
    abandoned = next(path for _, path, fault in proxy.requests if fault).partition("?")[0].removeprefix(f"/{BUCKET}/")
    user.agent().kill()
    proxy.always(None)
    assert json.loads(user.finish(process).stdout)["status"] == "succeeded"
    assert user.files() == {"model.pt": EXPECTED}
    assert "Uploads" not in minio.client.list_multipart_uploads(Bucket=BUCKET, Prefix=abandoned)
    assert sum("/files/" in key for key in minio.keys(prefix)) == 1
