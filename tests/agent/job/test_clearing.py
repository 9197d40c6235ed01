from types import SimpleNamespace

import pytest

from facejob.agent.job.clearing import MANY_FILES, clear
from facejob.providers.host_folder import HostFolder
from tests.rigs.packages import write
from tests.rigs.processes import until


@pytest.mark.parametrize("trash", [None, "trash", "missing/trash"])
def test_a_large_project_leaves_the_runs_folder_at_once_and_the_disk_soon(tmp_path, trash):
    write(tmp_path, {"run/work/a/b.py": "", "run/scratch/c": "", "run/ended": ""})
    spec = SimpleNamespace(code=SimpleNamespace(files=MANY_FILES + 1))
    clear(HostFolder(tmp_path / "run"), SimpleNamespace(trash=trash and str(tmp_path / trash), spec=spec), 0)
    assert [path.name for path in (tmp_path / "run").iterdir()] == ["ended"]
    until(lambda: not list(tmp_path.glob("trash/*")))
