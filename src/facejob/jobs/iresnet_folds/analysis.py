"""Everything that is estimated from one model's calibration and test scores."""

from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

from facejob.jobs.iresnet_folds.arrays import cached
from facejob.jobs.iresnet_folds.cells import CellRecord
from facejob.jobs.iresnet_folds.digests import value_digest
from facejob.jobs.iresnet_folds.pairs import IMPOSTOR, Floats
from facejob.jobs.iresnet_folds.params import Analysis, Params
from facejob.jobs.iresnet_folds.rates import METRICS, estimate, metrics, support
from facejob.jobs.iresnet_folds.resampling import balanced_counts
from facejob.jobs.iresnet_folds.study import Study

REPLICATES = Path("bootstrap")
Row = dict[str, Any]


@dataclass(frozen=True)
class Evaluation:
    """A setting is a target with a calibration and a test population, in the order of `settings`."""

    point: Floats
    """(setting, metric)"""
    replicates: Floats
    """(setting, metric, replicate)"""
    reweighted: Floats
    """(target, metric): everyone, weighted as a balanced population."""
    subsampled: Floats
    """(target, metric, draw)"""
    tail_support: list[Row]
    test_support: list[Row]


def settings(analysis: Analysis) -> list[Row]:
    return [
        {"target": target, "calibration_population": calibration, "test_population": test}
        for target, calibration, test in product(analysis.targets, analysis.populations, analysis.populations)
    ]


def evaluate(folder: Path, record: CellRecord, study: Study, params: Params, multiplicities: Floats) -> Evaluation:
    operate, test = (record.read_scores(folder, role, study) for role in ("operate", "test"))
    targets, populations = params.targets, params.populations

    def rates(estimates: Floats, populations: tuple[str, ...]) -> Floats:
        return metrics(estimates, test.pairs, populations).reshape(-1, len(METRICS), estimates.shape[-1])

    everyone = np.ones((len(study.people), 1))
    point = estimate(operate, test, everyone, targets, populations)
    replicates = cached(
        REPLICATES / f"{record.cell.name}.npz",
        value_digest([study.digest, record.scores_sha256, params.settings(Analysis)]),
        lambda: estimate(operate, test, multiplicities, targets, populations),
    )
    seed = [params.analysis_seed, record.fold, 1]  # One set of draws serves every model of a fold.
    draws = balanced_counts(len(study.people), [operate.pairs, test.pairs], params.draws, seed)
    balanced = rates(estimate(operate, test, np.hstack([everyone, draws]), targets, ["balanced"]), ("balanced",))

    tail_support, test_support = [], []
    for (target, population), threshold in zip(product(targets, populations), point[0].ravel(), strict=True):
        labels = {"target": target, "calibration_population": population, "threshold": float(threshold)}
        tail_support += [labels | row for row in support(operate, threshold, IMPOSTOR)]
        test_support += [labels | row for row in support(test, threshold, slice(None))]
    return Evaluation(
        rates(point, populations)[..., 0],
        rates(replicates, populations),
        balanced[..., 0],
        balanced[..., 1:],
        tail_support,
        test_support,
    )
