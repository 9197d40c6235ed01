"""Commands, shell scripts and notebooks."""

import json
import os
import shutil
import subprocess
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from facejob.base.errors import FacejobError
from facejob.runner.plan.jobs import starters
from facejob.runner.plan.jobs.commands import command_words
from facejob.runner.plan.jobs.secrets import refuse_repeated_secrets
from facejob.runner.plan.plan import resolve_job
from facejob.runner.plan.request import RunRequest
from tests.rigs.packages import commit, write


@pytest.fixture(scope="module")
def shell(tmp_path_factory):
    """Runs a command. Its `python` prints the arguments and exits with the first, if that is a number."""
    python = '#!/bin/sh\nprintf "<%s>" "$@"\ncase $1 in [0-9]) exit $1;; esac'
    folder = write(tmp_path_factory.mktemp("shell"), {"python": python})
    (folder / "python").chmod(0o755)
    shutil.copytree(starters.__path__[0], folder / ".facejob")

    def run(command, *arguments, script="", **params):
        (folder / "train.sh").write_text(script)
        words = command_words(command, arguments, params, takes_more=bool(arguments))
        done = subprocess.run(words, cwd=folder, env={"PATH": f"{folder}:{os.defpath}"}, capture_output=True, text=True)
        return done.returncode, done.stdout

    return run


QUOTINGS = [
    "python a {x}",
    "true; python a {x} # it's {x}",
    "true; python a '{x}'",
    'true; python a "{x}"',
    "bash -c 'python a {x}'",
    "cd . && bash -c 'python a \"{x}\"'",
    'cd . && sh -ec "python a {x}"',
    ["bash", "-c", "python a {x}"],
    ["env", "A=1", "/bin/bash", "-eo", "pipefail", "-c", "python a '{x}'"],
]


@settings(max_examples=60)
@given(
    st.sampled_from(QUOTINGS), st.lists(st.sampled_from([*"'\"\\ ;*\n`#", "$(echo no)", "{x}", "$HOME"])).map("".join)
)
def test_a_value_stays_one_word_of_text(shell, command, value):
    assert shell(command, x=value) == (0, f"<a><{value}>")


@pytest.mark.parametrize("as_file", [False, True])
@pytest.mark.parametrize(
    ("script", "code"),
    [
        ("python 3 | tee /dev/null", 3),
        ("python 3 | grep -v nothing", 3),
        ("python 3\necho done", 3),
        ("python 3 && python 0\necho done", 3),
        ("python 3 \\\n  --more &&\npython 0\necho done", 3),
        ("train() { python 3; echo done; }\ntrain", 3),
        ("for n in 3 0; do python $n; done", 3),
        ("best=$(python 3)\necho done", 3),
        ("cd nowhere\npython 0", 1),
        ("python 3 || true\npython 0", 0),
        ("python 3 && echo good || echo bad\npython 0", 0),
        ("if python 3 && true; then :; fi\npython 0", 0),
        ("mkdir .\nmodule load cuda\nconda activate x\nnvidia-smi\npython 0", 0),
        ("n=0\n((n++))\ngpus=$(no-such-program | wc -l)\nenv | grep NOTHING\nyes | head -1\npython 0", 0),
    ],
)
def test_a_crash_counts_and_housekeeping_does_not(shell, script, code, as_file):
    assert shell("sh train.sh" if as_file else script, script=script)[0] == code


@pytest.mark.parametrize(
    "command",
    ["python a | tee /dev/null", "true\r\npython \\\r\n a # why\r\n", "python a;", ["bash", "-c", "python a"]],
)
def test_arguments_reach_the_script(shell, command):
    assert shell(command, "b c", "{x}", x="1") == (0, "<a><b c><1>")


@pytest.mark.parametrize(
    ("files", "request_", "said"),
    [
        ({}, {"job": "train.py"}, "-- --lr '{lr}'"),
        ({"README.md": "FACEJOB_PARAMS"}, {"command": "python train.py"}, "Write {lr}"),
        ({}, {"job": "train.py", "args": ["--lr={lr}"]}, None),
        ({"pkg/config.py": "os.environ['FACEJOB_PARAMS']"}, {"job": "train.py"}, None),
        ({"facejob.toml": "[jobs.a]\nscript = 'train.py'\nparams.lr = 1"}, {"job": "a"}, None),
        ({"train.py": "def fit(lr): ..."}, {"job": "train.py::fit"}, None),
    ],
)
def test_a_parameter_that_nothing_reads_is_refused(tmp_path, monkeypatch, files, request_, said):
    monkeypatch.chdir(write(tmp_path / "code", {"train.py": "", **files}))
    monkeypatch.setenv("FACEJOB_HOME", str(tmp_path))
    job = resolve_job(RunRequest(**request_))
    assert job.variant({"lr": "0.5"}, {}).params == {"lr": 0.5}
    if said:
        with pytest.raises(FacejobError, match="nothing reads the parameter lr") as error:
            job.select([])
        assert said in str(error.value)
    else:
        job.select([])


@pytest.mark.parametrize(
    "recorded", ["--key=s3cret/value", "https://x/?k=s3cret%2Fvalue", {"nested": ["s3cret/value"]}]
)
def test_a_secret_that_would_be_recorded_is_refused(monkeypatch, recorded):
    monkeypatch.setenv("KEY", "s3cret/value"), monkeypatch.setenv("SHORT", "main")
    refuse_repeated_secrets(["KEY", "SHORT"], ["main.py", None])
    with pytest.raises(FacejobError, match="repeats the secret KEY"):
        refuse_repeated_secrets(["KEY"], [recorded])


def test_a_script_below_the_project_file_keeps_its_place(user):
    files = {"requirements.txt": "", "configs/base.txt": "base", "src/rows/1": "row", "src/pkg/nets.py": "SIZE = 3"}
    files["src/pkg/fit.py"] = (
        "from .nets import SIZE\n"
        "def fit():\n"
        "    open('../models/m.pt', 'w').write(open('../configs/base.txt').read() + open('data/1').read())\n"
        "    return {'size': SIZE}"
    )
    commit(write(user.project, files))
    (user.project / "models").mkdir()
    user.project /= "src"
    user("run", "pkg/fit.py::fit", "--input", "data=rows", "--output", "../models/*.pt", "--gate", "size>2")
    assert user.files().keys() == {"models/m.pt", "src/metrics.json"} and user.files()["models/m.pt"] == b"baserow"


def test_a_shell_script_from_windows(user):
    user.write(
        "train.sh", '#!/bin/bash\r\npython -c "print(*__import__(\'sys\').argv[1:])" "$@"\r\n'.encode("utf-8-sig")
    )
    assert user("run", "train.sh", "-p", "lr=1", "--", "--lr", "{lr}").stdout.startswith("--lr 1\n")


@pytest.mark.long
def test_a_notebook_takes_parameters_and_is_an_output(user):
    def notebook(*sources):
        cells = [{"cell_type": "code", "source": text, "metadata": {}, "outputs": []} for text in sources]
        cells[0]["metadata"]["tags"] = ["parameters"]
        kernel = {"kernelspec": {"name": "my-conda", "display_name": "Mine"}}
        cells = [{**cell, "execution_count": None} for cell in cells]
        user.write(
            "nb/train.ipynb", json.dumps({"cells": cells, "metadata": kernel, "nbformat": 4, "nbformat_minor": 4})
        )

    notebook("lr = 1", "import pytest, sys\nprint('lr', lr, sys.version)\nopen('model.pt', 'w').write('w')")
    assert f"lr 0.5 {sys.version}" in user("run", "nb/train.ipynb", "-p", "lr=0.5").stdout
    assert b"lr 0.5" in user.files()["nb/train.executed.ipynb"] and "nb/model.pt" in user.files()
    notebook("!python -c 'raise SystemExit(3)'", "print('went on')")
    assert "exited 3" in user("run", "nb/train.ipynb", expect=1).stdout and "nb/train.executed.ipynb" in user.files()
