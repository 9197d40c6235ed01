"""Node 0's side: gathering the followers, starting the job on all nodes, and letting them go."""

import os
import shutil
import socket
import threading
import time
from collections.abc import Mapping, Sequence
from concurrent.futures import wait
from contextlib import suppress

from facejob.agent.job.limits import Limits, Stop
from facejob.agent.job.log import Log
from facejob.agent.nodes.disk import OwnDisk
from facejob.agent.nodes.link import Link, without_secrets
from facejob.agent.nodes.merging import Merger
from facejob.agent.nodes.multi_node_job import MultiNodeJob
from facejob.agent.nodes.remote import RemoteNode
from facejob.agent.nodes.single import SingleNode, Spawn
from facejob.agent.nodes.variables import LOOPBACK, free_port, node_variables, own_address
from facejob.agent.outputs.tree import Tree
from facejob.base.text import some
from facejob.base.units import duration
from facejob.providers.host_folder import HostFolder
from facejob.records.launch import Launch, Nodes
from facejob.records.progress import Rendezvous
from facejob.store.layout import NAMES, Records
from facejob.store.retry import ServiceError


class Lead(SingleNode):
    def __init__(self, launch: Launch, nodes: Nodes, limits: Limits, log: Log) -> None:
        super().__init__(launch)
        self._nodes, self._limits, self._log, self._address = nodes, limits, log, own_address()
        self._followers: dict[int, RemoteNode] = {}
        self._refusal: str | None = None
        self._own_disk: OwnDisk | None = None
        self._merger: Merger | None = None

    def gather(self, records: Records, resume_from: str | None) -> Stop | None:
        return self._wait_for_all(records) or (None if self._nodes.share_a_folder else self._stage_all(resume_from))

    def _stage_all(self, resume_from: str | None) -> Stop | None:
        """Each node gets the code, the inputs and the whole restore point."""
        answers = {node.ask("stage", resume_from=resume_from): rank for rank, node in self._followers.items()}
        while wait(answers, 0.1).not_done:
            if stop := self._limits.stop():
                return stop
        for answer, rank in answers.items():
            if answer.exception():
                return Stop("failed", f"node {rank} was lost", interrupted=True)
            if refusal := answer.result().fields["refusal"]:
                return Stop("failed", f"node {rank} can't run the job: {refusal}")
        return None

    def tree_to_store(self, tree: Tree, folder: HostFolder) -> Tree:
        """The job's own, or where nodes share no folder, one into which all of theirs are merged."""
        if self._nodes.share_a_folder:
            return tree
        shutil.rmtree(folder.nodes, ignore_errors=True)
        self._own_disk = OwnDisk(tree)
        self._merger = Merger([self._own_disk, *self._in_order()], folder.merged, folder.nodes / "copies")
        self._merger.begin_with((name, path) for name, path, _ in tree.walk(final=True))
        return Tree(folder.merged, self._launch.spec)

    def _in_order(self) -> list[RemoteNode]:
        return [self._followers[rank] for rank in sorted(self._followers)]

    def _wait_for_all(self, records: Records) -> Stop | None:
        nodes = self._nodes
        deadline = time.monotonic() + nodes.patience
        with socket.create_server((LOOPBACK if self._address == LOOPBACK else "", 0), backlog=1024) as server:
            server.settimeout(0.05)
            records.write(Rendezvous(address=self._address, port=server.getsockname()[1]))
            while missing := self._missing():
                if stop := self._limits.stop() or (Stop("failed", self._refusal) if self._refusal else None):
                    return stop
                if time.monotonic() > deadline:
                    reason = f"node {some(map(str, missing))} did not come within {duration(nodes.patience)}"
                    return Stop("failed", reason, interrupted=True)
                with suppress(TimeoutError):
                    threading.Thread(target=self._greet, args=(server.accept()[0], nodes.key), daemon=True).start()
        with suppress(ServiceError):
            records.store.delete([records.prefix + NAMES[Rendezvous]])
        return None

    def _missing(self) -> list[int]:
        present = {rank for rank, node in list(self._followers.items()) if not node.loss}
        return [rank for rank in range(1, self._launch.spec.nodes) if rank not in present]

    def _greet(self, peer: socket.socket, key: str) -> None:
        with suppress(OSError, StopIteration):
            link = Link(peer, key, leads=True)
            hello = next(link.messages()).fields
            self._followers[hello["rank"]] = RemoteNode(hello["rank"], link, self._log)
            if hello["refusal"]:
                self._refusal = f"node {hello['rank']} can't run the job: {hello['refusal']}"

    def start(self, command: Sequence[str], env: Mapping[str, str], spawn: Spawn) -> MultiNodeJob:
        spec, secrets, port = self._launch.spec, self._launch.secrets, free_port()
        own = spawn(command, {**env, **node_variables(spec, 0, self._address, port)})
        # What comes from this node's own environment, such as its GPUs' numbers, is not for the others.
        added = {name: value for name, value in env.items() if os.environ.get(name) != value} | spec.env
        for rank, node in self._followers.items():
            variables = added | secrets | node_variables(spec, rank, self._address, port)
            node.link.send(
                "start",
                command=[without_secrets(word, secrets) for word in command],
                env={name: without_secrets(value, secrets) for name, value in variables.items()},
                unset=sorted(os.environ.keys() - env.keys()),
            )
        if self._own_disk:
            self._own_disk.writers = own.writers
        return MultiNodeJob(own, self._in_order(), self._merger, self._limits, self._log)

    def dismiss(self) -> None:
        for node in self._followers.values():
            node.link.send("dismiss")
