"""The face_eval job's parameters, inputs and outputs."""

from typing import Annotated

from pydantic import Field

from facejob.jobs.common.vision.listing import count_images
from facejob.jobs.definition import BuiltinJob, Inputs, JobError, JobParams, Needs
from facejob.jobs.face_eval.pairs import find_pairs, read_people
from facejob.jobs.inference.choosing import JOBS_USED, REQUIREMENTS, weights_in

NAME_ONE = "Name one: --input model=run:RUN/PATH."
_LFW_IMAGES = 13_233


class Params(JobParams):
    fars: tuple[Annotated[float, Field(gt=0, lt=1)], ...] = Field(
        (0.1, 0.01, 0.001), description="False-accept rates at which the true-accept rate is given."
    )
    ranks: tuple[Annotated[int, Field(ge=1)], ...] = Field((1, 5, 10), description="The k of Rank@k.")
    folds: int = Field(10, ge=2, le=100, description="Without a list of pairs: folds, which share no person.")
    pairs_per_fold: int = Field(
        300, ge=1, le=100_000, description="Without a list: the most same-person pairs in a fold, and as many others."
    )
    seed: int = Field(0, ge=0, description="Seeds drawn pairs, and the choice of each person's gallery image.")
    skip_seen: bool = Field(
        False, description="Leave out the people that the model was trained on, instead of stopping."
    )
    smoke: bool = Field(False, description="Label the run as a trial; draw cartoons, and use a random network.")


def check(params: Params, inputs: Inputs) -> None:
    for name, what in ("model", "run:RUN, or a weights or ONNX file"), ("data", "DIR of <person>/<image>"):
        if name not in inputs and not params.smoke:
            raise JobError(f"face_eval needs --input {name}={what}. Or try --preset smoke.")
    if model := inputs.get("model"):
        weights_in(model, NAME_ONE)
    if data := inputs.get("data"):
        find_pairs(inputs.get("pairs"), data, read_people(data))


def needs(_: Params, inputs: Inputs) -> Needs:
    """For the largest of the models, since the file may not be here."""
    images = count_images(inputs["data"], _LFW_IMAGES) if "data" in inputs else 0
    return Needs(gpu_seconds=images / 25, images=images, gpu_bytes=8e9)


JOB = BuiltinJob(
    name="face_eval",
    summary="Score a face embedding: LFW's 10-fold accuracy, ROC, EER, TAR at FAR and Rank@k.",
    params=Params,
    requirements=(*REQUIREMENTS, "matplotlib>=3.8"),
    uses=JOBS_USED,
    outputs=lambda _: ["metrics.json", "scores.csv", "roc.png", "scores.png", "cmc.png"],
    inputs={
        "model": "A run of deepid, icartoon or iresnet_folds, one of their weights files, or an InsightFace ONNX file.",
        "data": "<person>/<image> folders of faces, cropped as the model's training images were.",
        "pairs": "A list in the format of LFW's pairs.txt. Default: pairs.txt in data, or else drawn pairs.",
    },
    presets={"smoke": {"smoke": True, "folds": 3}},
    is_sample=lambda params: params.smoke,
    check=check,
    published=["metrics.json", "*.png"],
    needs=needs,
)
