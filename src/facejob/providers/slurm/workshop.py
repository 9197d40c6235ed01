"""Having the login node do what needs the internet. Over SSH, it first gets a facejob of its own."""

import io
import json
import sys
import zipfile
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

from facejob.base.errors import FacejobError
from facejob.base.secrets import find_secret
from facejob.base.settings import Settings
from facejob.images.recipe import digest_of, needs_installing
from facejob.providers.protocol import Prepared
from facejob.providers.slurm.batch import module_lines
from facejob.providers.slurm.login import LoginNode
from facejob.records.launch import Access, Launch
from facejob.records.spec import Spec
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


class Workshop:
    def __init__(self, login: LoginNode, settings: Settings) -> None:
        self._login, self._settings = login, settings
        self._show: Callable[[str], None] = lambda _: None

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
        def blocks() -> Iterator[bytes]:
            with file.open("rb") as opened:
                yield from iter(lambda: opened.read(BLOCK), b"")

        self._login.run(_PUT, path, str(file.stat().st_size), stdin=blocks())

    def _do(self, chore: str, **arguments: Any) -> Any:
        """A function of `chores`. Its arguments may hold secrets, so they go on stdin."""
        arguments["folder"] = self._login.folder
        if not self._login.ssh:
            from facejob.providers.slurm import chores

            return getattr(chores, chore)(**arguments, show=self._show)
        script = 'exec "$1" -E -P -m facejob.providers.slurm.chores "$2"'
        said = self._in_bash(script, self.python, chore, stdin=json.dumps(arguments).encode())
        reply = json.loads(said.splitlines()[-1])
        if "error" in reply:
            raise FacejobError(f"on the login node, {reply['error']}")
        return reply["answer"]

    def prepare(self, spec: Spec, code: Path, show: Callable[[str], None]) -> Prepared:
        self._show, there = show, f"{self._login.folder}/code/{spec.code.sha256}.tar"
        if not self.has(there):
            self._login.run(_DROP_OLD_CODE, f"{self._login.folder}/code")
            self.put(code, there)
        if self._settings.python:
            return Prepared(self._settings.python, there)
        if not needs_installing(spec.environment) and (self._login.ssh or self._settings.slurm_modules):
            return Prepared("python3", there)
        show("preparing the job's environment")
        secrets = {name: value for name in spec.secrets if (value := find_secret(name)) is not None}
        return Prepared(self._do("job_python", spec=spec.model_dump_json(), code=there, secrets=secrets), there)

    def with_inputs_on_the_shared_disk(self, launch: Launch, *, fetch: bool) -> Launch:
        if not launch.input_access:
            return launch
        return Launch.decode(self._do("place_inputs", launch=launch.encode(), fetch=fetch))

    def deliver(self, run_id: str, home: Access) -> bool:
        """The login node's link is the faster one. If it can't reach the store, the caller copies."""
        with suppress(FacejobError):
            return bool(self._login.ssh and self._do("deliver", run_id=run_id, home=home.model_dump_json()))
        return False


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
