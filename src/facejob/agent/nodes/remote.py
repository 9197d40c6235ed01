"""Another node's part of the job, as the lead sees it."""

import os
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import Any

from facejob.agent.job.log import Log
from facejob.agent.job.process import Writer
from facejob.agent.nodes.link import Link, Message

_ANSWER_SECONDS = 10


class RemoteNode:
    def __init__(self, rank: int, link: Link, log: Log) -> None:
        self.rank, self.link, self._log = rank, link, log
        self.exit_code: int | None = None
        self.was_killed = False
        self.loss: str | None = None
        """What became of it, if it went before its part of the job was over."""
        self.explanation = ""
        self.cut_off: list[str] = []
        self.exited, self.finished = threading.Event(), threading.Event()
        self.on_exit: Callable[[], None] = lambda: None
        self._answers = SimpleQueue[dict[str, Any]]()
        self._questions, self._asking = 0, threading.Lock()
        self._open_files: list[tuple[str, int, bool, bool]] = []
        self._living: set[int] = set()
        threading.Thread(target=self._listen, daemon=True).start()

    def _listen(self) -> None:
        try:
            for message in self.link.messages():
                self._hear(message)
        finally:
            if not self.finished.is_set():
                self.loss, self.was_killed = self.loss or "was lost", True
                self._note_exit(137 if self.exit_code is None else self.exit_code)
                self.finished.set()
            self._answers.put({})

    def _hear(self, message: Message) -> None:
        fields = message.fields
        match message.kind:
            case "log":
                self._log.add_lines(message.data)
            case "writers":
                self._answers.put(fields)
            case "closing":
                self.loss = "was shut down"
                self.on_exit()
            case "exited":
                self.was_killed = fields["was_killed"]
                self._note_exit(fields["exit_code"])
            case "finished":
                self.explanation, self.cut_off = fields["explanation"], fields["cut_off"]
                self.finished.set()

    def _note_exit(self, exit_code: int) -> None:
        self.exit_code, self._open_files, self._living = exit_code, [], set()
        self.exited.set()
        self.on_exit()

    def ask_for_writers(self) -> int:
        """Returns the question's number, for `writers`. All nodes are asked before any is waited for."""
        self._questions += 1
        self.link.send("writers", question=self._questions)
        return self._questions

    def writers(self, question: int) -> dict[int, Writer]:
        """A node that is slow to answer is taken to have the same files open as before."""
        with self._asking, suppress(Empty):
            while not self.exited.is_set() and (answer := self._answers.get(timeout=_ANSWER_SECONDS)):
                if answer["question"] >= question:
                    self._open_files, self._living = answer["files"], set(answer["living"])
                    break
        return {
            inode: Writer(pid, appends, reads, lives=self._lives)
            for path, pid, appends, reads in ([] if self.exited.is_set() else self._open_files)
            if (inode := inode_of(path))
        }

    def _lives(self, pid: int) -> bool:
        return pid in self._living and not self.exited.is_set()


def inode_of(path: str | Path) -> int | None:
    """Opening a file also makes a network disk drop what it had cached about it."""
    with suppress(OSError):
        descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
        try:
            return os.fstat(descriptor).st_ino
        finally:
            os.close(descriptor)
    return None
