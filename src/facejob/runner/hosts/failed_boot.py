"""Keeping why a host did not start. Its log goes with it, so this comes before any release."""

from contextlib import suppress

from facejob.base.errors import FacejobError
from facejob.base.text import one_line
from facejob.records.hosts import Attempt
from facejob.runner.client import within
from facejob.runner.runs.run import Run

_MOST_LINES = 15
_ANSWER_SECONDS = 15
_REFUSAL = "refused "
"""How the bootstrap and the agent begin their last line."""


def keep_log(run: Run, attempt: Attempt, secrets: list[str]) -> None:
    provider, host_id = run.provider, attempt.host_id
    if not provider or not host_id:
        return
    with suppress(FacejobError):
        text = within(_ANSWER_SECONDS, "", lambda: provider.log_tail(host_id))
        for secret in filter(None, secrets):
            text = text.replace(secret, "***")
        lines = [one_line(line)[:400] for line in text.splitlines() if line.strip()]
        attempt.log_tail = lines[-_MOST_LINES:] or attempt.log_tail


def refusal(attempt: Attempt) -> str | None:
    """Of a host that could not say it through the store."""
    return next((line.removeprefix(_REFUSAL) for line in attempt.log_tail if line.startswith(_REFUSAL)), None)
