"""The variables by which a job's processes find each other."""

import os
import socket
from contextlib import suppress

from facejob.providers.gpus import GpuRequest
from facejob.records.launch import NODE_ADDRESS, NODE_RANK, Launch
from facejob.records.spec import Spec

LOOPBACK = "127.0.0.1"


def own_rank(launch: Launch) -> int:
    return int(os.environ.get(NODE_RANK, 0)) if launch.nodes and not launch.recovering else 0


def own_address() -> str:
    """As the other nodes reach us."""
    with suppress(OSError):
        return os.environ.get(NODE_ADDRESS) or socket.gethostbyname(socket.gethostname())
    return LOOPBACK


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("", 0))
        return int(probe.getsockname()[1])


def node_variables(spec: Spec, rank: int, address: str, port: int) -> dict[str, str]:
    """torchrun takes the defaults of its flags from PET_*. The user's own --env wins."""
    place = {"NODE_RANK": rank, "MASTER_ADDR": address, "MASTER_PORT": port}
    torchrun = {**place, "NNODES": spec.nodes, "NPROC_PER_NODE": GpuRequest.parse(spec.gpu).count if spec.gpu else 1}
    variables = {NODE_RANK: rank, "FACEJOB_NODES": spec.nodes, **place}
    variables |= {f"PET_{name}": value for name, value in torchrun.items()}
    return {name: spec.env.get(name, str(value)) for name, value in variables.items()}
