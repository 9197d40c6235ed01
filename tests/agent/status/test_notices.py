"""`--notify`."""

import json
import threading
from types import SimpleNamespace

import pytest

from facejob.agent.status.notices import IDLE_SECONDS, Notifier
from facejob.records.notice import Hook
from facejob.records.progress import Heartbeat
from tests.rigs.processes import HttpServer


class Webhook(HttpServer):
    def __init__(self):
        super().__init__()
        self.notices, self.refusals = [], []

    def handle(self, request):
        if self.refusals:
            return request.reply(self.refusals.pop(0), b"")
        self.notices.append(json.loads(request.body))
        return request.reply(200, b"ok")


@pytest.fixture
def hook():
    with Webhook() as server:
        yield server


def notifier(hook, heartbeat, said):
    spec = SimpleNamespace(run_id="aaaaaaaaaa", name="<!channel>", job="train.py")
    launch = SimpleNamespace(spec=spec, hook=Hook(url=f"{hook.url}/T0KEN", spent_usd=2), allowance=None)
    return Notifier(launch, heartbeat, said.append)


def test_one_notice_for_each_idle_spell(hook):
    over, idleness = threading.Event(), [0, IDLE_SECONDS, IDLE_SECONDS + 5, 0, IDLE_SECONDS]

    def heartbeat():
        return Heartbeat(status="running", started_at=0, gpu_idle_seconds=idleness[0], metrics={"loss": 0.25})

    def wait(_):
        idleness.pop(0)
        return not idleness

    over.wait = wait
    hook.refusals = [503]
    notifier(hook, heartbeat, []).follow_gpus(over)
    assert [notice["event"] for notice in hook.notices] == ["gpu_idle"] * 2
    assert hook.notices[0]["text"] == (
        "Run &lt;!channel&gt; (aaaaaaaaaa) is running: its GPU has been idle for 2m. loss 0.25. Cost: $2.00."
    )


def test_a_refusal_is_mentioned_without_the_url(hook):
    said, hook.refusals = [], [404]
    notifier(hook, lambda: Heartbeat(started_at=0), said).held("the store is down")
    assert said == ["the --notify URL was not told: it answered 404."]
