"""What `--notify` posts."""

from typing import Any, Literal
from urllib.parse import urlsplit

from pydantic import Field

from facejob.base.errors import FacejobError
from facejob.records.base import Model


class Hook(Model):
    """It travels only in the launch."""

    url: str = Field(repr=False)
    usd_per_hour: float = 0
    spent_usd: float = 0
    """On earlier tries, and on hosts that did not boot."""


class NoticeCost(Model):
    total_usd: float


class Notice(Model):
    event: Literal["ended", "held", "gpu_idle"]
    run_id: str
    name: str | None
    job: str
    status: str
    reason: str
    metrics: dict[str, Any]
    cost: NoticeCost
    text: str = ""


def checked_hook_url(typed: str) -> str:
    """No message repeats it."""
    url = typed.strip()
    try:
        parts = urlsplit(url)
        if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0 and url.isprintable():
            return url
    except ValueError:
        pass
    raise FacejobError("--notify needs a URL that starts with https:// or http://, such as a Slack webhook's.")
