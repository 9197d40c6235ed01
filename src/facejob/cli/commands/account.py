"""`gpus`, `gc`, `doctor`, `setup` and `secrets`."""

import sys
from typing import Annotated

from typer import Argument, Exit, Option

from facejob.base import errors
from facejob.cli.commands.options import Json, Store, Yes, client_for

SecretName = Annotated[str, Argument(metavar="NAME")]


def gpus(
    gpu: Annotated[str, Option(metavar="TYPE[:N]", help="Such as a100, h100:2 or 40gb.")] = "any",
    on: Annotated[str | None, Option(metavar="PROVIDER", help="runpod, vast or hf.")] = None,
    as_json: Json = False,
) -> None:
    """List the GPUs that can be rented now, cheapest first."""
    from facejob.base.units import usd
    from facejob.cli.views.output import emit_json, print_table
    from facejob.runner.plan.renting import browse

    with client_for(None, as_json) as client:
        offers = browse(client, gpu, on)
        if as_json:
            return emit_json(offers)
        if not offers:
            return print(f"There is no offer of {gpu} now.")
        # A marketplace has hundreds of each.
        cheapest = {(offer.provider, offer.gpu, offer.gpu_memory_gb): offer for offer in reversed(offers)}
        rows = [
            [
                f"{o.gpu}:{o.gpu_count}".removesuffix(":1"),
                f"{o.gpu_memory_gb:.0f} GB",
                o.provider,
                usd(o.usd_per_hour),
                f"list price, {o.listed_on}" if o.listed_on else "live",
            ]
            for o in sorted(cheapest.values(), key=lambda offer: offer.usd_per_hour)
        ]
        return print_table(["GPU", "MEMORY", "ON", "AN HOUR", "PRICE"], rows, ["MEMORY", "AN HOUR"])


def gc(store: Store = None, as_json: Json = False) -> None:
    """Release hosts that are no longer needed, and list the rest."""
    from facejob.cli.views.output import emit_json, print_table
    from facejob.runner.hosts.gc import collect

    with client_for(store, as_json) as client:
        findings = list(collect(client))
        client.reporter.close()
        if as_json:
            emit_json(findings)
        elif findings:
            print_table(["RUN", "ON", "HOST", ""], ([f.run_id, f.provider, f.outcome, f.detail] for f in findings))
        else:
            print("There are no hosts.")
    raise Exit(errors.Exit.MAY_BE_BILLING if any(f.outcome == "billing" for f in findings) else 0)


def doctor(
    live: Annotated[
        str | None, Option(metavar="PROVIDER", help="Rent a host for a few cents, and prove each step on it.")
    ] = None,
    gpu: Annotated[str, Option(metavar="TYPE", help="The GPU that --live rents.")] = "cheap",
    store: Store = None,
    yes: Yes = False,
    as_json: Json = False,
) -> None:
    """Check the store, the providers and Docker for real."""
    from facejob.cli.views.output import emit_json, print_table
    from facejob.runner.doctor import checks

    with client_for(store, as_json) as client:
        if live:
            from facejob.cli.commands.run import confirming
            from facejob.runner.live_check import live_checks

            done = live_checks(client, live, gpu, confirming(client, yes))
            client.reporter.close()
        else:
            done = list(checks(client))
        if as_json:
            emit_json(done)
        else:
            print_table(["CHECK", "RESULT", ""], ([check.name, check.outcome, check.detail] for check in done))
    raise Exit(errors.Exit.USAGE if any(check.outcome == "failed" for check in done) else 0)


def setup() -> None:
    """Choose a store and a provider, step by step."""
    from facejob.cli.commands.setup import walk_through

    walk_through()


def set_secret(name: SecretName) -> None:
    """Save a secret. Its value is asked for, or read from stdin."""
    from getpass import getpass

    from facejob.base.secrets import check_variable_name, save_secret

    check_variable_name(name)
    value = getpass(f"{name}: ") if sys.stdin.isatty() else sys.stdin.read().rstrip("\r\n")
    if not value:
        raise errors.FacejobError("the value is empty, so nothing was saved.")
    with client_for(None, False):
        save_secret(name, value)
        print(f"Saved {name}.")


def list_secrets(as_json: Json = False) -> None:
    """List the names of saved secrets."""
    from facejob.base.secrets import saved_names
    from facejob.cli.views.output import emit_json

    with client_for(None, as_json):
        return emit_json(saved_names()) if as_json else print("\n".join(saved_names()) or "There are no saved secrets.")


def remove_secret(name: SecretName) -> None:
    """Delete a saved secret."""
    from facejob.base import secrets

    with client_for(None, False):
        secrets.remove_secret(name)
        print(f"Removed {name}.")
