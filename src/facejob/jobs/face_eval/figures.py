"""The ROC, the two distributions of scores, and the cumulative match curve."""

import numpy as np

from facejob.jobs.common.outputs.plots import figure
from facejob.jobs.face_eval.measures import Flags, Floats, Ints, Roc, best_threshold


def draw_figures(scores: Floats, same: Flags, ranks: Ints, people: int, label: str) -> None:
    roc, least_far = Roc.of(scores, same), 1 / max((~same).sum(), 10)
    with figure("roc.png", title=f"Verification, {len(scores):,} pairs{label}") as drawing:
        axes = drawing.add_subplot(xlabel="false-accept rate", ylabel="true-accept rate", xscale="log")
        axes.step(roc.far.clip(least_far / 2), roc.tar, where="post", label=f"AUC {roc.area:.3f}")
        axes.plot(roc.equal_error_rate, 1 - roc.equal_error_rate, "o", label=f"EER {roc.equal_error_rate:.1%}")
        axes.set(xlim=(least_far, 1), ylim=(0, 1.01))
        axes.grid(alpha=0.25)
        axes.legend(frameon=False)
    with figure("scores.png", title=f"Scores of the pairs{label}") as drawing:
        axes, edges = drawing.add_subplot(xlabel="cosine", ylabel="pairs"), np.histogram_bin_edges(scores, 50).tolist()
        axes.hist(scores[same], edges, alpha=0.6, label="one person")
        axes.hist(scores[~same], edges, alpha=0.6, label="two people")
        axes.axvline(best_threshold(scores, same), color="grey", linestyle=":", label="best threshold")
        axes.legend(frameon=False)
    with figure("cmc.png", title=f"Identification among {people:,} people{label}") as drawing:
        axes, places = drawing.add_subplot(xlabel="k", ylabel="Rank@k", xscale="log"), np.arange(1, people + 1)
        axes.plot(places, np.bincount(ranks, minlength=people + 1)[1:].cumsum() / len(ranks), label="model")
        axes.plot(places, places / people, ":", color="grey", label="chance")
        axes.set(xlim=(1, people), ylim=(0, 1.01))
        axes.grid(alpha=0.25)
        axes.legend(frameon=False)
