"""Long curves: what is drawn, and what is fetched for it."""

import pytest

from facejob.base.settings import Settings
from facejob.runner.client import Client
from facejob.runner.runs import artifacts
from facejob.runner.runs.curves import RunCurves
from facejob.runner.runs.lookup import find_run
from facejob.store.backends.folder import FolderStore

SCRIPT = """
    log = open("metrics.jsonl", "w")
    for part in range(3):
        for step in range(part * 15_000, (part + 1) * 15_000):
            log.write(f'{{"step": {step}, "loss": {99 if step == 7777 else step % 2}}}\\n')
        log.flush()
        wait_for(f"seen{part}")
"""


@pytest.mark.slow
def test_a_long_curve_is_fetched_once_while_it_grows_and_as_a_sketch_afterwards(user, monkeypatch):
    user.script(SCRIPT)
    run_id = user.json("run", "train.py", "--detach")["run_id"]
    run, fetched, get = (
        find_run(Client(Settings(home=user.home, store=str(user.home / "store"))), run_id),
        [],
        FolderStore.get,
    )

    def counted(store, key, *part):
        data = get(store, key, *part)
        fetched.append(len(data) * ("/files/" in key or "/packs/" in key))
        return data

    def files():
        return artifacts.current(artifacts.stored_versions(run))

    monkeypatch.setattr(FolderStore, "get", counted)
    live = RunCurves(run.spec)
    for part, size in enumerate([393_891, 798_891, 1_203_891]):
        user.committed(lambda stored, size=size: any(entry.size == size for entry in stored))
        fetched.clear()
        sketch = live.sketches(files())["loss"]
        user.tell(f"seen{part}")
    assert sum(fetched) == 405_000
    assert len(sketch.xs) <= 802 and sketch.xs[sketch.ys.index(99)] == 7777 and sketch.xs[-1] == 44_999
    assert sketch.means.ys[0] == pytest.approx(0.5, abs=0.03)

    user("runs", "wait", run_id)
    fetched.clear()
    finished = RunCurves(run.spec)
    assert finished.sketches(files()) == {"loss": sketch} and not sum(fetched)
    assert finished.between(files(), "step", 100, 200)["loss"].xs == list(range(99, 202))
    stored = user.home / f"store/runs/{run_id}/sketches.json"
    for damaged in "{", f'{{"of_files": "{"0" * 64}", "curves": {{"a": {{"x_label": "", "xs": [1], "ys": [1]}}}}}}':
        stored.write_text(damaged)
        assert RunCurves(run.spec).sketches(files()) == {"loss": sketch}
