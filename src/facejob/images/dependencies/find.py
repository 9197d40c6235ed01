"""From a project's files to the tool that installs it."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from facejob.base.errors import FacejobError
from facejob.base.settings import parse_toml, read_toml
from facejob.base.text import nearest
from facejob.base.units import counted
from facejob.images.dependencies.pythons import from_poetry, python_versions
from facejob.images.dependencies.requirements import Requirements, read
from facejob.records.spec import Environment

CONDA_FILES = ("environment.yml", "environment.yaml")
PROJECT_FILES = ("pyproject.toml", "setup.py", "requirements.txt", "Pipfile", *CONDA_FILES)
_LOCKS = {"uv.lock": "uv", "poetry.lock": "poetry", "pdm.lock": "pdm", "pylock.toml": "pylock"}
_SCRIPT_BLOCK = re.compile(r"^# /// script[ \t]*\n((?:#(?: .*)?\n)*?)# ///[ \t]*$", re.MULTILINE)
_UPWARDS = re.compile(r"""(?m)(?:^|["']|-e\s+|--editable[ =]|-f\s+|--find-links[ =]|file:)(\.\.(?:/[^\s"'\[;#]*)?)""")
_PASSWORD = re.compile(r"https?://([^/\s:@$]*:(?!\$)[^/\s@]+|[^/\s:@$]{16,}:?)@")


@dataclass
class Dependencies:
    """Its paths are absolute, since the top of the code is chosen so that it holds them all."""

    folder: Path
    origin: str = "none declared"
    environment: Environment = field(default_factory=Environment)
    files: list[Path] = field(default_factory=list)
    """They are shipped whatever ignores them."""
    requirement_files: list[Path] = field(default_factory=list)
    reaches: list[Path] = field(default_factory=list)
    """Other folders that it needs, such as its workspace."""

    def update(self, **changes: Any) -> None:
        self.environment = self.environment.model_copy(update=changes)

    def under(self, top: Path) -> Environment:
        names = tuple(path.relative_to(top).as_posix() for path in dict.fromkeys(self.requirement_files))
        folder = self.folder.relative_to(top).as_posix().removesuffix(".")
        return self.environment.model_copy(update={"folder": folder, "requirement_files": names})


def find_dependencies(
    folders: Sequence[Path],
    script: Path | None = None,
    listed: Sequence[str] | None = None,
    *,
    extras: Sequence[str] = (),
    groups: Sequence[str] = (),
) -> Dependencies:
    """What is `listed` for the last folder, or the script's PEP 723 block, or the first folder that declares any."""
    if listed is not None:
        found = _Project(folders[-1], extras, groups).with_listed(listed)
    elif script and (block := script_block(script)) is not None:
        found = _from_script(script, block)
    else:
        projects = [_Project(folder, extras, groups).found() for folder in folders]
        declaring = (p for p in projects if p.environment.declares_packages)
        found = next(declaring, None) or next((p for p in projects if p.environment.is_package), projects[-1])
    for flag, wanted, taken in ("extra", extras, found.environment.extras), ("group", groups, found.environment.groups):
        if unused := [name for name in wanted if name not in taken]:
            raise FacejobError(f"--{flag} {unused[0]} needs a pyproject.toml that has it. The job has {found.origin}.")
    _look_over(found)
    return found


def describe_environment(environment: Environment, origin: str) -> str:
    has_files = environment.file or environment.requirement_files or environment.tool != "pip"
    parts = [
        f"what {origin} lists" if has_files else f"{counted(len(environment.requirements), 'requirement')} ({origin})"
    ]
    parts += [*(f"extra {name}" for name in environment.extras), *(f"group {name}" for name in environment.groups)]
    parts += ["the project itself"] * environment.is_package
    return ", ".join([*parts, *(f"Python {version}" for version in environment.python_versions[:1])])


def _look_over(found: Dependencies) -> None:
    texts: dict[object, str] = {path: read(path) for path in found.files if path.suffix != ".py"}
    texts[found.origin] = "\n".join(found.environment.requirements)
    for where, text in texts.items():
        text = re.sub(r"(?m)(^|\s)#.*", "", text)
        if _PASSWORD.search(text):
            raise FacejobError(
                f"{where} has a URL with a password, which would be stored with the run. Write ${{TOKEN}} in its "
                "place, and add --secret TOKEN."
            )
        names = re.findall(r"\$\{([A-Z0-9_]+)\}", "".join(re.findall(r"\S*(?:://|url[ =]+\$)\S+", text)))
        found.update(url_variables=tuple(sorted({*found.environment.url_variables, *names} - {"PROJECT_ROOT"})))
        if where != found.origin and found.environment.files_digest is not None:
            # In pyproject.toml, other tools' settings have paths too.
            paths = "\n".join(re.findall(r"""path\s*=\s*["'].*""", text)) if str(where).endswith(".toml") else text
            reached = (Path(os.path.normpath(found.folder / path)) for path in _UPWARDS.findall(paths))
            found.reaches += [path for path in reached if path.exists()]
    found.reaches += [path.parent for path in found.files if found.environment.files_digest is not None]


def script_block(script: Path) -> str | None:
    """Its PEP 723 metadata."""
    block = _SCRIPT_BLOCK.search(read(script).replace("\r\n", "\n")) if script.suffix == ".py" else None
    return re.sub(r"(?m)^# ?", "", block[1]) if block else None


def _from_script(script: Path, block: str) -> Dependencies:
    found = Dependencies(script.parent, f"the script block of {script.name}")
    metadata, lock = parse_toml(block, found.origin), script.with_name(f"{script.name}.lock")
    lines = _texts(metadata, "dependencies", found.origin)
    found.update(requirements=tuple(lines))
    found.update(python_versions=python_versions(metadata.get("requires-python"), None, found.origin))
    if "tool" in metadata or lock.is_file() or not Requirements().add(lines, script.parent, found.origin).are_plain:
        found.update(tool="uv-script", file=script.name, files_digest=block)
        found.files += [lock] * lock.is_file()
    return found


def _texts(table: dict[str, Any], key: str, where: object) -> list[str]:
    lines = table.get(key, [])
    if not isinstance(lines, list) or not all(isinstance(line, str) for line in lines):
        raise FacejobError(f"in {where}, {key} must be a list of text.")
    return lines


def _table(document: dict[str, Any], dotted: str) -> dict[str, Any]:
    for key in dotted.split("."):
        inner = document.get(key)
        document = inner if isinstance(inner, dict) else {}
    return document


def _above(folder: Path) -> list[Path]:
    """It and its parents, to the top of its repository or short of the home."""
    folders = [folder]
    while not (folders[-1] / ".git").exists() and (parent := folders[-1].parent) not in (Path.home(), folders[-1]):
        folders.append(parent)
    return folders


class _Project:
    def __init__(self, folder: Path, extras: Sequence[str], groups: Sequence[str]) -> None:
        self._folder, self._extras, self._groups = folder, tuple(extras), tuple(groups)
        self._path = folder / "pyproject.toml"
        self._document = read_toml(self._path) if self._path.is_file() else {}
        self._project, self._poetry = _table(self._document, "project"), _table(self._document, "tool.poetry")
        self._found = Dependencies(folder)

    def _has(self, *names: str) -> str | None:
        return next((name for name in names if (self._folder / name).is_file()), None)

    def _use(self, tool: str, origin: str, *others: str | Path, **changes: Any) -> None:
        self._found.origin = origin
        self._found.files += [self._folder / name for name in (origin, *others) if (self._folder / name).is_file()]
        self._found.update(tool=tool, files_digest="", **changes)

    def with_listed(self, listed: Sequence[str]) -> Dependencies:
        conda = [line for line in listed if line.endswith((".yml", ".yaml"))]
        self._choose_python()
        self._add_lines(
            [f"-r {line}" if re.fullmatch(r"[^-].*\.(txt|in)", line) else line for line in listed if line not in conda]
        )
        if conda:
            read(self._folder / conda[0])
            self._use("conda", conda[0], file=conda[0], python_versions=())
        self._found.origin = "facejob.toml"
        return self._found

    def found(self) -> Dependencies:
        self._choose_python()
        conda = self._has(*CONDA_FILES)
        if conda and re.search(r"(?m)^\s*-\s*['\"]?(-r|-e|--editable|\.)", read(self._folder / conda)):
            self._use("conda", conda, file=conda, python_versions=())  # It takes in the other files.
        elif not self._from_own_tool():
            self._from_other_files(conda)
        return self._found

    def _choose_python(self) -> None:
        required = self._project.get("requires-python")
        required = required or from_poetry(str(_table(self._poetry, "dependencies").get("python", "")))
        pin = next((path for f in _above(self._folder) if (path := f / ".python-version").is_file()), None)
        self._found.update(python_versions=python_versions(required, pin, self._path))

    def _from_own_tool(self) -> bool:
        project, poetry, uv = self._project, self._poetry, _table(self._document, "tool.uv")
        workspace = self._workspace()
        lock = self._has(*_LOCKS)
        declares = project.get("dependencies") or "dependencies" in project.get("dynamic", ())
        declares = declares or _table(poetry, "dependencies").keys() - {"python"} or self._extras or self._groups
        if not (project or poetry or "workspace" in uv or lock == "pylock.toml"):
            return False
        if not declares and lock != "pylock.toml" and self._has("requirements.txt"):
            return False
        chosen: dict[str, Any] = {"extras": self._checked_extras(), "groups": self._checked_groups()}
        tool = _LOCKS.get(lock or "") or ("uv" if workspace or (uv and not poetry) or self._has("uv.toml") else "")
        tool = tool or (
            "poetry"
            if poetry
            else "pdm"
            if _table(self._document, "tool.pdm").keys() & {"source", "resolution", "dev-dependencies"}
            else ""
        )
        if tool == "uv":
            others = [workspace / name for name in ("pyproject.toml", "uv.lock", "uv.toml")] if workspace else []
            self._use("uv", lock or self._path.name, self._path, "uv.toml", *others, **chosen)
        elif tool:
            usual = [name for name, group in _table(poetry, "group").items() if not group.get("optional")]
            usual += ["dev"] * ("dev-dependencies" in poetry)
            usual += [
                name for name in _table(self._document, "dependency-groups") if name not in _table(poetry, "group")
            ]
            chosen["groups"] = tuple(dict.fromkeys([*self._groups, *(usual if tool == "poetry" else ())]))
            self._use(tool, lock or self._path.name, self._path, file=lock or self._path.name, **chosen)
            self._mark_package()
        elif declares:
            lines = Requirements().add(_texts(project, "dependencies", self._path), self._folder, self._path)
            self._found.origin = self._path.name
            if lines.lines and lines.are_plain and not (self._extras or self._groups):
                self._found.update(requirements=tuple(lines.lines))
            else:
                self._use("pip", self._path.name, file=self._path.name, **chosen)
            self._mark_package()
        return bool(tool or declares)

    def _from_other_files(self, conda: str | None) -> None:
        setup = "".join(read(self._folder / name) for name in ("setup.py", "setup.cfg") if self._has(name))
        if self._has("requirements.txt"):
            self._found.origin = "requirements.txt"
            self._add_lines(["-r requirements.txt"])
        elif conda:
            self._use("conda", conda, file=conda, python_versions=())
        elif self._has("Pipfile"):
            if not self._has("Pipfile.lock"):
                raise FacejobError(f"{self._folder / 'Pipfile'} has no lock. Run `pipenv lock`.")
            self._use("pipenv", "Pipfile.lock", "Pipfile", file="Pipfile.lock", groups=self._groups)
        elif re.search(r"install_requires|extras_require|\*\*|pbr", setup) and (
            name := self._has("setup.py", "setup.cfg")
        ):
            self._use("pip", name, file=name)
        if self._groups and self._document:
            self._use(self._found.environment.tool, self._found.origin, groups=self._checked_groups())
        self._mark_package()
        if self._found.environment.is_package:
            self._found.update(extras=self._extras)

    def _add_lines(self, lines: list[str]) -> None:
        listed = Requirements().add(lines, self._folder, "facejob.toml")
        if listed.are_plain:
            self._found.update(requirements=tuple(listed.lines), constraints=tuple(listed.constraints))
        else:
            self._found.files += listed.files
            self._found.requirement_files += listed.files
            self._found.update(requirements=tuple(lines), files_digest="")

    def _mark_package(self) -> None:
        name = re.sub(r"[-.]", "_", str(self._project.get("name") or self._poetry.get("name")))
        is_package = bool(self._project and ("build-system" in self._document or "scripts" in self._project))
        if self._poetry:  # Its template makes every project look like a package.
            has_code = any(next(self._folder.glob(f"{start}{name.lower()}*"), None) for start in ("", "src/"))
            is_package = self._poetry.get("package-mode", True) and (has_code or "packages" in self._poetry)
        elif _table(self._document, "tool.pdm").get("distribution") is False:
            is_package = False
        elif self._has("setup.py"):  # Some are no more than a script of that name.
            is_package = bool(re.search(r"setuptools|distutils|skbuild", read(self._folder / "setup.py")))
        elif self._has("setup.cfg") and "build-system" in self._document:
            is_package = True
        if is_package:
            self._found.update(is_package=True, files_digest="")

    def _workspace(self) -> Path | None:
        """The top of the uv workspace that it is a member of."""
        for folder in _above(self._folder)[1:] if self._project else ():
            if (path := folder / "pyproject.toml").is_file():
                workspace = _table(read_toml(path), "tool.uv.workspace")
                members, excluded = (
                    {found for glob in _texts(workspace, key, path) for found in folder.glob(glob.strip("./") or "?")}
                    for key in ("members", "exclude")
                )
                return folder if self._folder in members - excluded else None
        return None

    def _checked_extras(self) -> tuple[str, ...]:
        if "optional-dependencies" in self._project.get("dynamic", ()):
            return self._extras
        known = [*_table(self._project, "optional-dependencies"), *_table(self._poetry, "extras")]
        return self._checked("extra", self._extras, known)

    def _checked_groups(self) -> tuple[str, ...]:
        tables = ("dependency-groups", "tool.poetry.group", "tool.pdm.dev-dependencies")
        known = [name for table in tables for name in _table(self._document, table)]
        return self._checked("group", self._groups, known + ["dev"] * ("dev-dependencies" in str(self._document)))

    def _checked(self, kind: str, wanted: tuple[str, ...], known: list[str]) -> tuple[str, ...]:
        for name in wanted:
            if re.sub(r"[-_.]+", "-", name.lower()) not in {re.sub(r"[-_.]+", "-", one.lower()) for one in known}:
                raise FacejobError(f"{self._path} has no {kind} {name}. {nearest(name, known)}")
        return wanted
