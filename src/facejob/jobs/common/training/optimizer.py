"""Optimisers that never wait for the GPU, so that a CUDA graph can hold their step.

They call torch.optim's functions, because its classes import PyTorch's compiler, which takes seconds.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim.adamw import adamw
from torch.optim.sgd import sgd

from facejob.jobs.common.device import Compute

Groups = Sequence[tuple[Iterable[nn.Parameter], float]]
"""Weights, with their peak learning rate."""


@dataclass
class _Step:
    """What GradScaler needs of an optimiser whose kernels skip an overflow themselves."""

    param_groups: list[dict[str, list[Tensor]]]
    update: Callable[..., None]
    _step_supports_amp_scaling = True

    def step(self) -> None:
        """The scaler sets these two, unless it is disabled."""
        self.update(**{name: getattr(self, name, None) for name in ("grad_scale", "found_inf")})


class Optimizer(ABC):
    """In fp16 it scales the loss, and skips a step whose gradients overflow."""

    def __init__(self, groups: Groups, compute: Compute, weight_decay: float) -> None:
        self._compute, self._weight_decay = compute, weight_decay
        self._groups = [(list(weights), peak) for weights, peak in groups]
        # A graph reads its rates from the GPU.
        self._rates: list[Any] = [torch.tensor(p, device=compute.device) if compute.is_gpu else p for _, p in groups]
        self.weights: list[Tensor] = [weight for weights, _ in self._groups for weight in weights]
        self._state = {weight: self._first_state(weight) for weight in self.weights}
        # From PyTorch's 65,536, the scale would skip a run's first steps on its way down. So it climbs instead.
        self._scaler = torch.amp.GradScaler(
            compute.device.type, init_scale=128, growth_interval=200, enabled=compute.dtype == torch.float16
        )

    @abstractmethod
    def _first_state(self, weight: Tensor) -> dict[str, Tensor]: ...

    @abstractmethod
    def _update(self, weights: list[Tensor], gradients: list[Tensor], **options: Any) -> None: ...

    def _column(self, name: str, weights: list[Tensor]) -> list[Any]:
        return [self._state[weight].get(name) for weight in weights]

    def set_rate(self, share_of_peak: float) -> None:
        for number, (_, peak) in enumerate(self._groups):
            if self._compute.is_gpu:
                self._rates[number].fill_(peak * share_of_peak)
            else:
                self._rates[number] = peak * share_of_peak

    def backward(self, loss: Tensor) -> None:
        self._scaler.scale(loss).backward()

    def step(self, before: Callable[[list[Tensor]], object] | None = None) -> None:
        """`before` is given the weights, with their true gradients, which it may clip."""
        scaled: Any = _Step([{"params": self.weights}], self._update_groups)
        if before:
            self._scaler.unscale_(scaled)
            before(self.weights)
        self._scaler.step(scaled)
        self._scaler.update()
        for weight in self.weights:
            weight.grad = None

    @torch.no_grad()
    def _update_groups(self, **options: Any) -> None:
        options |= {"weight_decay": self._weight_decay, "maximize": False, "fused": True}
        for (weights, _), rate in zip(self._groups, self._rates, strict=True):
            gradients: dict[Tensor, Tensor] = {weight: weight.grad for weight in weights if weight.grad is not None}
            self._update(list(gradients), list(gradients.values()), lr=rate, **options)

    def state_dict(self) -> dict[str, Any]:
        return {"state": dict(enumerate(self._state.values())), "scaler": self._scaler.state_dict()}

    def load_state_dict(self, saved: Mapping[str, Any]) -> None:
        """The settings stay this run's, so a checkpoint can move between devices and precisions."""
        for number, own in enumerate(self._state.values()):
            for name in own.keys() & saved["state"].get(number, {}).keys():
                own[name].copy_(saved["state"][number][name])
        if saved.get("scaler"):
            self._scaler.load_state_dict(saved["scaler"])


class AdamW(Optimizer):
    def _first_state(self, weight: Tensor) -> dict[str, Tensor]:
        moments = {name: torch.zeros_like(weight) for name in ("exp_avg", "exp_avg_sq")}
        return {"step": weight.new_zeros(()), **moments}

    def _update(self, weights: list[Tensor], gradients: list[Tensor], **options: Any) -> None:
        means, squares, steps = (self._column(name, weights) for name in ("exp_avg", "exp_avg_sq", "step"))
        adamw(weights, gradients, means, squares, [], steps, amsgrad=False, beta1=0.9, beta2=0.999, eps=1e-8, **options)


class Sgd(Optimizer):
    def __init__(self, groups: Groups, compute: Compute, momentum: float, weight_decay: float = 0) -> None:
        self._momentum = momentum
        super().__init__(groups, compute, weight_decay)

    def _first_state(self, weight: Tensor) -> dict[str, Tensor]:
        return {"momentum_buffer": torch.zeros_like(weight)} if self._momentum else {}

    def _update(self, weights: list[Tensor], gradients: list[Tensor], **options: Any) -> None:
        momenta = self._column("momentum_buffer", weights)
        sgd(weights, gradients, momenta, momentum=self._momentum, dampening=0, nesterov=False, **options)
