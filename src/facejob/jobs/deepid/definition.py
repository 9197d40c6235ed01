"""The deepid job's parameters, inputs and outputs."""

from pathlib import Path
from typing import Literal

from pydantic import Field

from facejob.jobs.common.vision.listing import list_folders, list_images
from facejob.jobs.definition import (
    EXPORT_ONNX,
    IMAGES,
    PRECISION,
    BuiltinJob,
    Inputs,
    JobError,
    JobParams,
    Needs,
    Precision,
)

LAYOUT = "<person>/<video>/<frame> or <person>/<image>"
_YOUTUBE_PEOPLE = 1595


class Params(JobParams):
    train_per_person: int = Field(default=20, ge=1, description="Training images of each person.")
    val_per_person: int = Field(default=5, ge=1, description="Validation images of each person.")
    split: Literal["pooled", "video"] = Field(
        default="pooled",
        description="`pooled` mixes a person's videos, as published. `video` validates on an unseen one.",
    )
    crop: Literal["auto", "centre", "none"] = Field(
        default="auto",
        description="`centre` keeps the middle half of each side. `auto` does so unless the faces fill their images.",
    )
    recipe: Literal["auto", "original", "small"] = Field(
        default="auto",
        description="`original` is the published training. `small` adds standardised pixels, momentum, "
        "flips and shifts. `auto` takes `original` from 10,000 training images up.",
    )
    epochs: int | None = Field(default=None, ge=1, description="Default: 20 (original) or 30 (small).")
    batch_size: int | None = Field(default=None, ge=1, description="Default: 500 (original) or 32 (small).")
    lr: float = Field(default=0.01, gt=0, description="SGD's learning rate.")
    precision: Precision = Field(default="auto", description=PRECISION)
    export_onnx: bool = Field(default=False, description=EXPORT_ONNX)
    seed: int = Field(default=1234, ge=0, lt=2**32, description="Seeds the split, the weights and the order.")
    smoke: bool = Field(default=False, description="Label the run as a trial; without data, draw cartoons.")


def find_root(folder: Path) -> Path:
    """Step into the folders that an archive wraps around the people."""
    while True:
        inner = list_folders(folder)
        wrappers = [path for path in inner if path.name == "aligned_images_DB"] or inner
        if len(wrappers) != 1 or not list_folders(wrappers[0]) or list_images(wrappers[0], recursive=False):
            return folder
        folder = wrappers[0]


def check(params: Params, inputs: Inputs) -> None:
    if "data" not in inputs and not params.smoke:
        raise JobError(f"deepid needs faces. Give --input data=DIR ({LAYOUT}), or try --preset smoke.")
    if (data := inputs.get("data")) and not data.is_dir():
        raise JobError(f"{data} is not a folder. Unpack it if it is an archive, and give {LAYOUT} folders.")


def needs(params: Params, inputs: Inputs) -> Needs:
    people = len(list_folders(find_root(data))) if (data := inputs.get("data")) else _YOUTUBE_PEOPLE
    images = (6 if params.smoke else people) * (params.train_per_person + params.val_per_person)
    seconds = (params.epochs or 30) * images * (1 / 100_000 + 0.001 / (params.batch_size or 32))
    return Needs(gpu_seconds=seconds, images=images, gpu_bytes=3e9 + 10e3 * images)


JOB = BuiltinJob(
    name="deepid",
    summary="Learn DeepID's 160-d face feature and compare its retrieval with PCA's.",
    params=Params,
    requirements=(*IMAGES, "matplotlib>=3.8", "pyyaml>=6", "safetensors>=0.4", "scikit-image>=0.22", "torch>=2.6"),
    outputs=lambda params: [
        *["model.onnx"] * params.export_onnx,
        "model.safetensors",
        "checkpoint.safetensors",
        "features.safetensors",
        "split.csv",
        "error_curves.png",
        "README.md",
        "metrics.json",
        "metrics.jsonl",
    ],
    inputs={"data": f"Aligned YouTube Faces, or any folder of {LAYOUT}."},
    presets={
        "smoke": {"smoke": True, "epochs": 8, "batch_size": 16},
        "original": {"recipe": "original"},
    },
    is_sample=lambda params: params.smoke,
    check=check,
    published=["README.md", "model.safetensors", "model.onnx", "error_curves.png", "metrics.json"],
    needs=needs,
)
