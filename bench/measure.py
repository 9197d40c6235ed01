"""Time rivals side by side: interleaved rounds, then medians and their ratio."""

import os
import statistics
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
HEADER = "| Work | Peer | Peer's time | facejob | Ratio |\n|---|---|---|---|---|"

Timed = Callable[[int], float]
"""Given the round's number, it does the work and returns the seconds that count."""


def side_by_side(work: str, peer: str, theirs: Timed, ours: Timed, rounds: int) -> str:
    """A row under HEADER. In each round facejob goes first."""
    seconds: dict[Timed, list[float]] = {ours: [], theirs: []}
    for number in range(rounds):
        for rival in ours, theirs:
            os.sync()  # Neither pays for writing the other's files to the disk.
            seconds[rival].append(rival(number))
        print(f"{work}: {seconds[theirs][-1]:.2f} s against our {seconds[ours][-1]:.2f} s", file=sys.stderr)
    return row(work, peer, statistics.median(seconds[theirs]), statistics.median(seconds[ours]))


def row(work: str, peer: str, theirs: float, ours: float) -> str:
    return f"| {work} | {peer} | {theirs:.2f} s | {ours:.2f} s | {theirs / ours:.2f}x |"


def end_of(printed: str) -> float:
    """Jobs print END and a time."""
    return float(printed.partition("END ")[2].split()[0])


def since_end(printed: str) -> float:
    return time.time() - end_of(printed)


def peak_memory(pid: int) -> int:
    """In bytes, or 0 once the process has ended."""
    with suppress(OSError, IndexError):
        return 1024 * int(Path(f"/proc/{pid}/status").read_text().split("VmHWM:")[1].split()[0])
    return 0
