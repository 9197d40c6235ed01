"""From a request to a checked plan. Planning builds, uploads and rents nothing."""

import math
import shlex
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from facejob.base.errors import FacejobError
from facejob.base.globs import Globs
from facejob.base.secrets import check_variable_name, find_secret
from facejob.base.settings import login_name, project_file
from facejob.base.text import nearest, readable_name, some
from facejob.base.units import parse_duration
from facejob.images.dependencies.digest import with_digest
from facejob.images.selection import Selection
from facejob.inputs.registry import INPUTS, parse_input, path_here, readable_path
from facejob.jobs import builtin_names
from facejob.metrics.gates import Gate
from facejob.providers.gpus import GpuRequest
from facejob.providers.registry import DEFAULT_PROVIDER, check_name, renting_providers, traits_of
from facejob.providers.traits import Traits
from facejob.records.ids import new_run_id
from facejob.records.labels import checked_labels
from facejob.records.outside import portable_output, stored_globs
from facejob.records.spec import Code, Environment, Input, Spec
from facejob.runner.client import Client
from facejob.runner.plan.jobs.job import Job, Variant
from facejob.runner.plan.jobs.project import project_jobs
from facejob.runner.plan.jobs.secrets import refuse_repeated_secrets
from facejob.runner.plan.leasing import able_providers
from facejob.runner.plan.quote import Quote
from facejob.runner.plan.request import RunRequest
from facejob.runner.plan.resources import check_resources
from facejob.runner.plan.sizing import sized
from facejob.store.protocol import Store
from facejob.store.registry import STORES, scheme_of, store_kind


@dataclass
class Plan:
    request: RunRequest
    job: Job
    selection: Selection
    spec: Spec
    """For the first variant. Digests are added when the run is prepared."""
    variants: list[Variant]
    typed_inputs: dict[str, str]
    providers: list[str]
    quote: Quote | None = None
    runs: int = 1
    max_parallel: int = 1
    total_limit: float | None = None
    """A sweep's --max-cost."""
    left_to_set_up: list[str] = field(default_factory=list)
    """A real run stops at these. A dry run lists them."""
    notes: list[str] = field(default_factory=list)
    repeated_inputs: dict[str, Callable[[Store, Traits], Input]] = field(default_factory=dict)
    """Each prepares an input that must be as an earlier run had it."""

    @property
    def rented(self) -> bool:
        return traits_of(self.spec.provider).rents


def resolve_job(request: RunRequest) -> Job:
    from facejob.runner.plan.jobs.scripts import SCRIPT_ENDINGS, command_job, project_job, script_job

    if request.command is not None:
        return command_job(request)
    if not request.job:
        raise FacejobError("name a job, such as train.py, or give --command.")
    path = project_file()
    declared = project_jobs(path) if path else {}
    if path and request.job in declared:
        return project_job(request.job, declared[request.job], path.parent, request)
    if request.job in builtin_names():
        from facejob.runner.plan.jobs.builtin import builtin

        return builtin(request)
    if request.job.partition("::")[0].endswith(SCRIPT_ENDINGS):
        return script_job(request)
    known = nearest(request.job, [*declared, *builtin_names()])
    raise FacejobError(f"there is no job {request.job}. {known} A script is given as its path: train.py.")


def make_plan(
    client: Client, request: RunRequest, cells: list[Mapping[str, Any]] | None = None, *, job: Job | None = None
) -> Plan:
    labels = checked_labels(request.name, request.tags, request.note)
    job = job or resolve_job(request)
    declared = job.declared
    typed_inputs = {**declared.inputs, **request.inputs}
    inputs = [
        parse_input(name, source, Path.cwd() if name in request.inputs else job.root or Path.cwd())
        for name, source in typed_inputs.items()
    ]
    inputs += job.earlier_inputs
    typed_inputs |= {given.name: given.source for given in job.earlier_inputs}
    readable = {given.name: readable_path(given) for given in inputs}
    variants = [job.variant({**request.params, **cell}, readable) for cell in cells or [{}]]
    unfilled = {key: f"{{{key}}}" for key in variants[0].params}
    gpu = request.gpu or declared.gpu
    named = request.on or client.settings.on
    providers = [check_name(named)] if named else renting_providers() if gpu else [DEFAULT_PROVIDER]
    providers = able_providers(providers, request)
    provider, traits = providers[0], traits_of(providers[0])
    if traits.rents:
        gpu = gpu or "cheap"
    elif not request.gpu and traits.shares_our_disk and not traits.has_login_node:
        gpu = None  # A job's GPU is what to rent. This machine has what it has.
    if gpu:
        GpuRequest.parse(gpu)
    if not declared.script:
        job, gpu = sized(job, variants, readable, gpu, request.nodes)
    timeout = request.timeout or declared.timeout or (job.rented_timeout if traits.rents else None)
    local = [path for given in inputs if (path := path_here(given))]
    selection = job.select([*local, *request.not_code, *not_code(client)])
    _make_room_for(inputs, job, selection)
    spec = Spec(
        run_id=new_run_id(),
        created_at=time.time(),
        job=job.name,
        command=[],
        args=list(request.args),
        command_template=job.variant(unfilled, readable).command if declared.command and unfilled else None,
        name=labels.name,
        tags=labels.tags,
        note=labels.note,
        user=client.settings.user or login_name(),
        env={**{name: str(value) for name, value in declared.env.items()}, **request.env},
        secrets=list(dict.fromkeys([*declared.secrets, *request.secrets])),
        inputs=inputs,
        exclude=[job.placed(portable_output(glob), anywhere=True) for glob in (*declared.exclude, *request.exclude)],
        checkpoints=_stored_globs([*declared.checkpoints, *request.checkpoints], inputs, job),
        resume_args=_words(declared.resume_args if request.resume_args is None else request.resume_args),
        code=Code(sha256="0" * 64, files=len(selection.files), size=selection.size),
        environment=environment_of(client, job, selection),
        workdir=job.workdir,
        python_path=list(job.python_path),
        provider=provider,
        gpu=gpu,
        disk_gb=request.disk or declared.disk,
        working_disk_gb=job.working_disk_gb,
        memory_gb=request.memory or declared.memory,
        cpus=request.cpus,
        nodes=request.nodes,
        store=client.store_url,
        fallback_store=client.fallback_url,
        timeout=parse_duration(timeout, "the timeout") if timeout else None,
        grace=parse_duration(request.grace, "--grace"),
        hold=parse_duration(request.hold, "--hold"),
        max_cost=_checked_cost(request.max_cost),
        accept_loss=request.accept_loss,
        keep=parse_duration(request.keep, "--keep") if request.keep else 0,
        spot=request.spot,
        retries=request.retries,
        metric_files=_stored_globs(request.metrics or declared.metrics, inputs, job),
        gates=[str(Gate.parse(gate)) for gate in request.gates],
        job_gates=[str(Gate.parse(gate)) for gate in declared.gate],
        published=[job.placed(glob) for glob in declared.publish_files],
        publish=request.publish,
    )
    plan = Plan(request, job, selection, spec, variants, typed_inputs, providers)
    plan.spec = spec_of(plan, variants[0])
    _check(plan)
    return plan


def not_code(client: Client) -> list[Path]:
    stores = [
        Path(url).resolve()
        for url in (client.store_url, client.fallback_url)
        if url and store_kind(url).on_this_machine
    ]
    return [*stores, client.settings.home]


def environment_of(client: Client, job: Job, selection: Selection) -> Environment:
    changes = {
        "base_image": job.environment.base_image or client.settings.base_image,
        "needs_compiler": selection.compiles_kernels,
    }
    return with_digest(job.environment, selection).model_copy(update=changes)


def spec_of(plan: Plan, variant: Variant) -> Spec:
    typed = [*variant.outputs, *plan.job.declared.outputs, *plan.request.outputs]
    outputs = _stored_globs(typed, plan.spec.inputs, plan.job)
    changes = {
        "command": variant.command,
        "params": variant.params,
        "sample": variant.sample,
        "outputs": outputs,
    }
    return plan.spec.model_copy(update=changes)


def _stored_globs(typed: Sequence[str], inputs: Sequence[Input], job: Job) -> list[str]:
    names = [given.name for given in inputs]
    placed = (job.placed(portable_output(glob), inputs=names) for glob in typed)
    return list(dict.fromkeys(stored_globs(glob, names) for glob in placed))


def _words(arguments: str | Sequence[str]) -> list[str]:
    try:
        return shlex.split(arguments) if isinstance(arguments, str) else [str(word) for word in arguments]
    except ValueError as error:
        raise FacejobError(f"can't read the resume arguments {arguments!r}: {error}.") from None


def _checked_cost(amount: float | None) -> float | None:
    if amount is not None and not 0 < amount < math.inf:
        raise FacejobError(f"--max-cost is {amount}. Give an amount of dollars above 0.")
    return amount


def _make_room_for(inputs: list[Input], job: Job, selection: Selection) -> None:
    """An input takes the place of a folder such as `data/`, unless that holds code."""
    names = {given.name for given in inputs}
    if len({name.upper().replace("-", "_") for name in names}) < len(names):
        raise FacejobError(f"two of the inputs {some(sorted(names))} would have the same variable. Rename one.")
    for name in names:
        if code := next((file.name for file in selection.drop([job.placed(name)]) if file.name.endswith(".py")), None):
            raise FacejobError(f"the input {name} would hide {code}. Give the input another name.")


def _check(plan: Plan) -> None:
    spec, traits = plan.spec, traits_of(plan.spec.provider)
    stores = [url for url in (spec.store, spec.fallback_store) if url]
    if spec.timeout == 0:
        raise FacejobError("a timeout of 0 would stop the job at once. Give one such as 30m.")
    if spec.retries < 0 or any(size is not None and size <= 0 for size in (plan.request.disk, plan.request.memory)):
        raise FacejobError("--retries can't be negative, and --disk and --memory must be above 0.")
    if spec.fallback_store == spec.store:
        raise FacejobError("the fallback store is the store itself. Give another, or none.")
    for name in (*spec.env, *spec.secrets):
        check_variable_name(name)
    for text in (
        *spec.command,
        *spec.resume_args,
        *spec.env.values(),
        *spec.outputs,
        *spec.exclude,
        *spec.checkpoints,
        str(plan.request.params),
    ):
        if readable_name(text) != text or "\0" in text:
            raise FacejobError(f"{readable_name(text)!r} is not valid text.")
    excluded = Globs(spec.exclude, anywhere=True)
    for output in spec.outputs:
        if output.removeprefix("./") in excluded:
            raise FacejobError(f"{output} is both required and excluded.")
    check_resources(spec)
    if not (traits.uses_containers or traits.has_login_node) and (spec.environment.apt or spec.environment.dockerfile):
        plan.notes.append(
            f"apt packages and Dockerfiles apply to containers, so --on {spec.provider} goes without them."
        )
    plan.notes += plan.selection.notes
    recorded = [*spec.resume_args, *spec.env.values(), spec.name, spec.note, *spec.tags, spec.args]
    refuse_repeated_secrets(
        spec.secrets, [*recorded, *(p for v in plan.variants for p in (*v.command, *v.params.values()))]
    )
    for name in spec.secrets:
        if find_secret(name) is None:
            plan.left_to_set_up.append(f"the secret {name} is not set. Export it, or run `facejob secrets set {name}`.")
    if traits.pulls_images and any(store_kind(url).on_this_machine for url in stores):
        plan.left_to_set_up.append(
            "a remote host can't reach a folder on this machine. Give --store s3://BUCKET/PREFIX or "
            "hf://buckets/OWNER/NAME, or run `facejob setup`."
        )
    if traits.has_staging_store and spec.fallback_store and store_kind(spec.fallback_store).on_this_machine:
        raise FacejobError(f"{spec.provider} can't fall back on a folder here. Its own disk holds the outputs.")
    added = [scheme for url in stores if (scheme := scheme_of(url)) not in STORES.built_in]
    added += [given.kind for given in spec.inputs if given.kind not in INPUTS.built_in]
    if added and traits.uses_containers:
        raise FacejobError(f"{added[0]} comes from a plug-in, which an agent in a container lacks. Use --on local.")
    if spec.publish:
        from facejob.runner.publish.publish import check_intent

        check_intent(spec.publish, gated=bool(spec.gates or spec.job_gates), no_gate=plan.request.no_gate)
