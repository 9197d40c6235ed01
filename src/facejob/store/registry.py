"""From a store's URL to its back end, and what that back end is like. Each is imported only when it is used."""

import os
from dataclasses import dataclass
from pkgutil import resolve_name
from urllib.parse import parse_qsl

from facejob.base.errors import FacejobError
from facejob.base.registry import Registry
from facejob.records.launch import Credentials
from facejob.store.protocol import Store

HOST_HF_TOKEN = "FACEJOB_HOST_HF_TOKEN"


@dataclass(frozen=True)
class StoreKind:
    """What an entry point in the group `facejob.stores` names. The entry point's name is the URL's scheme."""

    store: str
    """`module:Class`, called with the URL and the credentials."""
    spelled: str | None = None
    """How a user writes one. None if only facejob opens it."""
    on_this_machine: bool = False
    mountable: bool = False
    """It is a folder on the machine that runs the container, at the store's `root`."""
    token_variable: str | None = None
    """The user's own token, if `facejob setup` should ask for it."""
    find_token: str | None = None
    """`module:function` that finds it."""
    host_token_variable: str | None = None
    """The token that a rented host needs, where the store can't make short-lived ones."""
    optional_start: str = ""
    """What a URL may have after `://` without naming another place."""
    warm_up: str | None = None
    """`module:function`, which an agent calls while it waits for its launch."""

    def own_token(self) -> str | None:
        return resolve_name(self.find_token)() if self.find_token else None


_BACKENDS = "facejob.store.backends"
STORES = Registry(
    "facejob.stores",
    StoreKind,
    {
        "file": StoreKind(f"{_BACKENDS}.folder:FolderStore", "a folder", on_this_machine=True, mountable=True),
        "s3": StoreKind(f"{_BACKENDS}.s3:S3Store", "s3://BUCKET/PREFIX", warm_up=f"{_BACKENDS}.s3_client:warm_up"),
        "hf": StoreKind(
            f"{_BACKENDS}.hub:HubStore",
            "hf://buckets/OWNER/NAME",
            token_variable="HF_TOKEN",
            find_token=f"{_BACKENDS}.hub_client:own_token",
            host_token_variable=HOST_HF_TOKEN,
            optional_start="buckets/",
        ),
        "ssh": StoreKind(f"{_BACKENDS}.ssh:SshStore", mountable=True),
    },
)


def scheme_of(url: str) -> str:
    return url.partition("://")[0].lower() if "://" in url else "file"


def store_kind(url: str) -> StoreKind:
    if kind := STORES.find(scheme_of(url)):
        return kind
    raise _no_such_kind(url)


def _no_such_kind(url: str) -> FacejobError:
    *others, last = (kind.spelled for kind in STORES.all().values() if kind.spelled)
    return FacejobError(
        f"{url.partition('://')[0]}:// is not a kind of store. Give {', '.join(others)} or {last}."
        " Other S3 services take s3://BUCKET/PREFIX?endpoint=https://HOST."
    )


def normalize_url(url: str) -> str:
    url = url.strip().removeprefix("file://")
    if "://" not in url:
        if url.lower().startswith(("s3:", "hf:")):
            raise FacejobError(f"the store {url} looks like a mistyped URL. Write {url[:2]}://BUCKET/PREFIX.")
        return os.path.abspath(os.path.expanduser(url))
    if not store_kind(url).spelled:
        raise _no_such_kind(url)
    return f"{scheme_of(url)}://{url.partition('://')[2].rstrip('/')}"


def open_store(url: str, credentials: Credentials | None = None) -> Store:
    store: Store = resolve_name(store_kind(url).store)(url, credentials)
    return store


def place_of(url: str) -> str:
    """Where a store is, without what only says how to ask it."""
    kind = store_kind(url)
    if kind.on_this_machine:
        return os.path.realpath(url)
    location = url.partition("://")[2].removeprefix(kind.optional_start).partition("?")[0]
    path = "/".join(filter(None, location.split("/")))
    return f"{scheme_of(url)}://{path}?{_option(url, 'endpoint').rstrip('/').lower()}"


def same_store(one: str, other: str) -> bool:
    """Another profile may name another service."""
    return one == other or (place_of(one), _option(one, "profile")) == (place_of(other), _option(other, "profile"))


def _option(url: str, name: str) -> str:
    return dict(parse_qsl(url.partition("?")[2])).get(name, "")
