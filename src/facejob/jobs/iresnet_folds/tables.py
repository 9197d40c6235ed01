"""The exported tables: per run, and averaged over paired runs."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import combinations, product
from statistics import fmean
from typing import NamedTuple

import numpy as np

from facejob.jobs.iresnet_folds.analysis import Evaluation, Row, settings
from facejob.jobs.iresnet_folds.pairs import Flags, Floats
from facejob.jobs.iresnet_folds.params import BASELINE, Cell, Params
from facejob.jobs.iresnet_folds.rates import METRICS
from facejob.jobs.iresnet_folds.resampling import interval

Evaluations = Mapping[Cell, Evaluation]
_STATISTICS: dict[str, Callable[[list[int]], float]] = {"min": min, "mean": fmean, "max": max}


class Contrast(NamedTuple):
    """A condition by itself, or minus a reference condition of the same fold and seed."""

    condition: str
    reference: str | None
    runs: list[tuple[Cell, Cell | None]]

    def by_fold(self, values: Mapping[Cell, Floats]) -> list[Floats]:
        """Each fold's values, stacked by seed."""
        folds = defaultdict(list)
        for cell, partner in self.runs:
            folds[cell.fold].append(values[cell] - values[partner] if partner else values[cell])
        return [np.stack(seeds) for seeds in folds.values()]


def contrasts(cells: Sequence[Cell], conditions: Sequence[str]) -> Iterator[Contrast]:
    ordered = sorted(conditions, key=lambda name: name != BASELINE)
    for reference, condition in (*product([None], ordered), *combinations(ordered, 2)):
        runs = [
            (
                cell,
                Cell(reference, cell.fold, None if reference == BASELINE else cell.seed) if reference else None,
            )
            for cell in cells
            if cell.condition == condition
        ]
        if paired := [(cell, partner) for cell, partner in runs if partner is None or partner in cells]:
            yield Contrast(condition, reference, paired)


def mean_of(folds: Sequence[Floats]) -> Floats:
    """Folds count equally, even in a partial study where they have different numbers of seeds."""
    return np.asarray(np.mean([seeds.mean(0) for seeds in folds], axis=0))


def spread(folds: Sequence[Floats]) -> dict[str, Floats | None]:
    """The mean and its SDs; None for an SD with only one value behind it."""
    runs = np.concatenate(folds)
    variances = [seeds.var(0, ddof=1) for seeds in folds if len(seeds) > 1]
    return {
        "mean": mean_of(folds),
        "sd_pooled": runs.std(0, ddof=1) if len(runs) > 1 else None,
        "sd_between_seeds": np.sqrt(np.mean(variances, axis=0)) if variances else None,
        "sd_between_folds": np.std([seeds.mean(0) for seeds in folds], axis=0, ddof=1) if folds[1:] else None,
    }


def _rows(labels: Row, kinds: Sequence[Row], columns: Mapping[str, Floats | None]) -> list[Row]:
    """A row per kind and metric, from columns of that shape."""
    return [
        {**labels, **kind, "metric": metric}
        | {name: None if values is None else float(values[i, j]) for name, values in columns.items()}
        for i, kind in enumerate(kinds)
        for j, metric in enumerate(METRICS)
    ]


def build_tables(
    evaluations: Evaluations, params: Params, empty: Mapping[int, Mapping[str, Flags]]
) -> dict[str, list[Row]]:
    """`empty` gives, by fold, the replicates in which each category is empty."""
    compared = list(contrasts(list(evaluations), params.conditions))
    kinds = settings(params)
    points = {cell: found.point for cell, found in evaluations.items()}
    tail = [cell._asdict() | row for cell, found in evaluations.items() for row in found.tail_support]
    return {
        "per_run_metrics": [
            cell._asdict() | kind | dict(zip(METRICS, values, strict=True))
            for cell, point in points.items()
            for kind, values in zip(kinds, point.tolist(), strict=True)
        ],
        "main_results_mean_std": [
            row for contrast in compared for row in _rows(_labels(contrast), kinds, spread(contrast.by_fold(points)))
        ],
        "bootstrap_intervals": [
            row for contrast in compared for row in _intervals(contrast, evaluations, kinds, empty)
        ],
        **_sensitivity(evaluations, compared, params),
        "tail_support_per_run": tail,
        "tail_support_summary": _support_summary(tail),
        "test_support_per_run": [
            cell._asdict() | row for cell, found in evaluations.items() for row in found.test_support
        ],
    }


def _labels(contrast: Contrast) -> Row:
    return {"condition": contrast.condition, "reference": contrast.reference, "runs": len(contrast.runs)}


def _intervals(
    contrast: Contrast,
    evaluations: Evaluations,
    kinds: Sequence[Row],
    empty: Mapping[int, Mapping[str, Flags]],
) -> Iterator[Row]:
    point = mean_of(contrast.by_fold({cell: found.point for cell, found in evaluations.items()}))
    replicates = mean_of(contrast.by_fold({cell: found.replicates for cell, found in evaluations.items()}))
    folds = sorted({cell.fold for cell, _ in contrast.runs})
    rows = _rows(_labels(contrast), kinds, {"estimate": point})
    for row, values in zip(rows, replicates.reshape(len(rows), -1), strict=True):
        low, high, valid = interval(values)
        reasons = [
            f"fold {fold} {category}: {where.sum()}"
            for fold in folds
            for category, where in empty[fold].items()
            if np.isnan(values[where]).all()
        ]
        yield row | {
            "low": low,
            "high": high,
            "valid_replicates": valid,
            "invalid_replicates": len(values) - valid,
            "empty_categories": "; ".join(reasons),
        }


def _sensitivity(evaluations: Evaluations, compared: Sequence[Contrast], params: Params) -> dict[str, list[Row]]:
    """Balancing by dropping people, beside balancing by weights."""
    kinds = [{"target": target} for target in params.targets]
    reweighted = {cell: found.reweighted for cell, found in evaluations.items()}
    subsampled = {cell: found.subsampled.mean(-1) for cell, found in evaluations.items()}
    per_run, averaged = [], []
    for cell, found in evaluations.items():
        columns = {
            "reweighted": reweighted[cell],
            "subsample_mean": subsampled[cell],
            "subsample_sd": found.subsampled.std(-1, ddof=1),
            "subsample_min": found.subsampled.min(-1),
            "subsample_max": found.subsampled.max(-1),
        }
        per_run += _rows({**cell._asdict(), "draws": params.draws}, kinds, columns)
    for contrast in compared:
        summary = {
            "reweighted": mean_of(contrast.by_fold(reweighted)),
            **spread(contrast.by_fold(subsampled)),
        }
        averaged += _rows(_labels(contrast), kinds, summary)
    return {"sensitivity_per_run": per_run, "sensitivity_mean_std": averaged}


def _support_summary(per_run: Sequence[Row]) -> list[Row]:
    keys = ("condition", "target", "calibration_population", "category")
    groups = defaultdict(list)
    for row in per_run:
        groups[tuple(row[key] for key in keys)].append(row)
    return [
        dict(zip(keys, group, strict=True))
        | {"runs": len(rows), "runs_without_errors": sum(not row["errors"] for row in rows)}
        | {
            f"{column}_{name}": statistic([row[column] for row in rows])
            for column in ("errors", "error_units", "error_people")
            for name, statistic in _STATISTICS.items()
        }
        for group, rows in groups.items()
    ]
