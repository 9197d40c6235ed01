import itertools

import pytest

from facejob.agent.status.pacing import Pacing
from facejob.records.progress import Heartbeat

RUNNING = Heartbeat(started_at=0, status="running")


def an_hour(pace, heartbeat_at):
    pacing, turns = Pacing(pace, 0, RUNNING), [turn * pace for turn in range(1, int(3600 / pace))]
    return [at for at in turns if pacing.listens(at)], [at for at in turns if pacing.beats(at, heartbeat_at(at))]


def longest_gap(times):
    return max(later - earlier for earlier, later in itertools.pairwise([0, *times]))


def test_a_quiet_run_makes_few_requests_and_still_hears_a_cancel():
    reads, beats = an_hour(1, lambda at: RUNNING.model_copy(update={"at": at, "gpu_idle_seconds": at}))
    assert len(reads) + 2 * len(beats) < 1200
    assert longest_gap(reads) == 6 and longest_gap(beats) == 15


@pytest.mark.parametrize("pace", [0.25, 1, 15])
def test_news_is_told_as_often_as_the_store_allows(pace):
    reads, beats = an_hour(pace, lambda at: RUNNING.model_copy(update={"metrics": {"step": at}}))
    assert longest_gap(beats) == 5 * pace and longest_gap(reads) <= max(6, pace)


def test_a_new_status_is_told_at_once():
    _, beats = an_hour(1, lambda at: RUNNING.model_copy(update={"status": "saving"}) if at >= 17 else RUNNING)
    assert beats[:3] == [15, 17, 32]
