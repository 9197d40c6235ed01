"""What to install, and the running of each step."""

from __future__ import annotations

import os
import re
import shutil
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path


class Failed(Exception):
    """Its text is what the step printed."""


@dataclass
class Order:
    """Up to `target`, the fields are those of the run's Environment."""

    tool: str = "pip"
    requirements: list[str] = field(default_factory=list)
    constraints: list[str] = field(default_factory=list)
    apt: list[str] = field(default_factory=list)
    folder: str = ""
    file: str | None = None
    requirement_files: list[str] = field(default_factory=list)
    files_digest: str | None = None
    extras: list[str] = field(default_factory=list)
    groups: list[str] = field(default_factory=list)
    is_package: bool = False
    url_variables: list[str] = field(default_factory=list)
    python_versions: list[str] = field(default_factory=list)
    helpers: list[str] = field(default_factory=list)
    needs_compiler: bool = False

    target: str = ""
    key: str = ""
    python: str = "python3"
    """Used if the project allows its version."""
    python_to_fetch: str = ""
    borrows: bool = False
    """The environment also sees the packages of `python`."""
    uv: str | None = None
    uv_pin: str = "uv"
    in_container: bool = False
    torch_backend: str | None = None
    has_gpu: bool = False
    has_own_base: bool = False
    check_for: str | None = None
    """A platform. Nothing is installed: the tools only say what they would install there."""


class Steps:
    def __init__(self, order: Order, scratch: Path) -> None:
        self.order, self.scratch = order, scratch
        self.code, self.target = scratch / "code", Path(order.target)
        self.folder = self.code / order.folder
        self.python = str(self.target / ("Scripts/python.exe" if os.name == "nt" else "bin/python"))
        self.said = ""
        self.installs: list[tuple[Sequence[object], dict[str, str]]] = []
        """The commands of uv that have installed something, with their variables."""
        self._uv = order.uv and shutil.which(order.uv)

    def run(self, *command: object, quiet: bool = False, **variables: str) -> str:
        lines = []
        with subprocess.Popen(
            [str(word) for word in command],
            cwd=self.folder,
            env={**os.environ, **variables},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
            errors="replace",
        ) as process:
            for line in process.stdout or ():
                lines.append(line)
                if not quiet:
                    print(line, end="", flush=True)
        said = "".join(lines)
        self.said += said
        if process.returncode:
            raise Failed(said or f"{command[0]} exited {process.returncode}")
        return said

    def install(self, *command: object, **variables: str) -> None:
        said = self.run(*command, quiet=False, **variables)
        if re.search(r"(?m)^Installed ", said):
            self.installs.append((command, variables))

    @property
    def uv(self) -> str:
        if not self._uv:
            options = ["--quiet", "--no-cache-dir", "--disable-pip-version-check", "--target", self.scratch / "uv"]
            self.run(self.base_python, "-m", "pip", "install", *options, self.order.uv_pin, quiet=True)
            self._uv = str(self.scratch / "uv" / "bin" / "uv")
        return self._uv

    @property
    def base_python(self) -> str:
        return shutil.which(self.order.python) or sys.executable

    def tool(self, *arguments: object, quiet: bool = False, **variables: str) -> str:
        """Runs a program from the package index, in an environment of its own."""
        return self.run(self.uv, "--quiet", "tool", "run", *arguments, quiet=quiet, **variables)

    def import_folders(self, python: str) -> list[Path]:
        listed = self.run(python, "-I", "-c", "import sys; print(*sys.path, sep='\\n')", quiet=True)
        return [Path(line) for line in listed.splitlines() if line.endswith("-packages") and os.path.isdir(line)]

    def installed(self) -> dict[str, Path]:
        """Each package's metadata folder."""
        found = (path for folder in reversed(self.import_folders(self.python)) for path in folder.glob("*.dist-info"))
        return {path.name.partition("-")[0].lower().replace("_", "-"): path for path in found}


def rewrite(path: Path, text: str) -> None:
    """An installed file may be a hard link into uv's cache."""
    path.unlink()
    path.write_text(text, encoding="utf-8")
