"""The job's `-p` values."""

from typing import Literal

from pydantic import Field

from facejob.jobs.definition import EXPORT_ONNX, PRECISION, JobParams, Precision


class Params(JobParams):
    model: Literal["resnet18", "cnn"] = Field(
        "resnet18", description="A pretrained ResNet18 tuned in two stages, or a small CNN from scratch."
    )
    epochs: int = Field(30, ge=1, le=10_000, description="The most epochs; the cosine schedule spans them.")
    head_epochs: int = Field(4, ge=0, description="The first epochs of ResNet18, which train only its head.")
    patience: int = Field(6, ge=1, description="Stop after this many epochs without a better validation.")
    batch_size: int = Field(64, ge=1, le=4096, description="Images in a training step.")
    lr: float = Field(
        1e-3,
        gt=0,
        le=1,
        description="Learning rate. ResNet18's second stage uses half for the head and a tenth for layer4.",
    )
    seed: int = Field(
        20260904, ge=0, lt=2**32, description="Seeds weights, order and augmentation, but not the splits."
    )
    precision: Precision = Field("auto", description=PRECISION)
    export_onnx: bool = Field(False, description=EXPORT_ONNX)
    skip_unreadable: bool = Field(
        False, description="Leave out images that can't be decoded, and list them, instead of stopping."
    )
    credit: str = Field("", description="Where your own images come from and their terms, for the card.")
    sample: bool = Field(False, description="Train on scikit-image's 200 sample crops: a demo, not a result.")
