"""Scripts, functions and projects that know nothing of facejob."""

import json
import re
import shutil
import subprocess
import sys

import pytest

from facejob.base.errors import FacejobError
from facejob.base.settings import load_settings
from facejob.runner.plan.jobs.parameters import signature_of
from facejob.runner.plan.jobs.project import project_jobs
from tests.rigs.packages import commit, git, write
from tests.rigs.processes import ROOT


@pytest.mark.long
def test_the_examples(user):
    shutil.copytree(ROOT / "examples", user.project, dirs_exist_ok=True)
    assert "slope 3.0000" in user("run", "script/train.py", "--output", "model.json", "--", "--lr", "0.2").stdout
    assert user.json("run", "function/estimate.py::pi", "-p", "samples=50000")["metrics"]["error"] < 0.05
    done = subprocess.run([sys.executable, "api.py"], cwd=user.project, env=user.env, capture_output=True, text=True)
    assert done.returncode == 0 and json.loads((user.project / "fetched/model.json").read_text())["slope"] > 2.9
    user.project /= "project"
    first = user.json("run", "train", "-p", "epochs=10")
    assert first["gates"][0]["passed"] and {"checkpoints/best.pt", "checkpoints/last.pt"} <= user.files().keys()
    assert user("run", "train", "-p", "epochs=11", "--resume", first["run_id"]).stdout.startswith("epoch 11:")


def test_a_function_gets_arguments_and_its_siblings(user):
    user.write("tools/helper.py", "FACTOR = 2")
    user.write(
        "tools/fit.py",
        """
        from helper import FACTOR
        def train(lr, tag: str = "", sizes=(), on=False):
            return {"lr": lr * FACTOR, "tag": tag, "sizes": sizes, "on": on}
        if __name__ == "__main__":
            raise SystemExit("run as a script")
    """,
    )
    flags = ["-p", "lr=.5", "-p", "tag=1.10", "-p", "sizes=[1,2]", "-p", "on=True"]
    assert user.json("run", "tools/fit.py::train", *flags)["metrics"] == {
        "lr": 1.0,
        "tag": "1.10",
        "sizes": [1, 2],
        "on": True,
    }


@pytest.mark.parametrize(
    ("function", "params", "said"),
    [("fit", {}, "needs a value for lr"), ("fit", {"size": 1}, "Did you mean sizes"), ("fti", {}, "Did you mean fit")],
)
def test_a_call_that_cannot_work_is_refused(tmp_path, function, params, said):
    write(tmp_path, {"train.py": "def fit(lr, sizes=()): pass"})
    with pytest.raises(FacejobError, match=said):
        signature_of(tmp_path / "train.py", function).check(params)


def test_files_saved_on_windows(user):
    for name, text in {
        "facejob.toml": '[jobs.train]\nscript = "train.py"\noutputs = "out"\n',
        "requirements.txt": "# a comment\npackaging>=20\n",
        ".gitignore": "ignored\n",
        "train.py": "import os\nopen('out', 'w').write(str(os.path.exists('ignored')))\n",
        "ignored": "x",
    }.items():
        user.write(name, text.replace("\n", "\r\n").encode("utf-8-sig"))
    user("run", "train")
    assert user.files() == {"out": b"False"}


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ('[jobs.a]\ncommand = "x"\noutput = "m"', "jobs.a has the unknown key output. Did you mean outputs?"),
        ('[jobs.a]\ncommand = "x"\ntimeout = 30', "jobs.a.timeout should be a valid string"),
        ('[jobs.a]\ncommand = "x', "not valid TOML"),
        ('[job.a]\ncommand = "x"', "Did you mean jobs?"),
        ("[jobs.a]\ncommand = 'x'\nresume_args = '--from ckpt\\last.pt'", "ckpt\\last.pt, which would lose its"),
        ("[jobs.a]\ncommand = 'x'\nresume_args = '--from\u00a0last.pt'", "resume_args has a no-break space"),
        ("[jobs.a]\ncommand = 'x --name \u201ca b\u201d'", "command has curly quotes"),
        ("[jobs.a]", "needs either command or script"),
        ('runpod_url = "http://127.0.0.1:1"', "can't have the key runpod_url"),
    ],
)
def test_faults_in_the_project_file(tmp_path, monkeypatch, text, said):
    monkeypatch.chdir(write(tmp_path, {"facejob.toml": text}))
    monkeypatch.setenv("FACEJOB_HOME", str(tmp_path / "home"))
    with pytest.raises(FacejobError, match=rf"facejob\.toml.*{re.escape(said)}"):
        load_settings(), project_jobs(tmp_path / "facejob.toml")


def test_paths_may_be_typed_as_on_windows(tmp_path):
    text = "[jobs.a]\nscript = 'src\\train.py'\ncheckpoints = 'ckpt\\*.pt '\nresume_args = '--split \"a\\tb\"'"
    job = project_jobs(write(tmp_path, {"facejob.toml": text}) / "facejob.toml")["a"]
    assert (job.script, job.checkpoints, job.resume_args) == ("src/train.py", ["ckpt/*.pt"], '--split "a\\tb"')


def test_the_receipt_names_the_commit_and_the_code_comes_back(user):
    user.write("train.py", "")
    commit(user.project)
    assert user.json("run", "train.py")["code"]["git_dirty"] is False
    user.write("train.py", "# edited")
    code = user.json("run", "train.py")["code"]
    assert (code["git_commit"], code["git_dirty"]) == (git(user.project, "rev-parse", "HEAD"), True)
    user("artifacts", "code", "last", "--out", user.folder / "code")
    assert {path.name: path.read_text() for path in (user.folder / "code").iterdir()} == {"train.py": "# edited"}
