"""Which of a run's files is its model. It needs no PyTorch, so only that file is fetched."""

from collections.abc import Iterable
from pathlib import Path, PurePosixPath

from facejob.jobs.definition import IMAGES, JobError
from facejob.jobs.icartoon.params import BEST_WEIGHTS, VARIANTS, folder_of

REQUIREMENTS = (*IMAGES, "onnx>=1.16", "onnxruntime>=1.18", "safetensors>=0.4", "torch>=2.6")
JOBS_USED = ("inference", "deepid", "face_or_not", "facescrub", "icartoon", "iresnet_folds")
_PREFERRED = ("model.safetensors", *(f"{folder_of(variant)}/{BEST_WEIGHTS}" for variant in reversed(VARIANTS)))
_NOT_MODELS = ("checkpoint", "features", "head")


def choose_weights(names: Iterable[str], where: str, remedy: str) -> str:
    paths = {name: PurePosixPath(name) for name in sorted(names)}
    if preferred := next((name for name in _PREFERRED if name in paths), None):
        return preferred
    for suffix in ".safetensors", ".onnx", ".pth", ".pt":
        found = [name for name, path in paths.items() if path.suffix.lower() == suffix and path.stem not in _NOT_MODELS]
        if len(found) == 1:
            return found[0]
        if found:
            raise JobError(f"{where} has {len(found)} models, such as {found[0]} and {found[1]}. {remedy}")
    raise JobError(f"{where} has no weights. Give what a built-in job has trained, or an InsightFace ONNX file.")


def weights_in(given: Path, remedy: str) -> Path:
    if not given.is_dir():
        return given
    names = (path.relative_to(given).as_posix() for depth in ("*", "*/*", "*/*/*") for path in given.glob(depth))
    return given / choose_weights(names, f"the folder {given.name}", remedy)
