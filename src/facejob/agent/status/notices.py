"""Telling a webhook that a run has ended, is held, or leaves its GPU idle."""

import threading
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any, Literal

from facejob.base.errors import FacejobError
from facejob.base.text import one_line
from facejob.base.threads import in_background
from facejob.base.units import duration, usd
from facejob.metrics.names import flat, is_number
from facejob.records.launch import Launch
from facejob.records.notice import Notice, NoticeCost
from facejob.records.progress import Ending, Heartbeat, Result
from facejob.store.layout import Records
from facejob.store.retry import RetryBudget, ServiceError, TransientError

IDLE_SECONDS = 120
_MOST_IDLE_NOTICES = 3
_PATIENCE = 10  # The host bills meanwhile.


def post(url: str, notice: Notice) -> None:
    """Raises a ServiceError that doesn't have the URL."""
    import httpx

    body = notice.model_copy(update={"text": _text(notice)}).model_dump_json()

    def attempt() -> None:
        try:
            with httpx.stream("POST", url, content=body, headers={"Content-Type": "application/json"}) as reply:
                if not reply.is_success:
                    kind = TransientError if reply.status_code == 429 or reply.is_server_error else ServiceError
                    raise kind(f"it answered {reply.status_code}")
        except (httpx.HTTPError, httpx.InvalidURL, UnicodeError) as error:
            raise TransientError(f"it can't be reached ({type(error).__name__})") from None

    try:
        in_background(lambda: RetryBudget(_PATIENCE / 2).call(attempt)).result(_PATIENCE)
    except TimeoutError:
        raise ServiceError("it doesn't answer") from None


def _text(notice: Notice) -> str:
    """Slack reads `<...>` as a link or a mention, unless it is escaped."""
    import html

    run = f"{notice.name} ({notice.run_id})" if notice.name else f"{notice.run_id} ({notice.job})"
    what = {"held": "is held", "running": "is running", "lost": "was lost", "cancelled": "was cancelled"}
    said = what.get(notice.status, notice.status.replace("_", " "))
    numbers = [f"{name} {value:.5g}" for name, value in flat(notice.metrics).items() if is_number(value)]
    sentences = [
        f"Run {run} {said}{f': {notice.reason[:500]}' * bool(notice.reason)}",
        ", ".join(numbers[:5]),
        f"Cost: {usd(notice.cost.total_usd)}" * bool(notice.cost.total_usd),
        f"Save its outputs with `facejob recover {notice.run_id}`" * (notice.status == "held"),
    ]
    return html.escape(one_line(" ".join(f"{text.rstrip('.')}." for text in sentences if text)), quote=False)


class Notifier:
    """A notice that can't be sent is mentioned, and changes nothing else."""

    def __init__(self, launch: Launch, heartbeat: Callable[[], Heartbeat], say: Callable[[str], None]) -> None:
        self._launch, self._heartbeat, self._say = launch, heartbeat, say
        self._was_held = False

    def ended(self, records: Records, ending: Ending) -> None:
        """Once the run is sealed, and before its host is released."""
        if not self._launch.hook:
            return
        from facejob.metrics.gates import Gate

        spec, result = self._launch.spec, None
        with suppress(FacejobError, TimeoutError):
            result = in_background(lambda: records.read(Result)).result(_PATIENCE)
        ending, metrics = result or ending, result.metrics if result else {}
        reason = ending.reason
        if ending.status == "succeeded":
            gates = spec.gates or ([] if spec.sample else spec.job_gates)
            missed = [gate for gate in gates if not Gate.parse(gate).judge(metrics).passed]
            reason = f"it missed the gate {', '.join(missed)}" if missed and result else ""
        self._send("ended", ending.status, reason, metrics)

    def held(self, why: str) -> None:
        if not self._was_held:
            self._was_held = True
            self._send("held", "held", why)

    def follow_gpus(self, over: threading.Event, every: float = 5) -> None:
        """One notice for each idle spell, up to a few."""
        told, is_told = 0, False
        while self._launch.hook and told < _MOST_IDLE_NOTICES and not over.wait(every):
            idle = self._heartbeat().gpu_idle_seconds
            if idle >= IDLE_SECONDS and not is_told and self._heartbeat().status == "running":
                told += 1
                self._send("gpu_idle", "running", f"its GPU has been idle for {duration(idle)}")
            is_told = idle >= IDLE_SECONDS

    def _send(
        self,
        event: Literal["ended", "held", "gpu_idle"],
        status: str,
        reason: str,
        metrics: Mapping[str, Any] | None = None,
    ) -> None:
        launch, heartbeat = self._launch, self._heartbeat()
        if not (hook := launch.hook):
            return
        began = launch.allowance.started_at + heartbeat.clock_ahead if launch.allowance else heartbeat.started_at
        hours = max(0, time.time() - began) / 3600
        notice = Notice(
            event=event,
            run_id=launch.spec.run_id,
            name=launch.spec.name,
            job=launch.spec.job,
            status=status,
            reason=reason,
            metrics=dict(metrics or heartbeat.metrics),
            cost=NoticeCost(total_usd=round(hook.spent_usd + hook.usd_per_hour * hours, 6)),
        )
        try:
            post(hook.url, notice)
        except ServiceError as error:
            self._say(f"the --notify URL was not told: {error}.")
