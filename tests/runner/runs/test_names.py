"""A run's name, tags and note."""

import pytest

from facejob.base.errors import FacejobError
from facejob.records.labels import checked_labels
from tests.rigs.stored_runs import Shelf


@pytest.fixture
def shelf(tmp_path):
    return Shelf(tmp_path)


@pytest.mark.parametrize("name", ["last", " LAST ", "a/b", "-x", "sweep:a", "a\x1b[2J", "x" * 101, "\udcff"])
def test_names_that_are_refused(name):
    with pytest.raises(FacejobError):
        checked_labels(name, [], None)


def test_tags_as_people_type_them():
    assert checked_labels(" ", ["a, b", "A", "café", "cafe\u0301", ""], "").tags == ["a", "b", "café"]


def test_a_name_wins_over_the_start_of_an_id_unless_it_deletes(shelf):
    shelf.add("baseaaaaaa")
    named = shelf.add(name="Base")
    assert shelf.find("base") == shelf.find("BASE ") == named
    assert shelf.find("basea") == "baseaaaaaa"
    with pytest.raises(FacejobError, match="several runs"):
        shelf.find("base", deleting=True)


def test_a_shared_name_means_the_newest_and_deletes_nothing(shelf):
    older, newer = shelf.add(name="try 1"), shelf.add(name="try 1")
    assert shelf.find("try 1") == newer
    with pytest.raises(FacejobError, match=older):
        shelf.find("try 1", deleting=True)
    shelf.edit(newer, name="experiment")
    assert (shelf.find("try 1", deleting=True), shelf.find("experiment")) == (older, newer)
    shelf.edit(newer, name="")
    with pytest.raises(FacejobError, match="no run"):
        shelf.find("experiment")


def test_an_edit_reaches_another_machine_and_leaves_with_the_run(user):
    user.env["FACEJOB_STORE"] = str(user.folder / "shared")
    user.script("")
    first = user.json("run", "train.py", "--name", "one", "--tag", "a,b", "-p", "n=3", "--", "--n", "{n}")
    assert (first["name"], first["tags"], first["args"]) == ("one", ["a", "b"], ["--n", "3"])
    assert first["user"] and first["command"] == ["python", "train.py", "--n", "3"]
    user("runs", "edit", "one", "--name", "two", "--untag", "a", "--tag", "c", "--note", "the best")
    seen = user.elsewhere().json("runs", "receipt", "two")
    assert (seen["run_id"], seen["tags"], seen["note"]) == (first["run_id"], ["b", "c"], "the best")
    assert "no run one" in user.error("runs", "show", "one")
