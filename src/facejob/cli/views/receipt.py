"""A receipt, for people."""

import shlex
from datetime import datetime

from facejob.base.settings import FETCHED_FOLDER
from facejob.base.text import one_line, some
from facejob.base.units import counted, duration, size, usd
from facejob.cli.views.output import STATUS_STYLES, emit_json, print_fields, styled
from facejob.records.progress import LIVE
from facejob.records.receipt import Receipt
from facejob.reports.tables import flat, metric_names, shown

_TEARDOWN = {"confirmed": "teardown confirmed", "parked": "parked, with the outputs on its disk"}


def print_receipt(receipt: Receipt, *, as_json: bool, store: str | None = None, full: bool = False) -> None:
    """`store` is what later commands must be told."""
    if as_json:
        emit_json(receipt)
        return
    status = styled(receipt.status, STATUS_STYLES.get(receipt.status))
    named = f" ({one_line(receipt.name)})" if receipt.name else ""
    reason = f": {one_line(receipt.reason)}" if receipt.reason and receipt.status != "succeeded" else ""
    print(f"\nRun {receipt.run_id}{named} {status}{reason}")
    metrics = flat(receipt.metrics)
    headline = list(metrics) if full else metric_names([receipt])[:4]
    sources = dict.fromkeys(receipt.metric_sources.values())
    print_fields(
        [
            ("job", receipt.job + " (sample run: its figures are not results)" * receipt.sample),
            ("args", shlex.join(receipt.args)),
            ("tags", ", ".join(receipt.tags)),
            ("about", receipt.note),
            *(
                ("metrics" if not n else "", f"{name} {shown(metrics[name])}")
                for n, name in enumerate(headline)
                if full
            ),
            ("metrics", not full and "  ".join(f"{name} {shown(metrics[name])}" for name in headline)),
            ("read from", {*sources} - {"metrics.json"} and some(sources, 3)),
            *(("gate", f"{'passed' if v.passed else 'MISSED'} {v.gate} ({v.detail})") for v in receipt.gates),
            ("files", _files(receipt)),
            ("restore", (full or receipt.status != "succeeded") and _restore_point(receipt)),
            ("behind", receipt.saving_behind),
            (
                "time",
                ", ".join(
                    f"{phase} {duration(seconds)}" for phase, seconds in receipt.phases.items() if seconds >= 0.05
                ),
            ),
            ("host", _host(receipt)),
            *_costs(receipt),
            *(_provenance(receipt) if full else ()),
            *(("published", publication.url) for publication in receipt.published),
            *(("note", note) for note in receipt.notes),
        ]
    )
    where = f" --store {shlex.quote(store)}" if store else ""
    if receipt.status == "held":
        print(f"Save the outputs: facejob recover {receipt.run_id}")
    elif receipt.status in LIVE:
        print(f"Follow it: facejob runs wait {receipt.run_id}{where}")
    elif receipt.artifacts:
        if receipt.restore_point and receipt.status != "succeeded":
            print(f"Go on from there: add --resume {receipt.run_id} to the command")
        print(f"Fetch the files: facejob artifacts get {receipt.run_id} --out {FETCHED_FOLDER}/{receipt.run_id}{where}")


def _files(receipt: Receipt) -> str | None:
    files = receipt.artifacts
    if not files:
        return "none stored" if receipt.teardown != "pending" else None
    inherited = sum(file.inherited for file in files)
    largest = some((file.path for file in sorted(files, key=lambda file: -file.size)), 3)
    total = f"{counted(len(files), 'file')}, {size(sum(file.size for file in files))}"
    return f"{total}{f' ({inherited} only inherited)' * bool(inherited)}, verified in {receipt.store}: {largest}"


def _restore_point(receipt: Receipt) -> str | None:
    if not (point := receipt.restore_point):
        return "no restore point is stored" + " yet" * (receipt.status in LIVE) if receipt.phases["run"] else None
    when = {"lost": "before the host was last heard"}.get(receipt.status, "before the job ended")
    age = f"{duration(point.age_seconds)} {'ago' if receipt.status in ('starting', 'running') else when}"
    return f"the newest point was saved {age} ({counted(point.files, 'file')}, {size(point.size)})"


def _host(receipt: Receipt) -> str:
    offer = receipt.host
    gpu = f" {offer.gpu_count}x {offer.gpu} at {usd(offer.usd_per_hour)}/h" if offer else ""
    live = receipt.status in LIVE
    teardown = _TEARDOWN.get(receipt.teardown) or ("running" if live else "teardown NOT confirmed: run `facejob gc`")
    if receipt.teardown == "kept":
        until = (
            f"until {datetime.fromisoformat(receipt.kept_until).astimezone():%H:%M:%S} " if receipt.kept_until else ""
        )
        teardown = f"kept {until}for the next run (`facejob hosts rm {receipt.lease_id}` ends it)"
    when = f" at {receipt.teardown_confirmed_at}" if offer and receipt.teardown_confirmed_at else ""
    return f"{receipt.provider}{gpu}, {teardown}{when}"


def _costs(receipt: Receipt) -> list[tuple[str, object]]:
    cost = receipt.cost
    if not receipt.host:
        return []
    lines = ", ".join(f"{line.item} {usd(line.usd)}" for line in cost.lines if line.usd)
    theirs = "has no figure yet" if cost.provider_usd is None else f"has billed {usd(cost.provider_usd)} so far"
    return [("cost", f"{usd(cost.total_usd)} by our estimate ({lines}); {receipt.provider} {theirs}")]


def _provenance(receipt: Receipt) -> list[tuple[str, object]]:
    code = receipt.code
    git = f", git {code.git_commit}{' with uncommitted changes' * bool(code.git_dirty)}" if code.git_commit else ""
    return [
        ("started", receipt.created_at + (f" by {receipt.user}" if receipt.user else "")),
        ("command", shlex.join(receipt.command)),
        ("params", " ".join(f"{name}={shown(value)}" for name, value in receipt.params.items())),
        ("code", f"{counted(code.files, 'file')}, sha256 {code.sha256}{git}"),
        ("image", receipt.image and f"{receipt.image} {receipt.image_digest or ''}"),
        *(("input", f"{given.name}={given.source} {given.digest or ''}") for given in receipt.inputs),
        (
            "packages",
            receipt.packages
            and f"Python {receipt.packages.get('python')} and {len(receipt.packages) - 1} more (see --json)",
        ),
        ("resumed", receipt.resumed_from),
        ("rerun of", receipt.rerun_of),
        ("sweep", receipt.sweep_id),
    ]
