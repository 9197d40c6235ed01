"""When a bill stopped, from what was seen."""

import pytest

from facejob.providers.protocol import Host
from facejob.runner.runs.cost import gone_at
from facejob.runner.runs.run import Sightings
from facejob.runner.runs.status import status_of
from tests.rigs.snapshots import RESULT, RUN, TRAINING, snapshot


def test_sightings_keep_the_first_time_that_a_host_had_stopped():
    seen = Sightings().after(None, 1).after(Host("h", RUN, "running"), 2).after(None, 3).after(None, 4)
    assert seen == Sightings(asked_at=4, billing_at=2, stopped_at=3)


@pytest.mark.parametrize(
    ("looked_at", "fields", "expected"),
    [
        (41, {"at": 43}, 42),
        (41, {"at": 100}, 48),  # It would have beaten again by 55.
        (41, {"at": 100, "store_pace": 15}, 70.5),
        (41, {"at": 9000}, 48),
        (60, {"at": 100}, 80),  # It billed without beating.
        (41, {"at": 100, "sightings": Sightings(99, 70, 72)}, 71),
    ],
)
def test_a_host_that_last_beat_at_40_and_is_gone(looked_at, fields, expected):
    seen = snapshot("gone", heartbeat=TRAINING, **fields)
    seen.lease.attempt.seen_billing_at = looked_at
    assert gone_at(seen.lease.attempt, seen) == expected


def test_another_commands_sighting_counts_too():
    seen = snapshot("gone", heartbeat=TRAINING)
    seen.lease.attempt.seen_billing_at, seen.lease.attempt.seen_stopped_at = 41, 43
    assert gone_at(seen.lease.attempt, seen) == 42


def test_traffic_that_no_heartbeat_told_of_is_in_the_result():
    result = RESULT.model_copy(update={"traffic_gb": (3, 0.5)})
    seen = snapshot("gone", on="vast", heartbeat=TRAINING.model_copy(update={"traffic_gb": (1, 1)}), result=result)
    assert status_of(seen).lease.attempt.traffic_gb == (3, 1)
