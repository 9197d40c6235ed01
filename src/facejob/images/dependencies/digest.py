"""A hash of the files that an environment is made from, which an edit to the code leaves as it is."""

import posixpath
import re
from pathlib import Path

from facejob.images.recipe import digest_of
from facejob.images.selection import CodeFile, Selection
from facejob.records.spec import Environment

_DECLARING = re.compile(
    r"(?:^|/)(?:pyproject\.toml|setup\.(?:py|cfg)|(?:uv|pylock)\.toml|Pipfile|[^/]*\.(?:lock|whl|tar\.gz))$"
    r"|(?:requirement|constraint|environment)[^.]*\.(?:txt|in|ya?ml)$"
)
_ENDINGS = (".toml", "setup.py", ".cfg", "Pipfile", ".lock", ".whl", ".gz", ".txt", ".in", ".yml", ".yaml")
_BUILDS = ("setup.py", "CMakeLists.txt", "Cargo.toml", "meson.build")
_COMPILED = (".c", ".cc", ".cpp", ".cu", ".cuh", ".h", ".hpp", ".pyx", ".pxd", ".rs", *_BUILDS[1:])
_LISTS_PACKAGES = re.compile(rb"(?im)^\s*\w*(requires|requirements|dependencies|deps)\w*\s*[:=]")


def with_digest(environment: Environment, selection: Selection) -> Environment:
    if environment.files_digest is None:
        return environment
    by_name = {file.name: file for file in selection.files}
    names = {name for name in by_name if name.endswith(_ENDINGS) and _DECLARING.search(name)}
    names |= set(environment.requirement_files)
    if environment.file and environment.tool != "uv-script":
        names.add(posixpath.normpath(posixpath.join(environment.folder, environment.file)))
    for name in [name for name in names if name.endswith(("setup.py", "setup.cfg", "pyproject.toml"))]:
        names |= _read_by(by_name[name], by_name)
    builds = tuple(posixpath.dirname(name) for name in by_name if name.endswith(_BUILDS))
    compiled = {name for name in by_name if name.endswith(_COMPILED) and name.startswith(builds)} if builds else set()
    parts = [part for name in sorted(by_name.keys() & (names | compiled)) for part in (name, by_name[name].read())]
    changes = {"files_digest": digest_of(environment.files_digest, *parts), "compiles": bool(compiled)}
    return environment.model_copy(update=changes)


def _read_by(build_file: CodeFile, by_name: dict[str, CodeFile]) -> set[str]:
    """The files that it may take its dependencies from. A module that has only the version is none."""
    text, folder = Path(build_file.location).read_text(errors="replace"), posixpath.dirname(build_file.name)
    paths = re.findall(r"[\w./-]+\.(?:txt|in|json|py|pip)\b", text)
    imported = re.findall(r"(?m)^\s*(?:from|import) +([\w., ]+)", text)
    for module in re.findall(r"[\w.]+", " ".join(imported)):
        paths += [f"{module.replace('.', '/')}{ending}" for ending in (".py", "/__init__.py")]
    names = by_name.keys() & {posixpath.normpath(posixpath.join(folder, path)) for path in paths}
    return {name for name in names if not name.endswith(".py") or _LISTS_PACKAGES.search(by_name[name].read())}
