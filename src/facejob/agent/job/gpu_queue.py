"""Waiting for free GPUs on a machine of the user's own.

Each run has a ticket in one folder, which every account and container on the machine shares. A ticket counts while
its agent holds a lock on it, so there is no server, and nothing is left taken when an agent dies.
"""

import fcntl
import os
import re
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass

from facejob.agent.job.gpu import UnfitHost, fitting_gpus, number, query_gpus
from facejob.base.errors import CorruptError
from facejob.base.text import some
from facejob.base.units import counted
from facejob.providers.gpu_queue import make_gpu_queue
from facejob.providers.gpus import GpuRequest
from facejob.records.base import Record

VISIBLE = "CUDA_VISIBLE_DEVICES"
_TICKET = re.compile(r"(\d+)-(\w+)")
_LOOK_SECONDS = 0.3


@dataclass(frozen=True)
class Gpu:
    name: str
    """For CUDA_VISIBLE_DEVICES."""
    uuid: str
    """The same in every container, which its number is not."""
    share_used: float = 0
    """Of its memory."""


class Ticket(Record):
    run_id: str
    usable: list[str]
    taken: list[str] = []


def choose(count: int, free: Sequence[str], tickets: Sequence[Ticket], own: Ticket) -> list[str]:
    """Nothing while it must wait. No run is overtaken for a GPU that it could use, so a large one gets its turn."""
    earlier = tickets[: tickets.index(own)]
    spoken_for = {uuid for ticket in tickets for uuid in ticket.taken}
    spoken_for |= {uuid for ticket in earlier if not ticket.taken for uuid in ticket.usable}
    left = [uuid for uuid in free if uuid not in spoken_for]
    return left[:count] if len(left) >= count else []


def visible_gpus(cards: Sequence[Gpu], visible: str | None) -> list[Gpu]:
    """As CUDA reads the variable: numbers, starts of UUIDs and MIG slices, up to the first that names nothing."""
    if visible is None:
        return list(cards)
    found = []
    for word in map(str.strip, visible.split(",")):
        named = [card for card in cards if word == card.name or (len(word) > 4 and card.uuid.startswith(word))]
        if not (named or word.startswith("MIG-")):
            break
        found += named[:1] or [Gpu(word, word)]
    return list(dict.fromkeys(found))


class GpuQueue:
    def __init__(self, run_id: str, wanted: GpuRequest, env: Mapping[str, str]) -> None:
        """`env` is the job's. Raises if this machine could never serve it."""
        self._count, self._visible, self._held = wanted.count, env.get(VISIBLE), ExitStack()
        self._unfit = {str(index) for index in {*range(len(_cards()))} - {*fitting_gpus(wanted)}}
        self._ticket = Ticket(run_id=run_id, usable=[gpu.uuid for gpu in self._survey()])
        if len(self._ticket.usable) < wanted.count:
            raise UnfitHost(
                f"{VISIBLE}={self._visible} leaves {len(self._ticket.usable)} of the "
                f"{counted(wanted.count, 'GPU')} asked for."
            )

    def wait(self, waiting: Callable[[str], None]) -> tuple[list[str], dict[str, str]]:
        """The GPUs, and the variables that show a job only those. `waiting` is told why, and may raise to give up."""
        self._join()
        own, free = self._ticket, self._free()
        while True:
            with self._alone():
                tickets = list(self._tickets())
                tickets += [own] * (own not in tickets)  # Someone has emptied the folder.
                if taken := choose(self._count, list(free), tickets, own):
                    own.taken = taken
                    self._write()
                    names = ",".join(sorted(free[uuid] for uuid in taken))
                    return names.split(","), {
                        VISIBLE: names,
                        "CUDA_DEVICE_ORDER": "PCI_BUS_ID",
                    }  # As nvidia-smi counts.
            waiting(self._reason(tickets))
            free = {}
            time.sleep(_LOOK_SECONDS)
            if choose(self._count, own.usable, tickets, own):  # Only the run whose turn it is runs nvidia-smi.
                with suppress(UnfitHost):
                    free = self._free()

    def leave(self) -> None:
        self._held.close()

    def _join(self) -> None:
        self._folder = folder = make_gpu_queue()
        with self._alone():
            last = max((int(found[1]) for found in map(_TICKET.fullmatch, os.listdir(folder)) if found), default=0)
            path = folder / f"{last + 1}-{self._ticket.run_id}"
            self._file = self._held.enter_context(path.open("xb", 0))
            self._held.callback(path.unlink, missing_ok=True)
            fcntl.flock(self._file, fcntl.LOCK_EX)
            os.fchmod(self._file.fileno(), 0o644)
            self._write()

    def _free(self) -> dict[str, str]:
        """Names by UUID, the emptiest first. A user who names the very GPUs knows what else is on them."""
        gpus = sorted(self._survey(), key=lambda gpu: round(gpu.share_used, 1))
        is_named = self._visible is not None and len(gpus) == self._count
        return {gpu.uuid: gpu.name for gpu in gpus if is_named or gpu.share_used < 0.5}

    def _survey(self) -> list[Gpu]:
        return [gpu for gpu in visible_gpus(_cards(), self._visible) if gpu.name not in self._unfit]

    def _reason(self, tickets: list[Ticket]) -> str:
        own, usable = self._ticket, set(self._ticket.usable)
        users = [ticket.run_id for ticket in tickets if usable & {*ticket.taken}]
        ahead = [ticket for ticket in tickets[: tickets.index(own)] if not ticket.taken and usable & {*ticket.usable}]
        behind = f", behind {counted(len(ahead), 'run')}" if ahead else ""
        return f"waiting for {counted(self._count, 'GPU')}{behind}. In use by: {some(users) or 'other programs'}"

    def _write(self) -> None:
        self._file.seek(0)
        self._file.write(self._ticket.to_bytes())

    @contextmanager
    def _alone(self) -> Iterator[None]:
        descriptor = os.open(self._folder, os.O_RDONLY)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX)
            yield
        finally:
            os.close(descriptor)

    def _tickets(self) -> Iterator[Ticket]:
        """The live ones, the earliest first."""
        names = filter(None, map(_TICKET.fullmatch, os.listdir(self._folder)))
        for path in (self._folder / found[0] for found in sorted(names, key=lambda found: int(found[1]))):
            with suppress(OSError, CorruptError), path.open("rb") as file:
                try:
                    fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
                except BlockingIOError:
                    yield Ticket.parse(file.read(), str(path))
                else:
                    path.unlink()


def _cards() -> list[Gpu]:
    uuids = [uuid.strip() for _, uuid, _ in query_gpus("uuid,index")]
    return [
        Gpu(str(index), uuid if uuid.startswith("GPU-") else str(index), number(used) / (number(total) or 1))
        for index, (uuid, (_, used, total)) in enumerate(
            zip(uuids, query_gpus("memory.used,memory.total"), strict=False)
        )
    ]
