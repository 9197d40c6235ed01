"""Each project tool's way to install what the project declares."""

from __future__ import annotations

import json
import os
import re
import shutil
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from . import decode
from .order import Failed, Steps
from .system import create_conda, is_build_failure, make_environment, micromamba, provide_for_failure

_AS_PIP = ("--index-strategy", "unsafe-best-match")
"""pip takes the best version of all indexes, and uv by default only those of the first that has the name."""
_AS_LOCKED = ("--no-deps", "--index-strategy", "unsafe-first-match")
"""An export has each version and its hashes, but not which of its indexes it is from. The project's own come first."""
_ONLY_PIP_KNOWS = r"(?m)^[^#\n]*--(prefer-binary|config-settings|use-feature)"
_CHOOSES_BUILDS = r"(?m)^\s*(-[if]|--(extra-|no-)?index|--find-links)|==\S+\+"


def _with_system_tools(steps: Steps, attempt: Callable[[], object]) -> None:
    while True:
        try:
            attempt()
        except Failed as failure:
            if not provide_for_failure(steps, str(failure)):
                raise
        else:
            return


def _only_checking(steps: Steps) -> list[str]:
    return ["--dry-run", "--python-platform", steps.order.check_for] if steps.order.check_for else []


def uv_install(steps: Steps, *arguments: object, torch_backend: str | None = None, **variables: str) -> None:
    command = [steps.uv, "pip", "install", "--python", steps.python, "--break-system-packages", *arguments]
    if steps.order.check_for:
        command += ["--python-version", steps.order.python_to_fetch]
    if torch_backend and "UV_TORCH_BACKEND" not in os.environ:
        with suppress(Failed):  # PyTorch's index may be out of reach, or lack the version.
            steps.run(*command, "--torch-backend", torch_backend, "--dry-run", quiet=True, UV_HTTP_RETRIES="1")
            command += ["--torch-backend", torch_backend]
    _with_system_tools(steps, lambda: steps.install(*command, *_only_checking(steps), **variables))


def _own_index(text: str) -> dict[str, str]:
    """For pip, a file's index outranks the user's settings. For uv it doesn't."""
    urls = re.findall(r"(?m)^\s*(?:-i|--index-url)[ =]*(\S+)", text)
    return {"UV_DEFAULT_INDEX": os.path.expandvars(urls[-1].strip("'\""))} if urls else {}


def _listed(steps: Steps, name: str, lines: list[str]) -> Path:
    """Beside the project's files, since paths in it start there."""
    path = steps.folder / f".facejob-{name}.txt"
    path.write_text("\n".join(lines), encoding="utf-8")
    return path


def _each(flag: str, values: list[str]) -> list[str]:
    return [f"{flag}={value}" for value in values]


def _the_project(steps: Steps) -> list[str]:
    return ["--editable", f".[{','.join(steps.order.extras)}]" if steps.order.extras else "."]


def _requirements(steps: Steps) -> None:
    order = steps.order
    text = "\n".join(order.requirements)
    for path in (steps.code / name for name in order.requirement_files):
        path.write_text(content := decode(path.read_bytes()), encoding="utf-8")
        text += f"\n{content}"
    listed = ["-r", _listed(steps, "requirements", order.requirements)] if order.requirements else []
    pins = ["-c", _listed(steps, "constraints", order.constraints)] if order.constraints else []
    declared = ["-r", order.file, *_each("--extra", order.extras)] if order.file and order.tool == "pip" else []
    groups = _each("--group", order.groups)
    if not (listed or declared or groups):
        return None

    def with_pip() -> None:
        options = ["--no-input", "--disable-pip-version-check", *(["--dry-run"] if order.check_for else [])]
        wanted = [*listed, *pins, *(_the_project(steps) if declared else ()), *groups]
        command = ["pip", "--python", steps.python, "install", *options, *wanted]
        _with_system_tools(steps, lambda: steps.tool(*command, PIP_BREAK_SYSTEM_PACKAGES="1"))

    if re.search(_ONLY_PIP_KNOWS, text):
        return with_pip()
    options = _each("--allow-insecure-host", re.findall(r"(?m)^[^#\n]*--trusted-host[ =]+(\S+)", text))
    options += ["--prerelease=allow"] if re.search(r"(?m)^[^#\n]*--pre\b", text) else []
    backend = None if re.search(_CHOOSES_BUILDS, text) else order.torch_backend
    try:
        wanted = [*listed, *pins, *declared, *groups]
        return uv_install(steps, *wanted, *_AS_PIP, *options, torch_backend=backend, **_own_index(text))
    except Failed as failure:
        # pip would take long to come to the same end. Whatever else uv rejects, pip may accept.
        said = str(failure)
        if is_build_failure(said) or ("No solution found" in said and "pre-release" not in said):
            raise
        try:
            return with_pip()
        except Failed:
            raise failure from None


def _pip(steps: Steps) -> None:
    make_environment(steps, own=False)
    _requirements(steps)


def _uv(steps: Steps) -> None:
    order = steps.order
    make_environment(steps, own=True)
    choices = [*_each("--extra", order.extras), *_each("--group", order.groups)]
    subject = ["--script", order.file] if order.tool == "uv-script" else choices
    command = [steps.uv, "sync", "--active", "--python", steps.python, *subject, *_only_checking(steps)]
    _with_system_tools(steps, lambda: steps.install(*command, VIRTUAL_ENV=str(steps.target)))
    if not order.check_for:  # For a command that starts with `uv run`.
        shutil.copy(steps.uv, steps.target / "bin" / "uv")


def _exported(steps: Steps) -> None:
    order, listed = steps.order, steps.folder / ".facejob-export.txt"
    make_environment(steps, own=False)
    commands: dict[str, list[object]] = {
        "poetry": [
            *("--with", "poetry-plugin-export", "poetry", "export", "--with-credentials", "--output", listed),
            *_each("--extras", order.extras),
            *_each("--with", order.groups),
        ],
        "pdm": ["pdm", "export", "--output", listed, *_each("--group", [*order.extras, *order.groups])],
        "pipenv": ["pipenv", "requirements", "--hash", *(["--dev"] if "dev" in order.groups else [])],
    }
    variables = {
        "POETRY_KEYRING_ENABLED": "false",
        "POETRY_VIRTUALENVS_CREATE": "false",
        "PDM_CHECK_UPDATE": "false",
        "PDM_PYTHON": steps.python,
        "PIPENV_QUIET": "1",
        "PATH": f"{os.path.dirname(steps.python)}{os.pathsep}{os.environ.get('PATH', '')}",
    }

    def export() -> None:
        if order.tool == "pdm" and not (steps.folder / "pdm.lock").exists():  # Poetry's export locks by itself.
            steps.tool("pdm", "lock", "--group", ":all", quiet=True, **variables)
        said = steps.tool(*commands[order.tool], quiet=True, **variables)
        if not listed.exists():
            listed.write_text(said, encoding="utf-8")

    _with_system_tools(steps, export)
    uv_install(steps, "-r", listed, *_AS_LOCKED, **_own_index(listed.read_text("utf-8")))


def _pylock(steps: Steps) -> None:
    order = steps.order
    make_environment(steps, own=False)
    groups = _each("--group", order.groups)
    uv_install(steps, "-r", order.file, *_each("--extra", order.extras), *groups)


def _conda(steps: Steps) -> None:
    order = steps.order
    # An image is built where there is no driver to detect.
    variables = {"CONDA_OVERRIDE_CUDA": os.environ.get("CONDA_OVERRIDE_CUDA", "12.9")} if order.has_gpu else {}
    checking = ["--dry-run", "--platform", "linux-64"] if order.check_for else []

    def create() -> None:
        shutil.rmtree(steps.target, ignore_errors=True)
        create_conda(steps, steps.target, "--file", order.file, *checking, **variables)

    _with_system_tools(steps, create)
    if order.check_for:
        return
    if not os.path.exists(steps.python):
        create_conda(steps, steps.target, "--file", order.file, "python", **variables)
    _requirements(steps)


def activation(steps: Steps) -> dict[str, str]:
    """The variables that the tool's own way to run a command would add."""
    target = str(steps.target)
    if steps.order.tool == "conda":
        show = [steps.python, "-I", "-c", "import json, os; print(json.dumps(dict(os.environ)))"]
        bare = ["env", "-i", f"PATH={os.defpath}", f"HOME={steps.scratch}"]
        before = json.loads(steps.run(*bare, *show, quiet=True).splitlines()[-1])
        said = steps.run(*bare, micromamba(steps), "run", "--prefix", target, *show, quiet=True)
        after = json.loads(said.strip().splitlines()[-1])
        own = r"MAMBA_.*|PATH|PWD|OLDPWD|SHLVL|PS1|_"
        return {name: value for name, value in after.items() if name not in before and not re.fullmatch(own, name)}
    if not steps.python.startswith(target):
        return {}
    return {"VIRTUAL_ENV": target, "UV_PROJECT_ENVIRONMENT": target, "UV_NO_SYNC": "1"}


def install_the_project(steps: Steps) -> None:
    """Many a pyproject.toml or setup.py was never built. The job then still finds the code in its folder."""
    flags = _AS_PIP if steps.order.tool == "conda" or not steps.order.file else ["--no-deps"]
    for isolation in [], ["--no-build-isolation"]:
        try:
            return uv_install(steps, *flags, *isolation, *_the_project(steps))
        except Failed as failure:
            if not is_build_failure(str(failure)):
                raise
    if steps.order.extras and not steps.order.file:
        raise Failed("the project can't be built, so its extras can't be installed.")
    return print("The project can't be built as a package, so it is not installed.", flush=True)


TOOLS = {
    "pip": _pip,
    "uv": _uv,
    "uv-script": _uv,
    "poetry": _exported,
    "pdm": _exported,
    "pipenv": _exported,
    "pylock": _pylock,
    "conda": _conda,
}
