"""Run one stage, or all three. They pass only files to each other, so both ways give the same numbers."""

from pathlib import Path
from typing import Any

from facejob.jobs.common.contract import inputs, run_job, write_json
from facejob.jobs.iresnet_folds.cells import CELLS
from facejob.jobs.iresnet_folds.definition import JOB
from facejob.jobs.iresnet_folds.params import Params
from facejob.jobs.iresnet_folds.prepare import prepare
from facejob.jobs.iresnet_folds.study import Study


def main(params: Params) -> None:
    # torch and matplotlib take seconds to import, so a stage imports only the one it needs.
    given = inputs()
    metrics: dict[str, Any] = {}
    if params.stage in ("all", "prepare"):
        metrics = prepare(params, given)
    if params.stage != "prepare":
        study = Study.load(given.get("prepared", Path()), params)
    if params.stage in ("all", "fit"):
        from facejob.jobs.iresnet_folds.fit import fit_cells

        if params.stage == "fit":
            metrics = fit_cells(study, params, [params.chosen_cell()], given.get("checkpoint"))
        else:
            fit_cells(study, params, params.cells(), given.get("checkpoint"))
    if params.stage in ("all", "summarize"):
        from facejob.jobs.iresnet_folds.summarize import summarize

        fits = [path for name, path in given.items() if name.startswith("fits")]
        metrics |= summarize(study, params, fits or [CELLS])
    write_json("metrics.json", metrics | ({"caveat": params.caveat} if params.caveat else {}))


if __name__ == "__main__":
    run_job(JOB, main)
