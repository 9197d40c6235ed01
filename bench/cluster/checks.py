"""Each check raises if what it tries does not hold, and otherwise says what it saw."""

import json
import re
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cached_property
from pathlib import Path

from bench.measure import HEADER, side_by_side
from bench.peers import peer
from tests.rigs import engine as engines
from tests.rigs.cluster import cluster
from tests.rigs.namespaces import kill_all
from tests.rigs.processes import free_port
from tests.rigs.s3 import minio
from tests.rigs.slurm import Slurm, slurm_cluster
from tests.rigs.user import User

_DDP = Path(__file__).with_name("ddp.py")
_SUBMITIT = """
import submitit
executor = submitit.AutoExecutor(folder="logs", cluster="slurm")
executor.update_parameters(timeout_min=5)
assert executor.submit(abs, -1).result() == 1
"""
_IN_THE_IMAGE = """
    import cowsay, socket
    assert os.environ["APPTAINER_CONTAINER"] and os.path.exists("/only-in-the-image")
    assert os.environ["MODE"] == "$(mine)", "the image's variable won"
    assert socket.socket().connect_ex(("127.0.0.1", int(sys.argv[1]))), "the store is in reach"
    def save(*_):
        time.sleep(2)
        import fractions  # The image must still be mounted.
        write("last.pt", open("data/x", "rb").read() + os.environ["TOKEN"].encode()); sys.exit()
    if not os.path.exists("last.pt"):
        signal.signal(15, save); print("training"); time.sleep(200)
    write("model.pt", open("last.pt", "rb").read() + b" and " + cowsay.__name__.encode())
"""


class Checks:
    def __init__(self, folder: Path, rounds: int) -> None:
        self.folder, self.rounds = folder, rounds

    def _new(self, name: str) -> Path:
        (path := self.folder / f"{name}{len(list(self.folder.iterdir()))}").mkdir()
        return path

    @contextmanager
    def _on_slurm(self) -> Iterator[tuple[User, Slurm]]:
        with slurm_cluster(self._new("slurm")) as slurm, minio(self._new("minio")) as s3, ExitStack() as stack:
            user = User(self._new("user"), **slurm.env, FACEJOB_ON="slurm", FACEJOB_STORE=s3.url("runs"))
            stack.callback(user.clean_up)
            yield user, slurm

    @cached_property
    def _unbroken_weights(self) -> bytes:
        """From torchrun alone."""
        folder, torchrun = self._new("unbroken"), Path(sys.executable).with_name("torchrun")
        command = [torchrun, "--nproc-per-node=2", "--master-addr=127.0.0.1", f"--master-port={free_port()}", _DDP]
        subprocess.run(command, cwd=folder, check=True, capture_output=True)
        return (folder / "weights.bin").read_bytes()

    def _train(self, user: User, pause: float, kill_a_node: Callable[[], None], *flags: str) -> tuple[str, str]:
        """Returns the run's log, and what was seen."""
        shutil.copy(_DDP, user.project)
        user.write("facejob.toml", f'[jobs.ddp]\ncommand = "torchrun ddp.py --pause {pause}"')
        process = user.start("run", "ddp", "--nodes", 2, "--env", "OMP_NUM_THREADS=1", "--json", *flags)
        _wait_for_line(process, "rank 1 saved step 30")
        kill_a_node()
        receipt = json.loads(process.communicate()[0])
        log = user("logs", "last").stdout
        starts = [int(step) for step in re.findall(r"rank 0 starts at step (\d+)", log)]
        assert (receipt["status"], receipt["teardown"]) == ("succeeded", "confirmed"), f"{receipt['reason']}\n{log}"
        assert len(starts) > 1 and all(starts[1:]) and len(user.json("runs", "list")) == 1, log
        assert user.files()["weights.bin"] == self._unbroken_weights, log
        return log, f"one run, started at steps {starts}, has the weights of an unbroken one, bit for bit"

    def ddp_slurm(self) -> str:
        with self._on_slurm() as (user, slurm):
            slurm("scontrol update PartitionName=short MaxTime=2")
            user.env["FACEJOB_SLURM_PARTITION"] = "short"
            log, seen = self._train(user, 0.55, lambda: kill_all(slurm.processes_on("n2")))
        assert "node 1 was lost" in log and "time limit is near" in log, log
        return seen

    def ddp_kubernetes(self) -> str:
        engines.engine_with_base()
        seen = []
        # An image with PyTorch has 5 GB, so the pods borrow ours.
        packages = [path for path in sys.path if path.endswith("site-packages")]
        path = f"PATH={Path(sys.executable).parent}:/usr/local/bin:/usr/bin:/bin"
        with cluster(self._new("node"), lent=[sys.base_prefix, sys.prefix, *packages]) as node:
            for disks, storage_class in ("separate disks", ""), ("a shared volume", "shared"):
                user = node.admit(User(self._new("user")), "runs" + storage_class)
                user.write("requirements.txt", "")  # Or PyTorch would be installed.
                user.env["FACEJOB_KUBERNETES_SHARED_STORAGE_CLASS"] = storage_class
                _, said = self._train(user, 0.15, lambda: kill_all(node.processes_of(rank=1)), "--env", path)
                seen.append(f"with {disks}, {said}")
        return "; ".join(seen)

    def array(self) -> str:
        study = ("iresnet_folds", "--preset", "smoke", "--env", "OMP_NUM_THREADS=1")
        with self._on_slurm() as (user, slurm):
            prepared = f"--input=prepared=run:{user.json('run', *study, '-p', 'stage=prepare')['run_id']}"
            grid = ("--grid", "condition=M0,M25,M50,M75,MALL", "--grid", "fold=0,1,2")
            before, began = len(slurm.calls), time.monotonic()
            sweep = user.json("sweep", *study, "-p", "stage=fit", prepared, *grid, "--max-parallel", 2)
            calls, seconds = slurm.calls[before:], time.monotonic() - began
            fits = f"--input=fits=sweep:{sweep['sweep_id']}"
            user("run", *study, "-p", "stage=summarize", f"{prepared}/prepare", fits)
            assert calls.count("sbatch") == 1 and "smoke_exports/summary.json" in user.files()
        return f"{len(sweep['runs'])} fits in one array and {seconds:.0f} s, with {calls.count('squeue')} of squeue"

    def apptainer(self) -> str:
        engines.engine_with_base()
        with self._on_slurm() as (user, slurm):
            user.env |= engines.ENV | {"TOKEN": " and secret"}
            user.write("Dockerfile", f"FROM {engines.BASE_IMAGE}\nENV MODE=theirs\nRUN touch /only-in-the-image")
            user.write("facejob.toml", '[jobs.own]\ncommand = "python train.py"\ndockerfile = "Dockerfile"')
            user.write("requirements.txt", "cowsay==6.1")
            user.write("data/x", "input")
            user.script(_IN_THE_IMAGE)
            port = re.findall(r":(\d+)", user.env["FACEJOB_STORE"])[-1]
            flags = ("--input", "data=data", "--secret", "TOKEN", "--env", "MODE=$(mine)")
            process = user.start("run", "own", *flags, "--", port)
            _wait_for_line(process, "training", process.stdout)
            assert user("shell", "last", "--", "ls", "/only-in-the-image").stdout == "/only-in-the-image\n"
            slurm.agents()[0].terminate()
            user.finish(process)
            assert user.files()["model.pt"] == b"input and secret and cowsay"
            assert user.json("runs", "show", "last")["packages"]["cowsay"] == "6.1"
        return "a job ran in its image with no way to the store, saved when it was stopped, and went on"

    def noop(self) -> str:
        def timed(*command: object) -> float:
            began = time.perf_counter()
            subprocess.run([*map(str, command)], cwd=user.project, env=user.env, check=True, capture_output=True)
            return time.perf_counter() - began

        submitit, facejob = peer("submitit", "python"), Path(sys.executable).with_name("facejob")
        with self._on_slurm() as (user, _):
            user.write("train.py", "")
            rivals = lambda _: timed(submitit, "-c", _SUBMITIT), lambda _: timed(facejob, "run", "train.py")
            return f"\n{HEADER}\n{side_by_side('No-op job, `slurm` + S3', 'submitit', *rivals, self.rounds)}"


def _wait_for_line(process: subprocess.Popen, text: str, stream=None) -> None:
    said = b""
    for line in iter((stream or process.stderr).readline, b""):
        said += line
        if text.encode() in line:
            return
    raise AssertionError(
        f"it never printed {text!r}:\n{(said + process.stderr.read() + process.stdout.read()).decode()}"
    )
