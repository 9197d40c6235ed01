"""Running a job in its image. The image gives only the system: the job's packages are on the shared disk."""

import os
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Iterable, Mapping
from pathlib import Path

from facejob.base.errors import FacejobError
from facejob.images import installer, recipe
from facejob.images.dependencies.indexes import index_variables
from facejob.inputs.registry import path_here
from facejob.providers.slurm.login import Show
from facejob.records.spec import Spec

_TRANSPORTS = ("docker://", "docker-archive:", "oci-archive:", "oras://", "library://")
_SET_BY_THE_AGENT = ("PYTHONPATH", "PYTHONUNBUFFERED")
# An image's own variables outrank ours unless these have the prefix. A path that a node lacks can't be mounted.
_ENTER = """\
for name in {names}; do value=$(printenv "$name") && export "{prefix}$name=$value"; done
export PYTHONNOUSERSITE=1 {paths}
set -- {image} "$@"
{mounts}
exec {program} --silent exec --no-eval {flags} "$@"
"""


def is_for_apptainer_only(reference: str) -> bool:
    return reference.startswith(_TRANSPORTS) or reference.endswith(".sif")


def program() -> str:
    if found := shutil.which("apptainer") or shutil.which("singularity"):
        return found
    raise FacejobError(
        "the job has an image, and there is no apptainer. If that comes from a module, name it in slurm_modules. "
        "To go without the image, set slurm_runtime to uv."
    )


def image_file(reference: str, target: Path, show: Show) -> Path:
    """A SIF file as it is. Anything else is converted once."""
    if reference.endswith(".sif") and not reference.startswith(_TRANSPORTS):
        if not (path := Path(reference).expanduser()).is_absolute() or not path.is_file():
            raise FacejobError(f"there is no image {reference}. Give its whole path on the cluster's shared disk.")
        return path
    if not target.exists():
        show(f"converting {reference} for Apptainer, once")
        source = reference if reference.startswith(_TRANSPORTS) else f"docker://{reference}"
        target.parent.mkdir(0o700, parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=target.parent) as folder:
            command = [program(), "--silent", "build", "--disable-cache", *_quickly(), f"{folder}/new.sif", source]
            done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace")
            if done.returncode:
                raise FacejobError(f"Apptainer could not get {reference}: {done.stderr.strip()[-400:]}")
            os.replace(f"{folder}/new.sif", target)
    return target


def _quickly() -> list[str]:
    """Compressing is most of a conversion. Releases before 1.4 can't be told to do less of it."""
    flags = subprocess.run([program(), "build", "--help"], capture_output=True).stdout
    return ["--mksquashfs-args=-comp gzip -Xcompression-level 1"] * (b"--mksquashfs-args" in flags)


def python_in(image: Path, spec: Spec, code: str, variables: recipe.Variables, folder: Path, show: Show) -> str:
    """Installed from inside the image, so that it fits the image's libraries and sees its packages."""
    from uv import find_uv_bin

    environment = spec.environment.model_copy(update={"apt": (), "needs_compiler": False})
    if not recipe.needs_installing(environment):
        return "python3"
    place = f"{image} {image.stat().st_size} {bool(spec.gpu)}"
    target = folder / "environments" / recipe.environment_keys(environment, variables, place)[1]
    if not (target / installer.RECORD).exists():
        show("installing the job's dependencies, once")
        uv, package = os.path.realpath(find_uv_bin()), Path(installer.__path__[0])
        backend = None if spec.gpu else recipe.cpu_backend(environment)
        order = recipe.install_order(
            environment, target=str(target), uv=uv, borrows=True, has_gpu=bool(spec.gpu), torch_backend=backend
        )
        given = {**index_variables(environment.tool, elsewhere=True), **variables.plain, **variables.secret}
        given[installer.CODE_VARIABLE] = code
        read = [str(package.parent), uv, *filter(None, [os.environ.get("SSL_CERT_FILE")])]
        mounts = {folder: True, **dict.fromkeys(map(Path, read), False)}
        done = subprocess.run(
            [*_enter(image, given, mounts), "python3", "-B", "-m", package.name, order],
            env={**os.environ, **given},
            cwd=package.parent,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
        )
        if done.returncode:
            raise FacejobError(recipe.unmet(variables.masked(done.stdout)))
    return str(target / "bin/python")


def wrapper_for(image: Path, spec: Spec, python: str, folder: Path) -> list[str]:
    """The words before the job's command."""
    inputs = (path for given in spec.inputs if (path := path_here(given)))
    mounts = {folder: True, **{found: False for path in inputs for found in (path, path.resolve())}}
    names = [*spec.env, *spec.secrets, *_SET_BY_THE_AGENT]
    return _enter(image, names, mounts, programs=os.path.dirname(python), gpu=bool(spec.gpu))


def _enter(
    image: Path, names: Iterable[str], mounts: Mapping[Path, bool], *, programs: str = "", gpu: bool = False
) -> list[str]:
    """`mounts` says of each path whether it may be written to. `programs` goes first on the image's PATH."""
    prefix = f"{os.path.basename(found := program()).upper()}ENV_"
    lines = []
    for path, is_writable in mounts.items():
        escaped = str(path).replace('"', '""')
        mount = f'--mount=type=bind,"src={escaped}","dst={escaped}"{",ro" * (not is_writable)}'
        lines.append(f'[ ! -e {shlex.quote(str(path))} ] || set -- {shlex.quote(mount)} "$@"')
    script = _ENTER.format(
        names=shlex.join(names),
        prefix=prefix,
        paths=shlex.quote(f"{prefix}PREPEND_PATH={programs}") * bool(programs),
        image=shlex.quote(str(image)),
        mounts="\n".join(reversed(lines)),
        program=shlex.quote(found),
        flags="--nv" * gpu,
    )
    return ["sh", "-c", script, "sh"]
