"""Choose the device and the precision, and seed the random generators."""

import ctypes
import platform
import random
from dataclasses import dataclass
from typing import Literal, TypeVar

import numpy as np
import torch

from facejob.jobs.common.cpus import usable_cpus

Precision = Literal["auto", "fp32", "bf16"]
Module = TypeVar("Module", bound=torch.nn.Module)


@dataclass(frozen=True)
class Compute:
    device: torch.device
    dtype: torch.dtype

    @property
    def name(self) -> str:
        """Such as `NVIDIA A100 80GB PCIe, bf16`."""
        where = torch.cuda.get_device_name(self.device) if self.device.type == "cuda" else "CPU"
        return f"{where}, {'bf16' if self.dtype == torch.bfloat16 else 'fp32'}"

    def autocast(self) -> torch.autocast:
        return torch.autocast(self.device.type, torch.bfloat16, enabled=self.dtype == torch.bfloat16)

    def place(self, module: Module) -> Module:
        """Move a convolutional network to the device, channels-last."""
        module.to(self.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        return module

    def synchronize(self) -> None:
        if self.device.type == "cuda":
            torch.cuda.synchronize(self.device)


def pick_compute(precision: Precision = "auto") -> Compute:
    """The GPU if there is one. `auto` means bf16 only where it is native: emulating it is slow."""
    torch.set_num_threads(min(torch.get_num_threads(), usable_cpus()))
    if torch.cuda.is_available():
        device, native_bf16 = torch.device("cuda"), torch.cuda.get_device_capability()[0] >= 8
        torch.backends.cudnn.benchmark = True
    else:
        device, native_bf16 = torch.device("cpu"), torch.cpu._is_avx512_bf16_supported()
        _keep_freed_memory()
    bf16 = precision == "bf16" or (precision == "auto" and native_bf16)
    return Compute(device, torch.bfloat16 if bf16 else torch.float32)


def _keep_freed_memory() -> None:
    """glibc hands large blocks back to the kernel, so each step would fault its activations in afresh."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_max = -1, -4
        libc = ctypes.CDLL(None)
        libc.mallopt(mmap_max, 0)
        libc.mallopt(trim_threshold, 2**31 - 1)


def seed_everything(seed: int) -> None:
    random.seed(seed)
    np.random.seed(seed % 2**32)
    torch.manual_seed(seed)
