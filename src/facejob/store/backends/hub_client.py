"""Calling the Hugging Face Hub, and telling its transient errors from its permanent ones."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

from huggingface_hub import HfApi, get_token, set_client_factory
from huggingface_hub.utils import disable_progress_bars, httpx, logging  # type: ignore[attr-defined]
from huggingface_hub.utils._http import default_client_factory

from facejob.base.secrets import find_secret
from facejob.records.launch import Credentials
from facejob.store.protocol import NotFound
from facejob.store.registry import HOST_HF_TOKEN
from facejob.store.retry import ServiceError, TransientError

_SILENT_SECONDS = 60


class Forbidden(ServiceError):
    """The token is good, but not for this."""


@cache
def _set_timeouts() -> None:
    """The Hub's own client waits for ever. Calls that pass their own timeout keep it."""

    def client() -> httpx.Client:
        made = default_client_factory()
        made.timeout = httpx.Timeout(float(os.environ.get("FACEJOB_HUB_TIMEOUT") or _SILENT_SECONDS))
        return made

    set_client_factory(client)


def hub_api(token: str | None = None) -> HfApi:
    """Without a token, the user's own: HF_TOKEN or `hf auth login`."""
    _set_timeouts()
    disable_progress_bars()
    logging.set_verbosity_error()
    return HfApi(token=token, library_name="facejob")


@contextmanager
def translating(what: str) -> Iterator[None]:
    try:
        yield
    except (httpx.HTTPError, OSError, RuntimeError) as error:
        response = getattr(error, "response", None) or getattr(error.__cause__, "response", None)
        if response is None:
            raise TransientError(f"can't reach the Hub for {what} ({type(error).__name__}).") from None
        status, said = response.status_code, getattr(error, "server_message", None)
        message = f"the Hub answered {status} for {what}{f' ({said})' if said else ''}."
        if status == 404:
            raise NotFound(message) from None
        if status in (408, 429) or status >= 500:
            limits = response.headers
            wait = re.search(r"(?:^|;t=)(\d+)", limits.get("Retry-After") or limits.get("RateLimit", ""))
            raise TransientError(message, int(wait[1]) if wait else 0) from None
        advice = " Check that the token has this right." if status in (401, 403) else ""
        raise (Forbidden if status == 403 else ServiceError)(message + advice) from None


def hub_credentials(*, trusted: bool) -> Credentials | None:
    """A host that is not `trusted` gets only the token that was made for hosts."""
    token = find_secret(HOST_HF_TOKEN) or (trusted and own_token())
    return Credentials(secret=token) if token else None


def own_token() -> str | None:
    return find_secret("HF_TOKEN") or get_token()
