"""Leaving the job's environment where a shell on this host can take it up.

It has the job's secrets, so it is a script in memory, which ends with this process. The host's folder has only its
path in /proc, which no other user can open.
"""

import os
import re
import shlex
import sys
from collections.abc import Mapping
from contextlib import suppress

from facejob.agent.job.staging import job_environment
from facejob.providers.host_folder import HostFolder
from facejob.records.launch import Launch

_open: list[int] = []


def offer_environment(folder: HostFolder, launch: Launch, env: Mapping[str, str] | None = None) -> None:
    """`env` is the job's, if this process started it."""
    withdraw_environment()
    variables = (env or job_environment(launch, folder)).items()
    lines = [
        f"facejob_python={shlex.quote(sys.executable)}",
        *(
            f"export {name}={shlex.quote(value)}"
            for name, value in variables
            if re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII) and name not in ("TERM", "SHELLOPTS", "BASHOPTS")
        ),
        f'as_the_job() {{ exec {shlex.join(launch.wrapper)} "$@"; }}',
        f"cd {shlex.quote(str(folder.work / launch.spec.workdir))}",
    ]
    with suppress(OSError, AttributeError):  # The job runs all the same where there is no such memory.
        _open.append(os.memfd_create(f"facejob-{launch.spec.run_id}"))
        os.write(_open[0], os.fsencode("\n".join(lines)))
        folder.environment_pointer.write_text(f"/proc/{os.getpid()}/fd/{_open[0]}")


def withdraw_environment() -> None:
    while _open:
        os.close(_open.pop())
