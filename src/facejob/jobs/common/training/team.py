"""The processes that train one model together: one for each GPU of each node."""

import os
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, TypeVar

import torch
from torch import distributed, nn

from facejob.jobs.common.contract import scratch

Value = TypeVar("Value")
_PLACE = "FACEJOB_TEAM_PLACE"
_LONGEST_WAIT = timedelta(hours=6)  # The others wait while one process decodes a whole data set.


@dataclass(frozen=True)
class Team:
    size: int = 1
    node: int = 0
    place: int = 0
    """Among this node's processes."""
    per_node: int = 1

    @classmethod
    def given(cls, per_node: int | None) -> "Team":
        """This process's place, from what the runner and `assembled` have set."""
        per_node = per_node or max(1, torch.cuda.device_count())
        nodes, node = int(os.environ.get("FACEJOB_NODES", 1)), int(os.environ.get("FACEJOB_NODE_RANK", 0))
        return cls(nodes * per_node, node, int(os.environ.get(_PLACE, 0)), per_node)

    @property
    def rank(self) -> int:
        return self.node * self.per_node + self.place

    @property
    def leads(self) -> bool:
        """Only the leader writes outputs."""
        return self.rank == 0

    def part(self, count: int) -> slice:
        """This process's share of `count` things."""
        return slice(count * self.rank // self.size, count * (self.rank + 1) // self.size)

    def gather(self, value: Value) -> list[Value]:
        """Everyone's value, by rank."""
        values = [value] * self.size
        if self.size > 1:
            distributed.all_gather_object(values, value)
        return values

    def anyone(self, says: bool) -> bool:
        if self.size == 1:
            return says
        votes = torch.tensor([int(says)])
        distributed.all_reduce(votes)
        return bool(votes)

    def once_a_node(self, work: Callable[[], Value]) -> Value:
        """Each node's first process does the work, and gives the result to the rest."""
        results: list[Any] = self.gather(None if self.place else work())
        result: Value = results[self.node * self.per_node]
        return result

    def parallel(self, model: nn.Module) -> nn.Module:
        """The model with the leader's weights, averaging its gradients over the team."""
        if self.size == 1:
            return model
        on_gpu = next(model.parameters()).is_cuda
        # NCCL needs a GPU for each process.
        backend = "nccl" if on_gpu and self.per_node <= torch.cuda.device_count() else "gloo"
        group = distributed.new_group(backend=backend)
        if on_gpu:  # PyTorch can't share batch statistics between CPUs.
            model = nn.SyncBatchNorm.convert_sync_batchnorm(model, group)
        return nn.parallel.DistributedDataParallel(model, process_group=group)

    @contextmanager
    def assembled(self, module: str) -> Iterator[None]:
        """Start this node's other processes as `python -m module`, and connect everyone."""
        if self.size == 1:
            yield
            return
        meeting = "env://"
        if self.size == self.per_node:
            meeting = (scratch() / "team").absolute().as_uri()
            if sys.platform == "linux":  # One machine needs no open port.
                os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")
                os.environ.setdefault("NCCL_SOCKET_IFNAME", "lo")
            if self.leads:
                (scratch() / "team").unlink(missing_ok=True)
        with _started(module, range(0 if self.place else self.per_node)[1:]):
            distributed.init_process_group("gloo", meeting, _LONGEST_WAIT, self.size, self.rank)
            yield
            distributed.barrier()
            distributed.destroy_process_group()


ALONE = Team()


@contextmanager
def _started(module: str, places: range) -> Iterator[None]:
    command, ending = [sys.executable, "-m", module], threading.Event()
    others = [subprocess.Popen(command, env=os.environ | {_PLACE: str(n)}, stdout=subprocess.DEVNULL) for n in places]

    def watch(other: "subprocess.Popen[bytes]") -> None:
        """We would otherwise wait for a dead process, on billed GPUs."""
        if (code := other.wait()) not in (0, 128 + signal.SIGTERM) and not ending.wait(5):
            print(f"error: a training process ended with code {code}. Continue with --resume.", flush=True)
            os._exit(1)

    for other in others:
        threading.Thread(target=watch, args=[other], daemon=True).start()
    try:
        yield
    except BaseException:
        ending.set()
        for other in others:
            other.kill()
        raise
    finally:
        for other in others:
            other.wait()
