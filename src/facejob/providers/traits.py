"""What a provider is like. Code outside a provider's own module asks this, and never its name."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True, kw_only=True)
class Traits:
    rents: bool = False
    """Its hosts cost money. Any machine that has its key can reach them."""
    can_park: bool = True
    """A host can stop and keep its disk."""
    runs_in: Literal["process", "built image", "pulled image"] = "pulled image"
    """An image is built on the provider's own engine, or pulled by a host that talks only to the store."""
    shares_our_disk: bool = False
    has_staging_store: bool = False
    """A run that is bound for a folder here is first stored on the provider's machine."""
    has_login_node: bool = False
    """A batch scheduler gives out its hosts. They share a disk with a machine on which their runs are prepared."""
    leaves_only_records: bool = False
    """Once its agent has sealed the run and left, nothing runs or bills, and the job's files are gone."""
    has_small_system_disk: bool = False
    """--disk sizes only the run's folder."""
    limits_memory: bool = False
    limits_cpus: bool = False
    spans_nodes: bool = False
    """It can run one job on several nodes."""
    restarts: int = 0
    """How often it replaces a host that was lost, keeping the disk."""
    has_timer: bool = False
    """It can end a host after `HostRequest.lifetime`."""
    serves_many_runs: bool = False
    """A host can run one job after another, for --keep and for sweeps."""
    queues_for_gpus: bool = False
    """Runs share its machine's GPUs, and nothing else hands those out."""
    rents_each_offer_once: bool = False
    """An offer is one machine, not a kind of machine."""
    takes_bids: bool = False
    takes_whole_sweep: bool = False
    """It queues all of a sweep's cells, and goes on with no command running."""
    has_shell: bool = False
    """It implements `exec_command`."""
    private_images: Literal["may have access", "needs login", "never"] = "may have access"
    own_registries: tuple[str, ...] = ()
    """Endings of the servers whose private images it can always pull."""

    @property
    def uses_containers(self) -> bool:
        return self.runs_in != "process"

    @property
    def pulls_images(self) -> bool:
        return self.runs_in == "pulled image"
