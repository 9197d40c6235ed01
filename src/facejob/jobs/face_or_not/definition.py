"""What the runner knows of face_or_not."""

from facejob.jobs.common.vision.listing import count_images
from facejob.jobs.definition import IMAGES, BuiltinJob, Inputs, Needs
from facejob.jobs.face_or_not.layout import holds_parquet
from facejob.jobs.face_or_not.params import Params
from facejob.jobs.face_or_not.preflight import check, probe

PUBLISHED = (
    "model.safetensors",
    "README.md",
    "metrics.json",
    "metrics.jsonl",
    "curves.png",
    "confusion_matrix.png",
)


def needs(params: Params, inputs: Inputs) -> Needs:
    images = count_images(inputs.get("data"), 200 if params.sample else 4000)
    seconds = (
        params.epochs * images * (1 / 15_000 + 0.002 / params.batch_size) * (4 if params.precision == "fp32" else 1)
    )
    return Needs(gpu_seconds=seconds, images=images, gpu_bytes=1e9 + 50e3 * images + 8e6 * params.batch_size)


def requirements_to_read(params: Params, inputs: Inputs) -> list[str]:
    folder = inputs.get("data")
    return [] if params.sample or (folder and not holds_parquet(folder)) else ["datasets>=3.0"]


JOB = BuiltinJob(
    name="face_or_not",
    summary="Train a classifier that tells whether an image shows a human face.",
    params=Params,
    requirements=(
        *IMAGES,
        "huggingface-hub>=1.0",
        "matplotlib>=3.8",
        "pyyaml>=6",
        "safetensors>=0.4",
        "scikit-image>=0.22",
        "torch>=2.6",
    ),
    requirements_to_read=requirements_to_read,
    outputs=lambda params: (
        *PUBLISHED,
        "test_predictions.jsonl",
        "prediction_grid.png",
        *["model.onnx"] * params.export_onnx,
    ),
    inputs={
        "data": "A folder with face/ and no_face/ (split folders and manifest.csv are optional), or of "
        "Parquet files. Default: theoriclabs/face-or-not on the Hugging Face Hub.",
        "weights": "ResNet18's ImageNet weights, with torchvision's names. Default: timm/resnet18.tv_in1k.",
    },
    presets={"sample": {"sample": True, "model": "cnn", "epochs": 8, "batch_size": 16}},
    is_sample=lambda params: params.sample,
    check=check,
    probe=probe,
    # The second needs 35 test images that are all right, or about 140 at 95%.
    gates=("test_accuracy>=0.95", "test_accuracy_low>=0.9"),
    published=(*PUBLISHED, "model.onnx"),
    needs=needs,
)
