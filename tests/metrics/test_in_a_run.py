"""From a script's own files to the heartbeat, the gate and the receipt."""

import pytest

from facejob.records.progress import Heartbeat
from facejob.store.layout import run_records
from facejob.store.registry import open_store
from tests.metrics.events import events
from tests.rigs.processes import until


def test_events_are_followed_live_and_judged_at_the_end(user):
    user.env["KEY"] = "hunter22"
    (user.signals / "events").write_bytes(events({"acc": [0.5], "hunter22": [1]}))
    user.write("old/all_results.json", '{"acc": 1, "f1": 1}')
    user.script(f"""
        os.mkdir("tb"); log = open("tb/events.out.tfevents.1.host", "wb", buffering=0)
        log.write(open(os.environ["SIGNALS"] + "/events", "rb").read())
        wait_for("seen"); log.write({events({"acc": [0.9]}, 1)!r})
    """)
    gates = ("--gate", "acc>=0.9", "--gate", "f1>0")
    run = user.json("run", "train.py", "--secret", "KEY", *gates, "--detach")["run_id"]
    records = run_records(open_store(str(user.home / "store"), None), run)
    assert until(lambda: (beat := records.read(Heartbeat)) and beat.metrics) == {"acc": 0.5, "***": 1}
    user.tell("seen")
    receipt = user.json("runs", "wait", run, expect=5)
    assert [gate["passed"] for gate in receipt["gates"]] == [True, False]
    assert receipt["metric_sources"] == dict.fromkeys(["acc", "***"], "tb/events.out.tfevents.1.host")


@pytest.mark.slow
def test_a_resumed_run_is_judged_on_what_it_added(user):
    user.script("""
        write("model.pt", sys.argv[1].encode())
        open("log.jsonl", "a").write(sys.argv[1] + "\\n")
    """)
    user("run", "train.py", "--metrics", "log.jsonl", "--gate", "acc>0.5", "--", '{"acc": 0.9, "loss": 2}')
    receipt = user.json("run", "train.py", "--metrics", "log.jsonl", "--resume", "last", "--", '{"loss": 1}')
    assert receipt["metrics"] == {"loss": 1}
    assert "no metric acc" in user("publish", "last", "a/b", "--gate", "acc>0.5", "--dry-run", expect=5).stdout
