"""`shell` and `forward`."""

import signal
import sys
from typing import Annotated

from typer import Argument, Exit

from facejob.cli.commands.options import Json, RunName, Store, client_for


def shell(
    run: RunName,
    command: Annotated[list[str] | None, Argument(metavar="[-- COMMAND]", help="The default is a shell.")] = None,
    store: Store = None,
) -> None:
    """Open a terminal, or run a command, in a job's folder and environment."""
    import subprocess

    from facejob.runner.inside.shell import shell_command
    from facejob.runner.runs.lookup import find_run

    with client_for(store, False) as client:
        terminal = sys.stdin.isatty() and sys.stdout.isatty()
        process = subprocess.Popen(shell_command(find_run(client, run), command or (), terminal=terminal))
        signal.signal(signal.SIGINT, signal.SIG_IGN)  # The terminal sends it to the command too.
        signal.signal(signal.SIGTERM, lambda *_: process.terminate())
        code = process.wait()
    raise Exit(code if code >= 0 else 128 - code)


def forward(
    run: RunName,
    ports: Annotated[list[str], Argument(metavar="LOCAL:REMOTE...", help="Such as 6006:6006. LOCAL 0 is any port.")],
    store: Store = None,
    as_json: Json = False,
) -> None:
    """Reach TensorBoard, Jupyter or a debugger that runs beside a job."""
    from contextlib import suppress

    from facejob.cli.views.output import emit_json, tell
    from facejob.runner.inside import forward as forwarding
    from facejob.runner.runs.lookup import find_run

    wanted = [forwarding.Ports.parse(typed) for typed in ports]
    with client_for(store, as_json) as client:
        found = find_run(client, run)

        def show(opened: list[forwarding.Ports]) -> None:
            if as_json:
                emit_json({"run_id": found.id, "ports": [pair._asdict() for pair in opened]})
            else:
                for local, remote in opened:
                    print(f"http://127.0.0.1:{local} leads to port {remote} of run {found.id}. Ctrl-C stops this.")
            sys.stdout.flush()

        with suppress(KeyboardInterrupt):
            forwarding.forward(found, wanted, show)
            tell(f"the host of run {found.id} is gone.")
