"""An optimiser that never waits for the GPU, so that a CUDA graph can hold its step."""

import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from facejob.jobs.common.device import Compute

Groups = Sequence[tuple[Iterable[nn.Parameter], float]]
"""Weights, with their peak learning rate."""

warnings.filterwarnings("ignore", "This instance was constructed with capturable=True")


class Optimizer:
    """In fp16 it scales the loss, and skips a step whose gradients overflow."""

    def __init__(self, kind: type[torch.optim.Optimizer], groups: Groups, compute: Compute, **options: Any) -> None:
        self._peaks = [peak for _, peak in groups]
        rates = [torch.tensor(peak, device=compute.device) if compute.is_gpu else peak for peak in self._peaks]
        listed = [{"params": list(weights), "lr": rate} for (weights, _), rate in zip(groups, rates, strict=True)]
        self._inner = kind(listed, **options)
        self._scaler = torch.amp.GradScaler(compute.device.type, enabled=compute.dtype == torch.float16)
        self.weights: list[Tensor] = [weight for group in self._inner.param_groups for weight in group["params"]]

    @classmethod
    def adamw(cls, groups: Groups, compute: Compute, *, weight_decay: float) -> "Optimizer":
        return cls(torch.optim.AdamW, groups, compute, weight_decay=weight_decay, fused=True, capturable=compute.is_gpu)

    @classmethod
    def sgd(cls, groups: Groups, compute: Compute, *, momentum: float, weight_decay: float = 0) -> "Optimizer":
        made = cls(torch.optim.SGD, groups, compute, momentum=momentum, weight_decay=weight_decay, fused=compute.is_gpu)
        # The fused kernel would leave the momentum uninitialised if its first step were skipped.
        for weight in made.weights if momentum else ():
            made._inner.state[weight]["momentum_buffer"] = torch.zeros_like(weight)
        return made

    def set_rate(self, share_of_peak: float) -> None:
        for group, peak in zip(self._inner.param_groups, self._peaks, strict=True):
            if isinstance(group["lr"], Tensor):
                group["lr"].fill_(peak * share_of_peak)
            else:
                group["lr"] = peak * share_of_peak

    def backward(self, loss: Tensor) -> None:
        self._scaler.scale(loss).backward()

    def step(self, before: Callable[[list[Tensor]], object] | None = None) -> None:
        """`before` is given the weights, with their true gradients, which it may clip."""
        if before:
            self._scaler.unscale_(self._inner)
            before(self.weights)
        self._scaler.step(self._inner)
        self._scaler.update()
        self._inner.zero_grad()

    def state_dict(self) -> dict[str, Any]:
        return {"state": self._inner.state_dict()["state"], "scaler": self._scaler.state_dict()}

    def load_state_dict(self, saved: Mapping[str, Any]) -> None:
        """The settings stay this run's, so a checkpoint can move between devices and precisions."""
        self._inner.load_state_dict({**self._inner.state_dict(), "state": saved["state"]})
        if saved.get("scaler"):
            self._scaler.load_state_dict(saved["scaler"])
        # Fused optimisers walk raw memory, so a channels-last weight needs channels-last moments.
        for weight, state in self._inner.state.items():
            for name, value in state.items():
                if isinstance(value, Tensor) and value.dim() > 0:
                    state[name] = torch.empty_like(weight).copy_(value)
