"""What can be refused before a host is started."""

from pathlib import Path

from facejob.jobs.definition import Inputs, JobError
from facejob.jobs.iresnet_folds.digests import file_digest
from facejob.jobs.iresnet_folds.metadata import read_roster
from facejob.jobs.iresnet_folds.params import Params

_SOURCES = ("data", "metadata", "corrections")


def check(params: Params, inputs: Inputs) -> None:
    _check_flags(params)
    if params.stage in ("all", "prepare"):
        _check_sources(params, inputs)
    else:
        if "prepared" not in inputs:
            raise JobError(f"stage={params.stage} needs --input prepared=run:RUN, a run of stage=prepare.")
        if "corrections" in inputs:
            raise JobError("corrections apply only in stage=prepare. Run that again with them.")
    if params.stage in ("all", "fit"):
        _check_checkpoint(params, inputs)
    fits = [name for name in inputs if name.startswith("fits")]
    if params.stage == "summarize" and not fits:
        raise JobError("stage=summarize needs --input fits=sweep:ID. More go in fits_2, fits_m0 and so on.")
    if params.stage == "all" and (fits or "prepared" in inputs):
        raise JobError("stage=all would ignore the earlier runs given. Add -p stage=fit or stage=summarize.")


def _check_flags(params: Params) -> None:
    if params.stage == "fit":
        params.chosen_cell()
    elif given := [n for n in ("condition", "fold", "seed", "stop_after") if getattr(params, n) is not None]:
        raise JobError(
            f"{given[0]} applies only with -p stage=fit. The study's size is set by conditions, folds and seeds."
        )
    unset = [name for name in ("identity_audit", "preprocessing_checked") if not getattr(params, name)]
    if params.frozen and unset and not params.synthetic and params.stage != "prepare":
        raise JobError(
            "frozen=true scores the test folds, which is final. First read prepare/audit.json, check that "
            "no person has two ids and that the crops suit the checkpoint, then add "
            f"{' '.join(f'-p {name}=true' for name in unset)}."
        )


def _check_sources(params: Params, inputs: Inputs) -> None:
    given = {name: inputs[name] for name in _SOURCES if name in inputs}
    if params.synthetic:
        if given:
            raise JobError(f"synthetic=true would ignore the {next(iter(given))} input. Drop one of the two.")
    elif "data" not in given:
        raise JobError("give the face images with --input data=FOLDER, or try --preset smoke.")
    elif (root := given["data"]) and None not in given.values():
        read_roster(root, given.get("metadata"), given.get("corrections"))


def _check_checkpoint(params: Params, inputs: Inputs) -> None:
    if params.backbone == "tiny":
        if "checkpoint" in inputs or params.checkpoint_sha256:
            raise JobError("backbone=tiny starts from random weights. Drop the checkpoint, or set backbone.")
    elif "checkpoint" not in inputs:
        raise JobError(
            f"backbone={params.backbone} needs its pretrained weights: "
            "give --input checkpoint=FILE and -p checkpoint_sha256=HASH."
        )
    elif path := inputs["checkpoint"]:
        _check_digest(path, params.checkpoint_sha256)
    elif not params.checkpoint_sha256:
        raise JobError("give the checkpoint's SHA-256 with -p checkpoint_sha256=HASH.")


def _check_digest(path: Path, expected: str) -> None:
    if not path.is_file():
        raise JobError(f"the checkpoint input, {path.name}, is not a file. Name the weights file itself.")
    if path.suffix.lower() == ".onnx":
        raise JobError(
            f"{path.name} is an ONNX export, whose BN layers are merged into its convolutions. "
            "Give the PyTorch weights (backbone.pth or .safetensors)."
        )
    actual = file_digest(path)
    if not expected:
        raise JobError(f"if {path.name} is the checkpoint you mean, add -p checkpoint_sha256={actual}.")
    if actual != expected:
        raise JobError(
            f"{path.name} has the SHA-256 {actual}, but checkpoint_sha256 is {expected}. "
            "Fetch the file again, or correct the hash."
        )
