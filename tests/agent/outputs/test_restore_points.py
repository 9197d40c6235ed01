"""Untidy jobs lose their host or crash, and go on from a state that they really had."""

import json
import shutil
import sqlite3
import subprocess
import textwrap
import time
import zipfile

import pytest

from facejob.agent.outputs.spool import Spool
from facejob.agent.outputs.versions import Version
from tests.rigs.marks import first_only
from tests.rigs.processes import Missing, until

HELPERS = """
import pathlib, shutil, subprocess, zipfile
def save(path, step, size=2000):
    pathlib.Path(path).parent.mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr(str(step), os.urandom(size))
def raw(path, step, size=2000):
    write(path, b"%-8d" % step + os.urandom(size))
"""
REPORT = """
import pathlib, zipfile
def step(path):
    return zipfile.ZipFile(path).namelist()[0] if zipfile.is_zipfile(path) else path.read_bytes()[:8].decode().strip()
found = {str(path): step(path) for path in pathlib.Path().rglob("*") if path.is_file() and path.suffix != ".py"}
print(json.dumps(found))
"""


def job(user, text):
    user.script(HELPERS + textwrap.dedent(text))


def start(user, text, *flags):
    job(user, text)
    return user.json("run", "train.py", "--detach", *flags)["run_id"]


def lose_host(user):
    user.clean_up()
    shutil.rmtree(user.home / "hosts")


def listed(user, run="last"):
    return user.json("artifacts", "list", run)


def wait_until_stored(user, path, complete=True):
    user.committed(lambda files: any((file.path, file.complete) == (path, complete) for file in files))
    until(lambda: any((f["path"], f["complete"]) == (path, complete) for f in listed(user)), pause=0.3)


def resumed(user, run="last"):
    user.script(REPORT, "report.py")
    shown = user("run", "report.py", "--resume", run).stdout
    return json.loads(next(line for line in shown.splitlines() if line.startswith("{")))


def test_half_a_folder_is_kept_but_not_restored(user):
    start(
        user,
        """
        save("step-1/model.pt", 1); save("step-1/optim.pt", 1); os.symlink("step-1", "latest"); wait_for("stored")
        shutil.rmtree("step-1"); save("step-2/model.pt", 2); time.sleep(99)
    """,
    )
    wait_until_stored(user, "step-1/optim.pt")
    user.tell("stored")
    wait_until_stored(user, "step-2/model.pt", complete=False)
    lose_host(user)
    receipt = user.json("runs", "receipt", "last")
    assert receipt["status"] == "lost" and receipt["restore_point"]["files"] == 3
    assert "unfinished" in user("artifacts", "list", "last").stdout and "step-2/model.pt" in user.files()
    user.script("assert os.readlink('latest') == 'step-1' and not os.path.exists('step-2')", "check.py")
    user("run", "check.py", "--resume", "last")


def test_files_come_back_from_one_step_and_deleted_ones_stay_away(user):
    job(
        user,
        """
        save("warm-up.pt", 0); time.sleep(1.3); wait_until_stored("warm-up.pt"); os.remove("warm-up.pt")
        for step in 1, 2:
            save("model.pt", step); save("optim.pt", step); time.sleep(1.3); wait_until_stored("optim.pt")
        save("model.pt", 3); time.sleep(0.3); sys.exit(1)
    """,
    )
    run_id = user.json("run", "train.py", expect=1)["run_id"]
    assert "Newer but unfinished: model.pt" in user("artifacts", "get", run_id).stderr
    assert resumed(user) == {"model.pt": "2", "optim.pt": "2"}


@pytest.mark.parametrize("where", first_only(["", "step-{step}/"]), ids=["in place", "rotating"])
@pytest.mark.slow
def test_a_job_that_outruns_the_link_still_gets_points_stored(user, proxy, where):
    proxy.uplink = 4e6
    start(
        user,
        f"""
        for step in range(1, 400):
            save(f"{where}model.pt", step, 3 << 20); save(f"{where}optim.pt", step, 3 << 20)
            shutil.rmtree(f"step-{{step - 1}}", ignore_errors=True); time.sleep(0.3)
    """,
    )
    user.committed(lambda files: sum(file.complete for file in files) >= 4)
    until(lambda: sum(file["complete"] for file in listed(user)) >= 4, pause=0.5)
    lose_host(user)
    proxy.uplink = None
    found = resumed(user)
    steps = [{step for name, step in found.items() if name.endswith(part)} for part in ("model.pt", "optim.pt")]
    assert steps[0] == steps[1] != {"1"} and steps[0]


def test_the_runs_checkpoint_beats_those_in_the_project(user):
    job(
        user,
        """
        save("last.pt", 5); save("out/checkpoint-5/model.pt", 5); os.chmod("train.py", 0o700); os.utime("train.py")
    """,
    )
    assert len(user.json("run", "train.py")["artifacts"]) == 2
    for name in "last.pt", "out/checkpoint-900/model.pt", "out/checkpoint-2/model.pt":
        user.write(name, "stale")
    user.script("""
        import glob
        assert open("last.pt", "rb").read(2) == b"PK"
        assert sorted(glob.glob("out/*"), key=os.path.getmtime) == ["out/checkpoint-2", "out/checkpoint-5"]
    """)
    assert "out/checkpoint-900" in user("run", "train.py", "--resume", "last").stdout


def test_a_resumed_run_that_is_lost_hands_on_what_it_inherited(user, proxy, s3, prefix):
    job(user, "save('last.pt', 5, 9 << 20); sys.exit(1)")
    first, sent = user.json("run", "train.py", expect=1)["run_id"], proxy.uploaded
    second = start(user, "tell('started'); time.sleep(99)", "--resume", first)
    user.wait_for("started")
    lose_host(user)
    assert second in user.error("runs", "rm", first, "--yes")
    assert resumed(user) == {"last.pt": "5"} and proxy.uploaded - sent < 1 << 20
    for run_id in second, first:
        user("runs", "rm", run_id, "--yes")
    [file] = listed(user)
    assert file["inherited"] and len(s3.read(f"{prefix}/{file['key']}")) == file["size"]


def test_a_run_that_never_started_hands_on_what_it_was_given(user):
    job(user, "save('last.pt', 5)")
    user("run", "train.py")
    user.write("facejob.toml", '[jobs.broken]\ncommand = ["no-such-program"]')
    user("run", "broken", "--resume", "last", expect=1)
    (user.project / "facejob.toml").unlink()
    assert resumed(user) == {"last.pt": "5"}


@pytest.mark.parametrize("save", first_only(["save", "raw"]))
def test_a_save_in_finally_is_resumed_from(user, save):
    job(user, f"try: raise MemoryError\nfinally: {save}('last.pt', 7)")
    user("run", "train.py", expect=1)
    user.script(f"assert b'7' in open('last.pt', 'rb').read({40 if save == 'save' else 1})")
    user("run", "train.py", "--resume", "last")


def test_cut_off_archives_never_displace_the_good_one_even_at_exit_0(user):
    job(
        user,
        """
        save("model.pt", 1, 9000); good = open("model.pt", "rb").read(); wait_until_stored("model.pt")
        for size in 3000, 2000, 0:
            write("model.pt", good[:size]); time.sleep(0.2)
        write("model.pt", good[:1000])
    """,
    )
    receipt = user.json("run", "train.py", "--output", "model.pt", expect=3)
    assert "was cut off" in receipt["reason"] and len(user.files()["model.pt"]) > 9000


TEARING = "f = open('model.bin', 'wb'); f.write(b'torn'); f.flush(); tell('tearing'); time.sleep(0.7)"


def test_a_writer_that_dies_under_its_launcher_tears_nothing(user):
    user.script(f"{TEARING}; os.kill(os.getpid(), 9)", "worker.py")
    job(
        user,
        """
        raw("model.bin", 1); wait_until_stored("model.bin")
        subprocess.run([sys.executable, "worker.py"]); time.sleep(1.5); sys.exit(1)
    """,
    )
    user("run", "train.py", expect=1)
    assert len(user.files()["model.bin"]) > 2000


def test_a_handler_that_exits_0_in_the_middle_of_a_save_tears_nothing(user):
    start(
        user,
        f"""
        signal.signal(15, lambda *_: sys.exit()); raw('model.bin', 1); wait_until_stored('model.bin')
        {TEARING}; time.sleep(99)
    """,
    )
    user.wait_for("tearing")
    assert user.json("runs", "cancel", "last")["exit_code"] == 0 and len(user.files()["model.bin"]) > 2000


@pytest.mark.parametrize("line", first_only(["python train.py; echo after", "python train.py 2>&1 | tee train.log"]))
def test_training_under_a_shell_gets_its_grace(user, line):
    job(
        user,
        """
        def stop(*_):
            time.sleep(0.5); print("saving"); raw("last.pt", 9); sys.exit()
        signal.signal(15, stop); tell("ready"); time.sleep(99)
    """,
    )
    user.write("train.sh", line)
    user.write("facejob.toml", '[jobs.train]\ncommand = "bash train.sh"')
    user("run", "train", "--detach")
    user.wait_for("ready")
    receipt = user.json("runs", "cancel", "last")
    assert {file["path"]: file["complete"] for file in receipt["artifacts"]}["last.pt"]
    assert "saving" in user("logs", "last").stdout


def test_writes_through_a_map_are_stored(user):
    job(
        user,
        """
        import numpy
        write("tmp", bytes(4096)); array = numpy.memmap("tmp", mode="r+"); array[:] = 1; array.flush(); array[:] = 2
        os.rename("tmp", "features.bin"); time.sleep(1.5); array[:] = 3
    """,
    )
    user("run", "train.py")
    assert set(user.files()["features.bin"]) == {3}


def test_an_idle_child_that_holds_a_file_open_changes_nothing(user):
    job(
        user,
        """
        raw("model.bin", 1); wait_until_stored("model.bin")
        with open("model.bin", "wb") as file:
            subprocess.Popen(["sleep", "99"], pass_fds=[file.fileno()]); file.write(b"newest")
    """,
    )
    user("run", "train.py", "--output", "model.bin")
    assert user.files() == {"model.bin": b"newest"}


@pytest.mark.parametrize("mode", ["wal", "delete"])
@pytest.mark.slow
def test_an_open_database_is_restored_between_transactions(user, mode):
    start(
        user,
        f"""
        import sqlite3
        db = sqlite3.connect("study.db"); db.execute("pragma journal_mode={mode}"); db.execute("create table t(x)")
        while True:
            db.execute("insert into t values (1)"); time.sleep(0.02)
            db.execute("insert into t values (-1)"); db.commit()
    """,
    )
    user.stored("study.db", 2)
    lose_host(user)
    user("artifacts", "get", "last", "--out", "lost")
    assert [path.name for path in (user.project / "lost").iterdir()] == ["study.db"]
    assert sqlite3.connect(user.project / "lost/study.db").execute("select sum(x) from t").fetchone() == (0,)


def test_a_killed_jobs_database_has_its_last_commit(user):
    job(
        user,
        """
        import sqlite3
        db = sqlite3.connect("study.db"); db.execute("pragma journal_mode=wal"); db.execute("create table t(x)")
        db.execute("insert into t values (7)"); db.commit(); os.kill(os.getpid(), 9)
    """,
    )
    assert [file["path"] for file in user.json("run", "train.py", expect=1)["artifacts"]] == ["study.db"]
    user.script("import sqlite3; assert sqlite3.connect('study.db').execute('select x from t').fetchall() == [(7,)]")
    user("run", "train.py", "--resume", "last")


def test_a_stored_absolute_path_still_leads_to_the_checkpoint(user):
    job(user, "save('last.pt', 1); write('where', os.path.abspath('last.pt').encode())")
    user("run", "train.py")
    user.script("assert os.path.samefile(open('where').read(), 'last.pt')")
    for _ in range(2):
        user("run", "train.py", "--resume", "last")
    assert not list((user.home / "hosts").iterdir())


def test_resume_arguments_are_added_only_with_a_point_and_starting_over_is_noticed(user):
    job(
        user,
        """
        print(sys.argv[1:], os.environ.get("FACEJOB_RESUMED")); write("train.log", b"x")
        if "--again" in sys.argv: open("last.pt", "rb").read()
        for step in range(json.loads(os.environ["FACEJOB_PARAMS"])["saves"]):
            save("last.pt", os.environ["FACEJOB_RUN_ID"]); time.sleep(0.4)
    """,
    )
    user.write("facejob.toml", """[jobs.train]\ncommand = "python train.py | cat"\nresume_args = "--again 'a b'" """)
    user("run", "train", "-p", "saves=0")
    assert "[] None" in user("run", "train", "-p", "saves=1", "--resume", "last").stdout
    done = user("run", "train", "-p", "saves=1", "--resume", "last", "--json")
    assert "['--again', 'a b'] 1" in done.stderr and not json.loads(done.stdout)["notes"]
    receipt = user.json("run", "train.py", "-p", "saves=3", "--resume", "last")
    assert "started over" in receipt["notes"][0]
    user("artifacts", "get", "last", "last.pt", "--version", "1", "--out", "given")
    assert zipfile.ZipFile(user.project / "given/last.pt").namelist() == [json.loads(done.stdout)["run_id"]]


@pytest.mark.long
def test_bytes_are_sent_in_step_with_what_changed(user, proxy, s3, prefix):
    job(
        user,
        """
        log = open("metrics.jsonl", "w")
        for step in range(4):
            raw("last.pt", step, 2 << 20); log.write(("x" * 999 + "\\n") * 1000); log.flush(); time.sleep(1.3)
        os.rename("last.pt", "final.pt"); os.symlink("final.pt", "best.pt")
    """,
    )
    files = {file["path"]: file for file in user.json("run", "train.py")["artifacts"]}
    assert proxy.uploaded < 1.05 * (4 * (2 << 20) + 2 * 4e6) and set(files) == {"metrics.jsonl", "final.pt", "best.pt"}
    assert s3.read(f"{prefix}/{files['metrics.jsonl']['key']}") == (b"x" * 999 + b"\n") * 4000
    assert sum("/files/" in key for key in s3.keys(prefix)) == 2


def test_a_growing_file_comes_back_up_to_its_last_stored_line(user):
    start(
        user,
        """
        with open("metrics.jsonl", "w") as log:
            for step in range(99):
                log.write("x" * 9000 + "\\n{"); log.flush(); time.sleep(0.5)
    """,
    )
    wait_until_stored(user, "metrics.jsonl")
    first = listed(user)[0]["size"]
    user.committed(lambda files: files[0].size > first)
    until(lambda: listed(user)[0]["size"] > first, pause=0.3)
    lose_host(user)
    data = user.files()["metrics.jsonl"]
    assert data.endswith(b"x\n") and len(data) > first
    user.script("")
    user("run", "train.py", "--resume", "last")
    assert user.files() == {"metrics.jsonl": data}


@pytest.fixture
def small_disk(user):
    hosts = user.home / "hosts"
    hosts.mkdir(parents=True)
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=32m", "tmpfs", hosts], capture_output=True).returncode:
        raise Missing("mounting a tmpfs needs root")
    yield
    subprocess.run(["umount", "--lazy", hosts], check=True)


@pytest.mark.slow
def test_room_for_one_copy_is_enough_on_a_slow_link(user, proxy, small_disk):
    proxy.uplink = 6e6
    start(user, "for step in range(99): save('last.pt', step, 12 << 20); time.sleep(0.5)")
    wait_until_stored(user, "last.pt")


@pytest.mark.slow
def test_a_hold_is_given_up_before_the_job_runs_out_of_disk(user, proxy, small_disk):
    proxy.uplink = 1e6
    start(
        user,
        """
        for step in range(1, 5):
            save(f"step-{step}/model.pt", step, 12 << 20); time.sleep(1.3 * (step == 1))
            shutil.rmtree(f"step-{step - 1}", ignore_errors=True); time.sleep(0.5)
        tell("saved"); wait_for("seen")
    """,
    )
    user.wait_for("saved")
    assert "the job needs the disk" in user("runs", "show", "last").stdout
    proxy.uplink = None
    user.tell("seen")
    assert [file["path"] for file in user.json("runs", "wait", "last")["artifacts"]] == ["step-4/model.pt"]


def test_a_failed_save_on_a_full_disk_displaces_nothing(user, small_disk):
    job(
        user,
        """
        raw("model.bin", 1, 4 << 20); wait_until_stored("model.bin"); os.remove("model.bin")
        while shutil.disk_usage(".").used > 4 << 20: time.sleep(0.05)  # Until the agent's copy has gone too.
        write(os.environ["FACEJOB_SCRATCH"] + "/data", bytes(shutil.disk_usage(".").free - (1 << 20)))
        try: raw("model.bin", 2, 4 << 20)
        except OSError: time.sleep(1.5)
        else: sys.exit("the save found room")
    """,
    )
    user("run", "train.py")
    assert user.files()["model.bin"].startswith(b"1 ")


def test_giving_up_a_hold_does_not_hide_that_the_disk_was_full(user, small_disk):
    disk, began = user.home / "hosts", time.time()
    spool, model = Spool(disk / "spool"), disk / "model.bin"
    model.write_bytes(bytes(4 << 20))
    version = Version.of(model.name, str(model), 4 << 20, model.stat().st_mtime_ns, began)
    assert spool.hold(version, needless=lambda: False) and not spool.was_full_since(began)
    with pytest.raises(OSError, match="No space"):
        (disk / "next.bin").write_bytes(bytes(32 << 20))
    spool.release(version)
    assert spool.free() >= 4 << 20 and spool.was_full_since(began) and not spool.was_full_since(time.time())


FAULTY_SCAN = """
import sys
if "facejob.agent" in sys.orig_argv:
    from facejob.agent.outputs.tree import Tree
    walk, turns = Tree.walk, iter(range(10**9))
    Tree.walk = lambda self, **how: 1 / 0 if next(turns) in (2, 3) and not how.get("final") else walk(self, **how)
"""


def test_an_exception_in_a_scan_is_retried_and_reported(user):
    (user.folder / "sitecustomize.py").write_text(FAULTY_SCAN)
    user.env["PYTHONPATH"] = str(user.folder)
    start(user, "time.sleep(0.5); save('last.pt', 1); wait_for('stored')")
    wait_until_stored(user, "last.pt")
    user.tell("stored")
    assert "ZeroDivisionError" in user.json("runs", "wait", "last")["notes"][0]
