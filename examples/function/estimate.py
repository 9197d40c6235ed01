# /// script
# dependencies = []
# ///
"""A function as a job: `facejob sweep estimate.py::pi --grid samples=100,100000`."""

import math
import random


def pi(samples: int = 10_000, seed: int = 0) -> dict[str, float]:
    chance = random.Random(seed)
    inside = sum(math.hypot(chance.random(), chance.random()) < 1 for _ in range(samples))
    return {"error": abs(4 * inside / samples - math.pi), "estimate": 4 * inside / samples}
