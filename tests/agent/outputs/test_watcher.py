"""A busy host may let the watcher look only now and then. Here it looks when the story says so."""

import os
import threading
import time
import zipfile
from types import SimpleNamespace

import pytest

from facejob.agent.outputs.outbox import Outbox
from facejob.agent.outputs.tree import Tree
from facejob.agent.outputs.verdicts import JobEnd
from facejob.agent.outputs.watcher import Watcher
from facejob.providers.host_folder import HostFolder


def point_after(story, folder):
    """`NAME` writes a file, `-NAME` deletes one, `?` looks, a number waits, and `crash` brings a new agent."""

    def new_watcher():
        return Watcher(Tree(host.work, SimpleNamespace(inputs=[], exclude=[], outputs=[])), Outbox(host, print))

    host, counts = HostFolder(folder), {}
    for path in host.work, host.spool:
        path.mkdir()
    watcher, end = new_watcher(), None
    watcher.events.start()
    for word in story.split():
        time.sleep(0.03)  # The file clock ticks slowly.
        path = host.work / word.lstrip("-")
        if word == "?":
            watcher._look(dict, threading.Event(), None)
        elif word.isdigit():
            time.sleep(int(word))
        elif word == "crash":
            watcher, end = new_watcher(), JobEnd(0)
            watcher.recall()
        elif word[0] == "-":
            path.unlink()
            if not os.listdir(path.parent):
                path.parent.rmdir()
        else:
            path.parent.mkdir(exist_ok=True)
            counts[word] = counts.get(word, 0) + 1
            with zipfile.ZipFile(path, "w") as archive:
                archive.writestr("x", bytes(counts[word]))
    watcher.finish(end or JobEnd(time.time(), exit_code=137))
    usable = [version for version in watcher.outbox.finished_versions() if version.can_be_read()]
    return " ".join(sorted(f"{version.name}@{version.size - 100}" for version in usable))


@pytest.mark.parametrize(
    ("story", "point"),
    [
        ("m.pt o.pt ?", "m.pt@1 o.pt@1"),
        ("m.pt o.pt m.pt ?", ""),
        ("m.pt o.pt m.pt ? o.pt ?", "m.pt@2 o.pt@2"),
        ("m.pt o.pt m.pt ? o.pt m.pt o.pt ? m.pt o.pt", "m.pt@4 o.pt@4"),
        ("start.pt m.pt m.pt m.pt ?", "m.pt@3 start.pt@1"),
        ("m.pt o.pt m.pt crash", ""),
        ("m.pt o.pt 1 ? m.pt o.pt m.pt crash", ""),
        ("m.pt o.pt 1 ? m.pt o.pt crash", "m.pt@2 o.pt@2"),
        ("step-1/m.pt ? step-1/o.pt -step-1/m.pt -step-1/o.pt step-2/m.pt ?", ""),
        (
            "step-1/m.pt ? step-1/o.pt -step-1/m.pt -step-1/o.pt step-2/m.pt ? step-2/o.pt",
            "step-2/m.pt@1 step-2/o.pt@1",
        ),
        ("step-1/m.pt step-1/o.pt.tmp ? -step-1/o.pt.tmp step-1/o.pt ?", "step-1/m.pt@1 step-1/o.pt@1"),
    ],
)
def test_saves_that_pass_between_looks_are_never_mixed(tmp_path, story, point):
    assert point_after(story, tmp_path) == point
