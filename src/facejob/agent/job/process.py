"""The job's processes: start them, see what they are writing, and leave none behind."""

import ctypes
import os
import re
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import wait
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, Protocol

import psutil

from facejob.agent.job.log import Log
from facejob.base.threads import supervised
from facejob.records.launch import Launch

_PR_SET_CHILD_SUBREAPER = 36
_QUIET_SECONDS = 2
_SHARED_MAP = re.compile(rb" rw.s \S+ \S+ (\d+) +(/(?!dev/|memfd:|SYSV).*)")
_FILTERS = {"tee", "cat", "grep", "egrep", "sed", "awk", "gawk", "mawk", "ts", "tr", "cut", "tail", "gzip", "perl"}
_CONTAINER_HELPERS = {"starter", "starter-suid", "squashfuse", "squashfuse_ll", "fuse-overlayfs", "fuse2fs"}
"""Apptainer's. SIGTERM would unmount the image under a job that is saving, or reach the job twice."""


class Writer(NamedTuple):
    pid: int
    appends: bool = False
    reads: bool = False
    """It works inside the file, as through a map, so the file's length says nothing."""
    lives: Callable[[int], bool] | None = None
    """For a process on another node."""

    def is_alive(self) -> bool:
        return (self.lives or JobProcess.is_alive)(self.pid)


class RunningJob(Protocol):
    """On one node or on several."""

    exited: threading.Event

    def writers(self) -> dict[int, Writer]: ...


def command_for(launch: Launch, command: Sequence[str]) -> list[str]:
    program = launch.python if command[0] in ("python", "python3") else command[0]
    return [*launch.wrapper, program, *command[1:]]


class JobProcess:
    def __init__(self, command: Sequence[str], folder: Path, env: Mapping[str, str], log: Log) -> None:
        if sys.platform == "linux":  # Children that detach themselves then stay ours.
            ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
        self._process = subprocess.Popen(
            command,
            cwd=folder,
            env=env,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
        # If the agent is killed, this pipe closes, and the job doesn't run on with nobody to save it.
        self._watchdog = subprocess.Popen(
            ["/bin/sh", "-c", f"read _ || kill -9 -{self._process.pid}"],
            stdin=subprocess.PIPE,
            process_group=0,
        )
        with suppress(OSError):  # When memory runs out, the kernel takes the job and spares the agent.
            Path(f"/proc/{self._process.pid}/oom_score_adj").write_text("1000")
        self.exited = threading.Event()
        """The command has exited, or after `ask_to_stop`, all of its processes have."""
        self.exited_at = 0.0
        self.was_killed = self._stopping = False
        assert self._process.stdout
        pipe, self._cleaned_up = self._process.stdout.fileno(), threading.Event()
        self._pump = supervised("copying the log", lambda: log.pump(pipe), log.report, self._cleaned_up)
        threading.Thread(target=self._wait, daemon=True).start()

    def _wait(self) -> None:
        self._process.wait()
        # A shell dies of SIGTERM at once, while the training under it is still saving.
        while self._stopping and self._family():
            time.sleep(0.02)
        self.exited_at = time.time()
        self.exited.set()

    @property
    def exit_code(self) -> int:
        code = self._process.returncode
        return code if code >= 0 else 128 - code

    def ask_to_stop(self) -> None:
        """What reads the job's output through a pipe is spared, or the job's next `print` would raise."""
        self._stopping = True
        for process in self._family():
            with suppress(psutil.Error, OSError):
                if process.name() in _CONTAINER_HELPERS:
                    continue
                if process.pid == self._process.pid or not _is_filter(process):
                    process.terminate()

    def kill(self) -> None:
        self.was_killed = True
        while not self.exited.is_set():
            self._send(signal.SIGKILL)
            self.exited.wait(0.5)

    def _send(self, number: signal.Signals) -> None:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self._process.pid, number)
        for process in self._family():
            with suppress(psutil.Error, OSError):
                if os.getpgid(process.pid) != self._process.pid:
                    process.send_signal(number)

    def writers(self) -> dict[int, Writer]:
        """By the inode of each file that is open for writing, or mapped for it."""
        writers: dict[int, Writer] = {}
        for path, inode, writer in self.written():
            writers.setdefault(inode, writer)
            with suppress(OSError):  # On an overlay, a map has the inode of the file underneath.
                writers.setdefault(os.stat(path).st_ino, writer)
        return writers

    def written(self) -> Iterator[tuple[str, int, Writer]]:
        for process in self._family():
            with suppress(psutil.Error, OSError):
                for inode, path in _SHARED_MAP.findall(Path(f"/proc/{process.pid}/maps").read_bytes()):
                    yield os.fsdecode(path), int(inode), Writer(process.pid, reads=True)
            with suppress(psutil.Error):
                for file in process.open_files():
                    if (mode := getattr(file, "mode", "w")) != "r":
                        yield file.path, 0, Writer(process.pid, appends=mode.startswith("a"), reads=mode == "r+")

    @staticmethod
    def is_alive(pid: int) -> bool:
        """A process that is being ended has lost its memory before its files are closed."""
        with suppress(psutil.Error):
            return bool(psutil.Process(pid).memory_info().vms)
        return False

    def living(self) -> list[int]:
        return [process.pid for process in self._family() if self.is_alive(process.pid)]

    def _being_written(self, folder: Path) -> set[int]:
        inodes = set()
        for path, _, _ in self.written():
            with suppress(OSError):
                found = os.stat(path)
                if path.startswith(f"{folder}/") and time.time() - found.st_mtime < _QUIET_SECONDS:
                    inodes.add(found.st_ino)
        return inodes

    def end_stragglers(self, folder: Path, grace: float) -> frozenset[int]:
        """After the command has exited. Returns the inodes that were still being written."""
        cut_off: set[int] = set()
        if self._family():
            # A background save is allowed to finish.
            deadline = time.monotonic() + grace
            while (cut_off := self._being_written(folder)) and time.monotonic() < deadline:
                time.sleep(0.05)
            for number, seconds in (signal.SIGTERM, 1), (signal.SIGKILL, 10):
                self._send(number)
                deadline = time.monotonic() + seconds
                while self._family() and time.monotonic() < deadline:
                    time.sleep(0.02)
        self._watchdog.communicate(b"\n")
        self._cleaned_up.set()
        wait([self._pump], 5)
        return frozenset(cut_off)

    def _family(self) -> list[psutil.Process]:
        """The agent's own helpers share its session, or are a shell that one of them opened."""
        living, session, helpers = [], os.getsid(0), set[int]()
        for process in psutil.Process().children(recursive=True):
            with suppress(psutil.Error, OSError):
                if os.getsid(process.pid) == session or process.ppid() in helpers:
                    helpers.add(process.pid)
                    continue
                if process.status() != psutil.STATUS_ZOMBIE or process.num_threads() > 1:
                    living.append(process)
                elif process.pid != self._process.pid:
                    os.waitpid(process.pid, os.WNOHANG)
        return living


def _is_filter(process: psutil.Process) -> bool:
    with suppress(OSError):
        return process.name() in _FILTERS and os.readlink(f"/proc/{process.pid}/fd/0").startswith("pipe:")
    return False


def end_leftovers(scratch: Path) -> None:
    """End what an earlier agent's job left running. Its processes carry this run's scratch path."""
    leftovers = []
    for process in psutil.process_iter():
        with suppress(psutil.Error, OSError):
            if process.environ().get("FACEJOB_SCRATCH") == str(scratch):
                process.kill()
                leftovers.append(process)
    deadline = time.monotonic() + 10
    for process in leftovers:
        with suppress(psutil.Error):
            while process.status() != psutil.STATUS_ZOMBIE and time.monotonic() < deadline:
                time.sleep(0.01)
