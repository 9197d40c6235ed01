"""`runs rm`, `storage` and `cache prune`."""

import pytest

from facejob.base.errors import FacejobError
from facejob.records.spec import Input
from facejob.runner.history.query import Query
from facejob.runner.tidy.caches import Caches, cached_images
from facejob.runner.tidy.removal import Removal
from facejob.runner.tidy.usage import store_usage
from tests.rigs.stored_runs import Shelf


@pytest.fixture
def shelf(tmp_path):
    return Shelf(tmp_path)


def taking(prefix):
    return [Input(name="data", kind="stored", source="/data", prefixes={"": prefix})]


def remove(shelf, *typed, force=False, **filters):
    removal = Removal(shelf.client(), force=force)
    removal.plan(typed, Query(**filters))
    return set(removal.carry_out()), [item.run_id for item in removal.skipped]


def test_filters_pass_over_what_another_run_refers_to(shelf):
    first = shelf.add(status="failed")
    second = shelf.add(status="failed", inputs=taking(f"runs/{first}/"))
    third, other = shelf.add(inputs=taking(f"runs/{second}/")), shelf.add(status="failed", name="x", tags=["t"])
    shelf.edit(other, name="y")
    assert remove(shelf, statuses=["failed"]) == ({other}, [second, first])
    with pytest.raises(FacejobError, match=f"an input of {third}"):
        remove(shelf, first, second)
    assert remove(shelf, first, force=True) == ({first}, [])
    assert remove(shelf, second, third) == ({second, third}, [])
    assert not list(shelf.store.list(""))


def test_nothing_is_removed_for_want_of_a_choice(shelf):
    run_id = shelf.add()
    for typed, filters in ((), {}), ((run_id,), {"tags": ["a"]}), ((), {"tags": [""]}), ((run_id, "nosuchrun"), {}):
        with pytest.raises(FacejobError):
            remove(shelf, *typed, **filters)
    assert shelf.find(run_id)


def test_only_inputs_that_no_run_can_refer_to_are_pruned(shelf):
    used, unused, unfinished = (f"inputs/{digit * 64}/" for digit in "abc")
    for prefix in used, unused, unfinished:
        shelf.store.put(f"{prefix}files/0/data", bytes(1000))
    for prefix in used, unused:
        shelf.store.put(f"{prefix}manifests/{0:08}-{0:064}.json", b"")
    run_id, damaged = shelf.add(inputs=taking(used), files={"model.pt": bytes(5000)}), shelf.add()
    usage = store_usage(shelf.client())
    assert (usage.runs[0].run_id, usage.runs[0].files) == (run_id, 5000)
    assert usage.size == sum(item.size for item in shelf.store.list(""))
    assert [(given.used_by, given.sources) for given in usage.inputs if given.used_by] == [([run_id], ["/data"])]

    spec = shelf.folder / "store/runs" / damaged / "spec.json"
    whole = spec.read_bytes()
    spec.write_text("{")
    assert all(damaged in item.kept for item in Caches(shelf.client("other")).find(["inputs"]))
    spec.write_bytes(whole)
    [item] = [item for item in Caches(shelf.client()).find(["inputs"]) if not item.kept]
    late = shelf.add(inputs=taking(unused))
    with pytest.raises(FacejobError, match=late):
        item.remove()
    remove(shelf, late)
    for item in Caches(shelf.client(), unfinished=True).find(["inputs"]):
        item.remove()
    assert {item.key[: len(used)] for item in shelf.store.list("inputs/")} == {used}


def test_environments_stay_while_a_job_runs(user):
    (folder := user.home / "cache/environments/abc").mkdir(parents=True)
    (folder / "torch.so").write_bytes(bytes(2048))
    user.script("wait_for('end')")
    run_id = user.json("run", "train.py", "--detach")["run_id"]
    assert run_id in user("cache", "prune", "environments", "--yes").stdout and folder.exists()
    user.tell("end")
    user("runs", "wait", run_id)
    assert "Freed 2.0 KiB" in user("cache", "prune", "environments", "--yes").stdout
    assert not list(folder.parent.iterdir())


def test_only_our_images_that_lie_under_no_container():
    def image(tag, layers):
        return {"Id": layers, "RepoTags": [tag], "RootFS": {"Layers": list(layers)}, "Size": 10 ** len(layers)}

    ours = [image(f"facejob/{name}:{'0' * 20}", layers) for name, layers in (("a", "BA"), ("b", "BAX"), ("c", "BAY"))]
    images = [image("python:3.12", "B"), image("facejob/mine:latest", "BM"), *ours]
    found = [(item.name[:9], item.size, bool(item.kept)) for item in cached_images(images, {"BAX"}, print)]
    assert found == [("facejob/b", 900, True), ("facejob/c", 900, False), ("facejob/a", 90, True)]
