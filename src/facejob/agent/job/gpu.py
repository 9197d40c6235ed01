"""Does the GPU work, and is it being used?"""

import subprocess
import sys

from facejob.base.errors import FacejobError
from facejob.records.progress import GpuUse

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
_QUERY = ["nvidia-smi", "--query-gpu=name,utilization.gpu,memory.used", "--format=csv,noheader,nounits"]


def gpu_use() -> list[GpuUse]:
    rows = (line.rsplit(",", 2) for line in _output(_QUERY).splitlines() if line.count(",") >= 2)
    return [GpuUse(name=name, percent=_number(busy), memory_mb=_number(used)) for name, busy, used in rows]


def check_gpus(count: int) -> None:
    if (found := len(gpu_use())) < count:
        raise FacejobError(f"the host shows {found} of the {count} GPUs that were asked for.")
    _output([sys.executable, "-I", "-c", _OPEN_CONTEXT])


def _output(command: list[str]) -> str:
    try:
        done = subprocess.run(command, capture_output=True, text=True, timeout=60)
    except (OSError, subprocess.TimeoutExpired) as error:
        raise FacejobError(f"the host has no working GPU ({error}).") from None
    if done.returncode:
        raise FacejobError(f"the host has no working GPU ({(done.stderr or done.stdout).strip()[:200]}).")
    return done.stdout


def _number(text: str) -> float:
    """A GPU that is split with MIG reports `[N/A]`."""
    return float(text) if text.strip().isdigit() else 0
