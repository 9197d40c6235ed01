"""What is done on the login node, which has the internet. Over SSH it is run as a program, with JSON on stdin."""

import json
import os
import shutil
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

from facejob.base.errors import FacejobError
from facejob.images.bundle import Bundle
from facejob.images.recipe import Variables, digest_of
from facejob.inputs.registry import path_here, source_of
from facejob.providers.host_folder import HostFolder
from facejob.providers.slurm import apptainer
from facejob.providers.slurm.login import Show
from facejob.records.launch import Access, Launch
from facejob.records.progress import Result
from facejob.records.spec import Input, Spec
from facejob.store.backends.folder import FolderStore
from facejob.store.copying import copy_sealed_run
from facejob.store.layout import run_records
from facejob.store.registry import open_store

_UNUSED_SECONDS = 30 * 86400
_NODES_OWN = ("/tmp/", "/var/tmp/", "/dev/shm/")


def job_python(folder: str, spec: str, code: str, secrets: dict[str, str], show: Show) -> str:
    from facejob.images.environments import python_for

    job = Spec.model_validate_json(spec)
    bundle, variables = Bundle(Path(code), job.code.sha256), Variables(job.env, secrets)
    return python_for(job.environment, bundle, variables, Path(folder), show, gpu=bool(job.gpu))


def job_in_image(
    folder: str, spec: str, code: str, secrets: dict[str, str], reference: str, target: str, show: Show
) -> tuple[str, list[str]]:
    """The job's Python, and the words that run a command in its image."""
    job, image = Spec.model_validate_json(spec), apptainer.image_file(reference, Path(target), show)
    python = apptainer.python_in(image, job, code, Variables(job.env, secrets), Path(folder), show)
    return python, apptainer.wrapper_for(image, job, python, Path(folder))


def image_platform(folder: str, show: Show) -> str:
    """Raises if there is no Apptainer, before an image is built for it."""
    apptainer.program()
    machine = os.uname().machine
    return f"linux/{ {'x86_64': 'amd64', 'aarch64': 'arm64'}.get(machine, machine) }"


def place_inputs(folder: str, launch: str, fetch: bool, show: Show) -> str:
    """The same launch, with each input that a compute node can't get turned into a path on the shared disk."""
    opened = Launch.decode(launch)
    os.environ.update(opened.env)
    inputs = []
    for given in opened.spec.inputs:
        access, path = opened.input_access.get(given.name), path_here(given)
        if access and (_is_on_this_node_only(path, folder) if path else fetch):
            key = digest_of(given.kind, given.source, given.digest or opened.spec.sweep or opened.spec.run_id)
            cached, digest = _cached(Path(folder, "inputs", key), given, access, show)
            own = HostFolder(opened.folder).batch / "inputs" / given.name / cached.name
            _link(cached, own)
            opened.input_access[given.name] = Access(url=str(own))
            given = given.model_copy(update={"kind": "local", "digest": given.digest or digest})
        inputs.append(given)
    opened.spec.inputs = inputs
    return opened.encode()


def _is_on_this_node_only(path: Path, shared: str) -> bool:
    return str(path.resolve()).startswith(_NODES_OWN) and path.stat().st_dev != os.stat(shared).st_dev


def _cached(entry: Path, given: Input, access: Access, show: Show) -> tuple[Path, str | None]:
    """Its files are read-only, since each run gets links to them."""
    if not entry.exists():
        show(f"fetching the input {given.name} to the shared disk")
        entry.parent.mkdir(0o700, exist_ok=True)
        for old in entry.parent.iterdir():
            if time.time() - old.stat().st_mtime > _UNUSED_SECONDS:
                shutil.rmtree(old, ignore_errors=True)
        with tempfile.TemporaryDirectory(dir=entry.parent) as temporary:
            new = Path(temporary, "entry")
            path, digest, is_original = source_of(given).fetch(given, access, FolderStore(temporary), new / "fetched")
            if is_original:
                new.mkdir()
                path = Path((shutil.copytree if path.is_dir() else shutil.copy2)(path, new / path.name))
            for file in filter(Path.is_file, new.rglob("*")):
                file.chmod(file.stat().st_mode & 0o555)
            (new / ".about").write_text(json.dumps([str(path.relative_to(new)), digest]))
            with suppress(OSError):  # Another command was quicker.
                new.rename(entry)
    os.utime(entry)
    within, digest = json.loads((entry / ".about").read_text())
    return entry / within, digest


def _link(source: Path, target: Path) -> None:
    """A run's own folders, so that what it adds to an input is its own."""

    def link(file: str | Path, new: str | Path) -> None:
        try:
            os.link(file, new)
        except OSError:  # Some network disks have no links between folders.
            os.symlink(file, new)

    target.parents[3].mkdir(0o700, exist_ok=True)
    target.parent.mkdir(parents=True)
    if source.is_dir():
        shutil.copytree(source, target, copy_function=link)
    else:
        link(source, target)


def deliver(folder: str, run_id: str, home: str, show: Show) -> bool:
    staged, access = run_records(FolderStore(f"{folder}/store"), run_id), Access.model_validate_json(home)
    if result := staged.read(Result):
        copy_sealed_run(staged, run_records(open_store(access.url, access.credentials), run_id), result)
    return bool(result)


if __name__ == "__main__":
    try:
        reply = {"answer": globals()[sys.argv[1]](**json.load(sys.stdin), show=lambda _: None)}
    except (FacejobError, OSError) as error:
        reply = {"error": str(error)}
    print(f"\n{json.dumps(reply)}")
