import itertools
import json
import os
import re
import signal
from importlib import import_module
from pathlib import Path

import pytest

from facejob.jobs import builtin_job
from facejob.jobs.common import contract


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


@pytest.fixture
def run(job_folder):
    """Run a job's `main` in this process, in a fresh folder or, with `resume`, the last one. Gives its metrics."""

    def run(name, preset=None, *, resume=False, inputs=None, **params):
        job = builtin_job(name)
        if not resume:
            job_folder(**inputs or {})
        module = "__main__" if name in ("face_or_not", "iresnet_folds") else "experiment"
        chosen = job.params.model_validate({**job.presets.get(preset, {}), **params})
        job.check(chosen, contract.inputs())
        import_module(f"facejob.jobs.{name}.{module}").main(chosen)
        assert all(list(Path().glob(glob)) for glob in job.outputs(chosen))
        return json.loads(Path("metrics.json").read_text())

    return run


@pytest.fixture
def sigterm_at(monkeypatch):
    """Send ourselves SIGTERM during the nth call of a method."""

    def arrange(owner, method, nth):
        original, calls = getattr(owner, method), itertools.count(1)

        def counted(*arguments, **options):
            if next(calls) == nth:
                signal.raise_signal(signal.SIGTERM)
            return original(*arguments, **options)

        monkeypatch.setattr(owner, method, counted)

    return arrange


def card_snippet(folder="."):
    """Run the model card's Python, and give its variables."""
    names, lines = {}, re.search(r"```python\n(.*?)```", Path(folder, "README.md").read_text(), re.DOTALL)[1]
    assert "facejob" not in lines
    exec(lines, names)
    return names


@pytest.fixture(name="card_snippet")
def _card_snippet():
    return card_snippet
