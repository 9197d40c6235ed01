"""A look over requirements files: for the files that they include, and for what can't go to another machine."""

import re
from dataclasses import dataclass, field
from pathlib import Path

from facejob.base.errors import FacejobError
from facejob.images.installer import decode

_INCLUDE = re.compile(r"(-r|-c|--requirement|--constraint)[ =]*['\"]?(.+?)['\"]?")
_ARCHIVES = (".whl", ".zip", ".tar.gz")


@dataclass
class Requirements:
    lines: list[str] = field(default_factory=list)
    constraints: list[str] = field(default_factory=list)
    files: list[Path] = field(default_factory=list)
    are_plain: bool = True
    """They are all names and versions, so `lines` and `constraints` say all that the files do."""

    def add(self, lines: list[str], folder: Path, where: object, *, constraining: bool = False) -> "Requirements":
        for line in filter(None, (re.sub(r"(^|\s)#.*", "", line).strip() for line in lines)):
            include = _INCLUDE.fullmatch(line)
            if include and "://" not in line:
                self._include(folder / include[2], constraining or include[1] in ("-c", "--constraint"))
            else:
                self.are_plain &= _is_plain(line, where)
                (self.constraints if constraining else self.lines).append(line)
        return self

    def _include(self, path: Path, constraining: bool) -> None:
        if self.files.count(path := path.resolve()) > 20:
            raise FacejobError(f"{path} includes itself.")
        self.files.append(path)
        self.add(re.sub(r"\\\r?\n", " ", read(path)).splitlines(), path.parent, path, constraining=constraining)


def read(path: Path) -> str:
    try:
        return decode(path.read_bytes())
    except OSError as error:
        raise FacejobError(f"can't read {path}: {error.strerror}.") from None


def _is_plain(line: str, where: object) -> bool:
    from packaging.requirements import InvalidRequirement, Requirement

    if re.match(r"((-e|--editable)[ =]*)?([/~]|file:///(?!\$))|.*@\s*file:///(?!\$)", line):
        raise FacejobError(
            f"{where} needs {line}, a path on this machine. Put that package in the project's folder, or "
            "name it by version or git URL."
        )
    if re.match(r"[-.]|.*([/$]|\s--)", line) or line.endswith(_ARCHIVES):
        return False
    try:
        return not Requirement(line).url
    except InvalidRequirement:
        raise FacejobError(f"{where} has {line!r}, which is not a requirement such as torch>=2.5.") from None
