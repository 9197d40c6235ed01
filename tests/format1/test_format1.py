"""Every command opens what facejob wrote in format 1. See README.md."""

import json
import os
import shutil
import subprocess
from pathlib import Path
from types import SimpleNamespace

import pytest

WRITTEN_IN = b"/var/tmp/facejob-format1"
FINISHED = {
    "model.pt": b"weights 2",
    "empty": b"",
    "metrics.json": b'{"accuracy": 0.9375}',
    "metrics.jsonl": b'{"step": 1, "loss": 0.75}\n{"step": 2, "loss": 0.25}\n',
    **{f"samples/{n}.txt": b"sample %d" % n for n in range(40)},
    **{os.fsdecode(name): name for name in (b"two words.txt", "gesicht-ä-顔.txt".encode(), b"latin-\xe9.txt")},
}
SHOW_FILES = """
    import glob
    paths = filter(os.path.isfile, glob.glob('**', recursive=True))
    print(json.dumps({path: open(path, 'rb').read().hex() for path in paths}))
"""


def unpack(user, *, ledger):
    # Python's tarfile rounds modification times, and the held run's journal has them to the nanosecond.
    archive = Path(__file__).with_name("stores.tar.gz")
    subprocess.run(["tar", "--no-same-owner", "-xzf", archive, "-C", user.folder], check=True)
    for record in user.folder.rglob("*.json"):
        if record.parent.name != "manifests" and WRITTEN_IN in (data := record.read_bytes()):
            record.write_bytes(data.replace(WRITTEN_IN, bytes(user.folder)))
    if not ledger:
        shutil.rmtree(user.home)
    user.env["FACEJOB_STORE"] = str(user.folder / "store")
    return SimpleNamespace(**json.loads((user.folder / "ids.json").read_text()), ledger=ledger)


@pytest.fixture(params=["with the ledger", "with no ledger"])
def old(request, user):
    return unpack(user, ledger=request.param == "with the ledger")


def given_to_a_job(user, *flags):
    """The files that a new run finds in its folder."""
    user.script(SHOW_FILES, "show.py")
    log = user("run", "show.py", "--json", *flags).stderr
    seen = json.loads(next(line for line in log.splitlines() if line.startswith("{")))
    return {path: bytes.fromhex(data) for path, data in seen.items() if path != "show.py"}


def test_listing_and_removing(user, old):
    user("runs", "rm", old.finished, "--yes")
    assert not list((user.folder / "store").rglob(f"*{old.finished}*"))
    listed = [(run["run_id"], run["status"]) for run in user.json("runs", "list") if run["run_id"] != old.prepare]
    # The store was down when the run was held, so only the ledger's machine knows that.
    assert listed[0] == (old.held, "held" if old.ledger else "running")
    assert listed[1:] == [
        *((run, "succeeded") for run in (old.consumer, old.cell2, old.cell1)),
        (old.lost, "lost"),
        (old.failed, "failed"),
    ]


def test_receipts_and_logs(user, old):
    receipt = user.json("runs", "wait", old.finished)
    assert (receipt["status"], receipt["teardown"], receipt["params"]) == ("succeeded", "confirmed", {"lr": 0.5})
    assert receipt["metrics"] == {"accuracy": 0.9375} and [gate["passed"] for gate in receipt["gates"]] == [True]
    assert len(receipt["artifacts"]) == len(FINISHED)
    assert "SIGKILL" in user("runs", "show", old.failed[:6]).stdout
    [given] = user.json("runs", "receipt", old.consumer)["inputs"]
    assert given["source"] == f"run:{old.prepare}" and (user.folder / "store/inputs" / given["digest"]).is_dir()
    assert user("logs", old.lost).stdout == "still training\n"


@pytest.mark.quick
def test_files_of_the_finished_run(user, old):
    assert user.files(old.finished) == FINISHED
    assert user.files(old.finished, "model.pt", "--version", 1) == {"model.pt": b"weights 1"}
    assert user.json("artifacts", "verify", old.finished)["verified"] == len(FINISHED) + 1
    user("artifacts", "code", old.finished, "--out", "code")
    assert "trained for 2 steps" in (user.project / "code/finished.py").read_text()


def test_a_suspect_version_is_given_only_on_request(user, old):
    listed = [(file["path"], file["version"], file["complete"]) for file in user.json("artifacts", "list", old.failed)]
    assert listed == [("model.pt", 1, True), ("model.pt", 2, False)]
    assert user.files(old.failed) == {"model.pt": b"whole before the crash"}
    assert user.files(old.failed, "model.pt", "--version", 2) == {"model.pt": b"torn"}


def test_report_and_publish(user, old):
    user("report", old.finished, old.failed, old.lost, old.sweep, "--out", "report.html")
    page = (user.project / "report.html").read_text()
    for text in old.failed, old.lost, old.cell1, old.cell2, "0.9375", "0.125", "0.225", "loss", "two words.txt":
        assert text in page
    verdict = user.json("publish", old.finished, "me/model", "--dry-run")
    assert verdict["passed"] and "model.pt" in [file["path"] for file in verdict["files"]]


@pytest.mark.parametrize(
    ("run", "files"),
    [
        ("finished", {path: data for path, data in FINISHED.items() if path != "metrics.json"}),
        ("failed", {"model.pt": b"whole before the crash"}),
        ("lost", {"model.pt": b"whole before the loss"}),
    ],
    ids=["finished", "failed", "lost"],
)
def test_resuming(user, old, run, files):
    assert given_to_a_job(user, "--resume", getattr(old, run)) == files


def test_runs_and_sweeps_as_inputs(user, old):
    inputs = [f"all=run:{old.finished}", f"one=run:{old.failed}/model.pt", f"cells=sweep:{old.sweep}"]
    assert given_to_a_job(user, *(f"--input={given}" for given in inputs)) == {
        **{f"all/{path}": data for path, data in FINISHED.items()},
        "one": b"whole before the crash",
        f"cells/{old.cell1}/model.pt": b"weights at lr 1",
        f"cells/{old.cell1}/metrics.json": b'{"accuracy": 0.125}',
        f"cells/{old.cell2}/model.pt": b"weights at lr 2",
        f"cells/{old.cell2}/metrics.json": b'{"accuracy": 0.225}',
    }


def test_an_uploaded_input_is_used_again(user):
    old = unpack(user, ledger=True)
    uploaded = set((user.folder / "store/inputs").rglob("*"))
    seen = given_to_a_job(user, "--input", f"data=run:{old.prepare}")
    assert seen == {"data/faces/a.txt": b"face a", "data/labels.csv": b"a,1"}
    assert set((user.folder / "store/inputs").rglob("*")) == uploaded


def test_recovering_gives_the_complete_version(user):
    old = unpack(user, ledger=True)
    assert [(found["run_id"], found["outcome"]) for found in user.json("gc")] == [(old.held, "held")]
    receipt = user.json("recover", old.held)
    assert (receipt["status"], receipt["exit_code"], receipt["teardown"]) == ("failed", 137, "confirmed")
    assert not list((user.home / "hosts").iterdir())
    files = user.elsewhere().files(old.held)
    assert (files["model.pt"], files["notes.txt"]) == (b"whole in the spool", b"stored before the outage")
    assert user("logs", old.held).stdout.startswith("saving\n")
