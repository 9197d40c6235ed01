"""The layers between a base image and the code. A build and a bootstrapping host run the same scripts."""

import hashlib
import io
import os
import shlex
import sys
import zipfile
from functools import cache
from pathlib import Path

from facejob.records.spec import Environment

DEFAULT_BASE = "python:3.12.8-slim-bookworm"
"""PyTorch's wheels bring their own CUDA libraries, so one small base serves CPUs and GPUs."""
PYTHON_OF_DEFAULT_BASE = "3.12"
PREFIX = "/opt/facejob"
CODE_IN_IMAGE = f"{PREFIX}/code.tar"
AGENT_COMMAND = [f"{PREFIX}/agent/bin/python", "-I", "-m", "facejob.agent", "--in-container"]

_PACKAGE = Path(__file__).parent.parent
_AGENT_PACKAGES = ("agent", "inputs", "metrics", "store", "records", "base")
"""The agent and the layers below it. Of `providers` it needs only the modules that they all share."""
_AGENT_NEEDS = ("botocore", "httpx", "huggingface-hub", "platformdirs", "psutil", "pydantic", "pynacl")


def digest_of(*parts: str | bytes) -> str:
    hashes = (hashlib.sha256(part.encode() if isinstance(part, str) else part).digest() for part in parts)
    return hashlib.sha256(b"".join(hashes)).hexdigest()[:20]


@cache
def _pin(name: str) -> str:
    """The version that the client itself runs with. `importlib.metadata` is too slow for every run."""
    for folder in filter(os.path.isdir, sys.path):
        for found in Path(folder).glob(f"{name.replace('-', '_')}-*.dist-info"):
            return f"{name}=={found.stem.rpartition('-')[2]}"
    return name


def _step(commands: list[str]) -> str:
    """A script that does nothing where it has been run before."""
    with_uv = [
        'tools="$(mktemp -d)"',
        f'python3 -m pip install --quiet --no-cache-dir --disable-pip-version-check -t "$tools" {_pin("uv")} 2>&1',
        'export PATH="$PATH:$tools/bin" UV_NO_CACHE=1',
        *commands,
        'rm -rf "$tools"',
    ]
    body = "\n".join(with_uv)
    done = f"{PREFIX}/done-{digest_of(body)}"
    return f"set -e\nif [ ! -e {done} ]; then\nmkdir -p {PREFIX}\n{body}\ntouch {done}\nfi\n"


def dependencies_script(environment: Environment, *, cpu_wheels: bool) -> str | None:
    """The job's packages go into the base's own Python, so that those it has already are not fetched again."""
    commands = []
    if environment.apt:
        commands += [
            "apt-get update -qq",
            "export DEBIAN_FRONTEND=noninteractive",
            f"apt-get install -yqq --no-install-recommends {shlex.join(environment.apt)}",
            "rm -rf /var/lib/apt/lists/*",
        ]
    if environment.requirements:
        commands += [
            f"printf '%s\\n' {shlex.join(environment.requirements)} > \"$tools/requirements.txt\"",
            f"printf '%s\\n' {shlex.join(environment.constraints)} > \"$tools/constraints.txt\"",
            'uv pip install --python "$(command -v python3)" --break-system-packages'
            ' -r "$tools/requirements.txt" -c "$tools/constraints.txt"' + " --torch-backend cpu" * cpu_wheels,
        ]
    return _step(commands) if commands else None


def agent_packages_script() -> str:
    """The agent has an environment of its own, so a job's dependencies can't break it."""
    return _step(
        [
            'command -v python >/dev/null || ln -s "$(command -v python3)" /usr/local/bin/python',
            f"UV_PYTHON_INSTALL_DIR={PREFIX}/python uv venv --quiet --clear --python '>=3.11' {PREFIX}/agent",
            f"uv pip install --quiet --python {AGENT_COMMAND[0]} inotify-simple {' '.join(map(_pin, _AGENT_NEEDS))}",
            f"find {PREFIX}/agent/lib/*/site-packages/botocore/data -mindepth 1 -maxdepth 1 -type d"
            " ! -name s3 ! -name 'sts' ! -name 'sso*' -exec rm -r {} +",
        ]
    )


def agent_source_script() -> str:
    """It expects the agent's zip in the variable ZIP."""
    python = AGENT_COMMAND[0]
    return (
        f'site="$(echo {PREFIX}/agent/lib/*/site-packages)"\n'
        f'rm -rf "$site/facejob"\n{python} -m zipfile -e "$ZIP" "$site"\n'
    )


@cache
def agent_zip() -> bytes:
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        globs = ["__init__.py", "providers/*.py", *(f"{package}/**/*.py" for package in _AGENT_PACKAGES)]
        for path in sorted(path for glob in globs for path in _PACKAGE.glob(glob)):
            archive.writestr(zipfile.ZipInfo(str(path.relative_to(_PACKAGE.parent))), path.read_bytes())
    return buffer.getvalue()


def bootstrap_command() -> list[str]:
    return ["python3", "-c", Path(__file__).with_name("bootstrap.py").read_text()]
