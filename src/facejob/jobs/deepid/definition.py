"""The deepid job's parameters, inputs and outputs."""

from typing import Literal

from pydantic import Field

from facejob.jobs.definition import BuiltinJob, Inputs, JobError, JobParams

LAYOUT = "<person>/<video>/<frame> or <person>/<image>"


class Params(JobParams):
    train_per_person: int = Field(default=20, ge=1, description="Training images of each person.")
    val_per_person: int = Field(default=5, ge=1, description="Validation images of each person.")
    split: Literal["pooled", "video"] = Field(
        default="pooled",
        description="`pooled` mixes a person's videos, as published. `video` validates on an unseen one.",
    )
    crop: Literal["centre", "none"] = Field(
        default="centre",
        description="`centre` keeps the middle half of each side. Use `none` for tightly cropped faces.",
    )
    recipe: Literal["auto", "original", "small"] = Field(
        default="auto",
        description="`original` is the published training. `small` adds standardised pixels, momentum, "
        "flips and shifts. `auto` takes `original` from 10,000 training images up.",
    )
    epochs: int | None = Field(default=None, ge=1, description="Default: 20 (original) or 30 (small).")
    batch_size: int | None = Field(default=None, ge=1, description="Default: 500 (original) or 32 (small).")
    lr: float = Field(default=0.01, gt=0, description="SGD's learning rate.")
    precision: Literal["auto", "fp32", "bf16"] = Field(
        default="auto", description="Training precision. `auto` is bf16 where the hardware has it."
    )
    seed: int = Field(default=1234, ge=0, lt=2**32, description="Seeds the split, the weights and the order.")
    smoke: bool = Field(default=False, description="Label the run as a trial; without data, draw cartoons.")


def check(params: Params, inputs: Inputs) -> None:
    if "data" not in inputs and not params.smoke:
        raise JobError(f"deepid needs faces. Give --input data=DIR ({LAYOUT}), or try --preset smoke.")
    if (data := inputs.get("data")) and not data.is_dir():
        raise JobError(f"{data} is not a folder. Unpack it if it is an archive, and give {LAYOUT} folders.")


JOB = BuiltinJob(
    name="deepid",
    summary="Learn DeepID's 160-d face feature and compare its retrieval with PCA's.",
    params=Params,
    requirements=[
        "matplotlib>=3.8",
        "numpy>=1.26",
        "pillow>=10.1",
        "pydantic>=2.10",
        "pyyaml>=6",
        "safetensors>=0.4",
        "torch>=2.5",
    ],
    outputs=lambda _: [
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
    published=["README.md", "model.safetensors", "error_curves.png", "metrics.json"],
    expected_gpu_minutes=5,
)
