"""The job, the agent or the command misbehaves or is killed."""

import json
import os
import shutil
import signal
import subprocess
import time

import pytest

from tests.rigs import engine as engines
from tests.rigs.processes import Missing, until

TORN = """
    write("last.pt", b"A" * 3000); {pause}
    file = open("last.pt", "wb"); file.write(b"B" * 1000); file.flush(); time.sleep(0.3)
    os.kill(os.getpid(), 9)
"""


def test_a_torn_checkpoint_never_replaces_a_whole_one(user, on):
    user.script(TORN.format(pause="wait_until_stored('last.pt')" if on == "local" else "time.sleep(1.5)"))
    receipt = user.json("run", "train.py", expect=1)
    assert "SIGKILL" in receipt["reason"] and "suspect" in receipt["notes"][0]
    assert [(file["version"], file["complete"]) for file in user.json("artifacts", "list", "last")] == [
        (1, True),
        (2, False),
    ]
    assert user.files() == {"last.pt": b"A" * 3000}
    assert user.files("last", "--version", "2") == {"last.pt": b"B" * 1000}
    user.script("assert open('last.pt').read() == 'A' * 3000")
    user("run", "train.py", "--resume", "last")


def test_a_rename_is_complete_even_if_the_job_dies_at_once(user):
    user.script("""
        os.mkdir("new"); write("new/shard", b"s"); os.rename("new", "step-1")
        write("tmp", b"w"); os.rename("tmp", "last.pt"); write("in-place", b"x"); os.kill(os.getpid(), 9)
    """)
    files = {file["path"]: file["complete"] for file in user.json("run", "train.py", expect=1)["artifacts"]}
    assert files == {"step-1/shard": True, "last.pt": True, "in-place": False}


@pytest.mark.long
def test_two_versions_are_kept_and_get_may_race_the_pruning(user, s3, prefix):
    user.env["FACEJOB_STORE"] = s3.url(prefix)
    user.script("""
        for epoch in range(1, 250):
            write("tmp", bytes([epoch]) * 100_000); os.replace("tmp", "last.pt"); time.sleep(0.1)
            if os.path.exists(os.environ["SIGNALS"] + "/stop"):
                break
    """)
    user("run", "train.py", "--detach", "--exclude", "tmp")
    user.stored("last.pt")
    for _ in range(4):
        data = user.files()["last.pt"]
        assert data == data[:1] * 100_000
    user.tell("stop")
    user("runs", "wait", "last")
    assert len(user.json("artifacts", "list", "last")) == 2
    assert [sum(part in key for key in s3.keys(prefix)) for part in ("/files/", "/manifests/")] == [2, 1]


def test_rotated_checkpoints_leave_the_store(user):
    user.script("""
        for step in range(6):
            write("tmp", b"%d" % step * 1000); os.rename("tmp", f"step-{step}")
            step and os.remove(f"step-{step - 1}")
            time.sleep(0.4); wait_until_stored(f"step-{step}")
        sys.exit(1)
    """)
    names = {file["path"] for file in user.json("run", "train.py", "--exclude", "tmp", expect=1)["artifacts"]}
    assert "step-5" in names and not names & {"step-0", "step-1"}


def test_a_job_that_ignores_sigterm_is_killed_after_its_grace(user, on):
    user.script("""
        signal.signal(signal.SIGTERM, lambda *_: (write("tmp", b"saved"), os.rename("tmp", "last.pt")))
        while True: time.sleep(1)
    """)
    receipt = user.json("run", "train.py", "--timeout", "1s", "--grace", "1s", expect=1)
    assert (receipt["status"], receipt["exit_code"]) == ("timed_out", 137) and user.files() == {"last.pt": b"saved"}


@pytest.mark.long
def test_cancel_and_extend_from_another_machine(user, s3, prefix):
    user.env["FACEJOB_STORE"] = s3.url(prefix)
    user.script("signal.signal(15, lambda *_: (write('last.pt', b'w'), sys.exit())); tell('ready'); time.sleep(100)")
    other = user.elsewhere()
    process = user.start("run", "train.py", "--timeout", "15s")
    user.wait_for("ready")
    started = time.monotonic()
    assert other.json("runs", "extend", "last", "--by", "1m")["timeout"] == 75
    time.sleep(max(0, started + 16 - time.monotonic()))
    assert other.json("runs", "cancel", "last")["status"] == "cancelled"
    user.finish(process, expect=1)
    assert other.files() == {"last.pt": b"w"}


def test_a_killed_command_cancels_nothing_and_ctrl_c_in_wait_only_detaches(user):
    user.script("print('ready'); tell('ready'); wait_for('go'); write('model.pt', b'w')")
    process = user.start("run", "train.py")
    user.wait_for("ready")
    process.kill()
    for command in ("runs", "wait", "last"), ("logs", "last", "-f"):
        waiting = user.start(*command)
        assert waiting.stdout.readline() == b"ready\n"
        waiting.send_signal(signal.SIGINT)
        user.finish(waiting, expect=130)
    user.tell("go")
    until(lambda: not user.processes())
    assert user.json("runs", "wait", "last")["teardown"] == "confirmed" and user.files() == {"model.pt": b"w"}


def test_a_killed_agent_takes_its_job_along_and_nothing_trains_twice(user):
    user.script("""
        import subprocess
        subprocess.Popen(["sleep", "100"], start_new_session=True)
        open(os.environ["SIGNALS"] + "/starts", "a").write("x"); write("model.pt", b"w"); tell("ready"); time.sleep(100)
    """)
    user("run", "train.py", "--detach")
    user.wait_for("ready")
    user.agent().kill()
    assert user.json("runs", "list")[0]["status"] == "held"
    assert user.json("recover", "last")["status"] == "failed"
    assert user.files() == {"model.pt": b"w"} and not user.processes() and (user.signals / "starts").read_text() == "x"


def test_a_vanished_host_is_lost_and_retries_resume(user):
    user.script("""
        if not os.path.exists("last.pt"):
            write("tmp", b"epoch 1"); os.rename("tmp", "last.pt"); time.sleep(100)
        write("model.pt", open("last.pt", "rb").read() + b" and 2")
    """)
    first = user.json("run", "train.py", "--detach", "--retries", "1")["run_id"]
    user.stored("last.pt")
    user.clean_up()
    shutil.rmtree(user.home / "hosts" / first)
    assert user.json("runs", "receipt", first)["status"] == "lost"
    for _ in range(2):
        receipt = user.json("runs", "wait", first)
        assert receipt["earlier_tries"] == [first] and user.files(receipt["run_id"])["model.pt"] == b"epoch 1 and 2"
    assert len(user.json("runs", "list")) == 2


def test_a_child_that_keeps_stdout_open_does_not_keep_the_run(user, on):
    user.script("""
        import subprocess
        subprocess.Popen(["sleep", "1000"], start_new_session=True)
        subprocess.Popen(["sh", "-c", "exec 3>late; for n in 1 2 3; do echo $n >&3; sleep 0.3; done"]); time.sleep(0.2)
    """)
    user("run", "train.py", "--output", "late")
    assert user.files() == {"late": b"1\n2\n3\n"} and not user.processes()


@pytest.mark.long
def test_odd_logs_are_kept_whole(user, s3, prefix):
    odd = b"\xff\xfe not text\n10%\r20%\r\x1b[31mred\x1b[0m\x1b]0;title\x07\n"
    user.script(f"sys.stdout.buffer.write({odd!r}); sys.stdout.buffer.write(b'x' * 100_000_000)")
    user.env["FACEJOB_STORE"] = s3.url(prefix)
    assert user.start("run", "train.py", stdout=subprocess.DEVNULL).wait() == 0
    assert user.start("logs", "last", "--raw").communicate()[0] == odd + b"x" * 100_000_000
    assert (
        user.start("logs", "last")
        .stdout.read(100)
        .startswith("\ufffd\ufffd not text\n10%\r20%\rred]0;title\n".encode())
    )


def test_following_from_another_machine_through_a_flaky_store(user, proxy):
    user.script("for n in range(40): print(n, end=' ', flush=True); time.sleep(0.1)")
    user("run", "train.py", "--detach")
    turns = iter(range(10**6))
    proxy.rule = lambda request: (
        ("lost-reply", None, None, "503", None)[next(turns) % 5] if "logs" in request.path else None
    )
    for reader in user.elsewhere(), user:
        lines = [line for line in reader("logs", "last", "-f").stdout.splitlines() if not line.startswith("facejob:")]
        assert " ".join(lines).split() == [str(n) for n in range(40)]


def test_a_full_disk_is_named_and_what_exists_is_stored(user, s3, prefix):
    hosts = user.home / "hosts"
    hosts.mkdir(parents=True)
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=24m", "tmpfs", hosts], capture_output=True).returncode:
        raise Missing("mounting a tmpfs needs root")
    user.env["FACEJOB_STORE"] = s3.url(prefix)
    try:
        user.script("write('good.pt', b'g' * 12_000_000); time.sleep(1.3); write('big.pt', b'b' * 30_000_000)")
        receipt = user.json("run", "train.py", expect=1)
    finally:
        subprocess.run(["umount", "--lazy", hosts], check=True)
    assert "the disk is full" in receipt["reason"] and "No space left" in user("logs", "last").stdout
    files = user.files()
    assert files["good.pt"] == b"g" * 12_000_000 and len(files["big.pt"]) > 10_000_000


def test_out_of_memory_is_named_and_shared_memory_is_ample(user, engine):
    user.env |= engines.ENV
    user.script("""
        import shutil
        assert shutil.disk_usage("/dev/shm").total > 2**30
        write("tmp", b"w"); os.rename("tmp", "last.pt")
        hoard = [bytearray(b"x" * 2**24) for _ in range(100)]
    """)
    receipt = user.json("run", "train.py", "--on", "docker", "--memory", "0.3", expect=1)
    assert "ran out of memory" in receipt["reason"] and user.files() == {"last.pt": b"w"}


def test_a_killed_container_is_recovered(user, engine):
    user.env |= engines.ENV
    user.script("write('tmp', b'w'); os.rename('tmp', 'last.pt'); print('ready'); time.sleep(100)")
    process = user.start("run", "train.py", "--on", "docker", "--json")
    lines = iter(process.stderr.readline, b"ready\n")
    run_id = next(line.split()[2].decode() for line in [*lines] if b" on docker" in line)
    engine.api.kill(f"facejob-{run_id}")
    assert json.loads(user.finish(process, expect=1).stdout)["teardown"] == "confirmed"
    assert user.files() == {"last.pt": b"w"} and not engines.containers_of(engine, run_id)


@pytest.mark.quick
def test_a_secret_appears_nowhere(user, on, s3, prefix, request):
    canary = user.env["CANARY"] = f"canary-{os.urandom(8).hex()}"
    user.write(".env", f"CANARY={canary}")
    user.script("""
        import glob
        secret = os.environ["CANARY"]
        for part in secret[:9], secret[9:] + "\\n":
            print(part, end="", flush=True); time.sleep(0.1)
        for path in glob.glob("/proc/[0-9]*/cmdline"):
            try: assert secret.encode() not in open(path, "rb").read(), "on a command line"
            except OSError: pass
        raise RuntimeError(f"bad token {secret}")
    """)
    done = user("run", "train.py", "--secret", "CANARY", "--store", s3.url(prefix), "--json", expect=1)
    receipt = json.loads(done.stdout)
    assert receipt["reason"].endswith("bad token ***")
    everything = [done.stdout.encode(), done.stderr.encode(), *map(s3.read, s3.keys(prefix))]
    everything += [path.read_bytes() for path in user.home.rglob("*") if path.is_file()]
    if on == "docker":
        everything.append(b"".join(request.getfixturevalue("engine").images.get(receipt["image"]).save()))
    assert not any(secret in data for data in everything for secret in (canary.encode(), b"test-store-secret"))
