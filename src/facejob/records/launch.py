"""What the agent is handed when it starts. It holds secrets, so it is never stored."""

import math
import zlib
from collections.abc import MutableMapping

from pydantic import Field

from facejob.records.allowance import Allowance
from facejob.records.base import Model, Record
from facejob.records.notice import Hook
from facejob.records.spec import Spec

NODE_RANK, NODE_ADDRESS = "FACEJOB_NODE_RANK", "FACEJOB_NODE_ADDRESS"
"""All nodes get one launch. These variables tell each which it is, and where the others reach it."""
HOST_ENDS_AT = "FACEJOB_HOST_ENDS_AT"
"""When the scheduler will take the host away, in seconds since 1970."""
_VARIABLE = "FACEJOB_LAUNCH_"
_VARIABLE_LENGTH = 250  # Vast.ai allows 256 characters.


class Credentials(Model):
    key_id: str = ""
    secret: str = Field(repr=False)
    token: str | None = Field(None, repr=False)
    expires_at: float | None = None


class Access(Model):
    url: str
    credentials: Credentials | None = None
    """None means: those of the environment."""


class Channel(Model):
    """One end of a lease's channel. The key is only in the ledger and in the launch."""

    lease_id: str
    key: str = Field(repr=False)
    seen: int = 0
    """The number of the last letter that was sent or read. No box up to it is opened again."""
    access: Access | None = None
    """None means: the launch's first store."""


def expiry_of(stores: list[Access]) -> float | None:
    """When the first of their credentials ends."""
    return min(filter(None, (access.credentials.expires_at for access in stores if access.credentials)), default=None)


class Call(Model):
    """An HTTP request in which HOST_ID stands for the host's id."""

    method: str
    url: str
    body: str = ""


class ReleaseCalls(Model):
    """How a host ends its own bill. With no calls, exiting does it, and takes the disk along."""

    key_variable: str = ""
    id_variable: str = ""
    release: list[Call] = []
    """Routes, to be tried in turn."""
    park: list[Call] = []
    label_url: str | None = None
    """Where a woken host reads its new launch, if the provider can't change its environment."""
    linger: float = 0
    """Seconds that a host which can't reach the store stays, so that the client can read the reason in its log."""
    clock_urls: list[str] = []
    """Servers whose `Date` the host trusts more than its own clock. They are asked without a key."""


class Download(Model):
    url: str = Field(repr=False)
    headers: dict[str, str] = Field(repr=False)
    sha256: str


class Bootstrap(Download):
    """Where a plain base image gets the agent."""

    script: str
    libraries: Download | None = None


class Nodes(Model):
    """How the agents of a job on several nodes work together."""

    key: str = Field(repr=False)
    patience: float
    """How long they wait for each other to come."""
    share_a_folder: bool = True


class Launch(Record):
    spec: Spec
    folder: str
    """The host's own folder for this run. It outlives a restart."""
    stores: list[Access]
    """Where outputs go, in order of preference."""
    secrets: dict[str, str] = Field({}, repr=False)
    env: dict[str, str] = {}
    """The client's settings that libraries on the host must share."""
    input_access: dict[str, Access] = {}
    code: str | None = None
    """The code's tar, if the host has it already."""
    python: str = "python3"
    install: str | None = None
    """A script that installs the job's dependencies, if the image lacks them."""
    controls: ReleaseCalls | None = None
    """Set on a rented host, which must release itself."""
    channel: Channel | None = None
    hook: Hook | None = None
    bootstrap: Bootstrap | None = None
    allowance: Allowance | None = None
    """Set on a rented host."""
    restarts: int = 0
    """How often the job may be resumed here after its container was replaced."""
    recovering: bool = False
    caches_in_folder: bool = False
    """The job's caches and temporary files have no room elsewhere."""
    queues_for_gpus: bool = False
    trash: str | None = None
    """A folder on the same disk, if the host goes on after the agent and can finish deleting."""
    shared: bool = False
    """The host serves one run after another, and gets each through its channel."""
    nodes: Nodes | None = None
    wrapper: list[str] = []
    """Put before the job's command, to run it in an image that the agent is not in."""

    def secret_values(self) -> list[str]:
        keys = [a.credentials for a in (*self.stores, *self.input_access.values()) if a.credentials]
        hook = [self.hook.url] if self.hook else []
        return [*self.secrets.values(), *hook, *(value for k in keys for value in (k.secret, k.token) if value)]

    @property
    def credentials_expire_at(self) -> float | None:
        return expiry_of(self.stores)

    def encode(self) -> str:
        return zlib.compress(self.to_bytes()).hex()

    @classmethod
    def decode(cls, text: str) -> "Launch":
        return cls.parse(zlib.decompress(bytes.fromhex(text)), "the launch")

    def to_env(self, most: int | None = None) -> dict[str, str]:
        text = self.encode()
        length = max(_VARIABLE_LENGTH, math.ceil(len(text) / most) if most else 0)
        starts = range(0, len(text), length)
        return {f"{_VARIABLE}{n}": text[start : start + length] for n, start in enumerate(starts)}

    @classmethod
    def pop_from(cls, env: MutableMapping[str, str]) -> "Launch":
        count = sum(name.startswith(_VARIABLE) for name in env)
        # A provider may keep pieces of an earlier, longer launch. Decompression stops before them.
        return cls.decode("".join(env.pop(f"{_VARIABLE}{number}") for number in range(count)))
