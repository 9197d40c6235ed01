"""What a file's name tells: how much it matters to a resume, and which earlier files it follows."""

import re
from enum import IntEnum
from typing import NamedTuple

from facejob.base.units import MIB


class Kind(IntEnum):
    PLAIN = 0
    """Pictures, logs and settings. They belong to no save."""
    STATE = 1
    MODEL = 2


def _suffixes(names: str) -> tuple[str, ...]:
    return tuple(f".{name}" for name in names.split())


_MODELS = _suffixes(
    "pt pth ckpt safetensors bin onnx h5 hdf5 keras npz pkl pickle joblib distcp gguf msgpack tflite pb pdparams "
    "pdopt nemo model weights params pth.tar pt.tar ubj cbm engine mlmodel"
)
_MEDIA = _suffixes("png jpg jpeg gif webp bmp tif tiff svg pdf html md mp4 avi mov webm wav mp3 flac")
_LOGS = _suffixes("log out err jsonl ndjson csv tsv wandb")
_SOURCES = _suffixes("py pyi pyx sh ipynb toml yaml yml cfg ini c cc cpp cu h")
_LOG_NAME = re.compile(r"tfevents|(^|[/_.-])logs?[^/]*\.txt$|(^|/)metrics\.json$")
_TRACKERS = re.compile(r"(^|/)(wandb|mlruns|\.hydra|\.aim)/")
_SETTINGS = re.compile(r"(config|args|arguments|params|opts?|options|settings|command|cmd|env)\.(json|txt)$")
_TEMPORARY = re.compile(r"[._-](tmp|temp|part|partial|incomplete)([._-]?\w{0,12})?$|^\.?(tmp|temp)($|[._-]|\w{6,8}$)")
_TEMPORARY_FOLDER = re.compile(r"(\.tmp|\.orbax-checkpoint-tmp[^/]*|(^|/)\.?tmp[-_](checkpoint|ckpt|step)[^/]*)/")
_BEST = re.compile(r"(^|[/_.-])best", re.IGNORECASE)

# The number of a shard or a rank is the same in every save, so it is part of the name.
_NUMBER = re.compile(
    r"((?:rank|shard|part|node|worker|process|gpu|rng_state|random_states|[ptmd]p|data)[-_]?\d+(?:_\d+)?"
    r"|\d+-of-\d+|__\d+_\d+|(?<=\d)[-_]\d(?=\.\D|$)|\.[a-z]+\d$)"
    r"|(?<![a-z0-9])(?=[a-f]*\d)[0-9a-f]{7,}(?![a-z0-9])|\d+(?:\.\d+)?(?:e-?\d+)?"
)
_PROGRESS = re.compile(
    r"(?:checkpoint|ckpt|chkpt|step|epoch|iter|iteration|snapshot|save|update|round|(?<![a-z])(?:ep|it))s?[-_=.]?(\d+)",
    re.IGNORECASE,
)


def is_model_name(name: str) -> bool:
    return name.endswith(_MODELS) or ".data-0" in name


def is_media_name(name: str) -> bool:
    return name.lower().endswith(_MEDIA)


def is_log_name(name: str) -> bool:
    return name.endswith(_LOGS) or _LOG_NAME.search(name) is not None


def is_set_up_name(name: str) -> bool:
    """Code and settings, which a job may write before it has done any work."""
    return name.endswith(_SOURCES) or _SETTINGS.search(name) is not None


def is_temporary_name(name: str) -> bool:
    return bool(_TEMPORARY.search(name.rpartition("/")[2]) or _TEMPORARY_FOLDER.search(name))


def is_best_name(name: str) -> bool:
    return _BEST.search(name) is not None


class Place(NamedTuple):
    series: str
    """The name without the numbers that change from save to save."""
    folder: str = ""
    """The numbered folder that it is saved in, if any."""
    is_step: bool = False
    """Whether that folder is named for a step of training, so that all in it is one save."""


def place_of(name: str) -> Place:
    *folders, base = name.split("/")
    if not folders:
        return Place(_masked(base))
    own = _PROGRESS.search(base)
    step, number = None, ""
    for depth, folder in enumerate(folders):
        named = _PROGRESS.search(folder)
        if named and named[1] != number:
            step, number = depth, named[1]
        elif folder.isdigit() and (step is None or folders[step].isdigit()):
            step, number = depth, folder
    if step is not None and not (own and own[1] != number):
        rest = "/".join([*folders[step + 1 :], base])
        if own or len(number) > 1 or _PROGRESS.search(rest):
            rest = re.sub(rf"(?<![\d_]){number}(?!\d)|(?<=[a-zA-Z]_){number}(?!\d|-of-)", "#", rest)
        return Place("/".join([*folders[:step], _masked(folders[step]), rest]), "/".join(folders[: step + 1]), True)
    for depth in reversed(range(0 if own else len(folders))):
        if (masked := _masked(folders[depth])) != folders[depth]:
            series = "/".join([*folders[:depth], masked, *folders[depth + 1 :], _masked(base)])
            return Place(series, "/".join(folders[: depth + 1]))
    return Place("/".join([*folders, _masked(base)]))


def _masked(part: str) -> str:
    return _NUMBER.sub(lambda found: found[1] or "#", part)


def numbers_in(name: str) -> list[float]:
    """Those of steps first, for putting the members of a series in order."""
    return [float(number) for number in (*_PROGRESS.findall(name), *re.findall(r"\d+", name))]


def kind_of(name: str, size: int, place: Place) -> Kind:
    if is_model_name(name):
        return Kind.MODEL
    if is_media_name(name) or is_log_name(name) or _TRACKERS.search(name):
        return Kind.PLAIN
    if is_set_up_name(name):
        return Kind.STATE if place.folder else Kind.PLAIN
    return Kind.MODEL if size >= MIB else Kind.STATE
