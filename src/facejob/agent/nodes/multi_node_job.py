"""The job's processes on all nodes, as one: they end together, and the first failure is the job's."""

import threading
import time
from collections.abc import Sequence
from pathlib import Path

from facejob.agent.job.failure_reasons import explain_exit, memory_kills
from facejob.agent.job.limits import Limits, Stop
from facejob.agent.job.log import Log
from facejob.agent.job.process import JobProcess, Writer
from facejob.agent.nodes.merging import Merger
from facejob.agent.nodes.remote import RemoteNode, inode_of
from facejob.base.threads import supervised

_UNANSWERED_SECONDS = 20
_MERGE_SECONDS = 0.25


class MultiNodeJob:
    def __init__(
        self, own: JobProcess, others: Sequence[RemoteNode], merger: Merger | None, limits: Limits, log: Log
    ) -> None:
        """`merger` is None if the nodes share a folder."""
        self._own, self._others, self._merger, self._limits, self._log = own, others, merger, limits, log
        self.exited, self.exited_at = threading.Event(), 0.0
        self._first_failure: JobProcess | RemoteNode | None = None
        self._stopping, self._lock, self._memory_kills = False, threading.Lock(), memory_kills()
        for node in others:
            node.on_exit = self._take_stock
        threading.Thread(target=self._wait_for_own, daemon=True).start()
        self._take_stock()
        if merger:
            supervised("merging the nodes' files", lambda: self._keep_merging(merger), log.report, self.exited)

    def _keep_merging(self, merger: Merger) -> None:
        """What is written once something has gone wrong waits for the last round, when its fate is known."""
        pause = _MERGE_SECONDS
        while not self.exited.wait(pause) and not self._stopping and not self._first_failure:
            started = time.monotonic()
            merger.merge()
            pause = min(max(_MERGE_SECONDS, time.monotonic() - started), 10)

    def _wait_for_own(self) -> None:
        self._own.exited.wait()
        self._take_stock()

    def _take_stock(self) -> None:
        parts: list[JobProcess | RemoteNode] = [self._own, *self._others]
        with self._lock:
            if lost := next((node for node in self._others if node.loss), None):
                self._limits.node_loss = Stop("failed", f"node {lost.rank} {lost.loss}", interrupted=True)
            failed = next((part for part in parts if part.exited.is_set() and part.exit_code), None)
            if failed and not self._first_failure:
                self._first_failure = failed
                if not self._stopping:
                    reason = f"node {parts.index(failed)} exited {failed.exit_code}"
                    self._limits.node_failure = Stop("failed", reason)
            if all(part.exited.is_set() for part in parts) and not self.exited.is_set():
                self.exited_at = time.time()
                self.exited.set()

    @property
    def exit_code(self) -> int:
        return (self._first_failure and self._first_failure.exit_code) or 0

    @property
    def was_killed(self) -> bool:
        return self._own.was_killed or any(node.was_killed for node in self._others)

    def writers(self) -> dict[int, Writer]:
        if self._merger:  # Nobody writes in the merged folder.
            return {}
        answers = [(node, node.ask("writers")) for node in self._others]
        writers = self._own.writers()
        for node, answer in answers:
            writers = node.writers(answer) | writers
        return writers

    def ask_to_stop(self) -> None:
        self._stopping = True
        for node in self._others:
            node.link.send("stop")
        self._own.ask_to_stop()

    def kill(self) -> None:
        for node in self._others:
            node.link.send("kill")
        if not self._own.exited.is_set():
            self._own.kill()
        self._wait_for([node.exited for node in self._others], 0)
        self.exited.wait()

    def _wait_for(self, events: Sequence[threading.Event], seconds: float) -> None:
        """One for each other node. A node that hangs is cut off, and so counts as lost."""
        deadline = time.monotonic() + seconds + _UNANSWERED_SECONDS
        for node, event in zip(self._others, events, strict=True):
            if not event.wait(deadline - time.monotonic()):
                node.link.close()
                event.wait()

    def end_stragglers(self, folder: Path, grace: float) -> frozenset[int]:
        cut_off = self._own.end_stragglers(folder, grace)
        for_memory = memory_kills() > self._memory_kills
        own_tail = self._log.tail()
        self._wait_for([node.finished for node in self._others], grace)
        if self._limits.node_failure:
            if isinstance(failed := self._first_failure, RemoteNode):
                reason = f"on node {failed.rank}, {failed.explanation}"
            else:
                reason = f"on node 0, {explain_exit(self.exit_code, own_tail, folder, killed_for_memory=for_memory)}"
            self._limits.node_failure = Stop("failed", reason)
        if self._merger:
            self._merge_the_rest(self._merger)
            return frozenset()
        return cut_off | {inode for node in self._others for path in node.cut_off if (inode := inode_of(path))}

    def _merge_the_rest(self, merger: Merger) -> None:
        limits = self._limits
        try:
            if not merger.merge(final=True, succeeded=not self._stopping and not self.exit_code):
                lost = Stop("failed", "a node was lost before its files were fetched", interrupted=True)
                limits.node_loss = limits.node_loss or lost
        except OSError as error:
            failure = Stop("failed", f"the nodes' files could not be gathered on node 0: {error.strerror}")
            limits.node_failure = limits.node_failure or failure
