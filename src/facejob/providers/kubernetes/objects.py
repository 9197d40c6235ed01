"""The Kubernetes objects of one run. The volume has no owner, so nothing but facejob deletes it."""

import json
from typing import Any

from facejob.base.errors import Exit
from facejob.base.settings import Settings
from facejob.providers.kubernetes.pods import RUN_LABEL, Placement, pod
from facejob.providers.protocol import HostRequest, host_name

OTHER_NODES = "-nodes"
EXIT_REFUSED, EXIT_HELD = int(Exit.USAGE), int(Exit.HELD)


def _metadata(request: HostRequest, suffix: str = "") -> dict[str, Any]:
    lease_id = request.lease_id
    return {"name": host_name(lease_id) + suffix, "labels": {RUN_LABEL: lease_id}}


def volume_claim(request: HostRequest, settings: Settings) -> dict[str, Any]:
    launch = request.launch
    is_shared = launch.nodes and launch.nodes.share_a_folder
    # Otherwise node 0 has a copy of every node's outputs, besides its own folder.
    gigabytes = (launch.spec.disk_gb or 1) * (2 if launch.nodes and not is_shared else 1)
    spec = {
        "accessModes": ["ReadWriteMany" if is_shared else "ReadWriteOnce"],
        "resources": {"requests": {"storage": f"{gigabytes}Gi"}},
        "storageClassName": settings.kubernetes_shared_storage_class
        if is_shared
        else settings.kubernetes_storage_class,
    }
    return {"metadata": _metadata(request), "spec": {key: value for key, value in spec.items() if value}}


def secrets(request: HostRequest) -> list[dict[str, Any]]:
    made = [{"metadata": _metadata(request), "stringData": request.launch.to_env()}]
    if login := request.login:
        config = json.dumps({"auths": {login.server: {"username": login.user, "password": login.token}}})
        pull = {"type": "kubernetes.io/dockerconfigjson", "stringData": {".dockerconfigjson": config}}
        made.append({"metadata": _metadata(request, "-pull"), **pull})  # type: ignore[dict-item]
    return made


def jobs(request: HostRequest, placement: Placement) -> list[dict[str, Any]]:
    """A Job has one pod template, so nodes that don't get node 0's volume are a Job of their own."""
    nodes, count = request.launch.nodes, request.launch.spec.nodes
    if not nodes:
        return [_job(request, placement, range(1))]
    if nodes.share_a_folder:
        return [_job(request, placement, range(count))]
    return [_job(request, placement, range(1)), _job(request, placement, range(1, count))]


def _job(request: HostRequest, placement: Placement, ranks: range) -> dict[str, Any]:
    final = {"action": "FailJob", "onExitCodes": {"operator": "In", "values": [EXIT_REFUSED, EXIT_HELD]}}
    spec = {
        "backoffLimit": (request.launch.restarts + 2) * len(ranks),  # The extra pods only save.
        "podFailurePolicy": {"rules": [final]},
        "ttlSecondsAfterFinished": 7 * 86400,
        "template": pod(request, placement, first_rank=ranks.start),
    }
    if request.launch.nodes:
        spec |= {"completionMode": "Indexed", "completions": len(ranks), "parallelism": len(ranks)}
    return {"metadata": _metadata(request, OTHER_NODES * bool(ranks.start)), "spec": spec}
