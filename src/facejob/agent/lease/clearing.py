"""Removing all that a sealed run left on a host, but for its inputs, packages and download caches."""

import os
import shutil
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from facejob.agent.job.process import end_leftovers
from facejob.agent.outside.baseline import Baseline
from facejob.agent.outside.places import SYSTEM_ROOT, Places
from facejob.agent.outside.rules import Rules
from facejob.agent.outside.search import Folder, Search
from facejob.providers.host_folder import AGENT_LOG, HostFolder
from facejob.records.outside import ROOT
from facejob.records.spec import Spec

_DOWNLOADS = (".cache", ".triton", ".nv", ".keras/datasets", ".keras/models", ".insightface", "nltk_data")
_TOKENS = ("huggingface/token", "huggingface/stored_tokens")


def clear(folder: HostFolder, spec: Spec, *, in_container: bool) -> None:
    """It may be interrupted and repeated. Outside a container, nothing but the host's folder is touched."""
    end_leftovers(folder.scratch)
    # Without this, the watchdog knows that there is nothing to keep.
    folder.start.unlink(missing_ok=True)
    if in_container and (baseline := Baseline.read(folder.baseline)):
        _clear_container(folder, spec, baseline)
    for name in _TOKENS:
        _remove(folder.kept_caches / name)
    lasting = {folder.lease, folder.root / AGENT_LOG, *folder.root.glob("agent-*")}
    # A container's home and /tmp are mounted from here.
    _remove_within(folder.root, 0, {*lasting, *([folder.home, folder.tmp] if in_container else [])})


def _clear_container(folder: HostFolder, spec: Spec, baseline: Baseline) -> None:
    written: list[Folder] = []
    unfiltered = spec.model_copy(update={"exclude": []})
    places = Places(folder, unfiltered, baseline, in_container=True)
    search = Search(places, Rules(unfiltered, baseline), baseline.since_ns, folder, {*baseline.inherited})
    search.tops = [top for top in search.tops if top.place.name.startswith(ROOT)]
    search.everything(written.append)
    for found in reversed(written):
        for name in found.written:
            _remove(Path(found.path, name))
        with suppress(OSError):
            if found.parent and (found.written or os.stat(found.path).st_ctime_ns >= baseline.since_ns):
                os.rmdir(found.path)
    home = Path(baseline.home)
    for name in baseline.inherited:
        if path := places.path_for(name):
            _remove(path)
    for path in (
        *(home / ".cache" / name for name in _TOKENS),
        *filter(None, map(places.path_for, baseline.credentials)),
    ):
        _remove(path)
    caches = {*(home / name for name in _DOWNLOADS), *filter(None, map(places.path_for, baseline.caches))}
    for top in {home, SYSTEM_ROOT / "tmp"} - {SYSTEM_ROOT}:
        _remove_within(top, baseline.since_ns, {*caches, folder.root})


def _remove_within(top: Path, since_ns: int, spared: Collection[Path]) -> None:
    """What was made or changed since then. A folder goes once it is empty."""
    with suppress(OSError):
        for path in list(top.iterdir()):
            with suppress(OSError):
                is_new = path.lstat().st_ctime_ns >= since_ns
                if path in spared:
                    continue
                if path.is_symlink() or not path.is_dir():
                    if is_new:
                        path.unlink()
                    continue
                if is_new:
                    path.chmod(path.stat().st_mode | 0o700)
                _remove_within(path, since_ns, spared)
                if is_new:
                    path.rmdir()


def _remove(path: Path) -> None:
    with suppress(OSError):
        shutil.rmtree(path) if path.is_dir() and not path.is_symlink() else path.unlink()
