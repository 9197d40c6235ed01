"""What packages stand on: a Python, micromamba, and Debian's programs and libraries."""

from __future__ import annotations

import os
import re
import shlex
import shutil
from collections.abc import Collection, Sequence
from contextlib import suppress
from pathlib import Path

from .order import Failed, Steps

_OPENGL = {"libGL.so.1": "libgl1", "libglib-2.0.so.0": "libglib2.0-0"}
_OPENMP = {"libgomp.so.1": "libgomp1"}
_FFMPEG = {"ffmpeg": "ffmpeg"}
_COMPILER = {"g++": "g++", "make": "make"}
_RUN_TIME_NEEDS = {
    "opencv-python": _OPENGL,
    "opencv-contrib-python": _OPENGL,
    "open3d": {**_OPENGL, **_OPENMP},
    "lightgbm": _OPENMP,
    "paddlepaddle": _OPENMP,
    "gitpython": {"git": "git"},
    "deepspeed": _COMPILER,
    "torchcodec": _FFMPEG,
    "openai-whisper": _FFMPEG,
    "ffmpeg-python": _FFMPEG,
    "pydub": _FFMPEG,
    "pyvips": {"libvips.so.42": "libvips42"},
    "openslide-python": {"libopenslide.so.0": "libopenslide0"},
}
"""For each package, the programs and libraries that its wheel leaves out, and Debian's name for them."""
_COMPILE_KERNELS = {"bitsandbytes", "flash-attn", "liger-kernel", "mamba-ssm", "unsloth", "vllm", "xformers"}
_IS_ALLOWED = """
import platform, sys
try:
    from packaging.specifiers import SpecifierSet
except ImportError:
    from pip._vendor.packaging.specifiers import SpecifierSet
sys.exit(platform.python_version() not in SpecifierSet(sys.argv[1]))
"""
_GET_MICROMAMBA = """
import asyncio, sys, rattler
async def main():
    found = await rattler.solve(["conda-forge"], ["micromamba"], virtual_packages=rattler.VirtualPackage.detect())
    await rattler.install(found, sys.argv[1], show_progress=False)
asyncio.run(main())
"""


def apt_install(steps: Steps, names: Sequence[str]) -> None:
    if "g++" in names and Path("/usr/bin/python3").exists():
        names = [*names, "python3-dev"]
    print("Installing", *names, flush=True)
    steps.run("apt-get", "update", "-qq", quiet=True)
    steps.run(
        "apt-get", "install", "-yqq", "--no-install-recommends", *names, quiet=True, DEBIAN_FRONTEND="noninteractive"
    )
    steps.run("sh", "-c", "rm -rf /var/lib/apt/lists/*")


def _provide(steps: Steps, needs: dict[str, str]) -> bool:
    """Whether anything was missing, and has been installed."""
    if not (needs and steps.order.in_container and shutil.which("apt-get") and os.getuid() == 0):
        return False
    libraries = steps.run("/sbin/ldconfig", "-p", quiet=True)
    missing = [name for need, name in needs.items() if not (need in libraries if ".so" in need else shutil.which(need))]
    if missing:
        apt_install(steps, missing)
    return bool(missing)


def provide_for_failure(steps: Steps, said: str) -> bool:
    """Whether a step that failed so is worth another try."""
    if re.search(r"(?i)git executable not found|command 'git'|no such file or directory: b?'git'", said):
        return _provide(steps, {"git": "git"})
    return is_build_failure(said) and _provide(steps, {**_COMPILER, "git": "git"})


def is_build_failure(said: str) -> bool:
    return bool(re.search(r"(?i)failed to build|failed building|build backend returned", said))


def provide_for_packages(steps: Steps, packages: Collection[str]) -> None:
    needs = {need: name for package in packages for need, name in _RUN_TIME_NEEDS.get(package, {}).items()}
    if steps.order.needs_compiler or (steps.order.has_gpu and _COMPILE_KERNELS & set(packages)):
        needs.update(_COMPILER)
    _provide(steps, needs)


def micromamba(steps: Steps) -> str:
    own = steps.scratch / "micromamba" / "bin" / "micromamba"
    if found := shutil.which("micromamba") or shutil.which(str(own)):
        return found
    steps.tool("--from", "py-rattler", "python", "-c", _GET_MICROMAMBA, own.parent.parent)
    return str(own)


def create_conda(steps: Steps, prefix: Path, *arguments: object, **variables: str) -> str:
    if steps.order.in_container:
        variables["MAMBA_ROOT_PREFIX"] = str(steps.scratch / "conda")
    if authority := os.environ.get("SSL_CERT_FILE"):  # micromamba brings its own list, and reads only this variable.
        variables["MAMBA_SSL_VERIFY"] = os.environ.get("MAMBA_SSL_VERIFY", authority)
    return steps.run(micromamba(steps), "create", "--yes", "--prefix", prefix, *arguments, quiet=False, **variables)


def choose_python(steps: Steps) -> str:
    """One that is here if the project allows it, or else one that is fetched."""
    order, base = steps.order, steps.base_python
    if not order.python_versions:
        return base
    pyenv = Path(os.environ.get("PYENV_ROOT") or os.path.expanduser("~/.pyenv"))
    folders = [os.path.dirname(base), os.environ.get("PATH", ""), *map(str, sorted(pyenv.glob("versions/*/bin")))]

    def find(version: str, path: str, preference: str) -> str | None:
        with suppress(Failed):
            command = [steps.uv, "--quiet", "python", "find", "--no-project", "--no-config", version]
            return steps.run(*command, quiet=True, PATH=path, UV_PYTHON_PREFERENCE=preference).strip()
        return None

    for version in order.python_versions:
        with suppress(Failed):
            steps.run(base, "-I", "-c", _IS_ALLOWED, version, quiet=True)
            return base
        if found := find(version, os.pathsep.join(folders), "system"):
            return base if os.path.realpath(found) == os.path.realpath(base) else found
    downloads = os.environ.get("UV_PYTHON_DOWNLOADS", "automatic")
    if downloads == "automatic":
        with suppress(Failed):
            steps.run(steps.uv, "python", "install", "--no-bin", order.python_to_fetch)
            if found := find(order.python_to_fetch, "", "only-managed"):
                return found
    if downloads in ("automatic", "manual"):
        with suppress(Failed):
            prefix = Path(f"{steps.target}-python")
            shutil.rmtree(prefix, ignore_errors=True)
            create_conda(steps, prefix, "--channel", "conda-forge", f"python={order.python_to_fetch}")
            return str(prefix / "bin" / "python")
    raise Failed(f"the project needs Python {order.python_versions[0]}. There is none here, and none could be fetched.")


def make_environment(steps: Steps, *, own: bool) -> None:
    """Unless the tool needs its `own`, a container's Python is used as it is, with the packages that it has."""
    is_enough = steps.order.check_for and steps.order.tool == "pip"  # It can resolve for another version.
    python = steps.base_python if is_enough else choose_python(steps)
    if steps.order.in_container and python == steps.base_python and not own:
        stand_in = Path(steps.python)
        stand_in.parent.mkdir(parents=True)
        stand_in.write_text(f'#!/bin/sh\nexec {shlex.quote(python)} "$@"\n')
        stand_in.chmod(0o755)
        steps.python = python
        return
    steps.run(steps.uv, "--quiet", "venv", "--no-project", "--python", python, steps.target)
    if steps.order.borrows:
        lines = [f"import site; site.addsitedir({str(folder)!r})\n" for folder in steps.import_folders(python)]
        (steps.import_folders(steps.python)[0] / "borrowed.pth").write_text("".join(lines), encoding="utf-8")
