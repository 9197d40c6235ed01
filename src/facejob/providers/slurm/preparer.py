"""Having the login node do what needs the internet. Over SSH, it first gets a facejob of its own."""

import io
import json
import secrets
import sys
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import Any

from facejob.base.errors import FacejobError
from facejob.base.settings import Settings
from facejob.images.bundle import Bundle
from facejob.images.recipe import DEFAULT_BASE, Variables, digest_of, needs_installing
from facejob.providers.protocol import Prepared
from facejob.providers.slurm.batch import module_lines
from facejob.providers.slurm.login import LoginNode, Show
from facejob.records.launch import Access, Launch
from facejob.records.spec import Environment, Spec
from facejob.store.protocol import BLOCK

_PACKAGE = Path(__file__).parents[2]
_NOT_NEEDED_THERE = ("cli", "jobs", "reports", "runner")
_INSTALL = """
set -e
target=$1; shift
mkdir -p "${target%/*}" && new=$(mktemp -d "$target.XXXXXX") && trap 'rm -rf "$new"' EXIT
cat >"$new/facejob.zip"
if ! uv=$(command -v uv); then
    uv=$new/tools/bin/uv
    python3 -m pip install --quiet --disable-pip-version-check --target "$new/tools" uv >&2 || {
        python3 -m venv "$new/tools" && "$new/tools/bin/pip" install --quiet --disable-pip-version-check uv
    } >&2
fi
"$uv" venv --quiet --no-project --python '>=3.11' "$new/env"
"$uv" pip install --quiet --python "$new/env/bin/python" "$@"
"$new/env/bin/python" -m zipfile -e "$new/facejob.zip" "$new"/env/lib/python*/site-packages
mv -T "$new/env" "$target" || [ -d "$target" ]
"""
_HAS = 'touch -c "$1" && [ ! -e "$1" ] || echo "it is there"'
_PUT = 'mkdir -p "${1%/*}" && cat >"$1.$$" && [ "$(stat -c %s "$1.$$")" = "$2" ] && mv "$1.$$" "$1"'
_DROP_OLD_CODE = 'find "$1" -type f -mtime +7 -delete'


class Preparer:
    def __init__(self, login: LoginNode, settings: Settings) -> None:
        self._login, self._settings = login, settings
        self._show: Show = lambda _: None

    @property
    def python_shown(self) -> str:
        """In a dry run, which installs nothing."""
        return "FACEJOBS_OWN_PYTHON" if self._login.ssh else sys.executable

    @cached_property
    def python(self) -> str:
        """One with facejob in it, which the compute nodes can run too."""
        if not self._login.ssh:
            return sys.executable
        source, needs = _source_zip(), _requirements()
        folder = f"{self._login.folder}/facejob/{digest_of(source, *needs)}"
        if not self.has(folder):
            self._show("installing facejob on the login node, once")
            try:
                self._in_bash(_INSTALL, folder, *needs, stdin=source)
            except FacejobError as error:
                raise FacejobError(
                    f"facejob could not be installed on the login node: {error} It needs uv, or a python3 with pip. "
                    "If that comes from a module, name it in slurm_modules."
                ) from None
        return f"{folder}/bin/python"

    def _in_bash(self, script: str, *arguments: str, stdin: bytes) -> str:
        with_modules = f"{{ :\n{module_lines(self._settings)}}} </dev/null\n{script}"
        return self._login.run('exec bash -c "$@"', with_modules, "bash", *arguments, stdin=[stdin])

    def has(self, path: str) -> bool:
        return "it is there" in self._login.run(_HAS, path)

    def put(self, file: Path, path: str) -> None:
        with file.open("rb") as opened:
            self._login.run(_PUT, path, str(file.stat().st_size), stdin=iter(lambda: opened.read(BLOCK), b""))

    def _do(self, task: str, *, needs_modules: bool = False, **arguments: Any) -> Any:
        """A function of `login_tasks`. Its arguments may hold secrets, so they go on stdin."""
        arguments["folder"] = self._login.folder
        if not self._login.ssh and not (needs_modules and self._settings.slurm_modules):
            from facejob.providers.slurm import login_tasks

            return getattr(login_tasks, task)(**arguments, show=self._show)
        script = 'exec "$1" -E -P -m facejob.providers.slurm.login_tasks "$2"'
        said = self._in_bash(script, self.python, task, stdin=json.dumps(arguments).encode())
        reply = json.loads(said.splitlines()[-1])
        if "error" in reply:
            raise FacejobError(f"on the login node, {reply['error']}")
        return reply["answer"]

    def prepare(self, spec: Spec, code: Path, show: Show) -> Prepared:
        self._show, there = show, f"{self._login.folder}/code/{spec.code.sha256}.tar"
        if not self.has(there):
            self._login.run(_DROP_OLD_CODE, f"{self._login.folder}/code")
            self.put(code, there)
        variables = Variables.of(spec.env, spec.secrets)
        job: dict[str, Any] = {
            "spec": spec.model_dump_json(),
            "code": there,
            "secrets": variables.secret,
            "needs_modules": True,
        }
        if runs_in_an_image(spec.environment, self._settings):
            with self._image(spec, Bundle(code, spec.code.sha256), variables) as (name, reference, target):
                show("preparing the job's image and environment")
                python, wrapper = self._do("job_in_image", reference=reference, target=target, **job)
            return Prepared(python, there, tuple(wrapper), name)
        if self._settings.python:
            return Prepared(self._settings.python, there)
        if not needs_installing(spec.environment) and (self._login.ssh or self._settings.slurm_modules):
            return Prepared("python3", there)
        show("preparing the job's environment")
        return Prepared(self._do("job_python", **job), there)

    @contextmanager
    def _image(self, spec: Spec, code: Bundle, variables: Variables) -> Iterator[tuple[str, str, str]]:
        """Its name, where Apptainer gets it, and where its file is kept."""
        from facejob.providers.slurm.docker_image import DockerImage

        platform = self._do("image_platform", needs_modules=True)
        built = DockerImage.if_needed(spec.environment, code, variables, self._settings, self._show, platform)
        name = built.tag if built else spec.environment.base_image or DEFAULT_BASE
        target = f"{self._login.folder}/images/{digest_of(built.id if built else name)}.sif"
        if not built or self.has(target):
            yield name, name, target
            return
        archive = f"{target}.{secrets.token_hex(4)}.tar"
        self._show("sending the image to the cluster, once")
        try:
            with built.saved() as file:
                self.put(file, archive)
            yield name, f"docker-archive:{archive}", target
        finally:
            self._login.run('rm -f "$1"*', archive)

    def with_inputs_on_the_shared_disk(self, launch: Launch, *, fetch: bool) -> Launch:
        if not launch.input_access:
            return launch
        return Launch.decode(self._do("place_inputs", launch=launch.encode(), fetch=fetch))

    def deliver(self, run_id: str, home: Access) -> bool:
        """The login node's link is the faster one. If it can't reach the store, the caller copies."""
        with suppress(FacejobError):
            return bool(self._login.ssh and self._do("deliver", run_id=run_id, home=home.model_dump_json()))
        return False


def runs_in_an_image(environment: Environment, settings: Settings) -> bool:
    if settings.slurm_runtime:
        return settings.slurm_runtime == "apptainer"
    return bool(environment.base_image or environment.dockerfile or environment.apt) and not settings.python


def _source_zip() -> bytes:
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for path in sorted(_PACKAGE.rglob("*.py")):
            if path.relative_to(_PACKAGE).parts[0] not in _NOT_NEEDED_THERE:
                entry = zipfile.ZipInfo(path.relative_to(_PACKAGE.parent).as_posix())
                archive.writestr(entry, path.read_bytes(), zipfile.ZIP_DEFLATED)
    return buffer.getvalue()


def _requirements() -> list[str]:
    from importlib.metadata import requires

    return [line for line in requires("facejob") or () if "extra ==" not in line]
