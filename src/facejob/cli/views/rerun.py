"""What `runs rerun` asks, and what it says afterwards."""

import shlex
import sys
from contextlib import suppress

from facejob.base.errors import FacejobError
from facejob.base.text import some
from facejob.base.units import counted, size
from facejob.cli.views.output import ask, print_fields, tell
from facejob.records.receipt import Receipt
from facejob.reports.tables import shown
from facejob.runner.history.diff import changes
from facejob.runner.plan.plan import Plan
from facejob.runner.plan.rerun.plan import PIN, recorded_packages
from facejob.runner.runs.run import Run
from facejob.store.retry import ServiceError


def confirm_foreign(earlier: Run, plan: Plan, *, yes: bool) -> None:
    """Nothing that it takes from the store is shortened, since the end of a line may be what matters."""
    spec, environment = plan.spec, plan.spec.environment
    earlier.client.reporter.close()
    tell(f"run {earlier.id} was not started on this machine. Whoever can write to the store may have written this:")
    code = f"{counted(spec.code.files, 'file')}, {size(spec.code.size)}: see `facejob artifacts code {earlier.id}`"
    fields = [
        ("user", earlier.spec.user),
        ("command", shlex.join(spec.command)),
        ("on resume", shlex.join(spec.resume_args)),
        ("params", " ".join(f"{name}={shown(value)}" for name, value in spec.params.items())),
        ("code", code),
        ("needs", ", ".join([*environment.requirements, *environment.helpers, *filter(None, [environment.file])])),
        ("within", ", ".join(line for line in earlier.spec.environment.constraints if not PIN.fullmatch(line))),
        ("apt", " ".join(environment.apt)),
        ("image", environment.dockerfile or environment.base_image),
        *(("env", f"{name}={value}") for name, value in spec.env.items()),
        *(("input", f"{given.name}={given.source}") for given in spec.inputs),
        ("resumes", plan.request.resume),
        ("secrets", ", ".join(spec.secrets) or "none"),
        ("on", " or ".join(plan.providers)),
    ]
    print_fields(fields, sys.stderr)
    if not yes and not ask("Run it?"):
        raise FacejobError("it was not accepted, so nothing was run.")


def mention_other_versions(earlier: Run, receipt: Receipt) -> None:
    with suppress(ServiceError):
        before, now = recorded_packages(earlier) if receipt.packages else {}, receipt.packages
        if other := [f"{c.name} {c.b} (was {c.a})" for c in changes(before, now) if c.a and c.b]:
            tell(f"these versions differ from those of run {earlier.id}: {some(other)}.")
