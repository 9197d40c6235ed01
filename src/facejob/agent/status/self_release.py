"""Ending the bill of the host that we run on. On RunPod and Vast.ai, exiting only restarts us."""

import json
import os
import signal
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from facejob.records.launch import Call, Launch, ReleaseCalls

_RELAY_SECONDS = 60


class SelfRelease:
    def __init__(self, controls: ReleaseCalls | None) -> None:
        self._controls = controls
        self.can_park = controls is None or bool(controls.park)

    def release(self, beat: Callable[[], object] = lambda: None) -> None:
        """On a host that must be deleted it never returns, since an accepted request may not take effect.

        `beat` tells the client that the host still bills.
        """
        controls = self._controls
        if not controls or not controls.release:
            return
        signal.signal(signal.SIGTERM, lambda *_: os._exit(0))
        for turn in range(2**31):
            # If we may not delete the host, stopping it at least frees the GPU.
            for call in controls.release + (controls.park if turn >= 3 else []):
                beat()
                with suppress(OSError):
                    self._send(call)
                    time.sleep(1)
            time.sleep(min(0.5 * 2 ** min(turn, 6), 30))

    def park(self, say: Callable[[str], None]) -> bool:
        """Stop the GPU and keep the disk. True if exiting does that; False if the host still bills."""
        if not self._controls:
            return True
        before = signal.signal(signal.SIGTERM, lambda *_: os._exit(0))
        for call in self._controls.park:
            try:
                self._send(call)
                time.sleep(30)
            except OSError as error:
                say(f"the host could not be parked ({error}), so it still bills.")
        time.sleep(5)
        signal.signal(signal.SIGTERM, before)
        return False

    def handed_launch(self) -> Launch | None:
        """Collect a launch from the host's label, clearing the label to ask for each next piece."""
        if not self._controls or not (url := self._controls.label_url):
            return None
        from facejob.providers.protocol import LAST_PIECE

        pieces: dict[int, str] = {}
        deadline = time.monotonic() + _RELAY_SECONDS
        while time.monotonic() < deadline:
            try:
                name, *piece = json.loads(self._send(Call(method="GET", url=url)))["instances"]["label"].split()
                if not piece and not pieces:
                    return None
                if piece:
                    pieces[int(piece[0])] = piece[1]
                    self._send(Call(method="PUT", url=url, body=json.dumps({"label": name})))
                    deadline = time.monotonic() + _RELAY_SECONDS
                    if piece[1].endswith(LAST_PIECE):
                        return Launch.decode("".join(pieces[n] for n in range(len(pieces)))[:-1])
            except (OSError, ValueError, KeyError, TypeError) as error:
                if getattr(error, "code", None) in (401, 403):  # Waiting won't help, and the host bills.
                    return None
            time.sleep(min(self._controls.linger / 12, 2) or 2)
        return None

    def _send(self, call: Call) -> Any:
        from facejob.agent import watchdog

        assert self._controls
        return watchdog.send(self._controls.model_dump(), call.model_dump())
