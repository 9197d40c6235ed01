"""The five figures, all drawn from the table of bootstrap intervals."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import cycle, product
from pathlib import Path
from typing import NamedTuple

from matplotlib.axes import Axes

from facejob.jobs.common.outputs.plots import figure
from facejob.jobs.iresnet_folds.analysis import Row
from facejob.jobs.iresnet_folds.params import BASELINE, Params

_COLORS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000")
_MARKERS = "os^Dv"


class Chart(NamedTuple):
    name: str
    title: str
    quantity: str
    series: Mapping[str, Row]
    """Each legend entry, with the values that its rows have."""
    marks_target: bool = False


def charts(populations: Sequence[str]) -> Iterator[Chart]:
    first = populations[0]
    calibrated = f"({first} calibration)"

    def subgroups(reference: str | None = None, **labels: str) -> dict[str, Row]:
        fixed = {"reference": reference, "calibration_population": first, "test_population": first}
        return {label: {"metric": metric, **fixed} for metric, label in labels.items()}

    def by_population(metric: str) -> dict[str, Row]:
        return {
            f"{a} calibration, {b} test": {
                "metric": metric,
                "reference": None,
                "calibration_population": a,
                "test_population": b,
            }
            for a, b in product(populations, repeat=2)
        }

    genders = {"fnr_m": "male", "fnr_f": "female"}
    couples = {"fpr_mm": "male-male", "fpr_ff": "female-female", "fpr_mf": "male-female"}
    yield Chart("subgroup_fnr", f"False rejections by gender {calibrated}", "FNR (%)", subgroups(None, **genders))
    yield Chart(
        "subgroup_fpr",
        f"False acceptances by gender {calibrated}",
        "FPR (%)",
        subgroups(None, **couples),
        True,
    )
    yield Chart(
        "subgroup_change",
        f"Paired change in false rejections from {BASELINE} {calibrated}",
        "change in FNR (points; lower is better)",
        subgroups(BASELINE, **genders, fnr_gap="female minus male"),
    )
    yield Chart("population_tpr", "True acceptances by population", "TPR (%)", by_population("tpr"))
    yield Chart("population_fpr", "False acceptances by population", "FPR (%)", by_population("fpr"), True)


def draw_figures(folder: Path, intervals: Sequence[Row], params: Params, caveat: str) -> None:
    withheld = any(row["low"] is None for row in intervals)
    legend_title = "Means over folds and seeds, with 95% person-level bootstrap intervals" + (
        " (no bar: too few valid replicates)" if withheld else ""
    )
    for chart in charts(params.populations):
        paths = [folder / f"{chart.name}.{suffix}" for suffix in ("pdf", "png")]
        size = (max(4.8 * len(params.targets), 7.5), 4.8)
        with figure(*paths, size=size, title="\n".join(filter(None, [chart.title, caveat]))) as drawing:
            for position, target in enumerate(params.targets, 1):
                axes = drawing.add_subplot(1, len(params.targets), position, ylabel=chart.quantity)
                axes.set_title(f"target FPR {target * 100:g}%", fontsize=10)
                _draw_panel(axes, chart, [row for row in intervals if row["target"] == target])
                if chart.marks_target:
                    axes.axhline(target * 100, color="grey", linestyle="--", linewidth=1, label="target")
                    axes.set_ylim(bottom=0)
            if (entries := axes.get_legend_handles_labels())[0]:
                columns = 4 if chart.name.startswith("subgroup") else 2
                drawing.legend(*entries, loc="outside lower center", ncols=columns, title=legend_title, frameon=False)


def _draw_panel(axes: Axes, chart: Chart, rows: Sequence[Row]) -> None:
    series = {label: [row for row in rows if wanted.items() <= row.items()] for label, wanted in chart.series.items()}
    conditions = list(dict.fromkeys(row["condition"] for found in series.values() for row in found))
    if not conditions:
        axes.text(0.5, 0.5, "no paired runs", ha="center", transform=axes.transAxes)
        return
    gap = 0.6 / len(series)
    for number, (label, color, marker) in enumerate(zip(series, cycle(_COLORS), cycle(_MARKERS))):
        shift = (number - (len(series) - 1) / 2) * gap
        places = [conditions.index(row["condition"]) + shift for row in series[label]]
        estimates = [row["estimate"] * 100 for row in series[label]]
        axes.plot(places, estimates, marker, color=color, label=label, clip_on=False)
        for place, row in zip(places, series[label], strict=True):
            if row["low"] is not None:
                axes.plot([place, place], [row["low"] * 100, row["high"] * 100], color=color)
    if any(wanted["reference"] for wanted in chart.series.values()):
        axes.axhline(0, color="grey", linewidth=0.8, zorder=0)
    axes.set_xticks(range(len(conditions)), conditions)
    axes.set(xlim=(-0.5, len(conditions) - 0.5), xlabel="condition")
    axes.grid(axis="y", alpha=0.25)
