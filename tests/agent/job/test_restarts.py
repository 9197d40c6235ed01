import hashlib

import pytest

from facejob.agent.job.restarts import Restarts
from facejob.records.manifest import FileEntry


def _point(text):
    """Such as `last.pt=1 train.log=2`: names and their contents."""
    pairs = (word.split("=") for word in text.split())
    return [FileEntry(path=n, size=1, sha256=hashlib.sha256(c.encode()).hexdigest(), key="files/0/x") for n, c in pairs]


@pytest.mark.parametrize(
    ("tries", "reads", "stalls"),
    [
        (["last.pt=1", "last.pt=2", "last.pt=3"], True, 0),
        (["last.pt=1", "last.pt=1", "last.pt=2"], True, 0),
        (["", "", ""], True, 2),
        (["train.log=1", "train.log=2", "train.log=3"], True, 2),
        (["last.pt=1", "last.pt=2", "last.pt=1", "last.pt=2"], True, 2),
        (["last.pt=1", "last.pt=2", "last.pt=3"], False, 2),
        (["a/last.pt=1", "a/last.pt=1 b/last.pt=2", "a/last.pt=1 b/last.pt=2 c/last.pt=3"], False, 2),
        (["1.json=1", "1.json=1 2.json=2", "1.json=1 2.json=2 3.json=3"], False, 0),
        (["state.json=1", "state.json=2", "state.json=3"], False, 2),
    ],
)
def test_restarts_without_progress_are_counted(tries, reads, stalls):
    restarts = Restarts()
    for number, files in enumerate(tries):
        restarts.started_over = not reads
        for _ in "by the agent that leaves", "by the next":
            restarts.judge(number, _point(files))
    assert restarts.stalls == stalls
