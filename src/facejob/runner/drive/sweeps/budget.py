"""Keeping the cells of a sweep inside one --max-cost."""

import math
import threading


class Budget:
    """Each cell's worst case is set aside before it starts, and replaced by its cost when it ends."""

    def __init__(self, limit: float | None, worst_case: float, spent: float) -> None:
        self._left, self._worst_case = (limit or math.inf) - spent, worst_case
        self._running = 0
        self._changed = threading.Condition()

    def reserve(self, *, already_running: bool = False) -> bool:
        with self._changed:
            if not already_running:
                self._changed.wait_for(lambda: self._left >= self._worst_case or not self._running)
                if self._left < self._worst_case:
                    return False
            self._left -= self._worst_case
            self._running += 1
            return True

    def settle(self, cost: float | None) -> None:
        """None means that the host may still be billing."""
        with self._changed:
            self._left += 0 if cost is None else self._worst_case - cost
            self._running -= 1
            self._changed.notify_all()
