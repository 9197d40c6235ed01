"""`cache prune`: what can be made or uploaded again."""

import os
import re
import shutil
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from facejob.base.errors import FacejobError
from facejob.base.text import nearest, some
from facejob.runner.client import Client
from facejob.runner.history import catalog
from facejob.runner.runs.run import Run
from facejob.runner.runs.status import look_at
from facejob.runner.tidy.choosing import Catalogs
from facejob.runner.tidy.usage import input_usage
from facejob.store.layout import Records
from facejob.store.retry import ServiceError

KINDS = ("environments", "images", "inputs", "files")
_FILES = {
    "code": "bundles of code",
    "agent": "the agent's libraries",
    "inputs": "hashes of inputs",
    catalog.FOLDER: "lists of runs",
}
_OUR_TAG = re.compile(r"facejob/[a-z0-9-]+:[0-9a-f]{20}")


@dataclass
class Cached:
    kind: str
    name: str
    size: int
    kept: str | None
    """Why it can't go now."""
    remove: Callable[[], None] = field(repr=False)

    def described(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "remove"}


class Caches:
    def __init__(self, client: Client, *, unfinished: bool = False) -> None:
        self._client, self._unfinished = client, unfinished
        self._after_asking = Catalogs(client)

    def find(self, kinds: Collection[str] = KINDS) -> list[Cached]:
        for kind in kinds:
            if kind not in KINDS:
                raise FacejobError(f"there is no cache of {kind}. {nearest(kind, KINDS)}")
        finders = self._environments, self._images, self._inputs, self._files
        return [item for kind, find in zip(KINDS, finders, strict=True) if kind in kinds for item in find()]

    @cached_property
    def _live(self) -> list[Run]:
        runs = (Run.from_ledger(self._client, entry) for entry in self._client.ledger.open_entries())
        return [run for run in runs if _may_be_live(run)]

    def _environments(self) -> Iterator[Cached]:
        """One may lie on top of another, so none goes while a job runs in any."""
        here = [run.id for run in self._live if not run.traits.uses_containers]
        seen: set[int] = set()
        for folder in sorted(path for path in self._client.cache.glob("environments/*/") if not path.is_symlink()):
            kept = f"run {some(here)} may use it" if here else None
            yield Cached("environments", folder.name, size_on_disk(folder, seen), kept, partial(_remove, folder))

    def _files(self) -> Iterator[Cached]:
        for name, meaning in _FILES.items():
            if size := size_on_disk(folder := self._client.cache / name):
                kept = f"run {self._live[0].id} may use it" if name in ("code", "agent") and self._live else None
                yield Cached("files", meaning, size, kept, partial(_remove, folder))

    def _images(self) -> Iterator[Cached]:
        from facejob.images.engine import connect_engine, translating

        try:
            engine = connect_engine()
        except ServiceError:
            return
        with translating("list the images"):
            listed = engine.images()
            details = [engine.inspect_image(image["Id"]) for image in listed]
            in_use = {container["ImageID"] for container in engine.containers(all=True)}

        def remove(tag: str) -> None:
            with translating(f"remove {tag}"):
                engine.remove_image(tag)

        named = {run.spec.image for run in self._live}
        in_use |= {image["Id"] for image in details if named.intersection(image["RepoTags"] or ())}
        yield from cached_images(details, in_use, remove)

    def _inputs(self) -> Iterator[Cached]:
        client, catalogs = self._client, Catalogs(self._client)
        unread = catalogs.of(client.store_url).unread()
        ours = {prefix for run in self._live for prefix in run.spec.read_prefixes}
        for given in input_usage(client, catalogs):
            if not given.used_by and given.prefix not in ours:
                kept = f"run {some(unread)} can't be read, and may use it" if unread else None
                if not (kept or given.is_whole or self._unfinished):
                    kept = "its upload may be under way: --unfinished deletes it"
                yield Cached("inputs", given.prefix, given.size, kept, partial(self._remove_input, given.prefix))

    def _remove_input(self, prefix: str) -> None:
        """A run may have begun to use it while the user was asked."""
        if users := self._after_asking.uses(self._client.store_url).get(prefix):
            raise FacejobError(f"run {users[0].by.run_id} has begun to use {prefix}.")
        store = self._client.store()
        # An uploader takes a prefix with no manifest for gone.
        store.delete([prefix + name for name in Records(store, prefix).manifest_names()])
        store.delete_all(prefix)


def cached_images(
    images: list[dict[str, Any]], in_use: Collection[str], remove: Callable[[str], None]
) -> Iterator[Cached]:
    """Ours, the topmost first. Each has the size that it adds to the image beneath it."""
    layers = {image["Id"]: tuple(image["RootFS"].get("Layers", ())) for image in images}
    sizes = {layers[image["Id"]]: image["Size"] for image in images}
    needed = {stack[:depth] for key, stack in layers.items() if key in in_use for depth in range(len(stack) + 1)}
    for image in sorted(images, key=lambda image: -len(layers[image["Id"]])):
        stack = layers[image["Id"]]
        beneath = next((sizes[stack[:depth]] for depth in reversed(range(len(stack))) if stack[:depth] in sizes), 0)
        for number, tag in enumerate(filter(_OUR_TAG.fullmatch, image["RepoTags"] or ())):
            size, kept = max(0, image["Size"] - beneath) * (not number), stack in needed
            yield Cached("images", tag, size, "a container uses it" if kept else None, partial(remove, tag))


def _may_be_live(run: Run) -> bool:
    with suppress(FacejobError):
        state = look_at(run)
        return state.is_live or bool(state.host and state.host.state == "running")
    return True


def size_on_disk(folder: Path, seen: set[int] | None = None) -> int:
    """A file with several names counts once."""
    total, seen = 0, set() if seen is None else seen
    for top, _, names in os.walk(folder):
        for name in names:
            with suppress(OSError):
                found = os.lstat(os.path.join(top, name))
                if found.st_nlink == 1 or found.st_ino not in seen:
                    total += found.st_size
                    seen.update([found.st_ino] * (found.st_nlink > 1))
    return total


def _remove(folder: Path) -> None:
    """It loses its names first, so that no run takes half an environment for a whole one."""
    for other in folder.parent.iterdir():
        if other.is_symlink() and os.readlink(other) == folder.name:
            other.unlink(missing_ok=True)
    with suppress(FileNotFoundError):
        shutil.rmtree(folder.rename(folder.with_name(f"removed-{os.urandom(6).hex()}")))
