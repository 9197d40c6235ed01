"""From what a built-in job needs to the GPU, time and disk that are asked for."""

import math
from collections.abc import Sequence
from dataclasses import replace

from facejob.base.errors import FacejobError
from facejob.base.units import counted
from facejob.jobs import builtin_job
from facejob.jobs.definition import TO_EXPORT_ONNX, Needs
from facejob.providers.gpus import GpuRequest
from facejob.runner.plan.jobs.job import Job, LocalInputs, Variant

_CARDS = {
    # The most memory in GB, and how many times slower than an A100.
    "t4": (16, 6.0),
    "a4000": (16, 4.5),
    "a4500": (20, 4.0),
    "v100": (32, 3.0),
    "rtx4080": (16, 3.0),
    "rtx5080": (16, 3.0),
    "l4": (24, 4.5),
    **dict.fromkeys(("a10", "a30", "a5000", "rtx3090"), (24, 3.5)),
    "rtx4090": (24, 2.0),
    "rtx5090": (32, 1.5),
    **dict.fromkeys(("a40", "a6000", "l40", "l40s", "rtx6000ada"), (48, 2.5)),
    "a100": (80, 1.0),
    "rtxpro6000": (96, 1.0),
    "h100": (94, 0.6),
    "h200": (141, 0.6),
    "b200": (192, 0.5),
    "b300": (288, 0.5),
}
_LEAST_MEMORY_GB = min(memory for memory, _ in _CARDS.values())
_STARTING_SECONDS = 60
_DECODED_A_SECOND = 500
_TIMEOUT_FACTOR, _TIMEOUT_EXTRA_MINUTES = 2.5, 20


def sized(
    job: Job, variants: Sequence[Variant], inputs: LocalInputs, gpu: str | None, nodes: int = 1
) -> tuple[Job, str | None]:
    """The job with limits that suit the largest of its variants, and the GPU with the memory that they need."""
    if job.root is not None:
        return job, gpu
    own = builtin_job(job.name)
    cells = [own.params.model_validate(variant.params) for variant in variants]
    more = [line for params in cells for line in own.requirements_to_read(params, inputs)]
    more += TO_EXPORT_ONNX if any(variant.params.get("export_onnx") for variant in variants) else ()
    requirements = tuple(dict.fromkeys([*job.environment.requirements, *more]))
    job = replace(job, environment=job.environment.model_copy(update={"requirements": requirements}))
    if not gpu and nodes == 1:
        return job, gpu
    every = [own.needs(params, inputs) for params in cells]
    asked = GpuRequest.parse(gpu or "any")
    _refuse_idle_gpus(job.name, min(needs.most_gpus for needs in every), asked.count * nodes)
    memory_gb = math.ceil(max(needs.gpu_bytes for needs in every) / 1e9)
    slowness = _slowness(job.name, asked, memory_gb)
    minutes = [_minutes(needs, slowness, asked.count * nodes) for needs in every]
    if gpu and memory_gb > max(asked.memory_gb, _LEAST_MEMORY_GB):
        gpu = f"{asked.family or 'any'}-{memory_gb}gb" + f":{asked.count}" * (asked.count > 1)
    limits = {
        "expected_minutes": sum(minutes) / len(minutes),
        "rented_timeout": f"{math.ceil(_TIMEOUT_FACTOR * max(minutes)) + _TIMEOUT_EXTRA_MINUTES}m",
        "working_disk_gb": math.ceil(max(needs.disk_bytes for needs in every) / 1e9),
    }
    return replace(job, **limits), gpu  # type: ignore[arg-type]


def _refuse_idle_gpus(name: str, most: int, asked: int) -> None:
    if not most:
        raise FacejobError(f"{name} uses no GPU here, so one would be billed for nothing. Run it without --gpu.")
    if asked > most:
        raise FacejobError(
            f"{name} can use {counted(most, 'GPU')} here, and {asked} would be billed. "
            "Ask for fewer, or spread runs over them with `facejob sweep`."
        )


def _slowness(name: str, asked: GpuRequest, memory_gb: int) -> float:
    """That of the slowest card that could be rented."""
    cards = [_CARDS[asked.family]] if asked.family in _CARDS else list(_CARDS.values())
    if (most := max(memory for memory, _ in cards)) < memory_gb:
        raise FacejobError(
            f"{name} needs about {memory_gb} GB of GPU memory here, and the {asked.family or 'largest'} "
            f"has {most}. Give --gpu {memory_gb}gb, or choose a smaller model or batch."
        )
    return max((slow for memory, slow in cards if memory >= max(memory_gb, asked.memory_gb)), default=1)


def _minutes(needs: Needs, slowness: float, gpus: int) -> float:
    """GPUs that share a small batch are far from adding up."""
    on_gpus = needs.gpu_seconds * slowness / math.sqrt(gpus)
    return (_STARTING_SECONDS + needs.images / _DECODED_A_SECOND + needs.other_seconds + on_gpus) / 60
