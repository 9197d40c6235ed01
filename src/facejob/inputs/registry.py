"""From `--input NAME=SOURCE` to its source. Each is imported only when it is used."""

import re
from dataclasses import dataclass
from pathlib import Path
from pkgutil import resolve_name

from facejob.base.errors import FacejobError
from facejob.base.registry import Registry
from facejob.inputs.protocol import InputSource
from facejob.records.spec import Input
from facejob.store.unpack import archive_stem


@dataclass(frozen=True)
class InputKind:
    """What an entry point in the group `facejob.inputs` names. The entry point's name is `Input.kind`."""

    source: str
    """`module:Class`."""
    starts: tuple[str, ...] = ()
    """How what the user types begins."""
    named_in_cards: bool = False
    """Its address means something to a model's readers, and gives away nothing of the trainer's."""
    keeps_versions: bool = False
    """Its host fetches it by its digest, so an earlier version can still be had."""


INPUTS = Registry(
    "facejob.inputs",
    InputKind,
    {
        "local": InputKind("facejob.inputs.local:LocalSource"),
        "s3": InputKind("facejob.inputs.s3:S3Source", ("s3://",)),
        "hf": InputKind("facejob.inputs.hub:HubSource", ("hf://",), named_in_cards=True, keeps_versions=True),
        "https": InputKind("facejob.inputs.web:WebSource", ("https://", "http://")),
        "stored": InputKind("facejob.inputs.stored:StoredSource", ("run:", "sweep:")),
    },
)


def parse_input(name: str, typed: str, base: Path) -> Input:
    if not re.fullmatch(r"[A-Za-z][\w-]*", name, re.ASCII):
        raise FacejobError(f"an input can't be called {name!r}. Use letters, digits, - and _: --input data=DIR.")
    kinds = INPUTS.all() if "://" in typed else INPUTS.built_in
    kind = next((kind for kind in kinds.values() if typed.startswith(kind.starts)), None)
    if not kind and "://" in typed:
        starts = ", ".join(start for kind in kinds.values() for start in kind.starts)
        raise FacejobError(f"the input {name} must be a path, or start with one of {starts}")
    return _open(kind or INPUTS.built_in["local"]).parse(name, typed, base)


def source_of(given: Input) -> InputSource:
    if kind := INPUTS.find(given.kind):
        return _open(kind)
    raise FacejobError(f"the input {given.name} is of the kind {given.kind}, whose plug-in is not installed here.")


def _open(kind: InputKind) -> InputSource:
    source: InputSource = resolve_name(kind.source)()
    return source


def public_address(given: Input) -> str | None:
    kind = INPUTS.find(given.kind)
    return given.source if kind and kind.named_in_cards else None


def path_here(given: Input) -> Path | None:
    return source_of(given).path_here(given)


def readable_path(given: Input) -> Path | None:
    """The input as the job will see it, if it can be looked at here."""
    path = path_here(given)
    return None if path and archive_stem(path.name) and path.is_file() else path
