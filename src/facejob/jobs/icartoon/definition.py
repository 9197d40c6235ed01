"""The job as the runner sees it."""

from facejob.jobs.definition import IMAGES, BuiltinJob, Inputs, JobError
from facejob.jobs.icartoon import layouts
from facejob.jobs.icartoon.needs import needs
from facejob.jobs.icartoon.params import BEST_WEIGHTS, TRACK_VARIANTS, TRAINED_WEIGHTS, Params, folder_of, is_dinov2


def check(params: Params, inputs: Inputs) -> None:
    def need(name: str, why: str) -> None:
        if name not in inputs and not params.synthetic:
            raise JobError(f"{why} Give --input {name}=PATH, or try --preset smoke.")

    if not params.variants:
        if not any(name.startswith("results") for name in inputs):
            raise JobError("variants=none only joins tables. Give earlier runs: --input results=sweep:ID.")
        return
    if "fine-tuned" in params.trained or not {"test", "film"} & inputs.keys():
        need("data", "icartoon needs images of characters.")
    if set(params.trained) & set(TRACK_VARIANTS):
        need("tracks", "the variants with tracks need face tracks.")
    if TRACK_VARIANTS[1] in params.trained:
        need("movies", f"{TRACK_VARIANTS[1]} needs the list of movies that it may train on.")
    if params.inherited and "init" not in inputs:
        raise JobError(f"this needs the weights of {params.inherited[0]}. Give --input init=run:RUN, or train it too.")
    if params.model in ("buffalo_l", "iresnet50") and params.needs_pretrained and params.model not in inputs:
        raise JobError(f"model={params.model} needs its pretrained weights. Give --input {params.model}=FILE.")
    if params.image_size and params.model and not is_dinov2(params.model):
        raise JobError(f"image_size is DINOv2's. {params.model} has a fixed size.")
    for name in "data", "test", "tracks", "film":
        if (path := inputs.get(name)) and not path.is_dir():
            raise JobError(f"the {name} input, {path.name}, is not a folder.")


def read_lists(_: Params, inputs: Inputs) -> None:
    """So that a fault in one doesn't show on a rented host."""
    readers = {"data": layouts.read_identities, "film": layouts.read_film, "movies": layouts.read_allowed_movies}
    for name, path in inputs.items():
        if path and name in readers:
            readers[name](path)
        if path and name in ("data", "test"):
            layouts.read_official_test(path)


def outputs(params: Params) -> list[str]:
    names = [BEST_WEIGHTS, "timing.json", *["backbone_best.onnx"] * params.export_onnx]
    weights = [f"{folder_of(variant)}/{name}" for variant in params.trained for name in names]
    return ["metrics.json", "results.md", "results.json", "table_*.tex", *weights]


JOB = BuiltinJob(
    name="icartoon",
    summary="Fine-tune a face embedding on cartoon characters and face tracks, and score Rank@1.",
    params=Params,
    requirements=(*IMAGES, "huggingface-hub>=1.0", "onnx>=1.16", "pyyaml>=6", "safetensors>=0.4", "torch>=2.6"),
    outputs=outputs,
    inputs={
        "data": "iCartoonFace as it unpacks, or <identity>/<image> folders.",
        "test": "iCartoonFace's test set or <identity>/<image> folders, if data doesn't hold it.",
        "tracks": "<movie>/<top_frame>/<track>/<frame_number>.png",
        "movies": "The movies that identity+tracks/train may use: a table with a column id, or a list of ids.",
        "film": "The film test set: images/ and annotations.json.",
        "buffalo_l": "w600k_r50.onnx",
        "iresnet50": "An iResNet50 state dict.",
        "dinov2": "DINOv2's weights from Meta, timm or transformers, or their folder. Default: timm's, from the Hub.",
        "init": "An earlier run of this job, or one of its weights files.",
        "results*": "Earlier runs or sweeps, whose rows join the tables.",
    },
    presets={
        "smoke": {
            "synthetic": True,
            "model": "tiny",
            "variants": "all",
            "epochs": 2,
            "batch_size": 16,
            "triplets": 64,
            "lr": 1e-3,
            "eval_every": 4,
            "dev_fraction": 0.25,
        }
    },
    is_sample=lambda params: params.is_sample,
    check=check,
    probe=read_lists,
    published=[
        "README.md",
        "metrics.json",
        "results.md",
        f"*/{BEST_WEIGHTS}",
        f"*/{TRAINED_WEIGHTS}",
        "*/*.onnx",
        "*/*.onnx.data",
    ],
    needs=needs,
)
