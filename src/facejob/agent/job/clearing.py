"""Deleting a run's files from its host."""

import os
import shutil
import subprocess
from contextlib import suppress
from pathlib import Path

from facejob.providers.host_folder import HostFolder
from facejob.records.launch import Launch

MANY_FILES = 1000


def clear(folder: HostFolder, launch: Launch, outputs: int) -> None:
    """The user waits for the agent's end, so a folder of many files is moved away, and deleted after that."""
    if launch.trash and launch.spec.code.files + outputs > MANY_FILES:
        with suppress(OSError):
            (trash := Path(launch.trash)).mkdir(0o700, exist_ok=True)
            folder.work.rename(trash / folder.root.name)
            nowhere = subprocess.DEVNULL
            # With whatever an earlier deletion left.
            subprocess.Popen(["rm", "-rf", "--", *os.listdir(trash)], cwd=trash, stdout=nowhere, stderr=nowhere)
    for path in folder.work, folder.scratch, folder.inputs, folder.spool:
        shutil.rmtree(path, ignore_errors=True)
