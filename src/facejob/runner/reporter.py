"""How the runner tells a person what is going on."""

import signal
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from facejob.runner.runs.state import RunState


class Reporter:
    """It shows nothing. Subclasses do."""

    wants_logs = False

    def __init__(self) -> None:
        self.cancelled = threading.Event()

    def step(self, text: str) -> None:
        """What is being done now. After a tab comes detail that only a live view has room for."""

    def note(self, text: str) -> None:
        pass

    def log(self, data: bytes) -> None:
        pass

    def state(self, run_id: str, state: "RunState") -> None:
        pass

    def close(self) -> None:
        """Give the terminal back, until there is more to show."""

    def sweep(self, cells: Sequence[tuple[str, Mapping[str, Any]]]) -> None:
        """Each cell's first run id and its values. Its later tries differ only in the last two characters."""

    @contextmanager
    def cancelling_on_interrupt(self) -> Iterator[None]:
        """The first Ctrl-C cancels cleanly. A second one only stops waiting."""

        def interrupt(*_: object) -> None:
            if self.cancelled.is_set():
                raise KeyboardInterrupt
            self.cancelled.set()

        if threading.current_thread() is not threading.main_thread():
            yield
            return
        before = signal.signal(signal.SIGINT, interrupt)
        try:
            yield
        finally:
            signal.signal(signal.SIGINT, before)
