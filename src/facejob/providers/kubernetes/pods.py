"""The pod that runs a run's agent, and where the cluster may put it."""

import re
from dataclasses import dataclass
from typing import Any

from facejob.base.errors import FacejobError
from facejob.base.settings import Settings
from facejob.images.recipe import PREFIX
from facejob.providers.gpus import GpuRequest
from facejob.providers.host_folder import CONTAINER_FOLDER
from facejob.providers.protocol import HostRequest, host_name
from facejob.records.launch import NODE_ADDRESS, NODE_RANK
from facejob.records.spec import SAVE_SECONDS

RUN_LABEL, LANE_LABEL = "facejob/run", "facejob/lane"
CONTAINER = "agent"
_GPU = "nvidia.com/gpu"
_HOME = "/facejob-home"
_USER = 1000
# A part of the volume gets the volume's mode, and apt needs a /tmp that anyone may write in.
# GKE mounts the GPU's driver in /usr/local/nvidia, and leaves the paths to the image.
_START = f"""\
chmod 1777 /tmp 2>/dev/null
export PATH="$PATH:/usr/local/nvidia/bin"
export LD_LIBRARY_PATH="${{LD_LIBRARY_PATH:+$LD_LIBRARY_PATH:}}/usr/local/nvidia/lib64"
export {NODE_RANK}=`expr "$1" + "${{JOB_COMPLETION_INDEX:-0}}"`
shift
exec "$@"
"""


@dataclass(frozen=True)
class Placement:
    host_network: bool = False
    node_selector: dict[str, str] | None = None
    tolerations: tuple[dict[str, str], ...] = ()
    restricted: bool = False
    """The namespace enforces the Pod Security Standard of that name."""

    @classmethod
    def of(cls, settings: Settings) -> "Placement":
        labels = _parsed(settings.kubernetes_node_selector, r"([\w./-]+) *= *([\w.-]*)", "node_selector", "KEY=VALUE")
        taints = _parsed(
            settings.kubernetes_tolerations,
            r"([\w./-]+)(?:=([\w.-]*))?(?::(NoSchedule|PreferNoSchedule|NoExecute))?",
            "tolerations",
            "KEY[=VALUE][:NoSchedule]",
        )
        tolerations = tuple(
            {"key": key, "operator": "Equal" if value else "Exists", "value": value or "", "effect": effect or ""}
            for key, value, effect in taints
        )
        return cls(settings.docker_network == "host", dict(labels) or None, tolerations)


def _parsed(text: str | None, pattern: str, setting: str, spelled: str) -> list[Any]:
    found = [re.fullmatch(pattern, part.strip()) for part in (text or "").split(",") if part.strip()]
    if not all(found):
        raise FacejobError(f"kubernetes_{setting} is {text!r}. Write {spelled}, with commas between several.")
    return [match.groups() for match in found if match]


def pod(request: HostRequest, placement: Placement, *, first_rank: int = 0) -> dict[str, Any]:
    """Only the pods that start at rank 0 get the run's volume."""
    launch, name = request.launch, host_name(request.lease_id)
    container = _container(request, first_rank)
    disk = {"emptyDir": {}} if first_rank else {"persistentVolumeClaim": {"claimName": name}}
    for_gpus = [{"key": _GPU, "operator": "Exists"}] * bool(launch.spec.gpu)
    spec: dict[str, Any] = {
        "restartPolicy": "Never",
        "automountServiceAccountToken": False,
        "enableServiceLinks": False,
        "hostNetwork": placement.host_network,
        "nodeSelector": placement.node_selector,
        "tolerations": [*for_gpus, *placement.tolerations],
        "terminationGracePeriodSeconds": int(launch.spec.grace + SAVE_SECONDS + launch.spec.hold),
        "containers": [container],
        "imagePullSecrets": [{"name": f"{name}-pull"}] if request.login else [],
        "volumes": [{"name": "run", **disk}, {"name": "shm", "emptyDir": {"medium": "Memory"}}],
    }
    if request.lifetime:  # On the Job it would count the time spent waiting for a GPU.
        spec["activeDeadlineSeconds"] = int(request.lifetime)
    if placement.restricted:
        _restrict(spec, container, bootstraps=bool(launch.bootstrap))
    labels = {RUN_LABEL: request.lease_id}
    if request.lane:
        labels[LANE_LABEL], spec["affinity"] = request.lane, _one_run_at_a_time(request.lane, request.lease_id)
    return {"metadata": {"labels": labels}, "spec": spec}


def _container(request: HostRequest, first_rank: int) -> dict[str, Any]:
    spec, limits = request.launch.spec, {}
    if spec.gpu and not request.launch.recovering:
        limits[_GPU] = str(GpuRequest.parse(spec.gpu).count)
    if spec.memory_gb:
        limits["memory"] = f"{round(spec.memory_gb * 1024)}Mi"
    if spec.cpus:
        limits["cpu"] = str(spec.cpus)
    return {
        "name": CONTAINER,
        "image": request.image,
        "command": ["/bin/sh", "-c", _START, "sh", str(first_rank), *request.command],
        "env": [
            {"name": "HOME", "value": _HOME},
            {"name": NODE_ADDRESS, "valueFrom": {"fieldRef": {"fieldPath": "status.podIP"}}},
        ],
        "envFrom": [{"secretRef": {"name": host_name(request.lease_id)}}],
        "resources": {"limits": limits},
        "terminationMessagePolicy": "FallbackToLogsOnError",
        "volumeMounts": [
            {"name": "run", "mountPath": CONTAINER_FOLDER},
            {"name": "run", "mountPath": _HOME, "subPath": "home"},
            {"name": "run", "mountPath": "/tmp", "subPath": "tmp"},
            {"name": "shm", "mountPath": "/dev/shm"},
        ],
    }


def _restrict(spec: dict[str, Any], container: dict[str, Any], *, bootstraps: bool) -> None:
    user = {"runAsNonRoot": True, "runAsUser": _USER, "runAsGroup": _USER, "fsGroup": _USER}
    spec["securityContext"] = {**user, "seccompProfile": {"type": "RuntimeDefault"}}
    container["securityContext"] = {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}}
    container["env"].append({"name": "USER", "value": "facejob"})  # The image has no entry for it.
    if bootstraps:
        spec["volumes"].append({"name": "packages", "emptyDir": {}})
        container["volumeMounts"].append({"name": "packages", "mountPath": PREFIX})


def _one_run_at_a_time(lane: str, lease_id: str) -> dict[str, Any]:
    """All Linux nodes are one domain, so the scheduler itself keeps a lane's runs apart."""
    others = {"key": RUN_LABEL, "operator": "NotIn", "values": [lease_id]}
    selector = {"matchLabels": {LANE_LABEL: lane}, "matchExpressions": [others]}
    rule = {"labelSelector": selector, "topologyKey": "kubernetes.io/os"}
    return {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [rule]}}
