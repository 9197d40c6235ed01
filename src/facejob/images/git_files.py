"""Asking git which files belong to a project."""

import os
import subprocess
from collections import defaultdict
from contextlib import suppress
from pathlib import Path

from facejob.base.errors import FacejobError

Listing = dict[str, dict[str, bool]]
"""For each folder, absolute and with a final slash, the names in it and whether each is tracked."""


def repository_of(folder: Path) -> Path | None:
    return next((above for above in (folder, *folder.parents) if (above / ".git").exists()), None)


def list_files(folder: str) -> Listing | None:
    """What git tracks, and what is new and not ignored. None without git or a repository, or if that is nothing."""
    said = _git(folder, "ls-files", "-z", "-t", "--cached", "--others", "--exclude-standard")
    listing: Listing = defaultdict(dict)
    for line in said.split("\0")[:-1]:
        parent, slash, name = line[2:].rstrip("/").rpartition("/")
        listing[parent + slash][name] = line[0] != "?"
    for path in list(listing):
        while path:
            parent, slash, name = path[:-1].rpartition("/")
            listing[path := parent + slash].setdefault(name, False)
    return {folder + path: names for path, names in listing.items()} or None


def archival_file(folder: Path) -> bytes | None:
    """The .git_archival.txt from which setuptools-scm and hatch-vcs take a version where there is no repository."""
    with suppress(FacejobError):
        form = "--format=node: %H%nnode-date: %cI%ndescribe-name: %(describe:tags=true,match=*[0-9]*)"
        return _git(str(folder), "log", "-1", form).encode() or None
    return None


def _git(folder: str, *arguments: str) -> str:
    try:
        done = subprocess.run(["git", *arguments], cwd=folder, env={**os.environ, "LC_ALL": "C"}, capture_output=True)
    except FileNotFoundError:
        return ""
    if done.returncode and b"not a git repository" not in done.stderr:
        raise FacejobError(f"git can't say what belongs to {folder}: {os.fsdecode(done.stderr).strip()}")
    return os.fsdecode(done.stdout)
