"""The Kubernetes objects of one run. The volume has no owner, so nothing but facejob deletes it."""

import json
from typing import Any

from facejob.base.errors import Exit
from facejob.providers.gpus import GpuRequest
from facejob.providers.host_folder import CONTAINER_FOLDER
from facejob.providers.protocol import HostRequest, host_name
from facejob.records.spec import SAVE_SECONDS

RUN_LABEL = "facejob/run"
_LANE_LABEL = "facejob/lane"
_HOME = "/facejob-home"
EXIT_REFUSED, EXIT_HELD = int(Exit.USAGE), int(Exit.HELD)


def _metadata(request: HostRequest, suffix: str = "") -> dict[str, Any]:
    lease_id = request.lease_id
    return {"name": host_name(lease_id) + suffix, "labels": {RUN_LABEL: lease_id}}


def volume_claim(request: HostRequest, storage_class: str | None) -> dict[str, Any]:
    size = {"requests": {"storage": f"{request.launch.spec.disk_gb}Gi"}}
    spec = {"accessModes": ["ReadWriteOnce"], "resources": size, "storageClassName": storage_class}
    return {"metadata": _metadata(request), "spec": {key: value for key, value in spec.items() if value}}


def secrets(request: HostRequest) -> list[dict[str, Any]]:
    made = [{"metadata": _metadata(request), "stringData": request.launch.to_env()}]
    if login := request.login:
        config = json.dumps({"auths": {login.server: {"username": login.user, "password": login.token}}})
        pull = {"type": "kubernetes.io/dockerconfigjson", "stringData": {".dockerconfigjson": config}}
        made.append({"metadata": _metadata(request, "-pull"), **pull})  # type: ignore[dict-item]
    return made


def job(request: HostRequest, *, host_network: bool) -> dict[str, Any]:
    launch, name = request.launch, host_name(request.lease_id)
    limits = {}
    if launch.spec.gpu and not launch.recovering:
        limits["nvidia.com/gpu"] = str(GpuRequest.parse(launch.spec.gpu).count)
    if launch.spec.memory_gb:
        limits["memory"] = f"{round(launch.spec.memory_gb * 1024)}Mi"
    container = {
        "name": "agent",
        "image": request.image,
        # A part of the volume gets the volume's mode, and apt needs a /tmp that anyone may write in.
        "command": ["/bin/sh", "-c", 'chmod 1777 /tmp 2>/dev/null; exec "$@"', "sh", *request.command],
        "env": [{"name": "HOME", "value": _HOME}],
        "envFrom": [{"secretRef": {"name": name}}],
        "resources": {"limits": limits},
        "terminationMessagePolicy": "FallbackToLogsOnError",
        "volumeMounts": [
            {"name": "run", "mountPath": CONTAINER_FOLDER},
            {"name": "run", "mountPath": _HOME, "subPath": "home"},
            {"name": "run", "mountPath": "/tmp", "subPath": "tmp"},
            {"name": "shm", "mountPath": "/dev/shm"},
        ],
    }
    pod: dict[str, Any] = {
        "restartPolicy": "Never",
        "automountServiceAccountToken": False,
        "enableServiceLinks": False,
        "hostNetwork": host_network,
        "terminationGracePeriodSeconds": int(launch.spec.grace + SAVE_SECONDS + launch.spec.hold),
        "containers": [container],
        "imagePullSecrets": [{"name": f"{name}-pull"}] if request.login else [],
        "volumes": [
            {"name": "run", "persistentVolumeClaim": {"claimName": name}},
            {"name": "shm", "emptyDir": {"medium": "Memory"}},
        ],
    }
    if request.lifetime:  # On the Job it would count the time spent waiting for a GPU.
        pod["activeDeadlineSeconds"] = int(request.lifetime)
    labels = _metadata(request)["labels"]
    if request.lane:
        # All Linux nodes are one domain, so the scheduler itself runs a lane's pods one at a time.
        labels[_LANE_LABEL] = request.lane
        rule = {
            "labelSelector": {"matchLabels": {_LANE_LABEL: request.lane}},
            "topologyKey": "kubernetes.io/os",
        }
        pod["affinity"] = {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [rule]}}
    final = {"action": "FailJob", "onExitCodes": {"operator": "In", "values": [EXIT_REFUSED, EXIT_HELD]}}
    return {
        "metadata": _metadata(request),
        "spec": {
            "backoffLimit": launch.restarts + 2,  # The extra pods only save.
            "podFailurePolicy": {"rules": [final]},
            "ttlSecondsAfterFinished": 7 * 86400,
            "template": {"metadata": {"labels": labels}, "spec": pod},
        },
    }
