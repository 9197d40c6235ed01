"""The fit stage: adapt one cell's model, then score the fixed comparisons with it."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from facejob.jobs.common.card import write_card
from facejob.jobs.common.device import pick_compute
from facejob.jobs.common.networks.iresnet import recorded_seen
from facejob.jobs.common.outputs.onnx_export import export_onnx
from facejob.jobs.common.outputs.series import Series
from facejob.jobs.common.seen import Seen
from facejob.jobs.common.training.checkpoint import CHECKPOINT_FILE, save_weights
from facejob.jobs.definition import JobError
from facejob.jobs.iresnet_folds.arrays import cached
from facejob.jobs.iresnet_folds.backbones import Backbone, load_backbone
from facejob.jobs.iresnet_folds.card import model_card
from facejob.jobs.iresnet_folds.cells import CELLS, CellRecord, find_records
from facejob.jobs.iresnet_folds.digests import file_digest, value_digest
from facejob.jobs.iresnet_folds.pairs import Floats, Ints
from facejob.jobs.iresnet_folds.params import Cell, Design, Params, Training
from facejob.jobs.iresnet_folds.rates import Scored, auroc
from facejob.jobs.iresnet_folds.study import Study
from facejob.jobs.iresnet_folds.training import Adaptation, Sampler

MODELS = Path("models")
_RESUME_REMEDY = "Use the same parameters and inputs, or start again without --resume."
_SCORES_PER_BLOCK = 256


def fit_cells(study: Study, params: Params, cells: Sequence[Cell], pretrained: Path | None) -> dict[str, Any]:
    """Returns the last cell's metrics."""
    for _, record in find_records([CELLS], study, params, _RESUME_REMEDY):
        if record.cell not in cells:
            raise JobError(f"the resumed run fitted {record.cell.name}, not {cells[0].name}. {_RESUME_REMEDY}")
    if not params.frozen:
        print("The settings are not frozen, so only validation is scored. Resume with frozen=true to test.")
    fitter = Fitter(study, params, pretrained)
    series = Series() if params.stage == "all" else None
    for number, cell in enumerate(cells, 1):
        print(f"{cell.name} ({number} of {len(cells)}) on {fitter.compute.name}", flush=True)
        record = fitter.run(cell)
        if series:
            series.add(step=number, cell=cell.name, select_auroc=record.select_auroc)
    return {
        "cell": record.cell.name,
        "complete": record.status == "complete",
        **({} if record.select_auroc is None else {"select_auroc": record.select_auroc}),
    }


class Fitter:
    def __init__(self, study: Study, params: Params, pretrained: Path | None) -> None:
        self.study, self.params, self.pretrained = study, params, pretrained
        self.seen_before = recorded_seen(pretrained) if pretrained else Seen()
        names = study.seen_in(range(len(study.people))).names
        if self.seen_before.among(dict.fromkeys(names, ())) or not self.seen_before.marks.isdisjoint(study.marks):
            raise JobError(
                "the checkpoint was adapted on people of this study, each of whom is in a test fold. "
                "Start from the original weights, or exclude those people in the corrections."
            )
        self.faces = study.load_faces()
        self.compute = pick_compute(params.precision)

    def run(self, cell: Cell) -> CellRecord:
        record = CellRecord(
            **cell._asdict(),
            study_sha256=self.study.digest,
            checkpoint_source=self.params.checkpoint_source or (self.pretrained.name if self.pretrained else "random"),
            device=self.compute.name,
            settings=self.params.binding_settings(),
        )
        record.save()
        try:
            if backbone := self._model(record):
                self._evaluate(backbone, record)
                record.status = "complete"
        except Exception as error:
            record.status, record.error = "failed", str(error)
            raise
        finally:
            record.save()
        if record.status == "complete":
            (MODELS / cell.name / CHECKPOINT_FILE).unlink(missing_ok=True)
        return record

    def _model(self, record: CellRecord) -> Backbone | None:
        """The cell's finished model, or None if its training was paused."""
        cell, params = record.cell, self.params
        adapted = MODELS / cell.name / "backbone.safetensors"
        finished = adapted.exists()
        backbone = load_backbone(params.backbone, adapted if finished else self.pretrained, self.compute.device)
        if cell.seed is None:
            record.weights_sha256 = params.checkpoint_sha256
            return backbone
        if not finished:
            members = np.array(self.study.subsets[cell.name])
            sampler = Sampler(self.faces, self.study.owner, members, (cell.seed, cell.fold))
            adaptation = Adaptation(backbone, sampler, cell, params, self.compute)
            identity = {"cell": cell.name, "study": self.study.digest, **params.settings(Design, Training)}
            history = Path("metrics.jsonl") if params.stage == "fit" else CELLS / cell.name / "history.jsonl"
            if not adaptation.run(identity, adapted.with_name(CHECKPOINT_FILE), history):
                print(f"Paused after update {adaptation.updates} of {params.updates}. Continue with --resume.")
                return None
            save_weights(adapted.with_name("head.safetensors"), adaptation.head.state_dict())
            seen = self.seen_before | self.study.seen_in(members)
            save_weights(adapted, backbone.network.state_dict(), {"backbone": params.backbone, **seen.metadata})
        write_card(model_card(params, adapted.as_posix(), len(self.study.people)))
        if params.export_onnx and not adapted.with_suffix(".onnx").exists():
            export_onnx(adapted)
        record.weights_sha256 = file_digest(adapted)
        return backbone

    def _evaluate(self, backbone: Backbone, record: CellRecord) -> None:
        for role in self.params.scored_roles:
            pairs = self.study.pairs(record.fold, role)
            images = np.unique(pairs.images)
            embeddings = cached(
                MODELS / record.cell.name / f"embeddings_{role}.npz",
                value_digest([record.weights_sha256, record.study_sha256]),
                partial(backbone.embed, self.faces, images),
            )
            scored = Scored(pairs, cosines(embeddings, np.searchsorted(images, pairs.images)))
            record.save_scores(role, scored)
            if role == "select":
                record.select_auroc = auroc(scored)


def cosines(embeddings: NDArray[np.float32], rows: Ints) -> Floats:
    unit = embeddings.astype(np.float64)
    unit /= np.linalg.norm(unit, axis=1, keepdims=True)
    blocks = (rows[at : at + _SCORES_PER_BLOCK].T for at in range(0, len(rows), _SCORES_PER_BLOCK))
    return np.concatenate([np.einsum("ij,ij->i", unit[first], unit[second]) for first, second in blocks])
