"""The summarize stage: gather the cells, run the bootstrap, and write the export folder."""

import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from facejob.jobs.common.contract import write_json
from facejob.jobs.common.tables import write_csv
from facejob.jobs.definition import JobError
from facejob.jobs.iresnet_folds.analysis import Row, evaluate, settings
from facejob.jobs.iresnet_folds.cells import RECORD, CellRecord, find_records
from facejob.jobs.iresnet_folds.figures import draw_figures
from facejob.jobs.iresnet_folds.params import Cell, Params
from facejob.jobs.iresnet_folds.resampling import MIN_VALID_PERCENT, bootstrap_counts, empty_categories
from facejob.jobs.iresnet_folds.study import Study
from facejob.jobs.iresnet_folds.tables import build_tables

SMOKE, PARTIAL, FINAL = Path("smoke_exports"), Path("partial_exports"), Path("thesis_exports")
MEANING = {
    "intervals": "95% percentile intervals from resampling people within gender x collection, with the "
    "threshold recalibrated in each replicate. They hold the trained models and the folds fixed, so they "
    f"do not cover retraining. One is withheld if under {MIN_VALID_PERCENT}% of its replicates are valid.",
    "reference": "A row with a reference is its condition minus that one, paired within fold and seed.",
    "sd_pooled": "The SD over all runs. Descriptive only: runs share people, so it gives no standard error.",
    "sd_between_seeds": "The root of the mean, over folds, of the variance between a fold's seeds.",
    "sd_between_folds": "The SD of the folds' means.",
}
_HEADLINE = ("tpr", "fpr", "fnr_m", "fnr_f")

Found = Mapping[Cell, tuple[Path, CellRecord]]


def summarize(study: Study, params: Params, folders: Sequence[Path]) -> dict[str, Any]:
    found = _gather(study, params, folders)
    scored = {cell: entry for cell, entry in found.items() if _shortfall(entry[1]) is None}
    expected = params.cells()
    missing = {
        cell.name: _shortfall(found[cell][1]) if cell in found else "not among the inputs"
        for cell in expected
        if cell not in scored
    }
    incomplete = f"partial: {len(scored)} of {len(expected)} evaluations tested" if missing else ""
    caveat = "; ".join(filter(None, [params.caveat, incomplete]))
    tables, bootstrap = _analyse(scored, study, params) if scored else ({}, None)
    tables["validation_per_run"] = [
        cell._asdict() | record.model_dump(include={"status", "select_auroc", "device", "weights_sha256"})
        for cell, (_, record) in found.items()
    ]

    for inherited in (SMOKE, PARTIAL, FINAL):
        shutil.rmtree(inherited, ignore_errors=True)
    folder = SMOKE if params.synthetic else PARTIAL if missing else FINAL
    for name, rows in tables.items():
        write_csv(folder / f"{name}.csv", [row | {"caveat": caveat} for row in rows] if caveat else rows)
    counts = {"complete": not missing, "evaluations": len(scored), "expected_evaluations": len(expected)}
    headline = {}
    if scored:
        draw_figures(folder, tables["bootstrap_intervals"], params, caveat)
        headline = _headline(tables["bootstrap_intervals"], params)
    summary = {
        "format": 1,
        **counts,
        "caveat": caveat,
        "missing": missing,
        "bootstrap": bootstrap,
        "meaning": MEANING,
        **params.model_dump(include={"frozen", "identity_audit", "preprocessing_checked"}),
        "settings": params.binding_settings(),
        "study_sha256": study.digest,
        "checkpoint_sources": sorted({record.checkpoint_source for _, record in found.values()}),
    }
    write_json(folder / "summary.json", summary)
    for name, why in missing.items() if params.frozen else ():
        print(f"Missing {name}: {why}.")
    print(f"Wrote {folder}/" + (f" ({caveat})." if caveat else "."))
    return {"exports": folder.name, **counts, **headline}


def _shortfall(record: CellRecord) -> str | None:
    if record.status != "complete":
        return f"failed: {record.error}" if record.error else "not finished; resume it"
    return None if "test" in record.scores_sha256 else "not frozen; resume it with frozen=true"


def _gather(study: Study, params: Params, folders: Sequence[Path]) -> Found:
    """The most advanced record of each cell, in the study's order."""
    remedy = "Give every stage the same parameters and the same prepared input."
    records = find_records(folders, study, params, remedy)
    if not records:
        raise JobError(f"the fits inputs hold no {RECORD}. Give runs or sweeps of stage=fit.")
    found: dict[Cell, tuple[Path, CellRecord]] = {}
    for folder, record in sorted(records, key=lambda entry: (not _shortfall(entry[1]), entry[1].status == "complete")):
        earlier = found.get(record.cell, (folder, record))[1]
        # Either copy might be the one that looks better on the test fold, so neither is picked.
        if not _shortfall(earlier) and earlier.scores_sha256 != record.scores_sha256:
            raise JobError(f"{record.cell.name} is given twice, with different scores. Give only its first run.")
        found[record.cell] = folder, record
    return {cell: found[cell] for cell in params.cells() if cell in found}


def _analyse(scored: Found, study: Study, params: Params) -> tuple[dict[str, list[Row]], Row]:
    print(f"Bootstrap: {len(scored)} evaluations x {params.replicates:,} replicates.", flush=True)
    multiplicities = bootstrap_counts(study.people, params.replicates, params.analysis_seed)
    evaluations = {cell: evaluate(*entry, study, params, multiplicities) for cell, entry in scored.items()}
    empty = {
        fold: empty_categories(study.pairs(fold, "operate"), study.pairs(fold, "test"), multiplicities)
        for fold in sorted({cell.fold for cell in scored})
    }
    tables = build_tables(evaluations, params, empty)
    intervals = tables["bootstrap_intervals"]
    return tables, {
        "replicates": params.replicates,
        "intervals": len(intervals),
        "intervals_withheld": sum(row["low"] is None for row in intervals),
        "most_invalid_replicates": max(row["invalid_replicates"] for row in intervals),
        "replicates_with_empty_category": {
            f"fold {fold} {category}": int(where.sum())
            for fold, categories in empty.items()
            for category, where in categories.items()
        },
    }


def _headline(intervals: Sequence[Row], params: Params) -> dict[str, float]:
    """Log each condition's rates at the first target and population, and return them for metrics.json."""
    wanted = {**settings(params)[0], "reference": None}
    rows = [row for row in intervals if wanted.items() <= row.items() and row["metric"] in _HEADLINE]
    print(f"At a target FPR of {params.targets[0]:g}, {params.populations[0]} population, in % [95% interval]:")
    lines: dict[str, str] = {}
    for row in rows:
        bounds = "withheld" if row["low"] is None else f"{row['low'] * 100:.2f}, {row['high'] * 100:.2f}"
        text = f"  {row['metric']} {row['estimate'] * 100:.2f} [{bounds}]"
        lines[row["condition"]] = lines.get(row["condition"], f"{row['condition']:5}") + text
    print("\n".join(lines.values()))
    return {"target_fpr": params.targets[0]} | {
        f"{row['condition'].lower()}_{row['metric']}": row["estimate"] for row in rows
    }
