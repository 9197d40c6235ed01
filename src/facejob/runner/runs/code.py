"""The files of a run's stored code."""

import tarfile
from collections.abc import Iterator

from facejob.base.errors import CorruptError
from facejob.runner.runs.artifacts import code_archive
from facejob.runner.runs.run import Run


def code_members(run: Run) -> Iterator[tuple[tarfile.TarInfo, bytes]]:
    """Each with its content. None leads out of the code's folder."""
    try:
        with tarfile.open(code_archive(run), "r:") as tar:
            for member in tar:
                if tarfile.data_filter(member, f"/{run.id}").name != member.name:
                    raise tarfile.AbsolutePathError(member)
                yield member, file.read() if member.isfile() and (file := tar.extractfile(member)) else b""
    except tarfile.TarError as error:
        raise CorruptError(f"the stored code of run {run.id} can't be used: {error}.") from None
