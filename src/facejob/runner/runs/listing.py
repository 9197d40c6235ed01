"""`runs list`."""

from facejob.base.errors import FacejobError
from facejob.base.parallel import in_order
from facejob.records.receipt import Receipt
from facejob.runner.client import Client
from facejob.runner.runs.lookup import open_run, recent_ids
from facejob.runner.runs.receipt import make_receipt
from facejob.runner.runs.status import look_at
from facejob.store.registry import same_store


def list_runs(client: Client, limit: int) -> list[Receipt]:
    """The newest runs, and any older one whose host is still there."""

    def summary(run_id: str) -> Receipt | None:
        try:
            if run := open_run(client, run_id):
                run.answer_seconds = 3
                return make_receipt(run, look_at(run), with_artifacts=False)
        except FacejobError as error:
            client.reporter.note(f"run {run_id}: {error}")
        return None

    unfinished = (entry.spec for entry in client.ledger.open_entries())
    wanted = (s for s in unfinished if not client.settings.store_was_given or same_store(s.store, client.store_url))
    recent = recent_ids(client, limit)
    receipts = in_order(summary, dict.fromkeys([*recent, *(spec.run_id for spec in wanted)]), 20)
    return [
        receipt for receipt in receipts if receipt and (receipt.teardown != "confirmed" or receipt.run_id in recent)
    ]
