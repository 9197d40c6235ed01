"""Snapshots of a run, for the functions that judge them."""

from facejob.providers.protocol import Host
from facejob.providers.registry import traits_of
from facejob.records.hosts import Attempt, Lease, Offer
from facejob.records.progress import Heartbeat, Result
from facejob.runner.runs.snapshot import Snapshot

RUN = "aaaaaaaaaa"
RESULT = Result(
    status="succeeded",
    reason="",
    manifest=f"manifests/00000001-{'0' * 64}.json",
    file_count=1,
    started_at=1,
    job_ended_at=50,
    sealed_at=60,
)
ACCEPTED = Heartbeat(started_at=1, accepted=True)
TRAINING = Heartbeat(started_at=1, accepted=True, job_started_at=5, status="running", at=40)
HOLDING = TRAINING.model_copy(update={"status": "held", "detail": "the store is down"})


def snapshot(host=None, *, on="runpod", teardown="pending", host_id="h", at=100, **fields):
    """`host` is its state, `gone`, or None if the provider was not heard."""
    attempt = Attempt(offer=Offer(provider=on), created_at=0, host_id=host_id)
    attempt.allowance = fields.get("allowance")
    return Snapshot(
        at=at,
        traits=traits_of(on),
        lease=Lease(lease_id=RUN, attempts=[attempt], teardown=teardown),
        boot_limit=900,
        host=Host("h", RUN, host) if host not in (None, "gone") else None,
        host_is_gone=host == "gone",
        **fields,
    )
