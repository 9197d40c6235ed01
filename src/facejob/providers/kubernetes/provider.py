"""A Kubernetes cluster: a Job, a Secret and a volume for each run."""

import json
import re
import shutil
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from urllib3.exceptions import HTTPError

from facejob.base.errors import FacejobError
from facejob.base.settings import Settings
from facejob.providers.host_folder import CONTAINER_FOLDER
from facejob.providers.kubernetes import objects
from facejob.providers.kubernetes.pods import CONTAINER, RUN_LABEL, Placement
from facejob.providers.protocol import Host, HostRequest, HostState, Provider, host_name, lease_id_in
from facejob.store.protocol import NotFound
from facejob.store.retry import RetryBudget, ServiceError, TransientError

_BAD_IMAGE = ("ImagePullBackOff", "InvalidImageName", "ErrImageNeverPull")


class _Exists(ServiceError):
    pass


class KubernetesProvider(Provider):
    def __init__(self, name: str, settings: Settings) -> None:
        super().__init__(name, settings)
        try:
            from kubernetes import client, config
        except ImportError:
            raise FacejobError("Kubernetes needs its client beside facejob: pip install kubernetes.") from None
        self._retry_budget, self._api_error = RetryBudget(), client.ApiException
        try:
            api = config.new_client_from_config()
            context = config.list_kube_config_contexts()[1]["context"]
        except config.ConfigException as error:
            raise FacejobError(f"there is no usable Kubernetes config ({error}). Set KUBECONFIG.") from None
        self._core, self._batch = client.CoreV1Api(api), client.BatchV1Api(api)
        self._namespace = settings.kubernetes_namespace or context.get("namespace", "default")

    def _call(self, method: Callable[..., Any], warnings: list[str] | None = None, **arguments: Any) -> Any:
        def attempt() -> Any:
            try:
                reply = method(namespace=self._namespace, _preload_content=False, _request_timeout=20, **arguments)
                if warnings is not None:
                    warnings.append(reply.headers.get("Warning", ""))
                return json.loads(reply.data)
            except HTTPError as error:
                raise TransientError(f"can't reach the cluster ({type(error).__name__}).") from None
            except self._api_error as error:
                said = error.reason
                with suppress(ValueError, TypeError, KeyError):
                    said = json.loads(error.body)["message"]
                kinds = {404: NotFound, 409: _Exists, 429: TransientError}
                kind = TransientError if error.status >= 500 else kinds.get(error.status, ServiceError)
                raise kind(f"Kubernetes answered {error.status}: {said}") from None

        return self._retry_budget.call(attempt)

    def _items(self, method: Callable[..., Any], lease_id: str | None) -> list[dict[str, Any]]:
        selector = f"{RUN_LABEL}={lease_id}" if lease_id else RUN_LABEL
        return list(self._call(method, label_selector=selector)["items"])

    def folder(self, lease_id: str) -> str:
        return f"{CONTAINER_FOLDER}/run"

    def check(self) -> None:
        Placement.of(self.settings)
        super().check()

    def _placement(self, request: HostRequest) -> Placement:
        """Root is given up only where the namespace insists, since jobs may need it. The server warns of that."""
        placement, warnings = Placement.of(self.settings), list[str]()
        with suppress(_Exists):
            trial = objects.jobs(request, placement)[0]
            self._call(self._batch.create_namespaced_job, warnings, body=trial, dry_run="All")
        return replace(placement, restricted=any(re.search(r"PodSecurity \W*restricted", text) for text in warnings))

    def create(self, request: HostRequest) -> str:
        if nodes := request.launch.nodes:
            nodes.share_a_folder = bool(self.settings.kubernetes_shared_storage_class)
        claim, jobs = objects.volume_claim(request, self.settings), objects.jobs(request, self._placement(request))
        # Names are fixed, so a request that is sent twice makes nothing twice.
        for method, body in [
            (self._core.create_namespaced_persistent_volume_claim, claim),
            *((self._core.create_namespaced_secret, secret) for secret in objects.secrets(request)),
            *((self._batch.create_namespaced_job, job) for job in jobs),
        ]:
            with suppress(_Exists):
                self._call(method, body=body)
        return host_name(request.lease_id)

    def hosts(self) -> list[Host]:
        claims = self._items(self._core.list_namespaced_persistent_volume_claim, None)
        lease_ids = (lease_id_in(claim["metadata"]["name"]) for claim in claims)
        return [host for lease_id in lease_ids if lease_id and (host := self.find(lease_id))]

    def find(self, lease_id: str, host_id: str | None = None) -> Host | None:
        def host(state: HostState, detail: str = "") -> Host:
            return Host(host_name(lease_id), lease_id, state, detail.strip()[-300:])

        all_jobs = self._items(self._batch.list_namespaced_job, lease_id)
        jobs = [job for job in all_jobs if job["metadata"]["name"] == host_name(lease_id)]
        pods = self._items(self._core.list_namespaced_pod, lease_id)
        pod = (_newest_of_node_0(pods, lease_id) or {}).get("status", {})
        state = (pod.get("containerStatuses") or [{}])[0].get("state", {})
        conditions = [c for job in jobs for c in job["status"].get("conditions", []) if c["status"] == "True"]
        if any(pod["status"]["phase"] == "Running" and _is_node_0(pod, lease_id) for pod in pods):
            return host("running")
        if jobs and not any(condition["type"] in ("Complete", "Failed") for condition in conditions):
            if not pod and (refusal := self._why_no_pod(jobs[0])):
                return host("booting" if "exceeded quota" in refusal else "failed", refusal)
            waiting = state.get("waiting") or (pod.get("conditions") or [{}])[0]
            detail = waiting.get("message") or waiting.get("reason") or ""
            if pod.get("phase") == "Succeeded":  # The run is sealed, and only other nodes are left.
                return host("stopped")
            return host("failed" if waiting.get("reason") in _BAD_IMAGE else "booting", detail)
        if not all_jobs and not self._items(self._core.list_namespaced_persistent_volume_claim, lease_id):
            return None
        ended = state.get("terminated", {})
        states: dict[int, HostState] = {objects.EXIT_HELD: "held", objects.EXIT_REFUSED: "failed"}
        return host(states.get(ended.get("exitCode"), "stopped"), ended.get("message", "").removeprefix("refused "))

    def _why_no_pod(self, job: dict[str, Any]) -> str | None:
        """A Job is accepted even if its pods will be refused. Not every account may list events."""
        with suppress(ServiceError):
            selector = f"involvedObject.uid={job['metadata']['uid']},reason=FailedCreate"
            for event in self._call(self._core.list_namespaced_event, field_selector=selector)["items"][-1:]:
                return str(event["message"]).rpartition("is forbidden: ")[2][:300]
        return None

    def exec_command(self, host: Host, command: Sequence[str], *, terminal: bool) -> list[str]:
        pod = _newest_of_node_0(self._items(self._core.list_namespaced_pod, host.lease_id), host.lease_id)
        if not pod or not shutil.which("kubectl"):
            raise FacejobError("the way into a pod is kubectl, which is not installed." if pod else "it has no pod.")
        where = ["--namespace", self._namespace, "--container", CONTAINER, pod["metadata"]["name"]]
        return ["kubectl", "exec", "--quiet", "--stdin", *["--tty"] * terminal, *where, "--", *command]

    def wake(self, host: Host, request: HostRequest) -> None:
        self._delete_job(host)
        while self._items(self._core.list_namespaced_pod, host.lease_id):
            time.sleep(0.2)
        self.create(request)

    def _delete_job(self, host: Host) -> None:
        for name in host.id + objects.OTHER_NODES, host.id:
            with suppress(NotFound):
                self._call(self._batch.delete_namespaced_job, name=name, propagation_policy="Background")
        self.forget(host.lease_id)

    def destroy(self, host: Host) -> None:
        self._delete_job(host)
        with suppress(NotFound):
            self._call(self._core.delete_namespaced_persistent_volume_claim, name=host.id)

    def forget(self, lease_id: str) -> None:
        for name in host_name(lease_id), f"{host_name(lease_id)}-pull":
            with suppress(NotFound):
                self._call(self._core.delete_namespaced_secret, name=name)


def _is_node_0(pod: dict[str, Any], lease_id: str) -> bool:
    about = pod["metadata"]
    index = about.get("annotations", {}).get("batch.kubernetes.io/job-completion-index", "0")
    return bool(index == "0" and about["labels"].get("job-name") == host_name(lease_id))


def _newest_of_node_0(pods: list[dict[str, Any]], lease_id: str) -> dict[str, Any] | None:
    own = [pod for pod in pods if _is_node_0(pod, lease_id)]
    return max(own, key=lambda pod: pod["metadata"]["creationTimestamp"]) if own else None
