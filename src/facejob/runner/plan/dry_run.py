"""`--dry-run`."""

from collections.abc import Mapping
from typing import Any

from facejob.inputs.registry import path_here
from facejob.providers.registry import traits_of
from facejob.runner.client import Client
from facejob.runner.plan.plan import Plan, make_plan
from facejob.runner.plan.renting import add_quote, narrow_providers
from facejob.runner.plan.request import RunRequest


def plan_only(client: Client, request: RunRequest, cells: list[Mapping[str, Any]] | None = None) -> Plan:
    return with_sizes_and_quote(client, make_plan(client, request, cells))


def with_sizes_and_quote(client: Client, plan: Plan) -> Plan:
    for given in plan.spec.inputs:
        if path := path_here(given):
            from facejob.inputs.local_tree import scan

            given.size = scan(path).size
    if plan.rented:
        narrow_providers(plan)
        add_quote(client, plan, dry_run=True)
    return plan


def batch_script(client: Client, plan: Plan) -> str | None:
    if not traits_of(plan.spec.provider).has_login_node:
        return None
    return client.provider(plan.spec.provider).preview(plan.spec, plan.runs, plan.max_parallel)
