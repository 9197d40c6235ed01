"""The job as the runner sees it."""

from facejob.jobs.common.vision.listing import count_images
from facejob.jobs.definition import IMAGES, BuiltinJob, Inputs, Needs
from facejob.jobs.iresnet_folds.checks import check
from facejob.jobs.iresnet_folds.params import BASELINE, Params

_STUDYS_IMAGES = 25_491
_TRAINED_A_SECOND = {"fp32": 250, "tf32": 700, "bf16": 1000, "fp16": 1000}
_EMBEDDED_A_SECOND = 900


def outputs(params: Params) -> list[str]:
    required = ["metrics.json"]
    if params.stage in ("all", "prepare"):
        required += ["prepare/study.json", "prepare/audit.json", "faces.npy"]
    if params.stage in ("all", "fit"):
        required += ["cells/*/cell.json"]
        if not params.stop_after:
            required += [f"cells/*/scores_{role}.csv" for role in params.scored_roles]
            if params.condition != BASELINE and len(params.conditions) > 1:
                required += ["models/*/backbone.safetensors", *["models/*/backbone.onnx"] * params.export_onnx]
    if params.stage in ("all", "summarize"):
        required += ["*_exports/summary.json"]
    return required


def needs(params: Params, inputs: Inputs) -> Needs:
    images = count_images(inputs.get("data"), 324 if params.synthetic else _STUDYS_IMAGES)
    preparing = params.stage in ("all", "prepare")
    cells = params.cells() if params.stage == "all" else [params.chosen_cell()] if params.stage == "fit" else []
    fits = sum(cell.seed is not None for cell in cells)
    size = {"iresnet50": 1, "resnet18": 0.25, "tiny": 0.01}[params.backbone]
    trained = fits * min(params.updates, params.stop_after or params.updates) * params.batch_size
    return Needs(
        gpu_seconds=size * (trained / _TRAINED_A_SECOND[params.precision] + len(cells) * images / _EMBEDDED_A_SECOND),
        images=images * preparing,
        other_seconds=10 * len(cells) + 60 * (params.stage in ("all", "summarize")),
        disk_bytes=images * 2 * 3 * 112**2 + size * 175e6 * (6 + fits * (1 + params.export_onnx)) + len(cells) * 60e6,
        gpu_bytes=2e9 + size * 130e6 * min(params.microbatch, params.batch_size),
        most_gpus=1 if cells else 0,
    )


JOB = BuiltinJob(
    name="iresnet_folds",
    summary="Adapt iResNet50 on several gender mixes and compare verification errors over person-level folds.",
    params=Params,
    requirements=(*IMAGES, "matplotlib>=3.8", "pyyaml>=6", "safetensors>=0.4", "torch>=2.6"),
    outputs=outputs,
    inputs={
        "data": "Prepared face crops, a folder per person.",
        "metadata": "Ids and genders, as JSON or CSV. Default: identities.csv or identities.json in data.",
        "corrections": "JSON keyed by id, with path, gender, person_id or exclude.",
        "checkpoint": "The backbone's pretrained weights.",
        "prepared": "For stage=fit and stage=summarize: the run of stage=prepare.",
        "fits*": "For stage=summarize: runs or sweeps of stage=fit.",
    },
    presets={
        "smoke": {
            "synthetic": True,
            "frozen": True,
            "backbone": "tiny",
            "seeds": [42],
            "updates": 3,
            "warmup": 1,
            "batch_size": 8,
            "microbatch": 4,
            "replicates": 10,
            "draws": 10,
        },
        "reduced": {
            "backbone": "resnet18",
            "conditions": [BASELINE, "M25", "M75"],
            "seeds": [42, 43],
            "operate_share": 0.4,
            "max_images": 6,
            "updates": 12,
            "warmup": 2,
            "batch_size": 16,
            "microbatch": 16,
            "backbone_lr": 1e-4,
            "targets": [0.1, 0.01],
        },
    },
    is_sample=lambda params: params.synthetic,
    check=check,
    published=["README.md", "metrics.json", "*_exports/*", "models/*/backbone.safetensors", "models/*/*.onnx"],
    needs=needs,
)
