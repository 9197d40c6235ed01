"""Running a command in a job's folder and environment."""

import shutil
from collections.abc import Sequence

from facejob.base.errors import FacejobError
from facejob.providers.host_folder import ENVIRONMENT_POINTER
from facejob.runner.runs.run import Run
from facejob.runner.runs.status import look_at

NO_ENVIRONMENT = 125
"""The exit code when the job's environment is not there to enter."""
# The name of the memory that the path leads to says that it is this run's, and not whatever has its process id now.
_ENTER = f"""
cd "$1" 2>/dev/null
script=$(cat {ENVIRONMENT_POINTER} 2>/dev/null)
case $(readlink "$script" 2>/dev/null) in "/memfd:facejob-$2"*) . "$script" ;; *) false ;; esac || {{
  echo "facejob: the folder of run $2 is no longer on its host." >&2
  exit {NO_ENVIRONMENT}
}}
shift 2
"""
# A history file would be stored with the job's outputs, and a startup file might change the job's PATH.
_INTERACTIVE = """
export PS1="[$FACEJOB_RUN_ID] \\$ " HISTFILE=/dev/null
command -v bash >/dev/null && exec bash --norc
exec sh
"""


def shell_command(run: Run, command: Sequence[str], *, terminal: bool) -> list[str]:
    """What to run on this machine. With no `command`, it is a shell."""
    return script_command(run, 'as_the_job "$@"', command or ["/bin/sh", "-c", _INTERACTIVE], terminal=terminal)


def script_command(run: Run, script: str, arguments: Sequence[str] = (), *, terminal: bool = False) -> list[str]:
    """The script also has `$facejob_python`, the agent's own."""
    if not run.traits.has_shell:
        raise FacejobError(f"{run.provider_name} has no way into a running host. See `facejob logs {run.id} -f`.")
    state, provider = look_at(run), run.provider
    if state.status == "held":
        raise FacejobError(f"run {run.id} is held, and its host is stopped. Run `facejob recover {run.id}`.")
    if not state.is_live and not (state.host and state.host.state == "running"):
        raise FacejobError(
            f"run {run.id} has ended ({state.status}), and its host is gone. Fetch its files with "
            f"`facejob artifacts get {run.id}`. With --keep, a host stays after its job."
        )
    if not run.ours or not provider:
        raise FacejobError(f"only the machine that started run {run.id} can reach its host.")
    if not state.host or state.host.state != "running" or state.status in ("queued", "starting"):
        why = state.trouble or state.reason
        raise FacejobError(f"the job of run {run.id} is not running yet{f' ({why})' * bool(why)}. Try again soon.")
    # The channel's own environment may have the provider's key and the launch, which the job never sees.
    inside = ["env", "-i", "TERM=xterm-256color", "/bin/sh", "-c", _ENTER + script, "facejob"]
    folder = provider.folder(run.lease.lease_id)
    words = provider.exec_command(state.host, [*inside, folder, run.id, *arguments], terminal=terminal)
    if not shutil.which(words[0]):
        raise FacejobError(f"reaching a host on {run.provider_name} needs the command {words[0]}. Install it.")
    return words
