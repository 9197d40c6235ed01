"""Runs take turns on a machine's own GPUs."""

import pytest

from facejob.agent.job.gpu_queue import Gpu, Ticket, choose, visible_gpus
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
