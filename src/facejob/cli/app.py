"""The tree of commands."""

from typing import Annotated, Any

import typer

from facejob.cli.commands import account, artifacts, history, hosts, inside, jobs, predict, results, run, runs, tidy

_STYLE: dict[str, Any] = {
    "rich_markup_mode": None,
    "no_args_is_help": True,
    "pretty_exceptions_enable": False,
}
app = typer.Typer(add_completion=False, context_settings={"help_option_names": ["-h", "--help"]}, **_STYLE)


def leave_out_flags(group: typer.Typer, unless_in: list[str]) -> None:
    """Typer builds every command at each start. One that was not typed needs only its name and its line of help."""
    for command in group.registered_commands:
        assert command.callback
        command.name = command.name or command.callback.__name__
        if command.name not in unless_in:
            command.help, command.callback = command.callback.__doc__, lambda: None
    for inner in group.registered_groups:
        assert inner.typer_instance
        leave_out_flags(inner.typer_instance, unless_in if inner.name in unless_in else [])


def _show_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"facejob {version('facejob')}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Show the version.")] = False,
) -> None:
    """Run a training job on any GPU host and get verified weights back.

    Try: facejob run face_or_not --preset sample
    """


for command in (
    run.run,
    run.sweep,
    runs.logs,
    inside.shell,
    inside.forward,
    runs.recover,
    results.publish,
    results.report,
    results.ui,
    predict.predict,
    account.gpus,
    account.gc,
    tidy.storage,
    account.doctor,
    account.setup,
):
    app.command()(command)

_GROUPS: list[tuple[str, str, dict[str, Any]]] = [
    ("jobs", "List and describe jobs.", {"list": jobs.list_jobs, "show": jobs.show}),
    (
        "runs",
        "Find, compare, repeat, follow, cancel and remove runs.",
        {
            "list": history.list_runs,
            "show": runs.show,
            "receipt": runs.receipt,
            "diff": history.diff,
            "rerun": run.rerun,
            "edit": history.edit,
            "wait": runs.wait,
            "cancel": runs.cancel,
            "extend": runs.extend,
            "rm": tidy.remove,
        },
    ),
    (
        "artifacts",
        "List, fetch, verify and prune a run's files.",
        {
            "list": artifacts.list_files,
            "get": artifacts.get,
            "verify": artifacts.verify,
            "code": artifacts.code,
            "prune": tidy.prune_artifacts,
        },
    ),
    ("cache", "Clear what can be made again.", {"prune": tidy.prune_cache}),
    ("hosts", "List and release hosts.", {"list": hosts.list_hosts, "rm": hosts.remove}),
    ("image", "Build and push a job's image.", {"build": jobs.build, "push": jobs.push}),
    (
        "secrets",
        "Keep secrets in the system's keyring.",
        {"set": account.set_secret, "list": account.list_secrets, "rm": account.remove_secret},
    ),
]
for name, summary, commands in _GROUPS:
    group = typer.Typer(help=summary, **_STYLE)
    for verb, function in commands.items():
        group.command(verb)(function)
    app.add_typer(group, name=name)
