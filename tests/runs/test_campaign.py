"""A slice of the fault campaign."""

import json
import subprocess
import sys

import pytest

from tests.rigs.processes import ROOT, program

pytestmark = pytest.mark.slow


def campaign(*arguments):
    program("minio")
    command = [sys.executable, "-m", "bench.campaign", "--parallel", "2", *arguments]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    return json.loads(done.stdout), done.stderr


def test_nothing_is_lost():
    summary, trials = campaign("--runs", "14", "--providers", "local,local,local,runpod,vast")
    assert summary["violations"] == {} and summary["requests_tampered_with"], trials


def test_it_catches_an_agent_that_does_not_verify():
    summary, _ = campaign("--runs", "6", "--providers", "local", "--without-verification")
    assert summary["violations"]["false success"]
