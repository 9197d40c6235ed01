"""The versions of Python that a project allows."""

import re
from collections.abc import Sequence
from pathlib import Path

from facejob.base.errors import FacejobError
from facejob.images.dependencies.requirements import read

_MINORS = (12, 11, 13, 10, 14, 9, 15, 8, 7)
"""In the order of how likely a package is to have wheels for it."""


def python_versions(required: object, pin_file: Path | None, where: object) -> tuple[str, ...]:
    """Specifiers, the best first. A pinned patch release that can't be had gives way to its minor version."""
    pinned = re.search(r"(?m)^\s*(?:c?python[-@]?)?(3\.\d+)(\.\d+)?\b", read(pin_file)) if pin_file else None
    wanted = ([f"=={pinned[1]}{pinned[2]}"] * bool(pinned[2]) + [f"=={pinned[1]}.*"]) if pinned else [""]
    choices = tuple(filter(None, (",".join(filter(None, [pin, str(required or "")])) for pin in wanted)))
    if choices and not version_to_fetch(choices):
        said = f"{pin_file} names Python {pinned[1]}, and " if pinned else ""
        raise FacejobError(f"{said}{where} needs Python {required or '3.7 or newer'}: no Python 3.7 or newer fits.")
    return choices


def allows(choices: Sequence[str], version: str) -> bool:
    if not choices:
        return True
    from packaging.specifiers import InvalidSpecifier, SpecifierSet

    try:
        return SpecifierSet(choices[-1]).contains(version)
    except InvalidSpecifier:
        raise FacejobError(f"requires-python is {choices[-1]!r}, which is not a range such as >=3.10.") from None


def version_to_fetch(choices: Sequence[str]) -> str | None:
    named = re.findall(r"3\.\d+\.\d+", choices[-1]) if choices else []
    newest = (f"3.{minor}" for minor in _MINORS if allows(choices, f"3.{minor}.99"))
    return next(newest, None) or next((version for version in named if allows(choices, version)), None)


def from_poetry(constraint: str) -> str | None:
    """Its `^` and `~` as a specifier. Of alternatives, the last is taken."""
    parts = []
    for sign, version in re.findall(r"([\^~<>=!]*)\s*(\d[\d.*]*)", constraint.rpartition("|")[2]):
        minor = ".".join(version.split(".")[:2])
        bare = f"=={version}{'.*' * (version.count('.') < 2 and '*' not in version)}"
        parts.append({"^": f">={version}", "~": f">={version},=={minor}.*", "": bare}.get(sign, sign + version))
    return ",".join(parts) or None
