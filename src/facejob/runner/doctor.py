"""Checking each part of the set-up for real."""

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Literal

from facejob.base.errors import FacejobError
from facejob.providers.protocol import NoAccount
from facejob.providers.registry import DEFAULT_PROVIDER, LOCAL_ENGINE, configured, key_variable, renting_providers
from facejob.records.ids import new_run_id
from facejob.runner.client import Client, within
from facejob.store.layout import run_prefix
from facejob.store.registry import open_store

_ANSWER_SECONDS = 3
_TRIED_SECONDS = 2 * 3600


@dataclass(frozen=True)
class Check:
    name: str
    outcome: Literal["ok", "failed", "not set up"]
    detail: str


def checks(client: Client) -> Iterator[Check]:
    """What the user has not set up is no failure, and is never contacted."""
    settings, accounts = client.settings, configured()
    yield attempt("store", lambda: check_store(client, client.store_url))
    if client.fallback_url:
        yield attempt("fallback store", partial(check_store, client, client.fallback_url))
    for name in renting_providers():
        if name in accounts:
            yield attempt(name, partial(check_provider, client, name))
        else:
            yield Check(name, "not set up", f"set {key_variable(name)}, or run `facejob setup`")
    if accounts:
        yield attempt("credentials for hosts", lambda: _check_host_credentials(client))
    if settings.on and settings.on not in (*accounts, LOCAL_ENGINE, DEFAULT_PROVIDER):
        yield attempt(settings.on, partial(check_provider, client, settings.on))
    engine = attempt(LOCAL_ENGINE, partial(check_provider, client, LOCAL_ENGINE))
    needed = settings.on == LOCAL_ENGINE or settings.registry
    yield engine if engine.outcome == "ok" or needed else Check(LOCAL_ENGINE, "not set up", engine.detail)
    if settings.registry and engine.outcome == "ok":
        yield attempt("registry", lambda: _check_registry(client))


def attempt(name: str, check: Callable[[], str]) -> Check:
    try:
        return Check(name, "ok", within(45, name, check))
    except NoAccount as error:
        return Check(name, "not set up", str(error))
    except FacejobError as error:
        return Check(name, "failed", str(error))


def check_store(client: Client, url: str) -> str:
    return f"{url}: {client.checked_store(url, new_run_id(), _ANSWER_SECONDS).verification()}"


def check_provider(client: Client, name: str) -> str:
    provider = client.provider(name)
    provider.check()
    return (
        f"the key works; {len(provider.hosts())} facejob host(s) there now" if provider.traits.rents else "it answers"
    )


def _check_host_credentials(client: Client) -> str:
    store, prefix = client.store(), run_prefix(new_run_id())
    with store.retry_budget.only(_ANSWER_SECONDS):
        credentials = store.host_credentials(client.settings, writes=prefix, reads=[], seconds=_TRIED_SECONDS)
    open_store(store.portable_url(), credentials).probe(prefix)
    if not credentials.expires_at:
        return "the key that you named for hosts"
    renewed = credentials.expires_at < time.time() + _TRIED_SECONDS - 60
    return "short-lived, and confined to one run" + "; this machine renews them during a long run" * renewed


def _check_registry(client: Client) -> str:
    from facejob.images.engine import connect_engine
    from facejob.images.push import anyone_can_pull
    from facejob.runner.hosts.provisioning.runtime import repository_of

    repository = repository_of(client.settings.registry or "")
    return (
        f"{repository} takes pushes, and is {'public' if anyone_can_pull(connect_engine(), repository) else 'private'}"
    )
