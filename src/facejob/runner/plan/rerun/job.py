"""An earlier run's code and command, as a job."""

import hashlib
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from pydantic import ValidationError

from facejob.base.errors import FacejobError
from facejob.images.selection import CodeFile, Selection
from facejob.jobs import builtin_job, builtin_names
from facejob.records.spec import Spec
from facejob.runner.plan.jobs.commands import as_texts, command_words, filled, placeholders
from facejob.runner.plan.jobs.job import Job, LocalInputs, Variant
from facejob.runner.plan.jobs.parameters import read_value
from facejob.runner.plan.jobs.project import ProjectJob
from facejob.runner.plan.request import RunRequest
from facejob.runner.runs.code import code_members
from facejob.runner.runs.run import Run


def stored_job(run: Run, request: RunRequest) -> Job:
    spec, selection = run.spec, _selection_of(run)

    def variant(typed: Mapping[str, Any], _: LocalInputs) -> Variant:
        return _changed_variant(spec, request, typed, selection.files)

    job = Job(
        name=spec.job,
        root=None,
        workdir=spec.workdir,
        select=lambda _: selection,
        environment=spec.environment.model_copy(update={"files_digest": None}),  # It is not to be hashed again.
        dependencies_from=f"run {run.id}",
        variant=variant,
        declared=ProjectJob(
            script=spec.job, gpu=spec.gpu, gate=spec.job_gates, env=dict(spec.env), secrets=spec.secrets * run.ours
        ),
        python_path=spec.python_path,
        working_disk_gb=spec.working_disk_gb,
        earlier_inputs=[given for given in spec.inputs if given.name not in request.inputs],
    )
    if spec.job in builtin_names() and spec.command[1:] == ["-m", f"facejob.jobs.{spec.job}"]:
        with suppress(ValidationError):  # Its parameters are of another release.
            return _as_builtin(job, spec, request)
    return job


def _selection_of(run: Run) -> Selection:
    selection = Selection()
    for member, content in code_members(run):
        if member.isdir():
            selection.empty_folders.append(member.name)
            continue
        stamp = int.from_bytes(hashlib.sha256(f"{run.spec.code.sha256} {member.offset}".encode()).digest()[:7])
        executable, link = bool(member.mode & 0o100), member.linkname or None
        selection.files.append(CodeFile(member.name, "", len(content), executable, stamp, link=link, content=content))
        selection.size += len(content)
    return selection


def _changed_variant(spec: Spec, request: RunRequest, typed: Mapping[str, Any], code: Sequence[CodeFile]) -> Variant:
    old_args = spec.given_args if spec.args is None else spec.args
    if not typed and request.args == old_args:
        return Variant(spec.command, spec.params, sample=spec.sample)
    whole = spec.command_template or spec.command
    start = whole[: len(whole) - len(old_args)]
    params = spec.params | {
        key: value if isinstance(spec.params.get(key), str) else read_value(value) for key, value in typed.items()
    }
    texts = as_texts({**spec.params, **_as_typed([*start, *old_args], spec.command), **typed})
    if not any(b"FACEJOB_PARAMS" in file.read() for file in code if not file.name.endswith((".md", ".rst", ".txt"))):
        read = placeholders(*start, *request.args)
        if unread := [key for key in typed if key not in read]:
            raise FacejobError(
                f"nothing in run {spec.run_id} reads the parameter {unread[0]}, so it would change nothing. "
                "Give all of its arguments again after --, with the change."
            )
        params = {key: value for key, value in params.items() if key in read}
    if start[:1] == ["python"]:
        return Variant(filled([*start, *request.args], texts), params)
    return Variant(command_words(start, request.args, texts, takes_more=bool(request.args)), params)


def _as_typed(template: Sequence[str], command: Sequence[str]) -> dict[str, str]:
    """How each parameter was spelled: `1.10` is stored as the number 1.1."""
    texts: dict[str, str] = {}
    for pattern, word in zip(template, command, strict=False):
        if len(names := placeholders(pattern)) == 1 and pattern != word:
            first, *rest = map(re.escape, pattern.split(f"{{{(name := names.pop())}}}"))
            if found := re.fullmatch(first + "(.*)" + r"(?:\1)".join(rest), word, re.DOTALL):
                texts[name] = found[1]
    return texts


def _as_builtin(job: Job, spec: Spec, request: RunRequest) -> Job:
    """The installed job checks changed parameters. The stored one, which may be older, gets no others."""
    from facejob.runner.plan.jobs.builtin import builtin

    installed, definition = builtin(request), builtin_job(spec.job)
    implied = definition.outputs(definition.params.model_validate(spec.params))

    def variant(typed: Mapping[str, Any], inputs: LocalInputs) -> Variant:
        if not typed and not request.inputs:
            return Variant(spec.command, spec.params, spec.outputs, spec.sample)
        changed = installed.variant({**spec.params, **typed}, inputs)
        known = {*spec.params, *(key.replace("-", "_") for key in typed)}
        params = {key: value for key, value in changed.params.items() if key in known}
        return replace(
            changed, params=params, outputs=[*changed.outputs, *(o for o in spec.outputs if o not in implied)]
        )

    return replace(job, variant=variant, declared=job.declared.model_copy(update={"script": None}))
