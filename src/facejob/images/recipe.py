"""The layers between a base image and the code. A build and a bootstrapping host run the same scripts."""

import hashlib
import io
import json
import os
import shlex
import sys
import zipfile
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from facejob.base.secrets import find_secret, secret_forms
from facejob.images.dependencies.indexes import index_variables
from facejob.images.dependencies.pythons import version_to_fetch
from facejob.images.installer import FAILED
from facejob.records.spec import Environment

DEFAULT_BASE = "python:3.12.8-slim-bookworm"
"""PyTorch's wheels bring their own CUDA libraries, so one small base serves CPUs and GPUs."""
PREFIX = "/opt/facejob"
CODE_IN_IMAGE = f"{PREFIX}/code.tar"
AGENT_COMMAND = [f"{PREFIX}/agent/bin/python", "-I", "-m", "facejob.agent", "--in-container"]
UV = f"{PREFIX}/bin/uv"
JOB_ENVIRONMENT = f"{PREFIX}/environment"
JOB_PYTHON = f"{JOB_ENVIRONMENT}/bin/python"
INSTALLER = "facejob.images.installer"

_INSTALLER_VERSION = "1"
"""Raise it when environments that an earlier installer made will no longer do."""
_TOOL_VARIABLES = ("UV_", "PIP_", "CONDA_", "MAMBA_", "POETRY_", "PDM_")
_RUN_TIME_VARIABLES = ("WANDB_", "MLFLOW_", "HF_", "NCCL_", "OMP_", "CUDA_VISIBLE_", "PYTORCH_CUDA_ALLOC_", "FACEJOB_")
_PACKAGE = Path(__file__).parent.parent
_AGENT_PACKAGES = ("agent", "inputs", "metrics", "store", "records", "base")
"""The agent and the layers below it. Of `providers` it needs only the modules that they all share."""
AGENT_NEEDS = (
    "botocore",
    "httpx",
    "huggingface-hub",
    "platformdirs",
    "psutil",
    "pydantic",
    "pynacl",
    "protobuf",
    "paramiko",
)


def digest_of(*parts: str | bytes) -> str:
    hashes = (hashlib.sha256(part.encode() if isinstance(part, str) else part).digest() for part in parts)
    return hashlib.sha256(b"".join(hashes)).hexdigest()[:20]


@cache
def pin(name: str) -> str:
    """The version that the client itself runs with. `importlib.metadata` is too slow for every run."""
    for folder in filter(os.path.isdir, sys.path):
        for found in Path(folder).glob(f"{name.replace('-', '_')}-*.dist-info"):
            return f"{name}=={found.stem.rpartition('-')[2]}"
    return name


@dataclass(frozen=True)
class Variables:
    """The job's, which builds see too."""

    plain: Mapping[str, str] = field(default_factory=dict)
    secret: Mapping[str, str] = field(default_factory=dict, repr=False)

    @classmethod
    def of(cls, plain: Mapping[str, str], secrets: Iterable[str]) -> "Variables":
        return cls(plain, {name: value for name in secrets if (value := find_secret(name)) is not None})

    def masked(self, text: str) -> str:
        for form in secret_forms(self.secret.values()):
            text = text.replace(form, "***")
        return text


def needs_installing(environment: Environment) -> bool:
    wanted = environment.apt, environment.helpers, environment.python_versions, environment.is_package
    return environment.declares_packages or any(wanted)


def environment_keys(environment: Environment, variables: Variables, place: str) -> tuple[str, str]:
    """Two names for it: the first if nothing was built from source, and otherwise one that has the variables."""
    for_tools = {name: value for name, value in variables.plain.items() if name.startswith(_TOOL_VARIABLES)}
    for_builds = {name: value for name, value in variables.plain.items() if not name.startswith(_RUN_TIME_VARIABLES)}
    shared = digest_of(_INSTALLER_VERSION, install_order(environment), place, json.dumps(for_tools, sort_keys=True))
    return shared, digest_of(shared, json.dumps(for_builds, sort_keys=True))


def cpu_backend(environment: Environment) -> str | None:
    """For a job with no GPU: PyTorch's CPU wheels, unless the user has an index of their own or said no."""
    indexes = index_variables(environment.tool, elsewhere=True)
    return None if indexes or os.environ.get("FACEJOB_CPU_WHEELS") == "0" else "cpu"


def install_order(environment: Environment, **options: object) -> str:
    """The installer's argument. `options` are the other fields of its Order."""
    order = environment.model_dump(exclude={"base_image", "dockerfile", "cuda", "compiles"}, exclude_defaults=True)
    order |= {"python_to_fetch": version_to_fetch(environment.python_versions), "uv_pin": pin("uv"), **options}
    order["has_own_base"] = bool(environment.base_image or environment.dockerfile)
    return json.dumps({**order, "key": digest_of(json.dumps(order))})


def install_script(
    environment: Environment,
    *,
    target: str = JOB_ENVIRONMENT,
    python: str = "python3",
    uv: str = UV,
    in_container: bool = True,
    gpu: bool = False,
    torch_backend: str | None = None,
    run_with: str = f"{AGENT_COMMAND[0]} -I -m {INSTALLER}",
) -> str | None:
    """The shell script that leaves `target`/bin/python on a host, and does nothing where it has been run before.

    It expects the job's variables and secrets, and the path of the code's tar in FACEJOB_CODE. It may hold the password
    of an index, so it is never stored. `torch_backend` is tried first, unless the project chooses its own builds.
    """
    if not needs_installing(environment):
        return None
    backend = torch_backend or (None if gpu else cpu_backend(environment))
    options = {"python": python, "uv": uv, "in_container": in_container, "has_gpu": gpu, "torch_backend": backend}
    indexes = index_variables(environment.tool, elsewhere=True)
    defaults = "".join(f'[ -n "${name}" ] || {exports({name: value})}' for name, value in indexes.items())
    return f"{defaults}{run_with} {shlex.quote(install_order(environment, target=target, **options))}\n"


def exports(variables: Mapping[str, str]) -> str:
    return "".join(f"export {name}={shlex.quote(value)}\n" for name, value in variables.items())


def unmet(said: str) -> str:
    """The error, from what the installer printed."""
    lines = said.rpartition(FAILED)[2].strip().splitlines()[-15:]
    return "the job's requirements can't be met:" + "".join(f"\n  {line}" for line in lines)


def agent_packages_script() -> str:
    """The agent has an environment of its own, so a job's dependencies can't break it."""
    commands = [
        'tools="$(mktemp -d)"',
        f'python3 -m pip install --quiet --no-cache-dir --disable-pip-version-check -t "$tools" {pin("uv")} 2>&1',
        f'mkdir -p {PREFIX}/bin && mv "$tools/bin/uv" {UV} && rm -rf "$tools"',
        "export UV_NO_CACHE=1",
        'command -v python >/dev/null || ln -s "$(command -v python3)" /usr/local/bin/python',
        f"UV_PYTHON_INSTALL_DIR={PREFIX}/python {UV} venv --quiet --clear --python '>=3.11' {PREFIX}/agent",
        f"{UV} pip install --quiet --python {AGENT_COMMAND[0]} inotify-simple {' '.join(map(pin, AGENT_NEEDS))}",
        f"find {PREFIX}/agent/lib/*/site-packages/botocore/data -mindepth 1 -maxdepth 1 -type d"
        " ! -name s3 ! -name 'sts' ! -name 'sso*' -exec rm -r {} +",
    ]
    body = "\n".join(commands)
    done = f"{PREFIX}/done-{digest_of(body)}"
    return f"set -e\nif [ ! -e {done} ]; then\n{body}\ntouch {done}\nfi\n"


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
        globs = ["__init__.py", "providers/*.py", "images/__init__.py", "images/installer/*.py"]
        globs += [*(f"{package}/**/*.py" for package in _AGENT_PACKAGES)]
        for path in sorted(path for glob in globs for path in _PACKAGE.glob(glob)):
            archive.writestr(zipfile.ZipInfo(path.relative_to(_PACKAGE.parent).as_posix()), path.read_bytes())
    return buffer.getvalue()
