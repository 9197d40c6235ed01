"""A job's environment on this machine, and asking beforehand what a host would install."""

import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from facejob.base.errors import FacejobError
from facejob.images import recipe
from facejob.images.bundle import Bundle
from facejob.images.dependencies.indexes import index_variables
from facejob.images.dependencies.pythons import allows
from facejob.images.installer import CODE_VARIABLE, RECORD
from facejob.images.recipe import Variables, environment_keys
from facejob.records.spec import Environment


def python_for(
    environment: Environment,
    code: Bundle | None,
    variables: Variables,
    cache: Path,
    show: Callable[[str], None],
    *,
    gpu: bool | None = None,
) -> str:
    """A Python that is here if it will do, or else a cached environment. By default `gpu` is looked for here.

    Only an environment that is made from a project's files needs the `code`.
    """
    environment = environment.model_copy(update={"apt": (), "needs_compiler": False, "base_image": None})
    # A script that declares nothing means the Python that `python train.py` would use.
    borrows = not environment.declares_packages
    python, version = _active_python() if borrows else (sys.executable, sys.version.split()[0])
    if (
        environment.files_digest is None
        and allows(environment.python_versions, version)
        and _is_met(environment, python)
    ):
        return python
    gpu = bool(shutil.which("nvidia-smi")) if gpu is None else gpu
    options: dict[str, Any] = {"python": python, "borrows": borrows, "has_gpu": gpu}
    options["torch_backend"] = None if gpu else recipe.cpu_backend(environment)
    indexes = index_variables(environment.tool, elsewhere=False)
    keys = environment_keys(environment, variables, json.dumps([options, version, indexes]))
    shared, own = (cache / "environments" / key for key in keys)
    for folder in shared, own:
        if (folder / RECORD).exists() and (folder / "bin" / "python").exists():
            os.utime(folder)
            return str(folder.resolve() / "bin" / "python")
    show("installing the job's dependencies, once")
    _install(environment, code, variables, indexes, show, target=str(own), **options)
    if not json.loads((own / RECORD).read_bytes())["from_source"]:
        shared.unlink(missing_ok=True)
        with suppress(FileExistsError):
            shared.symlink_to(own.name)
    return str(own / "bin" / "python")


def resolve_for_host(environment: Environment, code: Bundle, variables: Variables) -> tuple[str, ...]:
    """Exact versions for a rented host, so that a conflict shows before one is paid for."""
    indexes = index_variables(environment.tool, elsewhere=True)
    with tempfile.TemporaryDirectory() as folder:
        options = {"target": f"{folder}/environment", "python": sys.executable, "check_for": "x86_64-manylinux_2_36"}
        said = _install(environment, code, variables, indexes, lambda _: None, has_gpu=True, **options)
    pins = set(re.findall(r"(?m)^ \+ ([\w.-]+)==(\S+)$", said))
    names = [name for name, _ in pins]  # Two steps that were each only tried may differ.
    return tuple(sorted(f"{name}=={version}" for name, version in pins if names.count(name) == 1))


def cuda_needed(pins: tuple[str, ...]) -> str:
    """Wheels run on any driver of their CUDA runtime's major version."""
    found = (re.match(r"nvidia-cuda-runtime(?:-cu\d+)?==(\d+)", pin) for pin in pins)
    return next((f"{runtime[1]}.0" for runtime in found if runtime), "12.0")


def _install(
    environment: Environment,
    code: Bundle | None,
    variables: Variables,
    indexes: Mapping[str, str],
    show: Callable[[str], None],
    **options: Any,
) -> str:
    from uv import find_uv_bin

    order = recipe.install_order(environment, uv=find_uv_bin(), **options)
    env = {**os.environ, **indexes, **variables.plain, **variables.secret, CODE_VARIABLE: str(code and code.path)}
    command, said = [sys.executable, "-P", "-m", recipe.INSTALLER, order], ""
    pipes: dict[str, Any] = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen(command, env=env, encoding="utf-8", errors="replace", **pipes) as process:
        for line in map(variables.masked, process.stdout or ()):
            said += line
            show(f"installing the job's dependencies, once\t{line.strip()}")
    if process.returncode:
        raise FacejobError(recipe.unmet(said))
    return said


def _active_python() -> tuple[str, str]:
    """Also returns its version."""
    if active := os.environ.get("VIRTUAL_ENV"):
        with suppress(OSError):
            version = re.search(r"(?m)^version\w* *= *(3\.\d+(\.\d+)?)", Path(active, "pyvenv.cfg").read_text())
            if version and (python := Path(active, "bin", "python")).exists():
                return str(python), version[1]
    return sys.executable, sys.version.split()[0]


def _is_met(environment: Environment, python: str) -> bool:
    wanted = [*environment.requirements, *environment.helpers]
    if not wanted:
        return True
    from importlib.metadata import distributions

    from packaging.requirements import InvalidRequirement, Requirement

    path = sys.path if python == sys.executable else list(map(str, Path(python).parents[1].glob("lib/*/*-packages")))

    def is_met(line: str, extra: str = "", *, if_there: bool = False) -> bool:
        wanted = Requirement(line)
        if wanted.marker and not wanted.marker.evaluate({"extra": extra}):
            return True
        if not (found := next(iter(distributions(name=wanted.name, path=path)), None)):
            return if_there
        if wanted.url or not wanted.specifier.contains(found.version, prereleases=True):
            return False
        extras = (line for line in found.requires or () if "extra" in line) if wanted.extras else ()
        return all(is_met(line, extra) for line in extras for extra in wanted.extras)

    try:
        return all(map(is_met, wanted)) and all(is_met(line, if_there=True) for line in environment.constraints)
    except InvalidRequirement:
        return False
