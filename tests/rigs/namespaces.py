"""A cluster's own mounts, network and processes. Nothing in them outlives their first process."""

import os
import subprocess
import sys
from contextlib import contextmanager, suppress

import psutil

from tests.rigs.processes import ROOT, until


@contextmanager
def first_process(module, folder):
    """Runs `python -m MODULE FOLDER` there, and waits until it has written FOLDER/ready."""
    command = ["unshare", "-m", "-n", "-p", "-u", "-f", "--mount-proc", "--kill-child", sys.executable, "-m", module]
    with (folder / "log").open("w") as log:
        outer = subprocess.Popen([*command, folder], cwd=ROOT, stdout=log, stderr=log)
    try:
        until(lambda: (folder / "ready").exists() or outer.poll() is not None, 300)
        assert outer.poll() is None, (folder / "log").read_text()
        yield psutil.Process(outer.pid).children()[0]
    finally:
        outer.kill()
        outer.wait()


def adopt_orphans():
    while True:
        with suppress(ChildProcessError):
            os.wait()


def descendants_with(first, variable, value):
    found = []
    for process in first.children(recursive=True):
        with suppress(psutil.Error):
            if process.environ().get(variable) == value:
                found.append(process)
    return found


def kill_all(processes):
    assert processes
    for process in processes:
        with suppress(psutil.Error):
            process.kill()
