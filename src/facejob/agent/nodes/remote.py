"""Another node's part of the job, as the lead sees it."""

import itertools
import os
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from typing import Any

from facejob.agent.job.log import Log
from facejob.agent.job.process import Writer
from facejob.agent.nodes.disk import Listing, Written
from facejob.agent.nodes.link import Link, Message

_WRITERS_SECONDS, _DISK_SECONDS = 10, 600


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
        self._numbers, self._asking = itertools.count(), threading.Lock()
        self._questions: dict[int, Future[Message]] | None = {}
        """None once it is gone."""
        self._open_files: list[tuple[str, int, bool, bool]] = []
        self._living: set[int] = set()
        threading.Thread(target=self._listen, daemon=True).start()

    def ask(self, kind: str, **fields: Any) -> Future[Message]:
        """The answer is a ConnectionError if the node goes first."""
        answer, number = Future[Message](), next(self._numbers)
        with self._asking:
            if self._questions is None:
                answer.set_exception(ConnectionError())
            else:
                self._questions[number] = answer
        self.link.send(kind, question=number, **fields)
        return answer

    def _listen(self) -> None:
        try:
            for message in self.link.messages():
                self._hear(message)
        finally:
            if not self.finished.is_set():
                self.loss, self.was_killed = self.loss or "was lost", True
                self._note_exit(137 if self.exit_code is None else self.exit_code)
                self.finished.set()
            with self._asking:
                unanswered, self._questions = self._questions or {}, None
            for answer in unanswered.values():
                answer.set_exception(ConnectionError())

    def _hear(self, message: Message) -> None:
        fields = message.fields
        match message.kind:
            case "log":
                self._log.add_lines(message.data)
            case "answer" if self._questions:
                self._questions.pop(fields["question"]).set_result(message)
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
        self.exit_code = exit_code
        self.exited.set()
        self.on_exit()

    def writers(self, answer: Future[Message]) -> dict[int, Writer]:
        """From the answer to `writers`. A node that is slow to give it is taken to have the same files open."""
        with suppress(OSError):
            fields = answer.result(_WRITERS_SECONDS).fields
            self._open_files, self._living = fields["files"], set(fields["living"])
        return {
            inode: Writer(pid, appends, reads, lives=self._lives)
            for path, pid, appends, reads in ([] if self.exited.is_set() else self._open_files)
            if (inode := inode_of(path))
        }

    def _lives(self, pid: int) -> bool:
        return pid in self._living and not self.exited.is_set()

    def changes(self, *, final: bool, succeeded: bool) -> Listing:
        fields = self._answer_to("changes", final=final, succeeded=succeeded).fields
        return Listing({name: Written(*file) for name, file in fields["changed"].items()}, fields["deleted"])

    def read(self, name: str, offset: int, length: int) -> tuple[bytes, str]:
        answer = self._answer_to("read", name=name, offset=offset, length=length)
        return answer.data, answer.fields["stamp"]

    def _answer_to(self, kind: str, **fields: Any) -> Message:
        try:
            return self.ask(kind, **fields).result(_DISK_SECONDS)
        except TimeoutError:  # A listing that is skipped would lose changes.
            self.link.close()
            raise ConnectionError from None


def inode_of(path: str) -> int | None:
    """Opening a file also makes a network disk drop what it had cached about it."""
    with suppress(OSError):
        descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
        try:
            return os.fstat(descriptor).st_ino
        finally:
            os.close(descriptor)
    return None
