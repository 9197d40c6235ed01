"""Checking all that can be checked before a host exists."""

import subprocess
from contextlib import suppress
from pathlib import Path
from typing import Any

from facejob.base.errors import FacejobError
from facejob.base.threads import in_background
from facejob.base.units import MIB
from facejob.images.bundle import Bundle, bundle_code
from facejob.providers.registry import traits_of
from facejob.records.spec import Spec
from facejob.runner.client import Client
from facejob.runner.hosts.offers import disk_for
from facejob.runner.hosts.staging_store import host_store
from facejob.runner.plan.inputs import prepare_input
from facejob.runner.plan.plan import Plan
from facejob.runner.plan.resume import inheritance
from facejob.runner.runs.lookup import find_run
from facejob.store.retry import ServiceError

_PREFLIGHT_SECONDS = 8


def preflight(client: Client, plan: Plan) -> Bundle:
    """It also completes the plan's spec."""
    if plan.left_to_set_up:
        raise FacejobError("\n".join(plan.left_to_set_up))
    spec = plan.spec
    # The agent probes in full before the job starts. Where hosts are free, that is soon enough.
    briefly = not (plan.rented or spec.inputs or plan.request.resume) and plan.selection.size < MIB
    probing = in_background(lambda: _probe_stores(client, spec, briefly=briefly))
    git = in_background(lambda: _git_state(plan.job.root))
    if not plan.rented:
        client.provider(spec.provider).check()
    code = bundle_code(plan.selection, client.cache)
    for variant in plan.variants[:1]:
        variant.probe()
    if spec.publish:
        from facejob.runner.publish.publish import check_rights

        check_rights(client, spec.publish, public=False)
    probing.result()
    spec.code = spec.code.model_copy(update={"sha256": code.sha256, **git.result()})
    store, traits = host_store(client, spec), traits_of(spec.provider)
    spec.inputs = [
        plan.repeated_inputs[given.name](store, traits)
        if given.name in plan.repeated_inputs
        else prepare_input(client, given, plan.typed_inputs[given.name], store, traits)
        for given in spec.inputs
    ]
    inherited = 0
    if plan.request.resume:
        changes, inherited = inheritance(store, find_run(client, plan.request.resume))
        spec = plan.spec = spec.model_copy(update=changes)
    if traits_of(spec.provider).pulls_images:
        spec.disk_gb = disk_for(spec, inherited)
        _resolve_versions(client, spec, code)
    return code


def _probe_stores(client: Client, spec: Spec, *, briefly: bool) -> None:
    for url in filter(None, (spec.store, spec.fallback_store)):
        try:
            client.checked_store(url, spec.run_id, _PREFLIGHT_SECONDS, briefly=briefly)
        except ServiceError as error:
            raise FacejobError(f"the store failed its check: {error}") from None


def _resolve_versions(client: Client, spec: Spec, code: Bundle) -> None:
    from facejob.images.environments import cuda_needed, resolve_for_host
    from facejob.images.recipe import Variables

    environment = spec.environment
    pins: tuple[str, ...] = ()
    changes: dict[str, Any] = {}
    if environment.declares_packages:
        client.reporter.step("resolving the job's requirements")
        pins = resolve_for_host(environment, code, Variables.of(spec.env, spec.secrets))
        # Another base has its own Python, and perhaps its own PyTorch.
        if environment.tool == "pip" and not environment.base_image and not environment.dockerfile:
            changes["constraints"] = (*environment.constraints, *pins)
    spec.environment = environment.model_copy(update={**changes, "cuda": client.settings.cuda or cuda_needed(pins)})


def _git_state(root: Path | None) -> dict[str, Any]:
    if root and any((folder / ".git").exists() for folder in (root, *root.parents)):
        with suppress(OSError, subprocess.SubprocessError):
            command = ["git", "--no-optional-locks", "status", "--porcelain=v2", "--branch", "--", "."]
            lines = subprocess.run(command, cwd=root, capture_output=True, check=True, timeout=30).stdout.splitlines()
            commit = lines[0].split()[-1].decode()
            dirty = any(not line.startswith(b"#") for line in lines)
            return {"git_commit": None if commit == "(initial)" else commit, "git_dirty": dirty}
    return {}
