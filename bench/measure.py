"""Time rivals side by side: interleaved rounds, then medians and their ratio."""

import json
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent.parent
HEADER = "| Work | Peer | facejob | Ratio | CPU time, peer / facejob | Notes |\n|---|---|---|---|---|---|"


@dataclass
class Timings:
    """One entry a round: seconds on the clock, CPU seconds (children included), and what was returned."""

    walls: list[float] = field(default_factory=list)
    cpus: list[float] = field(default_factory=list)
    results: list[Any] = field(default_factory=list)

    @property
    def wall(self) -> float:
        return statistics.median(self.walls)

    @property
    def cpu(self) -> float:
        return statistics.median(self.cpus)


def cpu_seconds() -> float:
    usages = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    return sum(usage.ru_utime + usage.ru_stime for usage in usages)


def interleave(rivals: Mapping[str, Callable[[int], Any]], rounds: int = 3) -> dict[str, Timings]:
    """Call each rival with the round's number (a handy seed). The order turns round every round."""
    timings = {name: Timings() for name in rivals}
    for number in range(rounds):
        for name in reversed(list(rivals)) if number % 2 else rivals:
            wall, cpu = time.perf_counter(), cpu_seconds()
            result = rivals[name](number)
            timing = timings[name]
            timing.walls.append(time.perf_counter() - wall)
            timing.cpus.append(cpu_seconds() - cpu)
            timing.results.append(result)
            print(f"round {number + 1}, {name}: {timing.walls[-1]:.2f} s", file=sys.stderr)
    return timings


def markdown_row(work: str, peer: Timings, ours: Timings, notes: str = "") -> str:
    """A row under HEADER."""
    return (
        f"| {work} | {peer.wall:.2f} s | {ours.wall:.2f} s | {peer.wall / ours.wall:.2f}x "
        f"| {peer.cpu:.1f} s / {ours.cpu:.1f} s | {notes} |"
    )


def run_module(
    module: str, params: Mapping[str, Any], inputs: Mapping[str, Path], args: Sequence[str] = ()
) -> dict[str, Any]:
    """Run `python -m module` under the job contract in a fresh folder, and return its metrics.json."""
    with tempfile.TemporaryDirectory() as work, tempfile.TemporaryDirectory() as scratch:
        env = {
            **os.environ,
            **{f"FACEJOB_INPUT_{name.upper()}": str(path.resolve()) for name, path in inputs.items()},
            "FACEJOB_PARAMS": json.dumps(params),
            "FACEJOB_SCRATCH": scratch,
            "PYTHONPATH": str(ROOT),
        }
        subprocess.run([sys.executable, "-m", module, *args], cwd=work, env=env, stdout=sys.stderr, check=True)
        metrics: dict[str, Any] = json.loads(Path(work, "metrics.json").read_text())
        return metrics
