"""Choose the device and the precision, and seed the random generators."""

import ctypes
import platform
import random
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
import torch

from facejob.jobs.common.cpus import usable_cpus
from facejob.jobs.definition import JobError, Precision

Module = TypeVar("Module", bound=torch.nn.Module)
_HALF_TYPES = {"bf16": torch.bfloat16, "fp16": torch.float16}


@dataclass(frozen=True)
class Compute:
    device: torch.device
    precision: Precision = "fp32"

    @property
    def dtype(self) -> torch.dtype:
        return _HALF_TYPES.get(self.precision, torch.float32)

    @property
    def is_gpu(self) -> bool:
        return self.device.type == "cuda"

    @property
    def name(self) -> str:
        """Such as `NVIDIA A100 80GB PCIe, bf16`."""
        return f"{torch.cuda.get_device_name(self.device) if self.is_gpu else 'CPU'}, {self.precision}"

    def autocast(self) -> torch.autocast:
        half = _HALF_TYPES.get(self.precision)
        return torch.autocast(self.device.type, half, enabled=half is not None)

    @contextmanager
    def training(self) -> Iterator[None]:
        """Only in here may `tf32` round the inputs of products. Scores never do."""
        _allow_tf32(self.precision == "tf32")
        try:
            yield
        except torch.OutOfMemoryError:
            raise JobError("the GPU ran out of memory. Use a smaller batch or micro-batch, or a larger GPU.") from None
        finally:
            _allow_tf32(False)

    def place(self, module: Module) -> Module:
        """Move a convolutional network to the device, channels-last."""
        module.to(self.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        return module


def pick_compute(precision: Precision = "auto", place: int = 0) -> Compute:
    """A GPU if there is one: that of this `place` in a team. Emulating bf16 is slow, so `auto` avoids it."""
    torch.set_num_threads(min(torch.get_num_threads(), usable_cpus()))
    if not torch.cuda.is_available():
        _keep_freed_memory()
        if precision == "auto":
            precision = "bf16" if torch.cpu._is_avx512_bf16_supported() else "fp32"
        return Compute(torch.device("cpu"), "fp32" if precision == "tf32" else precision)
    device = torch.device("cuda", place % torch.cuda.device_count())
    torch.cuda.set_device(device)
    # Autotuning would take seconds, and choose other kernels in each run.
    torch.backends.cudnn.benchmark, torch.backends.cudnn.deterministic = False, True
    _allow_tf32(False)
    modern = torch.cuda.get_device_capability(device)[0] >= 8
    if precision in ("bf16", "tf32") and not modern:
        raise JobError(f"{torch.cuda.get_device_name(device)} has no {precision}. Use -p precision=fp16 or fp32.")
    return Compute(device, ("bf16" if modern else "fp16") if precision == "auto" else precision)


def _allow_tf32(allowed: bool) -> None:
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = allowed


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
