"""Nodes with separate disks, each a folder here."""

import os

import pytest

from facejob.agent.job.process import Writer
from facejob.agent.nodes.disk import OwnDisk
from facejob.agent.nodes.merging import Merger, take_own_variants
from facejob.agent.outputs.tree import Tree
from facejob.records.spec import Spec


class Nodes:
    def __init__(self, folder, restored):
        self.folder, self.alive = folder, True
        for rank in range(3):
            (folder / str(rank)).mkdir()
            self.write(rank, restored)
            take_own_variants(folder / str(rank), rank)
        self.disks = [OwnDisk(Tree(folder / str(rank), Spec.model_construct())) for rank in range(3)]
        self.merger = Merger(self.disks, folder / "merged", folder / "copies")
        self.merger.begin_with((name, folder / "0" / name) for name in restored)

    def write(self, rank, files, mode="w"):
        for name, text in files.items():
            (path := self.folder / str(rank) / name).parent.mkdir(parents=True, exist_ok=True)
            with path.open(mode) as file:
                file.write(text)

    def keep_open(self, rank, name):
        inode = (self.folder / str(rank) / name).stat().st_ino
        self.disks[rank].writers = lambda: {inode: Writer(1, lives=lambda _: self.alive)}

    def merged(self, **how):
        self.is_complete = self.merger.merge(**how)
        root = self.folder / "merged"
        return {str(path.relative_to(root)): path.read_text() for path in root.rglob("*") if path.is_file()}


@pytest.fixture
def nodes(tmp_path):
    return Nodes(tmp_path, {})


def test_node_0s_is_the_file_and_others_that_differ_are_beside_it(nodes):
    nodes.write(2, {"a.json": "2", "b.json": "same"})
    assert nodes.merged() == {"a.json": "2", "b.json": "same"}
    nodes.write(0, {"a.json": "0", "b.json": "same"})
    assert nodes.merged() == {"a.json": "0", "a.node2.json": "2", "b.json": "same"}
    os.unlink(nodes.folder / "2/a.json")
    assert nodes.merged() == {"a.json": "0", "b.json": "same"}
    assert len(list((nodes.folder / "copies").iterdir())) == 3


def test_a_save_waits_for_the_node_that_is_still_writing_but_logs_do_not(nodes):
    nodes.write(0, {"step1/rank0.pt": "0", "train.log": "x"})
    nodes.write(1, {"step1/rank1.pt": "half"})
    nodes.keep_open(1, "step1/rank1.pt")
    assert nodes.merged() == {"train.log": "x"}
    nodes.write(1, {"step1/rank1.pt": "whole"})
    nodes.disks[1].writers = dict
    assert nodes.merged() == {"train.log": "x", "step1/rank0.pt": "0", "step1/rank1.pt": "whole"}


def test_without_a_lost_nodes_part_no_part_is_taken(nodes):
    def gone(**_):
        raise ConnectionError

    nodes.write(0, {"step1/__0_0.distcp": "0", "step1/.metadata": "m", "train.log": "x"})
    nodes.disks[1].changes = gone
    assert nodes.merged(final=True) == {"train.log": "x"} and not nodes.is_complete


@pytest.mark.parametrize(("succeeded", "name"), [(True, "last.pt"), (False, "last.pt.partial")])
def test_a_file_whose_writer_vanished_is_judged_by_the_jobs_end(nodes, succeeded, name):
    nodes.write(1, {"last.pt": "w"})
    nodes.keep_open(1, "last.pt")
    nodes.merged()
    nodes.alive, nodes.disks[1].writers = False, dict
    assert nodes.merged() == {} and nodes.merged(final=True, succeeded=succeeded) == {name: "w"}


def test_of_a_growing_log_only_the_new_end_is_sent(nodes):
    nodes.write(1, {"train.log": "x" * 10**6})
    nodes.merged()
    read, sent = nodes.disks[1].read, []
    nodes.disks[1].read = lambda *wanted: sent.append(wanted[2]) or read(*wanted)
    nodes.write(1, {"train.log": "end"}, "a")
    assert nodes.merged() == {"train.log": "x" * 10**6 + "end"} and sum(sent) < 10**5
    nodes.write(1, {"train.log": "y" * 2 * 10**6})
    assert nodes.merged() == {"train.log": "y" * 2 * 10**6}


def test_after_a_restore_each_node_goes_on_with_its_own_bytes(tmp_path):
    nodes = Nodes(tmp_path, {"rng.pt": "0", "rng.node1.pt": "1", "old/w.pt": "w"})
    assert [(tmp_path / f"{rank}/rng.pt").read_text() for rank in range(3)] == ["0", "1", "0"]
    nodes.write(1, {"rng.pt": "1 again"})
    os.unlink(tmp_path / "0/old/w.pt")
    assert nodes.merged() == {"rng.pt": "0", "rng.node1.pt": "1 again"}
