"""Choosing the build of PyTorch that this machine's driver and cards can run."""

from __future__ import annotations

import re
import subprocess
from contextlib import suppress

PART_OF_A_BUILD = re.compile(r"nvidia-|cuda-|triton\b")
"""Packages whose versions differ from build to build."""


def torch_build_for_this_gpu() -> str | None:
    """None where the default build runs, which needs driver 580 and Turing, and where no driver can be asked."""
    said, query = "", ["nvidia-smi", "--query-gpu=driver_version,compute_cap", "--format=csv,noheader"]
    with suppress(OSError, subprocess.SubprocessError):
        said = subprocess.check_output(query, text=True, timeout=60)
    cards = re.findall(r"(?m)^(\d+)[\d.]*, *(\d+\.\d+)", said)
    if not cards:
        return None
    driver, capabilities = int(cards[0][0]), [float(capability) for _, capability in cards]
    if driver >= 580 and min(capabilities) >= 7.5:
        return None
    return "cu118" if driver < 525 else "cu128" if max(capabilities) >= 10 else "cu126"
