import time

from hypothesis import given
from hypothesis import strategies as st

from facejob.cli.views.live import LiveReporter
from facejob.cli.views.trends import sparkline
from facejob.records.hosts import Attempt, Lease, Offer
from facejob.records.progress import GpuUse, Heartbeat
from facejob.runner.runs.state import RunState


def test_it_shows_curves_gpu_cost_and_the_restore_points_age(monkeypatch):
    reporter = LiveReporter()
    monkeypatch.setattr(reporter, "_start", lambda: None)
    attempt = Attempt(offer=Offer(provider="runpod", usd_per_hour=3), created_at=time.time() - 1800, host_id="1")
    for step in range(12_000):
        metrics = {"step": step + 1, "loss": 1 - step / 12_000, "\x1b[2J": 1}
        gpus = [GpuUse(name="a100", percent=97, memory_mb=2048)]
        beat = Heartbeat(status="running", started_at=0, at=100, point_at=10, metrics=metrics, gpus=gpus)
        reporter.state("aaaaaaaaaa", RunState("running", lease=Lease(attempts=[attempt]), heartbeat=beat))
    with reporter._console.capture() as capture:
        reporter._console.print(reporter._render())
    for text in "step 12,000", "██▇", "▂▁▁", "GPU 97%, 2.0 GiB", "restore point 1m30s old", "$1.50 so far", "\\x1b[2J":
        assert text in capture.get()


@given(st.lists(st.floats(allow_nan=False, allow_infinity=False), min_size=1))
def test_any_numbers_make_a_curve(values):
    assert len(sparkline(values, 8)) == min(8, len(values))
