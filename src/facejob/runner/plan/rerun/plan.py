"""What a repeated run takes from the earlier one, and what from the command line."""

import re
import shlex
from collections.abc import Collection, Mapping, Sequence
from functools import partial
from typing import Any

from facejob.base.errors import FacejobError
from facejob.base.text import some
from facejob.records.ids import next_run_id
from facejob.records.spec import Environment
from facejob.runner.hosts.offers import disk_for
from facejob.runner.hosts.provisioning.runtime import pull_login
from facejob.runner.plan.plan import Plan, make_plan
from facejob.runner.plan.request import RunRequest
from facejob.runner.plan.rerun.inputs import check_usable, same_input
from facejob.runner.plan.rerun.job import stored_job
from facejob.runner.runs.labels import labels_of
from facejob.runner.runs.lookup import open_run
from facejob.runner.runs.run import Run

PIN = re.compile(r"([a-z0-9][a-z0-9.-]*==[0-9][0-9a-z.!]*)(\+[\w.]+)?", re.ASCII)


def plan_rerun(run: Run, asked: RunRequest, typed: Collection[str], *, pinned: bool = True) -> Plan:
    """`typed` names the flags that were given. The rest of `asked` has only defaults."""
    old, request = run.spec, _request(run, asked, typed)
    job = stored_job(run, request)
    for given in job.earlier_inputs:
        check_usable(run, given)
    plan = make_plan(run.client, request, job=job)
    plan.repeated_inputs = {given.name: partial(same_input, run, given) for given in job.earlier_inputs}
    spec = plan.spec
    spec.rerun_of, spec.code = run.id, old.code
    # A built-in job may need more packages for changed parameters.
    more = [line for line in spec.environment.requirements if line not in old.environment.requirements]
    spec.environment = _environment(run, more, pinned=pinned)
    if old.command_template:
        start = old.command_template[: len(old.command_template) - len(old.args or ())]
        spec.command_template = [*start, *request.args] if len(start) + len(request.args) == len(spec.command) else None
    # These globs are already as a spec has them. A built-in job's outputs follow from its parameters.
    for name in "exclude", "checkpoints", *["outputs"] * (not plan.variants[0].outputs):
        setattr(spec, name, list(dict.fromkeys([*getattr(old, name), *getattr(spec, name)])))
    spec.metric_files, spec.published = spec.metric_files or old.metric_files, old.published
    if pinned and spec.environment.constraints != old.environment.constraints:
        run.client.reporter.note(f"the packages are held to the versions of run {run.id}, unless you add --unpinned.")
    if "args" in typed and old.given_args:
        plan.notes.append(f"the arguments take the place of all that run {run.id} had: {shlex.join(old.given_args)}")
    if withheld := [name for name in old.secrets if name not in spec.secrets]:
        plan.notes.append(f"run {run.id} had the secrets {some(withheld)}. It gets yours only with --secret NAME.")
    if old.publish and not spec.publish:
        plan.notes.append(f"run {run.id} was to be published. This one is only with --publish REPO.")
    return plan


def _request(run: Run, asked: RunRequest, typed: Collection[str]) -> RunRequest:
    old = run.spec
    flags: dict[str, Any] = {
        "args": old.given_args if old.args is None else old.args,
        "gates": old.gates,
        "resume": _resumed_by_choice(run),
        "resume_args": old.resume_args,
        "timeout": old.timeout,
        "max_cost": old.max_cost,
        "grace": old.grace,
    }
    # A GPU for a run that had none is one to rent, as it is for `run`.
    if run.ours and "on" not in typed and (old.gpu or "gpu" not in typed):
        flags |= {"on": old.provider, "gpu": old.gpu, "memory": old.memory_gb, "cpus": old.cpus}
        flags |= {"accept_loss": old.accept_loss, "spot": old.spot and "keep" not in typed}
    if run.ours:
        flags |= {"hold": old.hold, "retries": old.retries}
    if old.disk_gb != disk_for(old.model_copy(update={"disk_gb": None})):  # It was chosen, and not worked out.
        flags["disk"] = old.disk_gb
    flags |= {"nodes": old.nodes, **{name: getattr(asked, name) for name in typed}}
    flags["tags"] = [*labels_of(run).tags, *asked.tags]
    return RunRequest.of(job=old.job, **flags)


def _resumed_by_choice(run: Run) -> str | None:
    """A retry is repeated from where its first try began."""
    while (resumed := run.spec.resume) and next_run_id(resumed) == run.id:
        if not (earlier := open_run(run.client, resumed)):
            return None
        run = earlier
    return resumed


def _environment(run: Run, more: Sequence[str], *, pinned: bool) -> Environment:
    environment, settings = run.spec.environment, run.client.settings
    base = environment.base_image
    if not run.ours and base and base != settings.base_image and pull_login(base):
        raise FacejobError(
            f"run {run.id} has the base image {base}, whose registry would get your pull token. "
            f"To allow that, set FACEJOB_BASE_IMAGE={base}."
        )
    pins = pins_of(recorded_packages(run)) if environment.declares_packages else []
    own = [line for line in environment.constraints if pinned or line not in pins]
    changes = {
        "requirements": (*environment.requirements, *more),
        "constraints": tuple(dict.fromkeys([*own, *pins * pinned])),
        "base_image": base or settings.base_image,
    }
    return environment.model_copy(update=changes)


def recorded_packages(run: Run) -> dict[str, str]:
    found, failure = run.result()
    if failure and not found:
        raise failure
    return found[1].packages if found else {}


def pins_of(packages: Mapping[str, str]) -> list[str]:
    """A host wrote these, so they only choose among versions. Without `+cpu`, a pin also fits another machine."""
    found = (PIN.fullmatch(f"{name}=={version}") for name, version in packages.items() if name != "python")
    return [pin[1] for pin in found if pin]
