"""A job or a plain loop as a whole process: start-up, decoding and figures count."""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from bench.measure import ROOT

Metrics = dict[str, Any]
SOURCE_PATH = os.pathsep.join([str(ROOT), str(ROOT / "src"), *filter(None, [os.environ.get("PYTHONPATH")])])


@dataclass
class Rival:
    """A module that follows the job contract. The round's number is its seed."""

    module: str
    data: Path
    params: Callable[[int], Metrics] = lambda _: {}
    inputs: Mapping[str, Path] = field(default_factory=dict)
    metrics: list[Metrics] = field(default_factory=list)

    def run(self, seed: int) -> float:
        with tempfile.TemporaryDirectory() as work, tempfile.TemporaryDirectory() as scratch:
            inputs = {"data": self.data, **self.inputs}
            env = os.environ | {
                **{f"FACEJOB_INPUT_{name.upper()}": str(path) for name, path in inputs.items()},
                "FACEJOB_PARAMS": json.dumps({**self.params(seed), "seed": seed}),
                "FACEJOB_SCRATCH": scratch,
                "PYTHONPATH": SOURCE_PATH,
                "HF_HUB_DISABLE_TELEMETRY": "1",
                "PYTHONWARNINGS": "ignore:This DataLoader will create",
            }
            started = time.perf_counter()
            subprocess.run([sys.executable, "-m", self.module], cwd=work, env=env, stdout=sys.stderr, check=True)
            seconds = time.perf_counter() - started
            self.metrics.append(json.loads(Path(work, "metrics.json").read_text()))
        return seconds


def results_of(work: str, plain: Rival, ours: Rival, shown: Sequence[str]) -> Iterator[str]:
    """Each side's results by seed, which show that they did the same work equally well."""
    for name in shown:
        theirs, own = (", ".join(f"{run[name]:.4g}" for run in rival.metrics) for rival in (plain, ours))
        yield f"{work}: {name} was {theirs} in the plain loop, and {own} in facejob."
