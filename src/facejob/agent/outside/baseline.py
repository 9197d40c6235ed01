"""What every agent of a run must know to tell what the job wrote outside its folder."""

import json
import os
import time
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path


@dataclass
class Baseline:
    """On disk it is one line of JSON, and then a line for each addition to one of its lists."""

    in_container: bool
    home: str
    inputs: dict[str, str]
    """Their real paths: relative to the host folder if they are in it, since a later agent may see it elsewhere."""
    since_ns: int = 0
    caches: list[str] = field(default_factory=list)
    credentials: list[str] = field(default_factory=list)
    """Like `caches`, the names of those that variables have moved."""
    inherited: list[str] = field(default_factory=list)
    kept: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    @classmethod
    def read(cls, path: Path) -> "Baseline | None":
        try:
            first, *additions = path.read_bytes().splitlines()
            baseline = cls(**json.loads(first))
        except (FileNotFoundError, ValueError):
            return None
        for line in additions:
            with suppress(ValueError):
                key, values = json.loads(line)
                getattr(baseline, key).extend(values)
        return baseline

    def start(self, path: Path) -> None:
        """Waits for the file clock's next tick, so that no file from before has the time of one from after."""
        path.write_bytes(b"")
        before, deadline = path.stat().st_ctime_ns, time.monotonic() + 2
        while path.stat().st_ctime_ns == before and time.monotonic() < deadline:
            time.sleep(0.001)
            os.utime(path)
        self.since_ns = min(path.stat().st_ctime_ns, time.time_ns())  # A network disk's clock may be ahead.
        path.write_text(json.dumps(vars(self)))


def add_to_baseline(path: Path, key: str, values: list[str]) -> None:
    # The newline comes first, to end a line that a full disk cut short.
    with suppress(OSError), path.open("a") as file:
        file.write(f"\n{json.dumps([key, values])}")
