"""What the runner knows of face_or_not."""

from facejob.jobs.definition import BuiltinJob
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

JOB = BuiltinJob(
    name="face_or_not",
    summary="Train a classifier that tells whether an image shows a human face.",
    params=Params,
    requirements=(
        "datasets>=3.0",
        "huggingface-hub>=1.0",
        "matplotlib>=3.8",
        "numpy>=1.26",
        "pillow>=10.1",
        "pydantic>=2.10",
        "pyyaml>=6",
        "safetensors>=0.4",
        "scikit-image>=0.22",
        "torch>=2.5",
        "torchvision>=0.20",
    ),
    outputs=lambda _: (*PUBLISHED, "test_predictions.jsonl", "prediction_grid.png"),
    inputs={
        "data": "A folder with face/ and no_face/ (split folders and manifest.csv are optional), or of "
        "Parquet files. Default: theoriclabs/face-or-not on the Hugging Face Hub.",
        "weights": "ResNet18's ImageNet weights, a safetensors file. Default: timm/resnet18.tv_in1k.",
    },
    presets={"sample": {"sample": True, "model": "cnn", "epochs": 8, "batch_size": 16}},
    is_sample=lambda params: params.sample,
    check=check,
    probe=probe,
    gates=("test_accuracy>=0.95",),
    published=PUBLISHED,
    expected_gpu_minutes=3,
    timeout="30m",
)
