"""Inputs that a container can write into, while the user's folder stays as it is."""

import os
import re
from pathlib import Path

import psutil
from docker.types import DriverConfig
from docker.types import Mount as DockerMount

from docker import APIClient
from facejob.images.engine import translating
from facejob.providers.host_folder import CONTAINER_FOLDER, HostFolder
from facejob.providers.protocol import HostRequest, Mount

_IMAGE = "image"
_BREAKS_MOUNT_OPTIONS = re.compile(r'[,:\\"\x00-\x1f]')


def overlays_for(request: HostRequest, folder: HostFolder) -> dict[Mount, DockerMount]:
    """Volumes to use instead of read-only mounts. They have no names, so they go with the container."""
    volumes = {}
    for mount in request.mounts:
        if mount.input_name and _can_overlay(Path(mount.source), folder.root.resolve()):
            upper, work = folder.written_into(mount.input_name), folder.overlays / "work" / mount.input_name
            for path in upper, work:
                path.mkdir(parents=True, exist_ok=True)
            (folder.overlays / _IMAGE).write_text(request.image)
            # Whole files in the upper folder, and nothing in the other, is what a recovery without Docker needs.
            options = f"lowerdir={mount.source},upperdir={upper},workdir={work},index=off,metacopy=off"
            driver = DriverConfig("local", {"type": "overlay", "device": "overlay", "o": options})
            volumes[mount] = DockerMount(mount.target, None, no_copy=True, driver_config=driver)
    return volumes


def _can_overlay(source: Path, host_folder: Path) -> bool:
    if not source.is_dir() or host_folder.is_relative_to(source):
        return False
    hides_a_mount = any(disk.mountpoint.startswith(f"{source}/") for disk in psutil.disk_partitions(all=True))
    return not hides_a_mount and not _BREAKS_MOUNT_OPTIONS.search(f"{source}{host_folder}")


def remove_overlays(engine: APIClient, folder: HostFolder) -> None:
    """The kernel leaves folders of root's there, which a user can remove only while they are empty."""
    works = list(folder.overlays.glob("work/*"))
    try:
        for work in works:
            if os.path.lexists(work / "work"):
                (work / "work").rmdir()
        if all(map(_is_all_ours, (folder.written_into(work.name) for work in works))):
            return
    except OSError:
        pass
    inside = HostFolder(CONTAINER_FOLDER)
    with translating("remove what was written into the inputs"):
        container = engine.create_container(
            (folder.overlays / _IMAGE).read_text(),
            entrypoint=["rm", "-rf", str(inside.overlays), *(str(inside.written_into(work.name)) for work in works)],
            user="0:0",
            host_config=engine.create_host_config(
                mounts=[DockerMount(CONTAINER_FOLDER, str(folder.root), "bind")], network_mode="none"
            ),
        )
        try:
            engine.start(container["Id"])
            engine.wait(container["Id"])
        finally:
            engine.remove_container(container["Id"], v=True, force=True)


def _is_all_ours(upper: Path) -> bool:
    """A folder that was written into keeps the owner that it has in the input."""
    folders = (os.path.join(top, name) for top, names, _ in os.walk(upper) for name in names)
    return os.getuid() == 0 or all(os.lstat(path).st_uid == os.getuid() for path in folders)
