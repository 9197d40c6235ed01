"""A busy host may let the watcher look only now and then. Here it looks when the story says so."""

import os
import sys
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


def new_watcher(host):
    for path in host.work, host.spool:
        path.mkdir(exist_ok=True)
    return Watcher(Tree(host.work, SimpleNamespace(inputs=[], exclude=[], outputs=[])), Outbox(host, print))


def look(watcher):
    watcher._look(dict, threading.Event(), None)


def save(path, size):
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("x", bytes(size))


def point_after(story, folder):
    """`NAME` writes a file, `-NAME` deletes one, `?` looks, a number waits, and `crash` brings a new agent."""
    host, counts = HostFolder(folder), {}
    watcher, end = new_watcher(host), None
    watcher.events.start()
    for word in story.split():
        time.sleep(0.03)  # The file clock ticks slowly.
        path = host.work / word.lstrip("-")
        if word == "?":
            look(watcher)
        elif word.isdigit():
            time.sleep(int(word))
        elif word == "crash":
            watcher, end = new_watcher(host), JobEnd(0)
            watcher.recall()
        elif word[0] == "-":
            path.unlink()
            if not os.listdir(path.parent):
                path.parent.rmdir()
        else:
            path.parent.mkdir(exist_ok=True)
            counts[word] = counts.get(word, 0) + 1
            save(path, counts[word])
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
        ("m.pt 1 ? before.png m.pt after.png crash", "before.png@1 m.pt@2"),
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


@pytest.mark.parametrize("write", [save, lambda path, step: path.write_bytes(bytes([step]) * (100 + step))])
def test_a_file_that_is_seen_while_it_is_truncated_stays_in_step(tmp_path, monkeypatch, write):
    def point_with(names, step):
        for name in names:
            write(host.work / name, step)
        for pause in 0.03, 0.3:
            time.sleep(pause)
            look(watcher)
        return {version.name: version.size - 100 for version in watcher.outbox.finished_versions()}

    monkeypatch.setattr("facejob.agent.outputs.watcher.LIVES_ON_SECONDS", 0.05)
    monkeypatch.setattr("facejob.agent.outputs.saves.QUIET_SECONDS", 0.05)
    watcher = new_watcher(host := HostFolder(tmp_path))
    for step in 1, 2:
        point_with(["m.pt", "o.pt"], step)

    # Linux sets the size first, and the times once it has freed the blocks: 0.25 s later for 300 MB on ext4.
    model, stat = host.work / "m.pt", os.stat
    kept = "st_ino", "st_mode", "st_mtime", "st_mtime_ns", "st_ctime", "st_ctime_ns"
    halfway = SimpleNamespace(st_size=0, **{name: getattr(model.stat(), name) for name in kept})
    os.truncate(model, 0)
    with monkeypatch.context() as patch:
        patch.setattr(os, "stat", lambda path, **how: halfway if path == str(model) else stat(path, **how))
        look(watcher)

    assert point_with(["m.pt"], 3) == {"m.pt": 2, "o.pt": 2}
    assert point_with(["o.pt"], 3) == {"m.pt": 3, "o.pt": 3}


@pytest.mark.skipif(sys.platform != "linux", reason="needs inotify")
@pytest.mark.parametrize("job_reads", [False, True])
def test_only_a_reading_before_the_first_write_counts_as_resuming(tmp_path, job_reads):
    watcher = new_watcher(host := HostFolder(tmp_path))
    save(given := host.work / "last.pt", 1)
    watcher.events.start()
    watcher.events.notice_reading([str(given)])
    if job_reads:
        given.read_bytes()
    save(given, 2)
    time.sleep(0.03)
    for _ in range(2):  # The watcher reads the new version itself.
        look(watcher)
    assert watcher.events.unread != job_reads
