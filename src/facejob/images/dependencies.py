"""Finding what a user's code depends on."""

import re
from pathlib import Path
from typing import Any

from facejob.base.errors import FacejobError
from facejob.base.settings import parse_toml, read_text, read_toml
from facejob.records.spec import Environment

_SCRIPT_BLOCK = re.compile(r"^# /// script[ \t]*\n((?:#(?: .*)?\n)*?)# ///[ \t]*$", re.MULTILINE)
_INCLUDE = re.compile(r"(-r|-c|--requirement|--constraint)[ =]*(.+)")
_THE_PROJECT_ITSELF = re.compile(r"(?:-e\s*|--editable[ =]+)?\./?(\[.*\])?")


def find_dependencies(root: Path, script: Path | None) -> tuple[Environment, str]:
    """From a PEP 723 block, or else the nearest pyproject.toml or requirements.txt. Also says which."""
    if script and (block := _SCRIPT_BLOCK.search(script.read_text("utf-8-sig", "replace"))):
        where = f"the script block of {script.name}"
        metadata = parse_toml(re.sub(r"(?m)^# ?", "", block[1]), where)
        return from_lines(_listed(metadata, where), root, where), where
    for folder in [f for f in script.parents if f.is_relative_to(root)] if script else [root]:
        project, listed = folder / "pyproject.toml", folder / "requirements.txt"
        if project.is_file() and (found := _from_project(project)):
            return found, str(project.relative_to(root))
        if listed.is_file():
            return from_lines([f"-r {listed.name}"], folder, str(listed)), str(listed.relative_to(root))
    return Environment(), "none declared"


def _listed(table: dict[str, Any], where: object) -> list[str]:
    lines = table.get("dependencies", [])
    if not isinstance(lines, list) or not all(isinstance(line, str) for line in lines):
        raise FacejobError(f"in {where}, dependencies must be a list of text.")
    return lines


def _from_project(path: Path) -> Environment | None:
    document = read_toml(path)
    lines = _listed(document.get("project", {}), path)
    if lines and path.with_name("uv.lock").is_file():
        from facejob.images.local_python import export_uv_lock

        return from_lines(export_uv_lock(path.parent), path.parent, "uv.lock")
    locks = [lock for name in ("poetry.lock", "pdm.lock", "pylock.toml") if (lock := path.with_name(name)).is_file()]
    if not lines:
        poetry = document.get("tool", {}).get("poetry", {}).get("dependencies", {})
        lines = [name for name in poetry if name != "python"]
        if lines and not locks:
            raise FacejobError(f"{path} has Poetry's dependencies but no lock. Run `poetry lock`.")
    if not lines:
        return None
    versions: dict[str, set[str]] = {}
    for locked in map(read_toml, locks[:1]):
        for package in locked.get("package", locked.get("packages", [])):
            versions.setdefault(package["name"], set()).add(package.get("version", ""))
    # A package that is locked at several versions is left to the resolver.
    pins = tuple(f"{name}=={min(found)}" for name, found in versions.items() if len(found) == 1 and min(found))
    return from_lines(lines, path.parent, str(path)).model_copy(update={"constraints": pins})


def from_lines(lines: list[str], folder: Path, where: str) -> Environment:
    """Included files are read in, so that the lines mean the same on any machine."""
    found: dict[bool, list[str]] = {False: [], True: []}

    def read(lines: list[str], folder: Path, where: str, constraining: bool, depth: int) -> None:
        for line in lines:
            line = re.sub(r"(^|\s)#.*|\s--hash[= ]\S+", "", line).strip()
            if include := _INCLUDE.fullmatch(line):
                path = folder / include[2].strip()
                if depth > 20:
                    raise FacejobError(f"{path} includes itself.")
                nested = read_text(path).replace("\\\n", " ").splitlines()
                read(
                    nested,
                    path.parent,
                    str(path),
                    constraining or include[1] in ("-c", "--constraint"),
                    depth + 1,
                )
            elif line and not _THE_PROJECT_ITSELF.fullmatch(line):
                found[constraining].append(_checked(line, where))

    read(lines, folder, where, False, 0)
    return Environment(requirements=tuple(found[False]), constraints=tuple(found[True]))


def _checked(line: str, where: str) -> str:
    if re.search(r"https?://[^/\s]*@", line):
        raise FacejobError(f"{where} has a URL with a password, which would be stored with the run. Remove it.")
    line = re.sub(r"^(-e|--editable)[ =]+(?=git\+)", "", line)
    if re.match(r"(-e|--editable)\b|[./~]|file:|.*@\s*file:", line):
        raise FacejobError(
            f"{where} needs {line}, a path on this machine. Put that package in the project's folder, or "
            "name it by version or git URL."
        )
    if not line.startswith("-") and "://" not in line:
        from packaging.requirements import InvalidRequirement, Requirement

        try:
            Requirement(line)
        except InvalidRequirement:
            raise FacejobError(f"{where} has {line!r}, which is not a requirement such as torch>=2.5.") from None
    return line
