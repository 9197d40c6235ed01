"""Naming why a job failed."""

import re
import shutil
import signal
from contextlib import suppress
from pathlib import Path

from facejob.base.units import MIB

_SIGNS = {
    "No space left on device.*shm|insufficient shared memory|/dev/shm.*No space": "shared memory ran out",
    "No space left on device|Disk quota exceeded": "the disk is full",
    "CUDA out of memory": "the GPU ran out of memory",
    "no kernel image is available": "its libraries have no code for this GPU. Name another with --gpu",
    "Failed to find C compiler|InvalidCxxCompiler": 'it needs a compiler. Add apt = ["g++"] to the job',
    r"libGL\.so\.1|libgthread-2": 'it needs libGL. Use opencv-python-headless, or apt = ["libgl1", "libglib2.0-0"]',
    "Bad git executable|No such file or directory: 'git'": 'it needs git. Add apt = ["git"] to the job',
    "^MemoryError": "it ran out of memory",
}


def memory_kills() -> int:
    """How many processes the kernel has killed in this container for lack of memory."""
    for name in "memory.events", "memory/memory.oom_control":
        with suppress(OSError):
            if found := re.search(r"^oom_kill (\d+)", Path("/sys/fs/cgroup", name).read_text(), re.MULTILINE):
                return int(found[1])
    return 0


def explain_exit(exit_code: int, log_tail: str, folder: Path, *, killed_for_memory: bool) -> str:
    what = f"the job exited {exit_code}"
    if exit_code - 128 in set(signal.Signals):
        what = f"the job was ended by {signal.Signals(exit_code - 128).name}"
    if killed_for_memory:
        return f"{what}: it ran out of memory"
    for sign, cause in _SIGNS.items():
        if re.search(sign, log_tail, re.MULTILINE):
            return f"{what}: {cause}"
    if shutil.disk_usage(folder).free < MIB // 16:
        return f"{what}: the disk is full"
    last_line = log_tail.rstrip().rpartition("\n")[2]
    if re.match(r"error: |[\w.]+(Error|Exception): ", last_line):
        return f"{what}: {last_line.removeprefix('error: ')[:500]}"
    return what
