"""A slice of the fault campaign, and its judge on cases whose answer is known."""

import json
import subprocess
import sys

import pytest

from bench.campaign import judge
from bench.campaign.stored import assemble
from bench.campaign.truth import Truth
from tests.rigs.processes import ROOT, program


def campaign(*arguments):
    program("minio")
    command = [sys.executable, "-m", "bench.campaign", "--parallel", "3", *arguments]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    return json.loads(done.stdout), done.stderr


@pytest.mark.long
def test_nothing_is_lost():
    summary, trials = campaign("--runs", "14", "--providers", "local,local,local,runpod,vast")
    assert summary["violations"] == {} and summary["requests_tampered_with"], trials
    assert summary["resumed"]["a save"], trials


@pytest.mark.long
def test_it_catches_an_agent_that_does_not_verify():
    summary, _ = campaign("--runs", "6", "--providers", "local", "--without-verification")
    assert summary["violations"]["false success"]


def pairs_saved(journal, gap):
    """Twice, a job rewrites `a` and then `b`. A digest is the name and the step."""
    events = []
    for step in 1, 2:
        save = {"step": step, "paths": ["a", "b"], "folder": "", "known_library": False}
        events.append({"event": "saving", "at": 10 * step, **save})
        for path, at in ("a", 10 * step), ("b", 10 * step + gap):
            facts = {"path": path, "at": at, "digest": f"{path}{step}", "last_write": at}
            events += [{"event": event, **facts} for event in ("opening", "appeared", "closed")]
    journal.write_text("".join(json.dumps(event) + "\n" for event in events))
    return Truth(journal)


def state(digests):
    return {digest[0]: (1, digest) for digest in digests.split()}


@pytest.mark.parametrize(
    ("digests", "gap", "is_fair"),
    [
        ("", 0.1, True),
        ("a1 b1", 0.1, True),
        ("a2 b2", 0.1, True),
        ("a1", 1, True),
        ("a1", 0.1, False),
        ("a2", 1, False),
        ("a2 b1", 1, False),
        ("a2 b?", 0.1, False),
    ],
)
def test_the_judge_knows_which_states_the_job_had(tmp_path, digests, gap, is_fair):
    assert (not judge.never_had(state(digests), pairs_saved(tmp_path / "journal", gap))) == is_fair


def test_the_judge_sees_a_point_followed_by_none(tmp_path):
    truth = pairs_saved(tmp_path / "journal", 0.1)
    assert not judge.lapses([state(""), state("a1 b1"), state("a2 b2")], truth)
    assert judge.lapses([state("a1 b1"), state("a2 b1"), state("a2 b2")], truth)


def test_the_judge_applies_changes_up_to_a_gap():
    def record(kind, sequence, files, point, **more):
        body = {"format": 2, "sequence": sequence, "files": files, "points": [{"number": point}], **more}
        return {f"store/runs/new/{kind}/{sequence:08}-{'0' * 64}.json": body}

    log = {"path": "log", "since": 1, "segments": [{"key": "s1"}, {"key": "s2"}]}
    old = {"path": "model", "since": 1, "key": "m1", "origin": "runs/old/"}
    new = {"path": "model", "since": 3, "key": "m2", "version": 2}
    grown = log | {"kept_segments": 1, "segments": [{"key": "s3"}]}
    stored = assemble(
        record("manifests", 1, [log, old, {"path": "gone", "since": 1, "key": "g"}], 1)
        | record("changes", 2, [grown, old | {"until": 3}, new], 2, removed=["gone"])
        | record("changes", 4, [], 3)
    )
    assert {path: stored.keys_of(entry) for path, entry in stored.point().items()} == {
        "log": ["store/runs/new/s1", "store/runs/new/s3"],
        "model": ["store/runs/old/m1"],
    }
