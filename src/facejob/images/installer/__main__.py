"""`python -m installer ORDER`, with the order as JSON."""

from __future__ import annotations

import json
import os
import re
import shutil
import sys
import tarfile
import tempfile
from contextlib import suppress
from pathlib import Path
from urllib.parse import quote

from . import BUILT_FILES, CODE_VARIABLE, FAILED, FROM_SOURCE, RECORD, decode
from .order import Failed, Order, Steps, rewrite
from .own_packages import follow_the_code, own_packages
from .system import apt_install, is_build_failure, provide_for_packages
from .tools import TOOLS, activation, install_the_project, uv_install
from .torch_build import PART_OF_A_BUILD, torch_build_for_this_gpu

_EXPANDED_BY_US = ("pyproject.toml", "uv.toml", "uv.lock", "poetry.lock", "pylock.toml")


def install(steps: Steps) -> None:
    order = steps.order
    if order.has_gpu and not order.check_for and (build := torch_build_for_this_gpu()):
        order.torch_backend = build
        order.constraints = [pin for pin in order.constraints if not PART_OF_A_BUILD.match(pin)]
    shipped = _unpack_code(steps)
    if order.apt and order.in_container:
        apt_install(steps, order.apt)
    TOOLS[order.tool](steps)
    if order.check_for:
        if order.is_package and not order.file and order.tool == "pip":
            install_the_project(steps)
        return
    if order.is_package and (order.extras or steps.folder not in dict(own_packages(steps, steps.installed()).values())):
        install_the_project(steps)
    if order.helpers:
        uv_install(steps, *order.helpers)
    installed = steps.installed()
    own = list(own_packages(steps, installed))
    dependencies = [name for name in installed if name not in own and (installed[name] / "uv_build.json").exists()]
    _build_anew(steps, dependencies)
    if own:
        follow_the_code(steps, shipped)
    provide_for_packages(steps, installed)
    _forget_secrets(steps, installed)
    # Of our own packages, only compiled ones can depend on the job's variables.
    from_source = dependencies + (own if any(steps.target.glob(f"{BUILT_FILES}/**/*.so")) else [])
    if from_source:
        print(FROM_SOURCE, *from_source, flush=True)
    record = {"key": order.key, "from_source": from_source, "variables": activation(steps)}
    (steps.target / f"{RECORD}.partial").write_text(json.dumps(record))
    (steps.target / f"{RECORD}.partial").replace(steps.target / RECORD)


def _unpack_code(steps: Steps) -> set[str]:
    """Into a copy of our own, in which tools may write, and which may hold secrets."""
    steps.folder.mkdir(parents=True)
    if not steps.order.files_digest:
        return set()
    with tarfile.open(os.environ[CODE_VARIABLE]) as tar:
        tar.extraction_filter = lambda member, _: member  # We made it, and its hash has been checked.
        tar.extractall(steps.code)
        names = set(tar.getnames())
    for path in (steps.code / name for name in names if os.path.basename(name) in _EXPANDED_BY_US):
        text = decode(path.read_bytes())
        for secret in steps.order.url_variables:
            value = quote(os.environ.get(secret, ""), safe="")
            text = re.sub(rf"(://[^\s'\"]*?)(\$\{{{secret}\}}|\$%7B{secret}%7D)", rf"\g<1>{value}", text)
        path.write_text(text, "utf-8")
    return names


def _build_anew(steps: Steps, built: list[str]) -> None:
    """uv's cache has one build of a source, whichever variables that build saw."""
    fresh = {name.lower() for name in re.findall(r"(?m)^\s*Built ([\w.-]+)", steps.said)}
    if steps.order.in_container or not (stale := [name for name in built if name not in fresh]):
        return
    for command, variables in steps.installs:
        steps.run(*command, "--no-cache", *(f"--reinstall-package={name}" for name in stale), quiet=False, **variables)


def _forget_secrets(steps: Steps, installed: dict[str, Path]) -> None:
    """A package remembers the URL that it came from."""
    values = [value for name in steps.order.url_variables if len(value := os.environ.get(name, "")) > 3]
    for origin in (metadata / "direct_url.json" for metadata in installed.values()):
        with suppress(FileNotFoundError):
            cleaned = text = origin.read_text("utf-8")
            for value in values:
                cleaned = cleaned.replace(value, "hidden").replace(quote(value, safe=""), "hidden")
            if cleaned != text:
                rewrite(origin, cleaned)


def main(order: Order) -> int:
    target = Path(order.target)
    target.parent.mkdir(parents=True, exist_ok=True)
    for name in "VIRTUAL_ENV", "CONDA_PREFIX", "PYTHONPATH", "UV_PROJECT_ENVIRONMENT", "UV_NO_SYNC", "UV_PYTHON":
        os.environ.pop(name, None)
    os.environ.update(NO_COLOR="1", GIT_TERMINAL_PROMPT="0")
    with open(f"{target}.lock", "w") as lock, tempfile.TemporaryDirectory(prefix="facejob-") as scratch:
        with suppress(OSError, ImportError):  # Some volumes have no locks, and Windows only checks.
            import fcntl

            fcntl.flock(lock, fcntl.LOCK_EX)
        with suppress(OSError):
            if json.loads((target / RECORD).read_bytes())["key"] == order.key and (target / "bin/python").exists():
                return 0
        shutil.rmtree(target, ignore_errors=True)
        if order.in_container:
            # Caches hold URLs and the secrets in them, and would stay in the image.
            os.environ.update(UV_CACHE_DIR=f"{scratch}/cache", XDG_CACHE_HOME=f"{scratch}/caches", PIP_NO_CACHE_DIR="1")
            os.environ.update(UV_PYTHON_INSTALL_DIR=f"{target}-pythons", UV_LINK_MODE="hardlink")
        try:
            install(Steps(order, Path(scratch).resolve()))
        except (Failed, OSError) as failure:
            if order.check_for and order.has_own_base and is_build_failure(str(failure)):
                return 0  # The base may have what this machine lacks.
            shutil.rmtree(target, ignore_errors=True)
            print(FAILED, *str(failure).strip().splitlines()[-15:], sep="\n", flush=True)
            return 1
    return 0


if __name__ == "__main__":
    sys.exit(main(Order(**json.loads(sys.argv[1]))))
