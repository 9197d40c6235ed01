"""A JSON API with a bearer key."""

import json
import random
import re
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from typing import Any, TypeVar

import httpx
from pydantic import BaseModel, ValidationError

from facejob.store.protocol import NotFound
from facejob.store.retry import RetryBudget, ServiceError, TransientError

R = TypeVar("R", bound=BaseModel)


class Rejected(ServiceError):
    def __init__(self, message: str, status: int, body: Any) -> None:
        super().__init__(message)
        self.status, self.body = status, body


class Throttled(TransientError):
    """The request was turned away unread, so even one that creates something can be sent again."""


def read_reply(kind: type[R], content: Any, service: str) -> R:
    """A reply that we can't read is no proof that the request failed."""
    try:
        return kind.model_validate(content)
    except ValidationError as error:
        problem = error.errors()[0]
    where = ".".join(map(str, problem["loc"]))
    raise TransientError(f"{service} sent a reply that can't be read ({where}: {problem['msg']}).")


def readable(kind: type[R], rows: Iterable[Any]) -> Iterator[R]:
    """One bad row spoils no others."""
    for row in rows:
        with suppress(ValidationError):
            yield kind.model_validate(row)


class JsonApi:
    def __init__(self, name: str, url: str, key: str) -> None:
        self.name, self.retry_budget, self._key = name, RetryBudget(30), key
        headers = {"Authorization": f"Bearer {key.strip()}", "User-Agent": "facejob"}
        self._client = httpx.Client(base_url=url, headers=headers, timeout=30)
        self.spacing = 0.0
        """Seconds between polls that use up half of what its `RateLimit` says is left."""
        self.clock_offset = 0.0
        """How far its clock is ahead of ours, if a date in whole seconds can show that."""

    def call(self, method: str, path: str, body: Any = None, **query: Any) -> Any:
        return self.retry_budget.call(lambda: self._send(method, path, body, query))

    def ask(self, kind: type[R], method: str, path: str, body: Any = None, **query: Any) -> R:
        return self.retry_budget.call(lambda: read_reply(kind, self._send(method, path, body, query), self.name))

    def call_once(self, method: str, path: str, body: Any = None) -> Any:
        """For a request that must not be doubled. After a TransientError it may or may not have worked."""
        for _ in range(10):
            sent_at = time.time()
            try:
                return self._send(method, path, body, {})
            except Throttled as error:
                time.sleep(min(error.retry_after, 60))
            except TransientError as error:
                error.sent_at = sent_at
                raise
        raise ServiceError(f"{self.name} keeps limiting our requests. Try again in a minute.")

    def events(self, path: str, seconds: float, **query: Any) -> list[Any]:
        """What a stream of server-sent events has ready. It never ends by itself."""
        found, deadline = [], time.monotonic() + 3 * seconds
        stream = self._client.stream("GET", path, params=query, timeout=seconds)
        with suppress(httpx.HTTPError, ValueError), stream as reply:
            for line in reply.iter_lines():
                if line.startswith("data:"):
                    found.append(json.loads(line.removeprefix("data:")))
                if time.monotonic() > deadline:
                    break
        return found

    def _send(self, method: str, path: str, body: Any, query: dict[str, Any]) -> Any:
        sent_at = time.time()
        try:
            reply = self._client.request(method, path, json=body, params=query)
        except httpx.HTTPError as error:
            raise TransientError(f"can't reach {self.name} ({type(error).__name__}).") from None
        with suppress(ValueError):
            doubt = (time.time() - sent_at) / 2  # It was dated at any moment since we asked.
            ahead = parsedate_to_datetime(reply.headers.get("Date", "")).timestamp() + 0.5 - sent_at - doubt
            self.clock_offset = ahead if abs(ahead) > 2 + doubt else 0
        windows = re.findall(r"r=(\d+);t=(\d+)", reply.headers.get("RateLimit", ""))
        self.spacing = max((int(reset) / max(int(left) / 2, 1) for left, reset in windows), default=0)
        content = None
        with suppress(ValueError):
            content = reply.json()
        if reply.is_success and (content is not None or not reply.content):
            return content
        fields = content if isinstance(content, dict) else {}
        errors = fields["errors"] if isinstance(fields.get("errors"), list) else []
        said = "; ".join(map(str, filter(None, [fields.get("detail") or fields.get("msg"), *errors])))
        detail = (said or reply.reason_phrase).replace(self._key, "***")[:600].rstrip(".")
        message = f"{self.name} answered {reply.status_code}: {detail}."
        if reply.status_code == 429 and isinstance(wait := fields.get("retry_after"), int | float) and wait > 60:
            again = datetime.fromtimestamp(time.time() + min(wait, 1e7), UTC)
            raise Rejected(f"{message} It takes such requests again at {again:%Y-%m-%d %H:%M} UTC.", 429, content)
        if reply.status_code == 429:
            pause = reply.headers.get("Retry-After", "")
            raise Throttled(message, int(pause) if pause.isdigit() else random.uniform(2, 5))
        if reply.status_code == 404:
            raise NotFound(message)
        if not reply.is_client_error:
            raise TransientError(message)
        advice = {401: " Check the API key.", 402: " Add credit to the account."}.get(reply.status_code, "")
        raise Rejected(message + advice, reply.status_code, content)
