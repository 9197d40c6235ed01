"""The agent's libraries as one archive, which saves a rented host from installing uv and then them.

It is made once on this machine and stored once. A host that can't use it installs them from the package index.
"""

import hashlib
import os
import subprocess
import sys
import tempfile
from pathlib import Path, PurePosixPath
from typing import Any

from facejob.images import recipe
from facejob.records.launch import Download
from facejob.runner.runs.run import Run
from facejob.store.layout import AGENT_LIBRARIES
from facejob.store.protocol import Store
from facejob.store.retry import ServiceError

_PLATFORM = "x86_64-manylinux_2_28"
_PYTHON_OF_DEFAULT_BASE, _ANY_PYTHON = ("3.12",), ("3.12", "3.11", "3.13", "3.14")
_INSTALL_SECONDS = 120
_SERVICES = ("s3", "sts", "sso", "sso-oidc")


def stored_libraries(run: Run, store_url: str, hosts_store: Store) -> Download | None:
    """None if the archive can't be made here, or the store takes none."""
    client, pythons = run.client, _ANY_PYTHON if run.spec.environment.base_image else _PYTHON_OF_DEFAULT_BASE
    archive = client.cache / "agent" / f"{recipe.digest_of(*_requirements(), *pythons)}.tar.gz"
    try:
        if not archive.exists():
            client.reporter.step("packing the agent's libraries, once")
            _make(archive, pythons)
        data, store = archive.read_bytes(), client.store(store_url)
        sha256 = hashlib.sha256(data).hexdigest()
        key = f"{AGENT_LIBRARIES}{sha256}.tar.gz"
        if (key, len(data)) not in ((item.key, item.size) for item in store.list(AGENT_LIBRARIES)):
            client.reporter.step("storing the agent's libraries, once")
            store.put(key, data)
    except (OSError, subprocess.SubprocessError, ServiceError):
        return None
    url, headers = hosts_store.link(key)
    return Download(url=url, headers=headers, sha256=sha256)


def _requirements() -> list[str]:
    return ["inotify-simple", *map(recipe.pin, recipe.AGENT_NEEDS)]


def _make(archive: Path, pythons: tuple[str, ...]) -> None:
    """A compiled module's name says which Python it is for, so those of several share one folder."""
    import tarfile

    archive.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=archive.parent) as scratch:
        files: dict[str, Path] = {}
        for python in pythons:
            _install(target := Path(scratch, python), python)
            files = {path.relative_to(target).as_posix(): path for path in target.rglob("*") if path.is_file()} | files
        with tarfile.open(partial := Path(scratch, "partial"), "w:gz", compresslevel=3) as tar:
            for name in sorted(filter(_is_needed, files)):
                member = tarfile.TarInfo(name)
                member.size = files[name].stat().st_size
                with files[name].open("rb") as file:
                    tar.addfile(member, file)
        partial.replace(archive)


def _install(target: Path, python: str) -> None:
    from uv import find_uv_bin

    from facejob.images.dependencies.indexes import index_variables

    command = [find_uv_bin(), "pip", "install", "--quiet", "--only-binary=:all:", "--python", sys.executable]
    command += ["--python-platform", _PLATFORM, "--python-version", python, "--target", str(target)]
    env = {**os.environ, **index_variables("pip", elsewhere=False), "UV_HTTP_RETRIES": "1"}
    options: dict[str, Any] = {"cwd": target.parent, "env": env, "capture_output": True, "timeout": _INSTALL_SECONDS}
    subprocess.run([*command, *_requirements()], check=True, **options)


def _is_needed(name: str) -> bool:
    """botocore describes 400 services."""
    parts = PurePosixPath(name).parts
    return parts[0] != "bin" and not (parts[:2] == ("botocore", "data") and parts[3:] and parts[2] not in _SERVICES)


def setup_script(libraries: Download | None) -> str:
    """Leaves the agent in its own environment. It expects the archive's path in LIBRARIES, if that was fetched."""
    from_index = recipe.agent_packages_script()
    if not libraries:
        return from_index + recipe.agent_source_script()
    agent, done = f"{recipe.PREFIX}/agent", f"{recipe.PREFIX}/done-{libraries.sha256}"
    return f"""\
if [ ! -e {done} ]; then
rm -f {recipe.PREFIX}/done-*
if [ -n "$LIBRARIES" ] && python3 -m venv --clear --without-pip {agent} &&
tar -xzf "$LIBRARIES" -C {agent}/lib/*/site-packages &&
{agent}/bin/python -Ic 'import nacl._sodium, psutil, pydantic_core' 2>/dev/null
then command -v python >/dev/null || ln -s "$(command -v python3)" /usr/local/bin/python
else
{from_index}fi
touch {done}
fi
{recipe.agent_source_script()}"""
