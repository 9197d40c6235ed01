"""iresnet_folds' bootstrap at the study's size, on synthetic scores."""

import time

import numpy as np

from facejob.jobs.iresnet_folds.pairs import Pairs, draw_pairs
from facejob.jobs.iresnet_folds.params import Params
from facejob.jobs.iresnet_folds.rates import Scored, estimate
from facejob.jobs.iresnet_folds.resampling import bootstrap_counts
from facejob.jobs.iresnet_folds.splits import Person, split_folds
from tests.jobs.plain_bootstrap import plain_estimate

PLAIN_REPLICATES = 20


def time_bootstrap() -> tuple[float, float]:
    """Seconds for 39 evaluations: a plain loop's, and ours."""
    params, random = Params(), np.random.default_rng(0)
    people = [Person(str(n), "male" if n < 711 else "female", "AB"[n % 2]) for n in range(919)]
    owner = np.sort(np.arange(25_491) % 919)
    folds, _ = split_folds(people, params)
    counts = bootstrap_counts(people, params.replicates, 0)
    fast = plain = 0.0
    for roles in folds:
        drawn = [
            draw_pairs(owner, roles[role], params.genuine_cap, params.impostor_cap, random)
            for role in ("operate", "test")
        ]
        both = [Pairs.of(images, owner, np.arange(919) >= 711) for images in drawn]
        for _ in range(13):
            operate, test = (Scored(pairs, random.normal(0.4 * pairs.genuine, 0.1)) for pairs in both)
            started = time.perf_counter()
            estimates = estimate(operate, test, counts, params.targets, params.populations)
            fast += time.perf_counter() - started
        # The plain loop is timed on a few replicates, and at one of the four settings, which is in its favour.
        started = time.perf_counter()
        rates = [
            plain_estimate(operate, test, counts[:, n], params.targets[0], "natural")[1]
            for n in range(PLAIN_REPLICATES)
        ]
        plain += (time.perf_counter() - started) * 13 * params.replicates / PLAIN_REPLICATES
        np.testing.assert_allclose(estimates[2:, 0, 0, :PLAIN_REPLICATES].T, rates, atol=1e-12)
    return plain, fast
