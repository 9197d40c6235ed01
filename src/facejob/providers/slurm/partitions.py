"""What the partition that a job goes to allows, and what it calls its GPUs."""

import math
import re
from dataclasses import dataclass, field

from facejob.base.errors import FacejobError
from facejob.providers.gpus import GpuRequest, family_of

ASK = 'echo "|$SBATCH_PARTITION"; sinfo --noheader --all --format "%P|%l|%G|%f"'
_SLICE = re.compile(r"\dg[._]\d+gb")  # Of a GPU that is split with MIG.


@dataclass
class Partition:
    minutes: float = math.inf
    gpu_types: set[str] | None = None
    """None if the cluster could not be asked, or has no GPUs there."""
    features: set[str] = field(default_factory=set)

    @classmethod
    def parse(cls, said: str, wanted: str | None) -> "Partition":
        """From the output of ASK. If several are wanted, the job must fit each of them."""
        rows = [line.split("|") for line in said.splitlines()]
        names = wanted or next((row[1] for row in rows if len(row) == 2 and not row[0]), "")
        found = cls()
        for name, limit, resources, features in (row for row in rows if len(row) == 4):
            if name.removesuffix("*") in names.split(",") if names else name.endswith("*"):
                found.minutes = min(found.minutes, minutes_in(limit))
                found.features |= set(features.split(","))
                if "gpu:" in resources:
                    found.gpu_types = {*(found.gpu_types or ()), *re.findall(r"gpu:([^:,()]+):\d", resources)}
        return found

    def gpu_options(self, gpu: GpuRequest) -> tuple[str, str | None]:
        """The value of --gres, and a feature for --constraint where the site names its GPUs that way."""
        untyped = f"gpu:{gpu.count}"
        if not gpu.family and not gpu.memory_gb:
            return untyped, None
        if self.gpu_types is None:
            return f"gpu:{gpu.family}:{gpu.count}" if gpu.family else untyped, None
        if name := _best_fit(self.gpu_types, gpu):
            return f"gpu:{name}:{gpu.count}", None
        if (feature := _best_fit(self.features, gpu)) or not self.gpu_types or not gpu.family:
            return untyped, feature
        raise FacejobError(
            f"the partition has no such {gpu.family}: its GPUs are {', '.join(sorted(self.gpu_types))}. "
            "Choose another --gpu, or set slurm_partition."
        )


def _best_fit(names: set[str], gpu: GpuRequest) -> str | None:
    """One that says that it is large enough comes before one that doesn't say."""
    fitting = []
    for name in names:
        size = re.search(r"[-_](\d+)gb?\b", name.lower())
        family = family_of(name[: size.start()] if size else name)
        is_large_enough = int(size[1]) >= gpu.memory_gb if size else bool(gpu.family)
        if gpu.family in (None, family) and is_large_enough and not _SLICE.search(name):
            fitting.append((bool(size) != bool(gpu.memory_gb), int(size[1]) if size else 0, name))
    return min(fitting)[2] if fitting else None


def minutes_in(limit: str) -> float:
    """Slurm writes [[DAYS-]HOURS:]MINUTES:SECONDS, or a word."""
    if not (found := re.fullmatch(r"(?:(?:(\d+)-)?(\d+):)?(\d+):\d+", limit)):
        return math.inf
    days, hours, minutes = (int(part or 0) for part in found.groups())
    return (days * 24 + hours) * 60 + minutes
