"""The facescrub job's parameters, inputs and outputs."""

from typing import Self

from pydantic import Field, model_validator

from facejob.jobs.common.vision.listing import count_images
from facejob.jobs.definition import EXPORT_ONNX, IMAGES, BuiltinJob, Inputs, JobError, JobParams, Needs
from facejob.jobs.facescrub.lists import find_lists, person_key, read_lists

LAYOUT = "facescrub_actors.txt and facescrub_actresses.txt, or <person>/<image> folders of cropped faces"
_COURSES_LINKS = 3000


class Params(JobParams):
    actors: tuple[str, ...] = Field(
        default=(),
        description="The people to recognise. Default: the course's six or, in data without any of them, "
        "the six with the most images.",
    )
    pair: tuple[str, ...] = Field(
        default=(),
        description="Two of the actors, for parts 3 and 4. Default: Baldwin and Carell, or the first two.",
    )
    others: tuple[str, ...] = Field(
        default=(),
        description="Strangers to test the gender model on. Default: the course's other six, or the next six.",
    )
    train_per_actor: int = Field(default=70, ge=2, description="Training images; fewer if an actor is short.")
    val_per_actor: int = Field(default=10, ge=1, description="Validation images of each actor.")
    test_per_actor: int = Field(default=10, ge=1, description="Test images of each actor.")
    pair_steps: int = Field(default=5000, ge=1, le=10**9, description="Descent steps in parts 3 and 4.")
    steps: int = Field(default=20_000, ge=1, le=10**9, description="Descent steps in parts 5 and 7.")
    step_size: float = Field(
        default=0.5, gt=0, lt=1, description="The step, as a share of the size above which descent diverges."
    )
    stepwise: bool = Field(
        default=False, description="Take the steps one by one instead of summing them. The result is the same."
    )
    seed: int = Field(default=0, ge=0, description="Seeds the split and the random weights of parts 4 and 6.")
    download: bool = Field(default=True, description="Fetch listed photos that are not at hand.")
    connections: int = Field(default=32, ge=1, le=256, description="Downloads at once; at most 4 a site.")
    download_timeout: float = Field(default=20, gt=0, description="Seconds that one photo may take.")
    export_onnx: bool = Field(default=False, description=EXPORT_ONNX)
    smoke: bool = Field(default=False, description="Label the run as a trial; without data, draw cartoons.")

    @model_validator(mode="after")
    def _check_names(self) -> Self:
        everyone = [person_key(name) for name in self.actors + self.others]
        if len(set(everyone)) < len(everyone):
            raise ValueError("name each person once in actors and others together")
        if len(self.actors) == 1:
            raise ValueError("actors needs at least 2 names, separated by commas")
        if self.pair and (len(self.pair) != 2 or len(set(map(person_key, self.pair))) != 2):
            raise ValueError("pair needs 2 different names, separated by a comma")
        return self


def check(params: Params, inputs: Inputs) -> None:
    if "data" not in inputs and not params.smoke:
        raise JobError(f"facescrub needs faces. Give --input data=DIR ({LAYOUT}), or try --preset smoke.")
    for name, path in inputs.items():
        if path and not path.is_dir():
            raise JobError(f"the {name} input, {path}, is not a folder. Give the folder that holds it.")
    if data := inputs.get("data"):
        read_lists(find_lists(data))


def needs(params: Params, inputs: Inputs) -> Needs:
    """It is NumPy throughout. Its time goes on dead links."""
    links = _COURSES_LINKS * params.download
    waiting = links * params.download_timeout / params.connections / 4
    return Needs(images=count_images(inputs.get("data"), _COURSES_LINKS), other_seconds=waiting, most_gpus=0)


JOB = BuiltinJob(
    name="facescrub",
    summary="Recognise actors and their gender by linear regression, with hand-written gradients.",
    params=Params,
    requirements=(*IMAGES, "httpx>=0.27", "matplotlib>=3.8", "pyyaml>=6", "safetensors>=0.4"),
    outputs=lambda params: [
        *["model.onnx"] * params.export_onnx,
        "README.md",
        "report.md",
        "figures/*.png",
        "model.safetensors",
        "split.csv",
        "metrics.json",
        "metrics.jsonl",
    ],
    inputs={
        "data": f"A folder with {LAYOUT}.",
        "photos": "Optional: listed photos that you already have, under any names. They are found by hash.",
    },
    presets={"smoke": {"smoke": True, "train_per_actor": 10, "val_per_actor": 5, "test_per_actor": 5}},
    is_sample=lambda params: params.smoke,
    check=check,
    published=["README.md", "model.safetensors", "model.onnx", "metrics.json"],
    needs=needs,
)
