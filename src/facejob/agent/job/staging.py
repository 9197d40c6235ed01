"""Making the job's folder and environment."""

import hashlib
import json
import os
import shutil
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from facejob.agent.job.inputs import stage_input
from facejob.agent.job.restoring import Restored, date_folders, restore
from facejob.base.errors import CorruptError
from facejob.images.installer import BUILT_FILES, CODE_VARIABLE, PROJECT_VARIABLE, RECORD
from facejob.providers.host_folder import HostFolder
from facejob.records.launch import Launch
from facejob.records.outside import PREFIX
from facejob.store.layout import CODE, Records
from facejob.store.unpack import unpack_our_tar

PROVIDER_KEYS = ("RUNPOD_API_KEY", "CONTAINER_API_KEY", "VAST_API_KEY")
_LIST_PACKAGES = """
import os, sys
print(sys.version.split()[0])
for folder in filter(os.path.isdir, reversed(sys.path)):
    print(*(name for name in os.listdir(folder) if name.endswith(".dist-info")), sep="\\n")
"""


@dataclass
class Staged:
    env: dict[str, str]
    code_hashes: dict[str, str]
    restored: Restored | None = None
    input_digests: dict[str, str] = field(default_factory=dict)


def stage(launch: Launch, records: Records, folder: HostFolder, code: Path, resume_from: str | None) -> Staged:
    for path in folder.work, folder.scratch, folder.inputs:
        shutil.rmtree(path, ignore_errors=True)
        path.mkdir(exist_ok=True)
    staged = Staged({}, unpack_our_tar(code, folder.work))
    shutil.rmtree(folder.work / PREFIX, ignore_errors=True)  # Fetched from an earlier run.
    kept = folder.kept_inputs if launch.shared else None
    for given in launch.spec.inputs:
        path, digest = stage_input(given, launch.input_access.get(given.name), records.store, folder.inputs, kept)
        (folder.work / launch.spec.in_workdir(given.name)).symlink_to(path)
        staged.env[f"FACEJOB_INPUT_{given.name.upper().replace('-', '_')}"] = str(path)
        if digest := digest or given.digest:
            staged.input_digests[given.name] = digest
    shutil.rmtree(folder.kept_inputs, ignore_errors=True)
    if resume_from:
        staged.restored = restore(Records(records.store, resume_from), records, launch.spec, folder, staged.code_hashes)
    if staged.restored:
        date_folders(staged.restored.entries, folder.work)
        if staged.restored.has_saved_state:
            staged.env["FACEJOB_RESUMED"] = "1"
    return staged


def fetch_code(launch: Launch, records: Records, folder: HostFolder) -> Path:
    archive = Path(launch.code or folder.code)
    if not launch.code:
        archive.write_bytes(records.store.get(records.prefix + CODE))
    with archive.open("rb") as file:
        if hashlib.file_digest(file, "sha256").hexdigest() != launch.spec.code.sha256:
            raise CorruptError("the job's code is not what the run was started with.")
    return archive


def installing_environment(launch: Launch, code: Path) -> dict[str, str]:
    inherited = {name: value for name, value in os.environ.items() if name not in PROVIDER_KEYS}
    return {**inherited, **launch.spec.env, **launch.secrets, CODE_VARIABLE: str(code)}


def activate(launch: Launch, staged: Staged, folder: HostFolder) -> None:
    """Once the job's Python is installed: its variables, and the files that building the project's packages made."""
    staged.env = job_environment(launch, folder) | staged.env
    if (prefix := _installed_at(launch)) and (prefix / BUILT_FILES).is_dir():
        shutil.copytree(prefix / BUILT_FILES, folder.work, dirs_exist_ok=True)


def _installed_at(launch: Launch) -> Path | None:
    prefix = Path(launch.python).parent.parent
    return prefix if prefix.is_absolute() and (prefix / RECORD).is_file() else None


def job_environment(launch: Launch, folder: HostFolder) -> dict[str, str]:
    spec = launch.spec
    env = {
        name: value
        for name, value in os.environ.items()
        if name not in (*PROVIDER_KEYS, "FACEJOB_RESUMED") and not name.startswith("FACEJOB_INPUT_")
    }
    if "/" in launch.python:
        env["PATH"] = f"{os.path.dirname(launch.python)}:{env.get('PATH', os.defpath)}"
    if launch.caches_in_folder:
        env = _roomy_places(folder, folder.kept_caches if launch.shared else folder.scratch / ".cache") | env
    if prefix := _installed_at(launch):
        env |= json.loads((prefix / RECORD).read_bytes())["variables"]
    env |= {"PYTHONUNBUFFERED": "1", **spec.env, **launch.secrets}
    if paths := [
        *(str(folder.work / path) for path in spec.python_path),
        *filter(None, [env.get("PYTHONPATH")]),
    ]:
        env["PYTHONPATH"] = os.pathsep.join(paths)
    return env | {
        "PWD": str(folder.work / spec.workdir),
        PROJECT_VARIABLE: str(folder.work),
        "FACEJOB_RUN_ID": spec.run_id,
        "FACEJOB_PARAMS": json.dumps(spec.params),
        "FACEJOB_SCRATCH": str(folder.scratch),
    }


def _roomy_places(folder: HostFolder, cache: Path) -> dict[str, str]:
    """Models that an image brings along stay where they are."""
    folder.tmp.mkdir(parents=True, exist_ok=True)
    usual = Path(os.path.expanduser("~/.cache"))
    moved = {"HF_HOME": "huggingface", "TORCH_HOME": "torch"}
    places = {name: (usual if (usual / within).is_dir() else cache) / within for name, within in moved.items()}
    return {name: str(path) for name, path in {**places, "XDG_CACHE_HOME": cache, "TMPDIR": folder.tmp}.items()}


def installed_packages(python: Sequence[str]) -> dict[str, str]:
    """Read from folder names, which takes a tenth of the time that `importlib.metadata` does."""
    try:
        listed = subprocess.check_output([*python, "-c", _LIST_PACKAGES], text=True, errors="replace", timeout=30)
        version, *names = listed.splitlines()
    except (OSError, ValueError, subprocess.SubprocessError):
        return {}
    pairs = (name.removesuffix(".dist-info").rpartition("-") for name in names if name)
    return {"python": version} | dict(sorted({n.lower().replace("_", "-"): v for n, _, v in pairs}.items()))
