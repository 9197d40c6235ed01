"""What a job on one node needs of node 0. `Lead` adds the others, and is imported only for a job that has some."""

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING

from facejob.agent.job.limits import Stop
from facejob.agent.job.process import JobProcess
from facejob.agent.nodes.variables import LOOPBACK, free_port, node_variables
from facejob.agent.outputs.tree import Tree
from facejob.providers.host_folder import HostFolder
from facejob.records.launch import Launch
from facejob.store.layout import Records

if TYPE_CHECKING:
    from facejob.agent.nodes.multi_node_job import MultiNodeJob

Spawn = Callable[[Sequence[str], Mapping[str, str]], JobProcess]


class SingleNode:
    def __init__(self, launch: Launch) -> None:
        self._launch = launch

    def gather(self, records: Records, resume_from: str | None) -> Stop | None:
        """Wait until all other nodes are ready. Returns why they won't be."""
        return None

    def tree_to_store(self, tree: Tree, folder: HostFolder) -> Tree:
        return tree

    def start(self, command: Sequence[str], env: Mapping[str, str], spawn: Spawn) -> "JobProcess | MultiNodeJob":
        return spawn(command, {**env, **node_variables(self._launch.spec, 0, LOOPBACK, free_port())})

    def dismiss(self) -> None:
        """The run is sealed, so nothing is needed of the other nodes any more."""
