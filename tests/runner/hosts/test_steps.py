"""The decisions that park and destroy hosts."""

import itertools

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from facejob.providers.protocol import Host
from facejob.runner.hosts.steps import Step, next_step, release_step, rescue_step
from facejob.runner.runs.status import status_of
from tests.rigs.snapshots import ACCEPTED, HOLDING, RESULT, RUN, TRAINING, snapshot

STATES = ["booting", "running", "held", "stopped", "failed"]
STORED = {"result": RESULT, "result_is_whole": True}


@pytest.mark.parametrize(
    ("seen", "step"),
    [
        (snapshot("running", heartbeat=TRAINING), None),
        (snapshot("running", **STORED), Step.DESTROY),
        (snapshot("running", on="local", **STORED), None),
        (snapshot("stopped", on="local", **STORED), Step.DESTROY),
        (snapshot("running", result=RESULT, store_trouble="down"), None),
        (snapshot("running", result=RESULT, damage="no manifest"), None),
        (snapshot("running", busy=True, **STORED), None),
        (snapshot("stopped", on="ssh://box", staged=True, result=RESULT), Step.COPY_FROM_STAGING),
        (snapshot("gone", result=RESULT), Step.RECORD),
        (snapshot("gone", heartbeat=TRAINING), Step.RECORD),
        (snapshot("gone", teardown="confirmed", result=RESULT), None),
        (snapshot("held", heartbeat=HOLDING), Step.RECORD),
        (snapshot("held", teardown="parked", heartbeat=HOLDING), None),
        (snapshot("booting"), None),
        (snapshot("booting", at=1000), Step.ABANDON),
        (snapshot("booting", on="kubernetes", at=1000), None),
        (snapshot("booting", at=1000, ours=False), None),
        (snapshot("failed"), Step.ABANDON),
        (snapshot("failed", store_trouble="down"), None),
        (snapshot("failed", heartbeat=TRAINING), None),
    ],
)
def test_next_step(seen, step):
    assert next_step(seen) is step


@settings(max_examples=1500)
@given(
    st.builds(
        snapshot,
        st.sampled_from([*STATES, "gone", None]),
        on=st.sampled_from(["local", "docker", "ssh://box", "runpod", "vast", "hf", "kubernetes", "unknown"]),
        teardown=st.sampled_from(["pending", "parked", "confirmed"]),
        host_id=st.sampled_from(["h", None]),
        at=st.sampled_from([10, 200, 10**6]),
        heartbeat=st.sampled_from([None, ACCEPTED, TRAINING, HOLDING]),
        result=st.sampled_from([None, RESULT]),
        **{flag: st.booleans() for flag in ("ours", "busy", "staged", "result_is_whole")},
        **{text: st.sampled_from([None, None, "wrong"]) for text in ("damage", "store_trouble", "provider_trouble")},
    )
)
def test_a_host_that_may_hold_the_only_copy_is_never_destroyed(seen):
    is_stored = seen.result and seen.result_is_whole and not seen.damage and not seen.staged
    may_have_run = seen.result or seen.store_trouble or (seen.heartbeat and seen.heartbeat.job_started_at)
    step = next_step(seen)
    assert step is not Step.DESTROY or is_stored
    assert step is not Step.ABANDON or not may_have_run
    assert step is None or not seen.busy
    rescue = rescue_step(status_of(seen), woken_before=False, polls_failed=99, polls_unparked=99)
    assert rescue in (None, Step.PARK, Step.WAKE)


@pytest.mark.parametrize(("state", "started"), list(itertools.product(STATES, [None, False, True])))
def test_giving_up_on_a_boot_destroys_only_what_provably_never_ran(state, started):
    expected = {None: Step.ABANDON, True: None, False: None if state == "running" else Step.DESTROY}[started]
    assert release_step(Host("h", RUN, state), started_on_its_disk=started) is expected


@pytest.mark.parametrize(
    ("seen", "woken", "failed", "unparked", "step"),
    [
        (snapshot("stopped", on="local", heartbeat=TRAINING), False, 0, 0, Step.WAKE),
        (snapshot("stopped", on="local", heartbeat=TRAINING), True, 0, 0, None),
        (snapshot("failed", heartbeat=TRAINING), False, 10, 0, None),
        (snapshot("failed", heartbeat=TRAINING), False, 61, 0, Step.PARK),
        (snapshot("running", heartbeat=HOLDING), False, 0, 3, Step.PARK),
        (snapshot(heartbeat=HOLDING), False, 0, 3, None),
    ],
)
def test_rescue_step(seen, woken, failed, unparked, step):
    assert rescue_step(status_of(seen), woken_before=woken, polls_failed=failed, polls_unparked=unparked) is step
