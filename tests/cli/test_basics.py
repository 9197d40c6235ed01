"""The job contract and the everyday commands."""

import hashlib
import json
import os
import re
import time

import pytest

from tests.rigs.engine import containers_of
from tests.rigs.marks import first_only


@pytest.mark.quick
def test_a_script_runs_and_its_files_come_back_on_another_machine(user, on, s3, prefix, request):
    user.env["FACEJOB_STORE"] = s3.url(prefix)
    user.write("data/rows.txt", "1 2 3")
    user.write(
        "train.py",
        """
        import json, os
        print("training with", json.loads(os.environ["FACEJOB_PARAMS"]), open("data/rows.txt").read())
        open(os.environ["FACEJOB_SCRATCH"] + "/temporary", "w").write("x")
        os.makedirs("out/__pycache__")
        for name in "out/model.pt", "out/__pycache__/a.pyc", ".env", "debug.tmp":
            open(name, "w").write(os.environ["FACEJOB_RUN_ID"])
        json.dump({"accuracy": 0.5}, open("metrics.json", "w"))
    """,
    )
    done = user(
        "run",
        "train.py",
        "-p",
        "lr=1e-3",
        "--input",
        "data=data",
        "--output",
        "out/*.pt",
        "--exclude",
        "*.tmp",
        "--json",
    )
    receipt = json.loads(done.stdout)
    run_id = receipt["run_id"]
    assert "training with {'lr': 0.001} 1 2 3" in done.stderr
    assert [receipt[key] for key in ("status", "exit_code", "teardown", "metrics")] == [
        "succeeded",
        0,
        "confirmed",
        {"accuracy": 0.5},
    ]
    assert {file["path"]: file["sha256"] for file in receipt["artifacts"]}["out/model.pt"] == hashlib.sha256(
        run_id.encode()
    ).hexdigest()
    assert (
        receipt["inputs"][0]["digest"]
        and receipt["packages"]["python"]
        and bool(receipt["image_digest"]) == (on == "docker")
    )
    other = user.elsewhere()
    assert other.files(run_id[:4]) == {"out/model.pt": run_id.encode(), "metrics.json": b'{"accuracy": 0.5}'}
    assert other("logs", "last").stdout == "training with {'lr': 0.001} 1 2 3\n"
    assert other.json("runs", "receipt", run_id) == receipt
    assert not user.processes() and not list((user.home / "hosts").iterdir())
    assert on == "local" or not containers_of(request.getfixturevalue("engine"), run_id)
    assert all(
        json.loads(s3.read(key))["format"] == (2 if "/manifests/" in key else 1)
        for key in s3.keys(prefix)
        if key.endswith(".json") and "/files/" not in key
    )


@pytest.mark.parametrize(
    ("body", "said"),
    first_only(
        [
            ("", "model.pt is missing"),
            ("write('model.pt', b'')", "model.pt is empty"),
            ("os.mkdir('out'); write('out/model.pt', b'w')", "there is out/model.pt"),
            ("write('model.pt', b'w'); time.sleep(0.3); os.remove('model.pt')", "model.pt is missing"),
        ]
    ),
)
@pytest.mark.quick
def test_success_without_weights_is_exit_3(user, body, said):
    user.script(f"write('notes.txt', b'kept')\n{body}")
    receipt = user.json("run", "train.py", "--output", "model.pt", expect=3)
    assert (receipt["status"], receipt["exit_code"]) == ("failed", 0)
    assert said in receipt["reason"] and user.files()["notes.txt"] == b"kept"


def test_weights_that_were_only_shipped_with_the_code_are_no_output(user, on):
    user.write("model.pt", "from last week")
    user.write("metrics.json", '{"accuracy": 1}')
    user.script("")
    receipt = user.json("run", "train.py", "--output", "model.pt", expect=3)
    assert receipt["metrics"] == {} and receipt["artifacts"] == []


@pytest.mark.quick
def test_gates(user):
    user.script("""write("metrics.json", b'{"accuracy": 0.9, "loss": NaN}')""")
    assert user.json("run", "train.py", "--gate", "accuracy>=0.9")["gates"][0]["passed"]
    shown = user("run", "train.py", "--gate", "accuracy>0.9", "--gate", "loss<1", expect=5).stdout
    assert "succeeded" in shown and "accuracy>0.9 (accuracy is 0.9)" in shown and "not a finite number" in shown


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        ("run face_or_nott", "Did you mean face_or_not?"),
        ("run face_or_not -p epoch=3", "Did you mean epochs?"),
        ("run face_or_not -p epochs=many", "epochs=many"),
        ("run face_or_not -p model=vgg", "'resnet18' or 'cnn'"),
        ("run face_or_not --preset nope", "sample"),
        ("run missing.py", "no file"),
        ("run train.py --timeout 30", "30m"),
        ("run train.py --gate accuracy", "quotes"),
        ("run train.py --input data=nowhere", "doesn't exist"),
        ("run train.py --input nowhere", "data=nowhere"),
        ("run train.py --on dokcer", "Did you mean docker?"),
        ("run train.py --gpu a1000", "Did you mean a100?"),
        ("run train.py --output ../../model.pt", "`..` only once"),
        ("run train.py --resume-args '", "can't read the resume arguments"),
        ("run train.py --secret UNSET_THING", "UNSET_THING is not set"),
        ("run train.py --store gs://bucket", "not a kind of store"),
        ("run train.py --store /proc/nowhere/store", "failed its check"),
        ("run train.py --resume abcdefghij", "no run abcdefghij"),
        ("run train.py --gpu a100", "no account"),
        ("logs last", "no run last"),
    ],
)
def test_bad_input_is_named_and_starts_nothing(user, arguments, said):
    user.script("tell('started')")
    assert said in user.error(*arguments.split())
    assert not list(user.signals.iterdir()) and not list(user.home.glob("ledger/runs/*"))


def test_no_engine(user):
    user.script("")
    user.env["DOCKER_HOST"] = f"unix://{user.folder}/none.sock"
    assert "no Docker engine answers" in user.error("run", "train.py", "--on", "docker")


def test_a_missing_bucket(user, s3):
    user.script("")
    assert "Create the bucket" in user.error("run", "train.py", "--store", s3.url("x").replace("bucket", "absent"))


@pytest.mark.quick
def test_an_error_is_one_json_document_too(user):
    assert user.json("run", "nothing", expect=2)["exit"] == 2


@pytest.mark.quick
def test_a_dry_run_needs_no_account_and_touches_nothing(user):
    shown = user("run", "face_or_not", "--gpu", "a100", "--dry-run").stdout
    for expected in (
        "list price of 2026-08",
        "worst",
        "model.safetensors",
        "test_accuracy>=0.95",
        "RUNPOD_API_KEY",
        "training.py",
    ):
        assert expected in shown
    plan = user.json("run", "face_or_not", "--gpu", "a100", "--dry-run", "--retries", "1")
    assert plan["quote"]["worst_case_usd"] == pytest.approx(2 * 2.5 * (15 + plan["timeout"] / 60 + 6 + 10) / 60)
    assert not user.home.exists()


def test_listing_jobs_never_imports_torch(user):
    user.env["PYTHONPROFILEIMPORTTIME"] = "1"
    for job in user.json("jobs", "list"):
        process = user.start("jobs", "show", job["name"])
        shown, imports = process.communicate()
        assert process.returncode == 0 and b"PARAMETER" in shown
        assert b" torch" not in imports and b" numpy" not in imports


def test_detach_wait_and_remove(user):
    user.script("wait_for('go'); write('model.pt', b'w')")
    run_id = user.json("run", "train.py", "--detach")["run_id"]
    assert "Cancel it first" in user.error("runs", "rm", run_id, "--yes")
    user.tell("go")
    assert user.json("runs", "wait", run_id)["status"] == "succeeded"
    assert run_id in user("runs", "list").stdout and "sha256" in user("runs", "show", run_id).stdout
    assert "--yes" in user.error("runs", "rm", run_id)
    user("runs", "rm", run_id, "--yes")
    assert user.json("runs", "list") == [] and not [path for path in (user.home / "store").rglob("*") if path.is_file()]


def test_any_file_name_makes_the_round_trip(user, s3, prefix):
    names = [
        b"a b",
        b"-rf",
        b"new\nline",
        b"\xff\xfe",
        "é🙂".encode(),
        b"%2F?#&",
        b"\x1b[2J",
        b"x" * 255,
        b"back\\slash",
        b" ",
        b"..a",
    ]
    user.env["FACEJOB_STORE"] = s3.url(prefix)
    for extra in 0, 20:  # Plain objects, then a pack.
        every = [*names, *(b"n%d" % number for number in range(extra))]
        user.script(f"for name in {every!r}: write(name, name)")
        done = user("run", "train.py")
        assert {os.fsencode(name): data for name, data in user.files().items()} == {name: name for name in every}
        assert "\x1b" not in done.stdout + user("artifacts", "list", "last").stdout


def test_links_fifos_and_unreadable_files(user):
    secret = user.folder / "outside.txt"
    secret.write_text("private")
    user.script(f"""
        write("epoch3.pt", b"weights"); os.symlink("epoch3.pt", "last.pt")
        os.symlink({str(secret)!r}, "leak"); os.symlink(".", "loop"); os.mkfifo("pipe")
        write("locked", b"mine"); os.chmod("locked", 0)
    """)
    [note] = user.json("run", "train.py", "--output", "last.pt")["notes"]
    assert all(name in note for name in ("leak", "loop", "pipe"))
    assert user.files() == {"epoch3.pt": b"weights", "last.pt": b"weights", "locked": b"mine"}


def test_get_skips_what_is_right_and_mends_what_is_not(user):
    user.script("for n in range(30): write(f'f{n}', b'%d' % n)")
    user("run", "train.py")
    assert user.json("artifacts", "get", "last", "--out", "out")["written"] == 30
    user.write("out/f7", "8")
    assert user.json("artifacts", "get", "last", "--out", "out")["written"] == 1
    assert (user.project / "out/f7").read_text() == "7"
    assert user.files("last", "f1?") == {f"f1{n}": b"1%d" % n for n in range(10)}
    assert "no file g" in user.error("artifacts", "get", "last", "g")


def test_resume_restores_complete_files_but_not_metrics_or_code(user):
    user.script("""
        write("state", b"epoch 1"); write("metrics.json", b'{"a": 1}'); write("kept", b"k"); write("train.py", b"raise")
    """)
    first = user.json("run", "train.py")["run_id"]
    user.script("""
        assert open("state").read() == "epoch 1" and not os.path.exists("metrics.json")
        write("state", b"epoch 2")
    """)
    receipt = user.json("run", "train.py", "--resume", first)
    assert {file["path"]: file["inherited"] for file in receipt["artifacts"]} == {"kept": True, "state": False}
    user("runs", "rm", first, "--yes")
    assert user.files() == {"kept": b"k", "state": b"epoch 2"}


@pytest.mark.quick
def test_a_line_is_shown_while_the_job_still_runs(user):
    user.script("print('first'); wait_for('seen')")
    process = user.start("run", "train.py")
    assert process.stdout.readline() == b"first\n"
    user.tell("seen")
    user.finish(process)


def test_the_live_view_shows_phase_metrics_and_log(user):
    user.script("""
        print("hello [bold]\\x1b]0;title\\x07"); write("metrics.jsonl", b'{"loss": 0.25}\\n'); wait_for("seen")
    """)
    user.env["TERM"] = "xterm"
    ours, theirs = os.openpty()
    process = user.start("run", "train.py", stdout=theirs, stderr=theirs)
    os.close(theirs)
    seen, deadline = b"", time.monotonic() + 60
    while b"Fetch the files" not in seen and time.monotonic() < deadline:
        seen += os.read(ours, 65536)
        if re.search(rb"loss +0.25", seen) and b"running" in seen:
            user.tell("seen")
    assert process.wait(10) == 0 and b"hello [bold]" in seen and b"\x1b]0;" not in seen


def test_doctor_setup_and_secrets_without_a_keyring(user, s3, prefix):
    done = user("setup", stdin=f"{s3.url('x').replace('bucket', 'absent')}\n{s3.url(prefix)}\nnone\n")
    assert "Create the bucket" in done.stdout
    checks = {check["name"]: check for check in user.json("doctor")}
    assert checks["store"]["outcome"] == "ok" and prefix in checks["store"]["detail"]
    assert checks["runpod"]["outcome"] == "not set up"
    assert "Set the variable TOKEN" in user("secrets", "set", "TOKEN", stdin="value", expect=2).stderr


def test_a_secret_from_the_keyring_reaches_the_job(user):
    (user.folder / "filering.py").write_text(f"""
import pathlib, keyring.backend
class Ring(keyring.backend.KeyringBackend):
    priority, path = 1, pathlib.Path({str(user.folder / "ring")!r})
    def get_password(self, service, name): return self.path.read_text()
    def set_password(self, service, name, value): self.path.write_text(value)
    def delete_password(self, service, name): self.path.unlink()
""")
    user.env |= {"PYTHON_KEYRING_BACKEND": "filering.Ring", "PYTHONPATH": str(user.folder)}
    user("secrets", "set", "TOKEN", stdin="from-the-ring\n")
    user.script("print(os.environ['TOKEN'], len(os.environ['TOKEN']))")
    assert "*** 13" in user("run", "train.py", "--secret", "TOKEN").stdout
    assert user.json("secrets", "list") == ["TOKEN"]
    user("secrets", "rm", "TOKEN")
    assert user.json("secrets", "list") == [] and not (user.folder / "ring").exists()
