"""Where a job starts, and how much around that is its project."""

import os
from collections.abc import Sequence
from pathlib import Path

from facejob.base.errors import FacejobError
from facejob.base.settings import PROJECT_FILE
from facejob.images.dependencies.find import PROJECT_FILES, script_block
from facejob.images.git_files import repository_of


def project_of(start: Path, script: Path | None) -> Path:
    """`start`, unless the nearest project file is above it. A home or a folder such as /tmp is no project."""
    if script and script.is_file() and script_block(script) is not None:
        return start  # The script is a project file itself.
    repository = repository_of(start)
    markers = (*PROJECT_FILES, PROJECT_FILE) if repository else PROJECT_FILES
    for folder in script.parents if script else (start, *start.parents):
        is_above = folder in start.parents
        if is_above and (folder == Path.home() or (len(folder.parts) < 3 and folder != repository)):
            break
        if any((folder / name).is_file() for name in markers):
            return folder if is_above else start
        if folder == repository:
            break
    return start


def top_of(project: Path, reached: Sequence[Path]) -> Path:
    """The folder that holds the project and those that its dependencies are in."""
    top = Path(os.path.commonpath([project, *reached]))
    repository = repository_of(project)
    belongs = top.is_relative_to(repository) if repository else (top / "pyproject.toml").is_file()
    if top != project and (top == Path.home() or not belongs):
        outside = next(path for path in reached if not path.is_relative_to(project))
        raise FacejobError(
            f"the project needs {outside}, which is outside its repository. Put that in the project's folder, or name "
            "it by version or git URL."
        )
    return top
