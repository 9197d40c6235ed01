"""When a run talks to its store. Requests are billed, so a run with no news makes few."""

from typing import Any

from facejob.records.progress import Heartbeat, quiet_beat_seconds

# In units of the store's pace.
_LISTENS_EVERY, _BEATS_EVERY = 6, 5
_LONGEST_DEAF_SECONDS = 6
_ALWAYS_CHANGING = {"at", "gpus", "gpu_idle_seconds"}


class Pacing:
    """It is asked once each `pace` seconds, and a yes counts as done."""

    def __init__(self, pace: float, now: float, heartbeat: Heartbeat) -> None:
        self._pace = pace
        self._began = self._listened_at = self._beat_at = now
        self._told = _news(heartbeat)

    def listens(self, now: float) -> bool:
        """Most often at the start, when a mistake is likeliest to be cancelled."""
        every = min((now - self._began) / 4, _LISTENS_EVERY * self._pace, _LONGEST_DEAF_SECONDS)
        if is_due := self._is_due(now - self._listened_at, every):
            self._listened_at = now
        return is_due

    def beats(self, now: float, heartbeat: Heartbeat) -> bool:
        news = _news(heartbeat)
        if news == self._told:
            every = quiet_beat_seconds(self._pace)
        else:
            every = _BEATS_EVERY * self._pace if news["status"] == self._told["status"] else 0
        if is_due := self._is_due(now - self._beat_at, every):
            self._beat_at, self._told = now, news
        return is_due

    def _is_due(self, waited: float, every: float) -> bool:
        return waited > every - self._pace / 2


def _news(heartbeat: Heartbeat) -> dict[str, Any]:
    return heartbeat.model_dump(exclude=_ALWAYS_CHANGING)
