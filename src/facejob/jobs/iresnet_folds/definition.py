"""The job as the runner sees it."""

from facejob.jobs.definition import BuiltinJob
from facejob.jobs.iresnet_folds.checks import check
from facejob.jobs.iresnet_folds.params import BASELINE, Params


def outputs(params: Params) -> list[str]:
    required = ["metrics.json"]
    if params.stage in ("all", "prepare"):
        required += ["prepare/study.json", "prepare/audit.json", "faces.npy"]
    if params.stage in ("all", "fit"):
        required += ["cells/*/cell.json"]
        if not params.stop_after:
            required += [f"cells/*/scores_{role}.csv" for role in params.scored_roles]
            if params.condition != BASELINE and len(params.conditions) > 1:
                required += ["models/*/backbone.safetensors"]
    if params.stage in ("all", "summarize"):
        required += ["*_exports/summary.json"]
    return required


JOB = BuiltinJob(
    name="iresnet_folds",
    summary="Adapt iResNet50 on several gender mixes and compare verification errors over person-level folds.",
    params=Params,
    requirements=[
        "matplotlib>=3.8",
        "numpy>=1.26",
        "pillow>=10.1",
        "pydantic>=2.10",
        "safetensors>=0.4",
        "torch>=2.6",
        "torchvision>=0.21",
    ],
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
    published=["metrics.json", "*_exports/*", "models/*/backbone.safetensors"],
    expected_gpu_minutes=150,
    timeout="6h",
)
