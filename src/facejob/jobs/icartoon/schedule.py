"""How the learning rate moves, and when dev passes come."""

import math
from dataclasses import dataclass

from facejob.jobs.icartoon.params import Params

_STUDYS_INTERVAL, _STUDYS_PATIENCE = 300, 20
_LEAST_PATIENCE = 5
_TRAINING_FOR_EACH_DEV = 9
TRAINING_COST = 3
"""An image's forward and backward pass, in forward passes."""


@dataclass(frozen=True)
class Schedule:
    steps: int
    warmup: int
    eval_every: int
    patience: int

    @classmethod
    def of(cls, params: Params, steps: int, images_a_step: int, dev_images: int) -> "Schedule":
        affordable = math.ceil(_TRAINING_FOR_EACH_DEV * dev_images / (TRAINING_COST * images_a_step))
        every = params.eval_every or max(affordable, min(_STUDYS_INTERVAL, steps // 10), 1)
        passes = math.ceil(_STUDYS_INTERVAL * _STUDYS_PATIENCE / every)
        patience = params.patience or min(max(passes, _LEAST_PATIENCE), _STUDYS_PATIENCE)
        return cls(steps, min(params.warmup_steps, steps // 4), every, patience)

    def share_of_peak(self, step: int) -> float:
        """`step` counts from 1."""
        if step <= self.warmup:
            return step / self.warmup
        return (1 + math.cos(math.pi * (step - 1 - self.warmup) / (self.steps - self.warmup))) / 2
