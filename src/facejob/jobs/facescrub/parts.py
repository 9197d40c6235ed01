"""Parts 3 to 7: the fits, and what is measured on them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from facejob.jobs.definition import JobError
from facejob.jobs.facescrub.data import SIDE, Data, Face, Split
from facejob.jobs.facescrub.definition import Params
from facejob.jobs.facescrub.regression import Descent, Matrix, accuracy, cost, finite_difference, gradient

Target = Callable[[str], Sequence[float]]
Examples = tuple[Matrix, Matrix]

EARLY_STEPS = 10
LEGIBLE_STEPS = 100
DEMONSTRATION_STEPS = 200
DEMONSTRATION_SIZES = (0.05, 0.5, 0.95, 1.05)
CHECKED_COMPONENTS = 8
H = 1e-6
GRADIENT_TOLERANCE = 1e-3


@dataclass(frozen=True)
class Fit:
    theta: Matrix
    alpha: float
    accuracies: dict[str, float]
    costs: dict[str, float]


@dataclass(frozen=True)
class PairResult:
    fit: Fit
    cost_by_step_size: dict[float, list[float]]
    """Training cost after 0 to DEMONSTRATION_STEPS steps, by share of the largest stable step."""
    from_two_images: Matrix
    stopped_early: Matrix
    from_random: Matrix


@dataclass(frozen=True)
class GenderResult:
    by_size: dict[int, Fit]
    others_accuracy: float | None
    others_images: int

    @property
    def fit(self) -> Fit:
        return self.by_size[max(self.by_size)]


@dataclass(frozen=True)
class GradientCheck:
    components: list[tuple[tuple[int, int], float, float]]
    """Each one's place in theta, its derivative by the formula, and by finite difference."""
    error: float
    """The largest difference, relative to the derivative."""


@dataclass(frozen=True)
class RecognitionResult:
    fit: Fit
    stopped_early: Matrix
    history: list[dict[str, float]]
    confusion: list[list[int]]
    """Validation counts, [true][predicted]."""


def examples(faces: Mapping[str, Sequence[Face]], target: Target, limit: int | None = None) -> Examples:
    """X (1,025 x m, its first row ones) and Y (k x m), from at most `limit` faces of each person."""
    chosen = [(name, face) for name, own in faces.items() for face in own[:limit]]
    x = np.ones((1 + SIDE * SIDE, len(chosen)))
    x[1:] = np.stack([face.pixels.ravel() for _, face in chosen], axis=1) / 255
    return x, np.array([target(name) for name, _ in chosen], np.float64).T.copy()


def pair_task(split: Split, pair: Sequence[str], params: Params) -> PairResult:
    """Parts 3 and 4. The first of the pair is +1."""

    def target(name: str) -> list[float]:
        return [1 if name == pair[0] else -1]

    sets = {part: examples({n: faces[n] for n in pair}, target) for part, faces in split.parts().items()}
    descent = _descent(sets["train"], params)
    stops = list(range(DEMONSTRATION_STEPS + 1))
    two_images = _descent(examples({name: split.train[name] for name in pair}, target, 2), params)
    noise = np.random.default_rng(params.seed).normal(0, 0.1, (len(descent.x), 1))
    return PairResult(
        fit=_measure(descent.after(params.pair_steps), descent.alpha, sets),
        cost_by_step_size={
            size: [
                cost(theta, *sets["train"]) for theta in descent.path(stops, alpha=size * descent.largest_stable_alpha)
            ]
            for size in DEMONSTRATION_SIZES
        },
        from_two_images=two_images.after(params.pair_steps),
        stopped_early=descent.after(EARLY_STEPS),
        from_random=descent.after(params.pair_steps, start=noise),
    )


def gender_task(data: Data, split: Split, params: Params) -> GenderResult | None:
    """Part 5. Female is +1. None unless every actor's gender is known, and both occur."""
    if {data.genders.get(name) for name in data.cast.actors} != {"female", "male"}:
        return None

    def target(name: str) -> list[float]:
        return [1 if data.genders[name] == "female" else -1]

    most = max(map(len, split.train.values()))
    held_out = {"val": examples(split.val, target), "test": examples(split.test, target)}
    by_size = {}
    for size in [*(size for size in (2, 5, *range(10, most, 10)) if size < most), most]:
        train = examples(split.train, target, size)
        descent = _descent(train, params)
        by_size[size] = _measure(descent.after(params.steps), descent.alpha, {"train": train, **held_out})
    others = {name: data.faces[name] for name in data.cast.others if name in data.genders}
    images = sum(map(len, others.values()))
    return GenderResult(by_size, accuracy(by_size[most].theta, *examples(others, target)) if images else None, images)


def check_gradient(split: Split, params: Params) -> GradientCheck:
    """Part 6, at random weights. A wrong gradient would make every other figure wrong, so it ends the run."""
    x, y = examples(split.train, _one_hot(list(split.train)))
    generator = np.random.default_rng(params.seed)
    theta = generator.normal(0, 0.01, (len(x), len(y)))
    formula = gradient(theta, x, y)
    # Relative error means nothing near zero, so draw from the larger half.
    larger = np.argwhere(np.abs(formula) >= np.median(np.abs(formula[formula != 0])))
    components = [
        ((p, q), float(formula[p, q]), finite_difference(theta, x, y, (p, q), H))
        for p, q in generator.permutation(larger)[:CHECKED_COMPONENTS].tolist()
    ]
    error = max(abs(measured / exact - 1) for _, exact, measured in components)
    if not error < GRADIENT_TOLERANCE:
        raise JobError(f"the gradient is {error:.1e} away from finite differences. Check regression.gradient.")
    return GradientCheck(components, error)


def recognition_task(split: Split, params: Params) -> RecognitionResult:
    """Parts 7 and 8."""
    actors = list(split.train)
    sets = {part: examples(faces, _one_hot(actors)) for part, faces in split.parts().items()}
    descent = _descent(sets["train"], params)
    stops = sorted({round(params.steps ** (point / 20)) for point in range(21)})
    fits = [_measure(theta, descent.alpha, sets) for theta in descent.path(stops)]
    history = [
        {
            "step": step,
            **{f"{part}_cost": fit.costs[part] for part in ("train", "val")},
            **{f"{part}_accuracy": fit.accuracies[part] for part in ("train", "val")},
        }
        for step, fit in zip(stops, fits, strict=True)
    ]
    x, y = sets["val"]
    confusion = np.zeros((len(actors), len(actors)), int)
    np.add.at(confusion, (y.argmax(axis=0), (fits[-1].theta.T @ x).argmax(axis=0)), 1)
    return RecognitionResult(fits[-1], descent.after(LEGIBLE_STEPS), history, confusion.tolist())


def _one_hot(actors: Sequence[str]) -> Target:
    return lambda name: [float(name == actor) for actor in actors]


def _descent(train: Examples, params: Params) -> Descent:
    return Descent(*train, step_size=params.step_size, stepwise=params.stepwise)


def _measure(theta: Matrix, alpha: float, sets: Mapping[str, Examples]) -> Fit:
    return Fit(
        theta,
        alpha,
        {part: accuracy(theta, x, y) for part, (x, y) in sets.items()},
        {part: cost(theta, x, y) for part, (x, y) in sets.items()},
    )
