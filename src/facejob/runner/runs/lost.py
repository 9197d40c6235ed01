"""The one notice that a host can't send: that it is gone."""

from facejob.records.notice import Notice, NoticeCost
from facejob.records.receipt import Receipt
from facejob.runner.reporter import Reporter
from facejob.store.retry import ServiceError


def notify_if_lost(url: str | None, receipt: Receipt, reporter: Reporter) -> None:
    if not url or receipt.status != "lost":
        return
    from facejob.agent.status.notices import post

    about = receipt.model_dump(include={"run_id", "name", "job", "status", "reason", "metrics"})
    try:
        post(url, Notice(event="ended", cost=NoticeCost(total_usd=receipt.cost.total_usd), **about))
    except ServiceError as error:
        reporter.note(f"the --notify URL was not told: {error}.")
