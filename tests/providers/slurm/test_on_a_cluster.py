"""On two real nodes that can't reach the store."""

import json
import stat
import time

import pytest

from tests.providers.shell_checks import check_shell_and_forward
from tests.rigs.namespaces import kill_all
from tests.rigs.processes import until

pytestmark = pytest.mark.xdist_group("slurm")

COUNTER = """
    step = int(open("last.pt").read()) if os.path.exists("last.pt") else 0
    def save(*_):
        write("last.tmp", str(step + 1).encode()); os.rename("last.tmp", "last.pt"); sys.exit(0)
    signal.signal(15, save)
    print("at step", step)
    time.sleep(200 * (step < int(sys.argv[1])))
"""


@pytest.fixture
def member(user, slurm, minio, prefix):
    user.env |= slurm.env | {"FACEJOB_ON": "slurm", "FACEJOB_STORE": minio.url(prefix)}
    yield user
    try:
        until(lambda: not slurm.jobs(), 20, 0.5)
        assert not list(user.home.glob("slurm/hosts/*")) and not list(user.home.glob("slurm/store/runs/*"))
    finally:
        slurm("scancel --user root")


def _prints(process, text):
    assert any(text.encode() in line for line in iter(process.stderr.readline, b""))


def test_a_pending_job_is_queued_with_its_reason_and_holds_no_secret(member, slurm):
    member.env |= {"FACEJOB_SLURM_PARTITION": "closed", "TOKEN": "hush-hush"}
    member.script("")
    flags = ("--secret", "TOKEN", "--cpus", 2, "--memory", 1, "--timeout", "10m")
    shown = member.json("run", "train.py", *flags, "--dry-run")["batch_script"]
    run_id = member.json("run", "train.py", *flags, "--detach")["run_id"]
    until(lambda: "PartitionDown" in member.json("runs", "show", run_id)["reason"], pause=1)
    assert member.json("runs", "show", run_id)["status"] == "queued"

    [job] = slurm.jobs()
    described = slurm(f"scontrol show job {job}")
    assert all(word in described for word in ("TimeLimit=00:21:00", "CPUs/Task=2", "MinMemoryNode=1G"))
    assert slurm(f"scontrol write batch_script {job} -") == shown
    kept_by_slurm = b"".join(path.read_bytes() for path in (slurm.folder / "state").rglob("*") if path.is_file())
    assert not any(word.encode() in kept_by_slurm for word in ("hush-hush", member.env["AWS_SECRET_ACCESS_KEY"]))
    assert stat.S_IMODE((member.home / f"slurm/hosts/{run_id}/.batch/launch").stat().st_mode) == 0o600

    receipt = member.json("runs", "cancel", run_id)
    assert (receipt["status"], receipt["teardown"]) == ("cancelled", "confirmed")


@pytest.mark.parametrize("command", [("run",), ("sweep", "--grid", "n=1,2")])
@pytest.mark.long
def test_a_rejection_has_slurms_words(member, command):
    member.env["FACEJOB_SLURM_PARTITION"] = "nowhere"
    member.script("os.environ['FACEJOB_PARAMS']")
    assert "invalid partition specified: nowhere" in member.error(command[0], "train.py", *command[1:])


def test_a_preempted_job_goes_on_and_one_that_is_cancelled_in_slurm_does_not(member, slurm):
    member.script(COUNTER)
    process = member.start("run", "train.py", "--json", "--", 9)
    _prints(process, "at step 0")
    slurm("sbatch --partition urgent --nodes 2 --exclusive --output /dev/null --wrap true")
    _prints(process, "at step 1")
    slurm(f"scancel {slurm.jobs()[0]}")
    receipt = json.loads(member.finish(process, expect=1).stdout)
    assert receipt["teardown"] == "confirmed" and member.files() == {"last.pt": b"2"}
    assert member("run", "train.py", "--resume", "last", "--", 0).stdout.startswith("at step 2\n")


@pytest.mark.long
def test_restarts_without_progress_end_the_run(member, slurm):
    member.script("write('last.pt', os.urandom(8)); print('from the start'); time.sleep(200)")
    process = member.start("run", "train.py", "--json")
    for _ in range(3):
        _prints(process, "from the start")
        slurm.agents()[0].terminate()
    assert "--resume-args" in json.loads(member.finish(process, expect=1).stdout)["reason"]


def test_a_sweep_is_one_array(member, slurm):
    member.script("""
        started = time.time(); time.sleep(2)
        json.dump({"n": json.loads(os.environ["FACEJOB_PARAMS"])["n"], "started": started, "ended": time.time()},
                  open("metrics.json", "w"))
    """)
    before, began = len(slurm.calls), time.monotonic()
    runs = [
        run["metrics"] for run in member.json("sweep", "train.py", "--grid", "n=1,2,3", "--max-parallel", 2)["runs"]
    ]
    assert [run["n"] for run in runs] == [1, 2, 3]
    assert max(run["started"] for run in runs) > min(run["ended"] for run in runs), "three ran at once"
    calls = slurm.calls[before:]
    assert calls.count("sbatch") == 1 and calls.count("squeue") <= 1 + (time.monotonic() - began) / 3


@pytest.mark.long
def test_through_ssh_the_login_node_does_what_needs_a_network(member, slurm, minio, prefix):
    member.write("requirements.txt", "cowsay==6.1")
    member.script(f"""
        import cowsay, socket
        assert socket.socket().connect_ex(("127.0.0.1", {minio.endpoint.rpartition(":")[2]})), "the store is in reach"
        write("model.pt", open("data", "rb").read() + b" and " + cowsay.__name__.encode())
    """)
    minio.client.put_object(Bucket="bucket", Key=f"{prefix}-data", Body=b"input")
    with slurm.login_node() as (member.env["FACEJOB_ON"], member.env["PATH"]):
        receipt = member.json("run", "train.py", "--input", f"data={minio.url(f'{prefix}-data')}")
        assert slurm.sshd_log.read_text().count("Accepted publickey") == 1
    assert member.files() == {"model.pt": b"input and cowsay"} and receipt["inputs"][0]["digest"]


@pytest.mark.long
def test_a_shell_and_a_port(member):
    check_shell_and_forward(member)


def test_two_nodes_go_on_together_after_one_has_failed(member, slurm):
    member.script("""
        rank = os.environ["FACEJOB_NODE_RANK"]
        assert "SLURM_NTASKS" not in os.environ
        if os.environ.get("FACEJOB_RESUMED"):
            print("found", sorted(os.listdir("ckpt"))); sys.exit()
        os.makedirs("ckpt", exist_ok=True); write(f"ckpt/rank{rank}.pt", b"w")
        time.sleep(3); print("saved on", rank); time.sleep(200)
    """)
    process = member.start("run", "train.py", "--nodes", 2, "--json")
    _prints(process, "saved on 1")
    kill_all(slurm.processes_on("n2"))
    assert member.finish(process).stderr.count("found ['rank0.pt', 'rank1.pt']") == 2
    assert member("logs", "last", "--node", 1).stdout == "saved on 1\nfound ['rank0.pt', 'rank1.pt']\n"
