"""Least squares by gradient descent, in float64.

`x` is n x m (an example a column), `y` is k x m and `theta` is n x k.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

Matrix = NDArray[np.float64]


def cost(theta: Matrix, x: Matrix, y: Matrix) -> float:
    return float(np.sum((theta.T @ x - y) ** 2))


def gradient(theta: Matrix, x: Matrix, y: Matrix) -> Matrix:
    return 2 * (x @ (theta.T @ x - y).T)


def finite_difference(theta: Matrix, x: Matrix, y: Matrix, component: tuple[int, int], h: float) -> float:
    moved = theta.copy()
    moved[component] += h
    return (cost(moved, x, y) - cost(theta, x, y)) / h


def accuracy(theta: Matrix, x: Matrix, y: Matrix) -> float:
    """By sign for one row of ±1 targets, by argmax for one-hot targets."""
    scores = theta.T @ x
    if len(y) == 1:
        return float(np.mean(scores * y > 0))
    return float(np.mean(scores.argmax(axis=0) == y.argmax(axis=0)))


@dataclass(frozen=True)
class Descent:
    """Full-batch descent with a constant step, `theta -= alpha * gradient`.

    The cost is quadratic, so a step multiplies the gradient's part along each eigenvector of `x @ x.T`
    by `1 - 2 * alpha * eigenvalue`. Any number of steps is therefore a geometric series in the first
    gradient. Summing it gives the loop's own iterate, early stopping and divergence included;
    `stepwise` runs the loop instead.
    """

    x: Matrix
    y: Matrix
    step_size: float = 0.5
    """As a share of the largest stable step."""
    stepwise: bool = False

    @cached_property
    def _spectrum(self) -> tuple[Matrix, Matrix]:
        """The non-zero eigenvalues of `x @ x.T`, ascending, and their eigenvectors."""
        few_examples = self.x.shape[1] < self.x.shape[0]
        values, vectors = np.linalg.eigh(self.x.T @ self.x if few_examples else self.x @ self.x.T)
        real = values > values[-1] * len(values) * np.finfo(np.float64).eps
        values, vectors = values[real], vectors[:, real]
        return values, self.x @ (vectors / np.sqrt(values)) if few_examples else vectors

    @property
    def largest_stable_alpha(self) -> float:
        return float(1 / self._spectrum[0][-1])

    @property
    def alpha(self) -> float:
        return self.largest_stable_alpha * self.step_size

    def after(self, steps: int, *, alpha: float | None = None, start: Matrix | None = None) -> Matrix:
        return self.path([steps], alpha=alpha, start=start)[0]

    def path(self, stops: list[int], *, alpha: float | None = None, start: Matrix | None = None) -> list[Matrix]:
        """Theta after each of the ascending step counts."""
        alpha = self.alpha if alpha is None else alpha
        start = np.zeros((len(self.x), len(self.y))) if start is None else start
        return (self._loop if self.stepwise else self._series)(stops, alpha, start)

    def _loop(self, stops: list[int], alpha: float, theta: Matrix) -> list[Matrix]:
        thetas = []
        for steps in np.diff([0, *stops]):
            for _ in range(steps):
                theta = theta - alpha * gradient(theta, self.x, self.y)
            thetas.append(theta)
        return thetas

    def _series(self, stops: list[int], alpha: float, start: Matrix) -> list[Matrix]:
        values, vectors = self._spectrum
        parts = vectors.T @ gradient(start, self.x, self.y)
        sums = ((1 - (1 - 2 * alpha * values) ** steps) / (2 * values) for steps in stops)
        return [start - vectors @ (total[:, None] * parts) for total in sums]
