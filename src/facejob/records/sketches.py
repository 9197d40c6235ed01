"""A run's curves with no more points than a chart can show."""

from typing import Self

from pydantic import model_validator

from facejob.records.base import Model, Record, Sha256


class Points(Model):
    xs: list[float]
    ys: list[float]

    @model_validator(mode="after")
    def _come_in_pairs(self) -> Self:
        if not 0 < len(self.xs) == len(self.ys):
            raise ValueError("it needs as many xs as ys, and one at least")
        return self


class Sketch(Points):
    x_label: str
    means: Points | None = None
    """Of each stretch, if points were left out. Smoothing the extremes that are kept would mislead."""


class Sketches(Record):
    """It only saves reading long metric files, which give the same."""

    of_files: Sha256
    """The `tree_digest` of the metric files."""
    curves: dict[str, Sketch]
