"""Where one cell of an order stands, and the driver's next move for it. A single run is an order of one cell."""

from dataclasses import dataclass, field
from enum import Enum, auto

from facejob.base.errors import Exit
from facejob.records.receipt import Receipt
from facejob.records.spec import Spec
from facejob.runner.hosts.boot import Boot
from facejob.runner.runs.run import Run
from facejob.runner.runs.state import RunState


class Move(Enum):
    START = auto()
    BOOT = auto()
    FOLLOW = auto()
    RETRY = auto()
    LEAVE_SPOT_HOST = auto()
    MAKE_RECEIPT = auto()
    PUBLISH = auto()


@dataclass(eq=False)
class Cell:
    spec: Spec
    number: int = 0
    run: Run | None = None
    """Its latest try."""
    state: RunState | None = None
    tries: int = 0
    """As the command found them."""
    wants_run: bool = False
    boot: Boot | None = None
    followed: bool = False
    may_retry: bool = True
    stopped_because: str | None = None
    """Why a spot run was not started again."""
    may_publish: bool = True
    receipt: Receipt | None = None
    spent_on: dict[str, float] = field(default_factory=dict)
    """By tries that had ended before this command, on each lease."""

    @property
    def is_live(self) -> bool:
        return bool(self.run) and (not self.state or self.state.is_live)


def next_move(cell: Cell, *, cancelled: bool, only_start: bool) -> Move | None:
    if cell.wants_run:
        return Move.START
    if cell.boot:
        return Move.BOOT
    if not cell.run or (only_start and not cancelled):
        return None
    if not cell.followed or not cell.state:
        return Move.FOLLOW
    if cell.run.spec.spot:
        if cell.may_retry and (cell.state.is_outbid or cell.state.lost_its_host):
            return Move.LEAVE_SPOT_HOST
    elif cell.state.lost_its_host and cell.run.spec.retries and cell.may_retry and not cancelled:
        return Move.RETRY
    if not cell.receipt:
        return Move.MAKE_RECEIPT
    passed = cell.receipt.exit == Exit.SUCCEEDED and not cell.receipt.published
    return Move.PUBLISH if passed and cell.run.spec.publish and cell.may_publish else None
