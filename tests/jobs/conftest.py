import itertools
import os

import pytest


@pytest.fixture
def job_folder(tmp_path, monkeypatch):
    """Call it with inputs by name: it enters a fresh working folder under the job contract and returns it."""
    numbers = itertools.count()

    def enter(**inputs):
        number = next(numbers)
        work, scratch = tmp_path / f"work{number}", tmp_path / f"scratch{number}"
        work.mkdir()
        scratch.mkdir()
        for name in [name for name in os.environ if name.startswith("FACEJOB_INPUT_")]:
            monkeypatch.delenv(name)
        for name, path in inputs.items():
            monkeypatch.setenv(f"FACEJOB_INPUT_{name.upper()}", str(path))
        monkeypatch.setenv("FACEJOB_SCRATCH", str(scratch))
        monkeypatch.setenv("FACEJOB_RUN_ID", "test-run")
        monkeypatch.chdir(work)
        return work

    return enter
