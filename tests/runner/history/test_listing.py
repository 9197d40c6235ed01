"""Filtering, sorting and the cached catalog."""

import csv
import io
import shutil
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

from facejob.base.errors import FacejobError
from facejob.cli.views.run_table import as_csv
from facejob.runner.history import catalog
from facejob.runner.history.listing import list_runs
from facejob.runner.history.query import Condition, Query, parse_moment
from facejob.store.layout import index_key
from tests.rigs.stored_runs import Shelf


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    shelf = Shelf(tmp_path_factory.mktemp("shelf"))
    shelf.add(name="old", created_at=time.time() - 5 * 86400, metrics={"accuracy": 0.99}, user="ann", job="eval.py")
    shelf.add(name="a", tags=["x"], metrics={"accuracy": 0.7, "val": {"loss": 0.2}}, params={"lr": 0.1, "opt": "Adam"})
    shelf.add(
        name="b", tags=["x", "Y"], metrics={"accuracy": 0.9, "val": {"loss": 0.4}}, args=["--lr", "1e-3", "--amp"]
    )
    shelf.add(name="nan", metrics={"accuracy": "NaN"}, status="failed", args=["lr=0.5", "--shift", "-2"])
    shelf.add(name="none", status="timed_out", note='=HYPERLINK("x")')
    return catalog.summaries(shelf.client())


@pytest.mark.parametrize(
    ("query", "names"),
    [
        (Query(), "none nan b a old"),
        (Query(tags=["x", "y"]), "b"),
        (Query(statuses=["Failed, timed-out"]), "none nan"),
        (Query(before="2d"), "old"),
        (Query(jobs=["./src/eval.py"]), "old"),
        (Query(jobs=["eval"], users=["Ann"]), "old"),
        (Query(since="2d", where=["accuracy ≥ .9"]), "b"),
        (Query(where=["accuracy!=0.9"]), "nan a old"),
        (Query(where=["lr<0.2", "accuracy>0"]), "b a"),
        (Query(where=["lr=0.001", "amp=true"]), "b"),
        (Query(where=["params.opt == 'adam'"]), "a"),
        (Query(where=["shift<0"]), "nan"),
        (Query(sort="accuracy"), "old b a nan none"),
        (Query(sort="accuracy:min"), "a b old nan none"),
        (Query(sort="val.loss", tags=["x"]), "a b"),
        (Query(sort="lr:max", statuses=["succeeded"]), "a b old"),
        (Query(sort="name"), "a b nan none old"),
    ],
)
def test_queries(runs, query, names):
    assert [run.name for run in query.select(runs)] == names.split()


@pytest.mark.parametrize(
    ("typed", "said"),
    [
        ({"where": ["acuracy>0.9"]}, "Did you mean accuracy"),
        ({"where": ["accuracy"]}, "in quotes"),
        ({"where": ["accuracy>90%"]}, "plain number"),
        ({"where": ["accuracy>0.5 and lr<1"]}, "Repeat --where"),
        ({"sort": "val_loss"}, "Did you mean val.loss"),
        ({"statuses": ["suceeded"]}, "Did you mean succeeded"),
        ({"tags": [" "]}, "--tag is empty"),
        ({"since": ""}, "such as 12h"),
        ({"since": "01/02/2027"}, "or a date"),
    ],
)
def test_what_cannot_be_meant(runs, typed, said):
    with pytest.raises(FacejobError, match=said):
        Query(**typed).select(runs)


@given(st.text("a.0-1e<>=! T:wd"))
def test_any_text_is_read_or_refused(text):
    for parse in Condition.parse, parse_moment:
        try:
            assert parse(text) is not None
        except FacejobError as error:
            assert repr(text) in str(error)


def test_csv_has_everything_and_no_formula(runs):
    rows = {row["name"]: row for row in csv.DictReader(io.StringIO(as_csv(runs, None)))}
    assert (rows["b"]["lr"], rows["b"]["val.loss"], rows["b"]["tags"]) == ("0.001", "0.4", "x,Y")
    assert rows["none"]["note"].startswith("'=")


@pytest.mark.parametrize("small", [1000, 0], ids=["whole index", "head of the index"])
def test_the_cache_follows_other_machines_and_reads_each_run_once(tmp_path, monkeypatch, small):
    monkeypatch.setattr(catalog, "_SMALL", small)
    monkeypatch.setattr(catalog, "_PAGE", 2)
    shelf, read = Shelf(tmp_path), []
    reading = catalog.read_summaries
    monkeypatch.setattr(catalog, "read_summaries", lambda c, ids, others: read.extend(ids) or reading(c, ids, others))

    def best():
        return [run.run_id for run in list_runs(shelf.client(), Query(tags=["x"], sort="score"), 2).runs]

    ids = [shelf.add(tags=["x"], metrics={"score": score}) for score in (9, 8, 1, 2, 3)]
    assert best() == ids[:2]
    ids += [shelf.add(tags=["x"], metrics={"score": score}) for score in (7, 0, 0)]
    shelf.edit(ids[0], untags=["x"])
    assert best() == [ids[1], ids[5]]
    shelf.store.delete([index_key(shelf.run(ids[1]).spec)])
    shutil.rmtree(tmp_path / "store/runs" / ids[1])
    assert best() == [ids[5], ids[4]]
    assert sorted(read) == sorted(ids)
    next((tmp_path / "home/cache/runs").iterdir()).write_text('{"columns": [')
    assert best() == [ids[5], ids[4]]


def test_a_first_list_starts_from_the_stores_summary_and_sees_what_came_after(tmp_path, monkeypatch):
    monkeypatch.setattr(catalog, "_SMALL", 3)
    shelf, asked, read = Shelf(tmp_path), [], catalog.read_summaries
    ids = [shelf.add(name=f"run{n}", metrics={"accuracy": n}) for n in range(5)]
    catalog.share_summaries(shelf.client("runner"))
    late = shelf.add(name="late")
    shelf.edit("run1", name="renamed")
    shelf.store.delete([index_key(shelf.run("run0").spec)])
    monkeypatch.setattr(catalog, "read_summaries", lambda c, ids, others: asked.extend(ids) or read(c, ids, others))

    def names(home):
        return [row.name for row in catalog.summaries(shelf.client(home))]

    assert names("new") == ["late", "run4", "run3", "run2", "renamed"] and asked == [late]
    shared = shelf.store.get("summaries.json")
    for number, damaged in enumerate([b"", b"[]", shared.replace(b'"run3"', b"[3]")]):
        shelf.store.put("summaries.json", damaged)
        assert names(f"other{number}") == names("new")
    catalog.Catalog(shelf.client("new")).forget([ids[4]])
    assert b"run3" in shelf.store.get("summaries.json") and b"run4" not in shelf.store.get("summaries.json")


def test_a_damaged_run_hides_no_other(tmp_path):
    shelf = Shelf(tmp_path)
    damaged, whole = shelf.add(), shelf.add()
    (tmp_path / "store/runs" / damaged / "spec.json").write_text("{")
    for limit in 20, None:
        assert [run.run_id for run in list_runs(shelf.client(), Query(), limit).runs] == [whole]
