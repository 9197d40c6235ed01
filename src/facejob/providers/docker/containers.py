"""A run's container on a Docker engine."""

from collections.abc import Mapping, Sequence
from contextlib import suppress

from docker.types import DeviceRequest
from docker.types import Mount as DockerMount

from docker import APIClient
from facejob.base.units import GIB
from facejob.images.engine import translating
from facejob.providers.gpu_queue import CONTAINER_GPU_QUEUE, GPU_QUEUE_VARIABLE
from facejob.providers.gpus import GpuRequest
from facejob.providers.host_folder import AGENT_LOG, CONTAINER_FOLDER, HostFolder
from facejob.providers.protocol import HostRequest, Mount, host_name
from facejob.records.launch import NODE_ADDRESS, NODE_RANK
from facejob.records.spec import SAVE_SECONDS
from facejob.store.protocol import NotFound
from facejob.store.retry import ServiceError

OCCUPIED = ("running", "paused", "restarting", "removing")
"""The states of a container whose agent may still be at work."""
_ALL_GPUS = -1
_SHM_BYTES = 64 * GIB  # Only what is used counts. DataLoader's workers die in Docker's 64 MB.


def start_container(
    engine: APIClient,
    request: HostRequest,
    folder: HostFolder,
    user: str,
    network: str | None,
    overlays: Mapping[Mount, DockerMount] = {},
    rank: int = 0,
    gpu_queue: str | None = None,
) -> None:
    """The home and /tmp are in `folder`, where they outlive the container. The caller has made them."""
    spec = request.launch.spec
    memory = int(spec.memory_gb * GIB) if spec.memory_gb else None
    gpus = GpuRequest.parse(spec.gpu).count if spec.gpu and not request.launch.recovering else 0
    own = [Mount(str(folder.root), CONTAINER_FOLDER, writable=True), Mount(str(folder.tmp), "/tmp", writable=True)]
    env = request.launch.to_env()
    if gpu_queue:  # Its agent gives each job its own.
        gpus, env[GPU_QUEUE_VARIABLE] = _ALL_GPUS, CONTAINER_GPU_QUEUE
        own.append(Mount(gpu_queue, CONTAINER_GPU_QUEUE, writable=True))
    mounts = [
        overlays.get(mount) or DockerMount(mount.target, mount.source, "bind", read_only=not mount.writable)
        for mount in (*own, *request.mounts)
    ]
    if request.launch.nodes:
        env |= {NODE_RANK: str(rank), NODE_ADDRESS: "127.0.0.1" if network == "host" else ""}
    with translating("start the container"):
        container = engine.create_container(
            request.image,
            name=host_name(request.lease_id) + f"-{rank}" * bool(rank),
            labels={"facejob.run": request.lease_id},
            entrypoint=["/bin/sh", "-c", f'exec "$@" 2>>{CONTAINER_FOLDER}/{AGENT_LOG}', "sh"],
            command=request.command,
            # The user has no entry in the image, and libraries want a name and a home.
            environment={"USER": "facejob", "HOME": str(HostFolder(CONTAINER_FOLDER).home), **env},
            user=user,
            stop_timeout=int(spec.grace + SAVE_SECONDS),
            host_config=engine.create_host_config(
                auto_remove=True,
                mounts=mounts,
                network_mode=network,
                shm_size=_SHM_BYTES,
                mem_limit=memory,
                memswap_limit=memory,
                nano_cpus=spec.cpus and spec.cpus * 10**9,
                device_requests=[DeviceRequest(count=gpus, capabilities=[["gpu"]])] if gpus else None,
            ),
        )
        engine.start(container["Id"])


def exec_in_container(lease_id: str, command: Sequence[str], *, terminal: bool) -> list[str]:
    return ["docker", "exec", "-it" if terminal else "-i", host_name(lease_id), *command]


def container_state(engine: APIClient, lease_id: str) -> str | None:
    with suppress(NotFound), translating("inspect the container"):
        return str(engine.inspect_container(host_name(lease_id))["State"]["Status"])
    return None


def remove_container(engine: APIClient, lease_id: str) -> None:
    # It fails while the engine is removing the container by itself. The caller checks what is left.
    with suppress(ServiceError), translating("remove the container"):
        engine.remove_container(host_name(lease_id), v=True, force=True)


def remove_followers(engine: APIClient, lease_id: str) -> None:
    """The containers of the nodes other than 0."""
    with translating("list the containers"):
        followers = engine.containers(all=True, filters={"name": f"{host_name(lease_id)}-"})
    for container in followers:
        with suppress(ServiceError), translating("remove the container"):
            engine.remove_container(container["Id"], v=True, force=True)
