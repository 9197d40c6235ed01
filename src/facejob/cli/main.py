"""The `facejob` command. Errors become exit codes here."""

import gc
import os
import sys
from itertools import pairwise

from facejob.base.errors import FacejobError
from facejob.base.startup import defer_import, skip_pydantic_plugins


def main() -> None:
    # Start-up makes many objects and little garbage.
    gc.set_threshold(200_000)
    skip_pydantic_plugins()
    defer_import("paramiko")  # Docker's client imports it, and we have that call `ssh` instead.
    for stream in sys.stdout, sys.stderr:
        stream.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    code = 0
    try:
        _prestart_agent(sys.argv[1:])
        from facejob.cli.app import app, leave_out_flags

        leave_out_flags(app, unless_in=sys.argv[1:])
        app(prog_name="facejob")
    except SystemExit as leaving:
        code = int(leaving.code or 0)
    except FacejobError as error:
        code = _report(str(error), error.exit_code)
    except BrokenPipeError:
        code = 141
    except OSError as error:
        code = _report(f"{error.strerror or error}{f': {error.filename}' if error.filename else ''}.", 2)
    try:
        sys.stdout.flush()
        sys.stderr.flush()
    finally:
        os._exit(code)  # Threads may still be waiting for a store that will never answer.


def _report(message: str, code: int) -> int:
    from facejob.base.text import log_text, readable_name
    from facejob.cli.views.output import emit_json

    print(f"error: {log_text(readable_name(message))}", file=sys.stderr)
    own_arguments = sys.argv[: sys.argv.index("--")] if "--" in sys.argv else sys.argv
    if "--json" in own_arguments:
        emit_json({"error": readable_name(message), "exit": int(code)})
    return int(code)


def _prestart_agent(arguments: list[str]) -> None:
    """A local run's agent imports while we do. A wrong guess costs only an idle process."""
    if arguments[:1] != ["run"] or {"--help", "--dry-run"} & set(arguments):
        return
    words = [part for argument in arguments for part in argument.split("=", 1)]
    given = dict(pairwise(words))
    from facejob.base.settings import load_settings
    from facejob.providers.local.spawn import prestart_agent
    from facejob.providers.registry import traits_of

    settings = load_settings(store=given.get("--store"), on=given.get("--on"))
    traits = traits_of(settings.on or "local")
    if not (traits.uses_containers or traits.has_login_node) and (settings.on or "--gpu" not in given):
        prestart_agent(settings.store)
