"""Is it the GPU that was asked for, can the job's own Python use it, and is it being used?"""

import os
import re
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from facejob.base.errors import FacejobError
from facejob.providers.gpus import SLICE, GpuRequest, family_of
from facejob.records.progress import GpuUse

SKIP_KERNEL = "FACEJOB_GPU_CHECK"
# nvidia-smi often works on a host whose CUDA doesn't. A child does this, so that we hold no GPU memory.
_OPEN_CONTEXT = """
import ctypes, sys
try:
    cuda = ctypes.CDLL("libcuda.so.1")
except OSError:
    sys.exit()
error = cuda.cuInit(0) or cuda.cuDevicePrimaryCtxRetain(ctypes.byref(ctypes.c_void_p()), 0)
sys.exit(f"CUDA error {error}" if error else None)
"""
_KERNEL_SECONDS = 300


class UnfitHost(FacejobError):
    """Another host may do."""


def query_gpus(fields: str) -> list[list[str]]:
    """The name, and two more fields."""
    lines = _output(["nvidia-smi", f"--query-gpu=name,{fields}", "--format=csv,noheader,nounits"]).splitlines()
    return [line.rsplit(",", 2) for line in lines if line.count(",") >= 2]


def gpu_use() -> list[GpuUse]:
    rows = query_gpus("utilization.gpu,memory.used")
    return [GpuUse(name=name, percent=number(busy), memory_mb=number(used)) for name, busy, used in rows]


def fitting_gpus(wanted: GpuRequest) -> list[int]:
    """nvidia-smi's numbers of the cards that fit. It opens none of them."""
    cards = query_gpus("memory.total,mig.mode.current")
    if len(cards) < wanted.count:
        raise UnfitHost(f"the host shows {len(cards)} of the {wanted.count} GPUs that were asked for.")
    faults = [_fault(wanted, *card) for card in cards]
    if faults.count(None) < wanted.count:
        raise UnfitHost(f"the host has {next(filter(None, faults))}.")
    return [index for index, fault in enumerate(faults) if not fault]


def check_gpus(wanted: GpuRequest) -> None:
    fitting_gpus(wanted)
    _output([sys.executable, "-I", "-c", _OPEN_CONTEXT])


def _fault(wanted: GpuRequest, name: str, memory_mb: str, mig: str) -> str | None:
    is_sliced = mig.strip() == "Enabled"
    family = family_of(name).removesuffix(SLICE) + SLICE * is_sliced
    # A driver calls a card that it doesn't know yet `NVIDIA Graphics Device`.
    if wanted.family not in (None, family) and re.search(r"\d", name):
        return f"{'a MIG slice of ' * is_sliced}{name}, and {wanted.family} was asked for"
    slices = re.findall(r"MIG \d+g\.(\d+)gb", _output(["nvidia-smi", "-L"])) if is_sliced and wanted.memory_gb else []
    memory_gb = max(map(float, slices), default=number(memory_mb) / 1024)
    if memory_gb and not wanted.has_room(memory_gb):
        return f"{name} with {memory_gb:.0f} GB, and {wanted.memory_gb} GB were asked for"
    return None


def run_kernel(python: str, count: int, env: Mapping[str, str], wrapper: Sequence[str] = ()) -> None:
    """A CUDA context is no proof: the job's libraries may have no code for this card, or need a newer driver."""
    if env.get(SKIP_KERNEL) == "off":
        return
    command = [*wrapper, python, "-c", Path(__file__).with_name("kernel.py").read_text(), str(count)]
    try:
        done = subprocess.run(
            command, env=env, cwd=os.sep, capture_output=True, text=True, errors="replace", timeout=_KERNEL_SECONDS
        )
    except subprocess.TimeoutExpired:
        raise UnfitHost("a first kernel on its GPU did not finish.") from None
    except OSError:  # The job has no Python.
        return
    if done.returncode:
        said = done.stdout.strip() or done.stderr.strip()[-300:] or f"exit status {done.returncode}"
        raise UnfitHost(
            f"the job's Python can't use the GPU, so it would train on the CPU or fail: {said} "
            f"If the job reaches the GPU in another way, give --env {SKIP_KERNEL}=off."
        )


def _output(command: list[str]) -> str:
    try:
        done = subprocess.run(command, capture_output=True, text=True, timeout=60)
    except (OSError, subprocess.TimeoutExpired) as error:
        raise UnfitHost(f"the host has no working GPU ({error}).") from None
    if done.returncode:
        raise UnfitHost(f"the host has no working GPU ({(done.stderr or done.stdout).strip()[:200]}).")
    return done.stdout


def number(text: str) -> float:
    """A GPU that is split with MIG reports `[N/A]`."""
    return float(text) if text.strip().isdigit() else 0
