"""What a source of inputs must do, on the client and on the host."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from facejob.base.settings import Settings
from facejob.records.launch import Access
from facejob.records.spec import Input
from facejob.store.protocol import Store


@dataclass(frozen=True, kw_only=True)
class Preparation:
    """What a source may use before there is a host."""

    store: Store
    """The one that the host will use."""
    cache: Path
    show: Callable[[str], None]
    host_shares_our_disk: bool
    host_is_a_container: bool
    find_outputs: Callable[[Input], Input]
    """Completes an input that names runs."""


@dataclass(frozen=True, kw_only=True)
class Recipient:
    """The host that is to fetch an input."""

    rented: bool
    sees_our_files: bool
    seconds: float
    """How long its credentials must last."""
    settings: Settings
    open_store: Callable[[str], Store]
    mount: Callable[[Input], str]
    """Shows a path of this machine to the host, and returns where."""


class Fetched(NamedTuple):
    path: Path
    digest: str | None = None
    """If it could not be known before."""
    is_original: bool = False
    """It is the user's own, and must stay as it is."""


class InputSource(ABC):
    refreshes = False
    """Whether `fetch` can start from what it fetched for an earlier run."""

    @abstractmethod
    def parse(self, name: str, typed: str, base: Path) -> Input:
        """What can be told without the network. The result is stored, so it holds no secret."""

    def path_here(self, given: Input) -> Path | None:
        return None

    @abstractmethod
    def prepare(self, given: Input, typed: str, preparation: Preparation) -> Input:
        """Check it, add its size and digest, and put it where the host can get it."""

    @abstractmethod
    def access(self, given: Input, typed: str, host: Recipient) -> Access | None:
        """What the launch carries. None if the run's store is enough."""

    @abstractmethod
    def fetch(self, given: Input, access: Access | None, store: Store, folder: Path) -> Fetched:
        """On the host. `folder` is the input's own, and doesn't exist yet unless the source `refreshes`."""


def keep_only(folder: Path, names: Collection[str]) -> None:
    """Remove the files of an earlier version that this one doesn't have."""
    for parent, folders, files in os.walk(folder, topdown=False):
        prefix = f"{parent}/"[len(f"{folder}/") :]
        links = [name for name in folders if os.path.islink(f"{parent}/{name}")]
        for name in (*links, *(name for name in files if prefix + name not in names)):
            os.unlink(f"{parent}/{name}")
        with suppress(OSError):
            os.rmdir(parent)
