"""A Python on this machine that meets a job's requirements, and resolving them for other machines."""

import fcntl
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

from facejob.base.errors import FacejobError
from facejob.images.recipe import PYTHON_OF_DEFAULT_BASE, digest_of
from facejob.records.spec import Environment


def python_for(environment: Environment, cache: Path, show: Callable[[str], None]) -> str:
    """This interpreter if it will do, or else a cached environment."""
    if not environment.requirements:
        # A script that declares nothing means the Python that `python train.py` would use.
        active = Path(os.environ.get("VIRTUAL_ENV") or sys.prefix, "bin", "python")
        return str(active) if "VIRTUAL_ENV" in os.environ and active.exists() else sys.executable
    if _is_met_here(environment):
        return sys.executable
    folder = cache / "environments" / digest_of(sys.version, *environment.requirements, *environment.constraints)
    folder.parent.mkdir(parents=True, exist_ok=True)
    python, ready = folder / "bin" / "python", folder / "ready"
    with folder.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (ready.exists() and python.exists()):
            show("installing the job's dependencies, once")
            _uv("venv", "--clear", "--no-project", "--python", sys.executable, str(folder))
            _uv_with(environment, "pip", "install", "--python", str(python), "--requirements")
            ready.touch()
    return str(python)


def resolve_for_host(environment: Environment) -> tuple[str, ...]:
    """Exact versions for a rented host, so that a conflict shows before one is paid for."""
    target = ["--python-platform", "x86_64-manylinux_2_36", "--python-version", PYTHON_OF_DEFAULT_BASE]
    pins = _uv_with(environment, "pip", "compile", "--no-header", "--no-annotate", "--python", sys.executable, *target)
    return tuple(line for line in pins.splitlines() if re.fullmatch(r"[\w.-]+==\S+", line))


def cuda_needed(pins: tuple[str, ...]) -> str:
    """Wheels run on any driver of their CUDA runtime's major version."""
    found = (re.match(r"nvidia-cuda-runtime(?:-cu\d+)?==(\d+)", pin) for pin in pins)
    return next((f"{runtime[1]}.0" for runtime in found if runtime), "12.0")


def _is_met_here(environment: Environment) -> bool:
    from importlib.metadata import PackageNotFoundError, requires, version

    from packaging.requirements import InvalidRequirement, Requirement

    def is_met(line: str, extra: str = "") -> bool:
        wanted = Requirement(line)
        if wanted.marker and not wanted.marker.evaluate({"extra": extra}):
            return True
        if wanted.url or not wanted.specifier.contains(version(wanted.name), prereleases=True):
            return False
        extras = (line for line in requires(wanted.name) or () if "extra" in line) if wanted.extras else ()
        return all(is_met(line, extra) for line in extras for extra in wanted.extras)

    def is_allowed(line: str) -> bool:
        try:
            return is_met(line)
        except PackageNotFoundError:
            return True

    try:
        packages = [line for line in environment.requirements if not line.startswith("--")]
        return all(map(is_met, packages)) and all(map(is_allowed, environment.constraints))
    except (InvalidRequirement, PackageNotFoundError):
        return False


def _uv_with(environment: Environment, *arguments: str) -> str:
    with tempfile.TemporaryDirectory() as folder:
        files = Path(folder, "requirements.txt"), Path(folder, "constraints.txt")
        for file, lines in zip(files, (environment.requirements, environment.constraints), strict=True):
            file.write_text("\n".join(lines), encoding="utf-8")
        return _uv(*arguments, str(files[0]), "--constraints", str(files[1]))


def export_uv_lock(project: Path) -> list[str]:
    options = ["--frozen", "--no-dev", "--no-hashes", "--no-header", "--no-annotate", "--no-emit-workspace"]
    return _uv("export", "--project", str(project), *options).splitlines()


def _uv(*arguments: str) -> str:
    from uv import find_uv_bin

    done = subprocess.run([find_uv_bin(), "--color", "never", *arguments], capture_output=True, text=True)
    if done.returncode:
        said = "".join(f"\n  {line}" for line in done.stderr.strip().splitlines()[-12:])
        raise FacejobError(f"the job's requirements can't be met:{said}")
    return done.stdout
