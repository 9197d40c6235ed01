"""The job's log on the host: masked, then appended to a file, so that no store can block the job."""

import os
import re
import threading
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from facejob.base.secrets import secret_forms
from facejob.base.text import one_line
from facejob.base.units import GIB, MIB

LOG_LIMIT = 4 * GIB
_MEMORY_LIMIT = 32 * MIB


class Masker:
    """Hides secrets in a stream, even when one is split between two reads."""

    def __init__(self, secrets: Iterable[str]) -> None:
        self._secrets = [os.fsencode(form) for form in secret_forms(secrets)]
        self._pattern = re.compile(b"|".join(map(re.escape, self._secrets)))
        self._held = b""

    def mask(self, data: bytes) -> bytes:
        return self._pattern.sub(b"***", data) if any(secret in data for secret in self._secrets) else data

    def feed(self, data: bytes) -> bytes:
        """Empty `data` ends the stream."""
        text = self._held + data
        cut = self._possible_start(text) if data else len(text)
        self._held = text[cut:]
        return self.mask(text[:cut])

    def _possible_start(self, text: bytes) -> int:
        cut = len(text)
        for secret in self._secrets:
            start = text.find(secret[:1], max(0, len(text) - len(secret) + 1))
            while 0 <= start < cut and not secret.startswith(text[start:]):
                start = text.find(secret[:1], start + 1)
            cut = min(cut, start) if start >= 0 else cut
        if cut < len(text):  # A whole secret may end in the start of another.
            spans = (found.span() for found in self._pattern.finditer(text))
            cut = next((start for start, end in spans if start < cut < end), cut)
        return cut


class Log:
    def __init__(self, path: Path, secrets: Iterable[str]) -> None:
        self._descriptor = os.open(path, os.O_RDWR | os.O_CREAT | os.O_APPEND, 0o600)
        self._on_disk = os.fstat(self._descriptor).st_size
        self._in_memory = bytearray()  # What a full disk did not take.
        self._lock = threading.Lock()
        self._masker = Masker(secrets)
        self._at_line_start = True
        self.dropped = 0
        self.faults: dict[str, str] = {}
        """The agent's own, for the receipt: the last of each kind."""

    @property
    def size(self) -> int:
        with self._lock:
            return self._on_disk + len(self._in_memory)

    def mask(self, text: str) -> str:
        return os.fsdecode(self._masker.mask(os.fsencode(text)))

    def say(self, message: str) -> None:
        line = f"facejob: {one_line(self.mask(message))}\n".encode()
        self._append(line if self._at_line_start else b"\n" + line)

    def report(self, fault: str) -> None:
        kind = fault.partition("(")[0]
        if kind not in self.faults:
            self.say(f"{fault}.")
        self.faults[kind] = one_line(self.mask(fault))

    def pump(self, pipe: int) -> None:
        """Copy until the pipe is closed."""
        while True:
            data = os.read(pipe, MIB)
            text = self._masker.feed(data)
            if self._on_disk < LOG_LIMIT and len(self._in_memory) < _MEMORY_LIMIT:
                self._append(text)
            elif text:
                if not self.dropped:
                    self.say("the log has reached its limit, or the disk is full. The rest is not kept.")
                self.dropped += len(text)
            if not data:
                return

    def add_lines(self, lines: bytes) -> None:
        """Whole lines from another node, which has masked them."""
        if self._on_disk < LOG_LIMIT and len(self._in_memory) < _MEMORY_LIMIT:
            self._append(lines if self._at_line_start else b"\n" + lines)
        else:
            self.dropped += len(lines)

    def _append(self, data: bytes) -> None:
        with self._lock, suppress(OSError):
            self._at_line_start = data.endswith(b"\n") if data else self._at_line_start
            self._in_memory += data
            written = os.write(self._descriptor, self._in_memory)
            self._on_disk += written
            del self._in_memory[:written]

    def read(self, start: int, end: int) -> bytes:
        with self._lock:
            on_disk = self._on_disk
            rest = bytes(self._in_memory[max(0, start - on_disk) : max(0, end - on_disk)])
        return os.pread(self._descriptor, max(0, min(end, on_disk) - start), start) + rest

    def tail(self, length: int = 8192) -> str:
        size = self.size
        return self.read(max(0, size - length), size).decode(errors="replace")
