"""Runs take turns on a machine's own GPUs."""

import re

import pytest

from facejob.agent.job.gpu_queue import Gpu, Ticket, choose, visible_gpus
from tests.rigs import engine as engines
from tests.rigs.machines import NO_KERNEL
from tests.rigs.processes import until

CARDS = [Gpu("0", "GPU-aaaa-1"), Gpu("1", "GPU-bbbb-2"), Gpu("2", "GPU-cccc-3")]
NVIDIA_SMI = """\
#!/bin/sh
for n in 0 1 2; do
  case "$1" in
    *uuid*) echo "NVIDIA A100, GPU-$n, $n";;
    *mig*) echo "NVIDIA A100, 81920, Disabled";;
    *used,memory.total*) [ $n = 1 ] && echo "NVIDIA A100, 70000, 81920" || echo "NVIDIA A100, 0, 81920";;
    *) echo "NVIDIA A100, 0, 100";;
  esac
done
"""
JOB = """
    open(os.environ["SIGNALS"] + "/starts", "a").write(f"{sys.argv[1]}={os.environ['CUDA_VISIBLE_DEVICES']} ")
    tell(sys.argv[1]); wait_for(sys.argv[1] + "-go")
"""
NO_NVIDIA_RUNTIME = """
import sys
if sys.orig_argv[1].endswith("facejob"):
    import docker
    create = docker.APIClient.create_host_config
    docker.APIClient.create_host_config = lambda self, device_requests=None, **rest: create(self, **rest)
"""


@pytest.mark.parametrize(
    ("count", "earlier", "later", "taken"),
    [
        (1, [], [], "a"),
        (2, [("abc", "a")], [], "bc"),
        (2, [("abc", "a")], [("abc", "b")], ""),
        (1, [("abc", "a"), ("abc", "")], [], ""),
        (1, [("abc", "a"), ("ab", "")], [], "c"),
        (1, [], [("abc", "")], "a"),
    ],
)
def test_a_run_takes_what_no_other_has_or_waited_for_first(count, earlier, later, taken):
    rows = [*earlier, ("abc", ""), *later]
    tickets = [Ticket(run_id=str(n), usable=[*usable], taken=[*has]) for n, (usable, has) in enumerate(rows)]
    assert choose(count, [*"abc"], tickets, tickets[len(earlier)]) == [*taken]


@pytest.mark.parametrize(
    ("visible", "names"),
    [(None, "0 1 2"), ("", ""), ("-1", ""), ("2, 0,2", "2 0"), ("GPU-bbbb", "1"), ("1,9,0", "1"), ("MIG-x", "MIG-x")],
)
def test_the_users_own_choice_of_gpus_is_kept(visible, names):
    assert [gpu.name for gpu in visible_gpus(CARDS, visible)] == names.split()


@pytest.mark.slow
def test_runs_wait_in_order_see_only_their_own_and_can_be_cancelled(user):
    """Another program fills GPU 1."""
    (user.folder / "nvidia-smi").write_text(NVIDIA_SMI)
    (user.folder / "nvidia-smi").chmod(0o755)
    user.env |= NO_KERNEL | {"PATH": f"{user.folder}:{user.env['PATH']}"}
    user.env.pop("CUDA_VISIBLE_DEVICES", None)
    user.script(JOB)

    def start(name, count):
        return user.json("run", "train.py", "--on", "local", "--gpu", f"any:{count}", "--detach", "--", name)

    assert "3 of the 4 GPUs" in user.error("run", "train.py", "--on", "local", "--gpu", "any:4")
    first, *waiting = start("a", 1), start("b", 2), start("c", 1), start("d", 1)
    assert [run["status"] for run in waiting] == ["queued"] * 3
    assert f"behind 2 runs. In use by: {first['run_id']}" in waiting[2]["reason"]
    assert user.json("runs", "cancel", waiting[1]["run_id"])["status"] == "cancelled"
    user.tell("a-go"), user.wait_for("b")
    assert not (user.signals / "d").exists()
    user.tell("b-go"), user.tell("d-go")
    until(lambda: not user.processes())
    assert (user.signals / "starts").read_text() == "a=0 b=0,2 d=0 " and not list((user.folder / "gpus").iterdir())


@pytest.mark.long
@pytest.mark.parametrize("where", ["docker", "ssh"])
def test_containers_share_one_queue(user, engine, tmp_path, where):
    """The engine has no GPU to hand out, so it is not asked for one, and the image has its own nvidia-smi."""
    (user.folder / "sitecustomize.py").write_text(NO_NVIDIA_RUNTIME)
    user.write("nvidia-smi", NVIDIA_SMI).chmod(0o755)
    user.write("Dockerfile", f"FROM {engines.BASE_IMAGE}\nCOPY nvidia-smi /usr/bin/\nENV FACEJOB_GPU_CHECK=off")
    user.write("facejob.toml", '[jobs.own]\ncommand = "python train.py"\ndockerfile = "Dockerfile"')
    user.script("print('has', os.environ['CUDA_VISIBLE_DEVICES']); time.sleep(float(sys.argv[1]))")
    (folder := tmp_path / "sshd").mkdir()
    variables = f"FACEJOB_HOME={folder}/home HOME={folder} FACEJOB_GPU_QUEUE={user.folder}/gpus"
    with engines.sshd(folder, SetEnv=variables) as (url, env):
        user.env |= engines.ENV | env | {"PYTHONPATH": str(user.folder), "FACEJOB_ON": url if where == "ssh" else where}

        def start(count, seconds):
            return user.json("run", "own", "--gpu", f"any:{count}", "--detach", "--", seconds)

        def gpus_of(run):
            return until(lambda: re.findall("has (.*)", user("logs", run["run_id"]).stdout), pause=0.5)

        first, second = start(1, 300), start(2, 0)
        assert gpus_of(first) == ["0"]
        assert second["status"] == "queued" and first["run_id"] in second["reason"]
        user("runs", "cancel", first["run_id"])
        assert user.json("runs", "wait", second["run_id"])["status"] == "succeeded" and gpus_of(second) == ["0,2"]
