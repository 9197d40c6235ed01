"""`facejob storage`: what takes the space in a store."""

from collections import Counter, defaultdict
from dataclasses import dataclass

from facejob.runner.client import Client
from facejob.runner.tidy.choosing import Catalogs
from facejob.store.layout import AGENT, CODE, DATA_FOLDERS


@dataclass
class RunUsage:
    run_id: str
    name: str | None
    job: str | None
    status: str | None
    """None for files that have no readable run."""
    size: int
    files: int
    """Bytes of outputs, in every kept version."""
    logs: int
    code: int


@dataclass
class InputUsage:
    prefix: str
    size: int
    sources: list[str]
    used_by: list[str]
    is_whole: bool
    """Otherwise its upload is under way, or was given up."""


@dataclass
class StoreUsage:
    store: str
    size: int
    runs: list[RunUsage]
    inputs: list[InputUsage]
    """Each largest first."""


def store_usage(client: Client) -> StoreUsage:
    catalogs, sizes = Catalogs(client), defaultdict[str, Counter[str]](Counter)
    catalog = catalogs.of(client.store_url)
    for count, item in enumerate(client.store().list("runs/"), 1):
        run_id, _, key = item.key.removeprefix("runs/").partition("/")
        kind = "files" if key.startswith(DATA_FOLDERS) else "code" if key in (CODE, AGENT) else key.partition("/")[0]
        sizes[run_id][kind] += item.size
        if count % 5000 == 0:
            client.reporter.step(f"listing the store\t{len(sizes):,} runs")
    runs = []
    for run_id, parts in sizes.items():
        name, job, status = (row.name, row.job, row.status) if (row := catalog.find(run_id)) else (None, None, None)
        runs.append(RunUsage(run_id, name, job, status, parts.total(), parts["files"], parts["logs"], parts["code"]))
    inputs = input_usage(client, catalogs)
    total = sum(run.size for run in runs) + sum(given.size for given in inputs)
    return StoreUsage(client.store_url, total, sorted(runs, key=lambda run: -run.size), inputs)


def input_usage(client: Client, catalogs: Catalogs) -> list[InputUsage]:
    sizes, whole = Counter[str](), set()
    for item in client.store().list("inputs/"):
        name, _, key = item.key.removeprefix("inputs/").partition("/")
        sizes[f"inputs/{name}/"] += item.size
        whole |= {f"inputs/{name}/"} if key.startswith("manifests/") else set()
    uses, inputs = catalogs.uses(client.store_url), []
    for prefix, size in sizes.most_common():
        users = {use.by.run_id: use.by for use in uses.get(prefix, ())}
        sources = {source for user in users.values() for read, _, source in user.reads if read == prefix}
        inputs.append(InputUsage(prefix, size, sorted(sources), list(users), prefix in whole))
    return inputs
