"""Scripts, functions and projects that know nothing of facejob."""

import json
import shutil
import subprocess
import sys

import pytest

from tests.rigs.processes import ROOT, program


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
    assert "needs a value for lr" in user.error("run", "tools/fit.py::train")
    assert "Did you mean sizes?" in user.error("run", "tools/fit.py::train", "-p", "size=1")
    assert "Did you mean train?" in user.error("run", "tools/fit.py::trian")


@pytest.mark.parametrize("command", ["printf %s {x} > out", 'printf %s "{x}" > out', "printf %s '{x}' > out"])
def test_a_parameter_in_a_shell_command_stays_text(user, command):
    user.write("facejob.toml", f"[jobs.echo]\ncommand = {json.dumps(command)}")
    text = """a  b'; touch hacked; '"$(touch hacked)" *"""
    user("run", "echo", "-p", f"x={text}")
    assert user.files() == {"out": text.encode()}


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
        ("[jobs.a]", "needs either command or script"),
        ('runpod_url = "http://127.0.0.1:1"', "can't have the key runpod_url"),
    ],
)
def test_faults_in_the_project_file(user, text, said):
    user.write("facejob.toml", text)
    error = user.error("run", "a")
    assert "facejob.toml" in error and said in error


def test_the_receipt_names_the_commit_and_the_code_comes_back(user):
    def git(*arguments):
        command = [program("git"), "-c", "user.name=Test", "-c", "user.email=test@example.org", *arguments]
        return subprocess.check_output(command, cwd=user.project, text=True).strip()

    user.write("train.py", "")
    git("init", "-q"), git("add", "."), git("commit", "-qm", "Start")
    assert user.json("run", "train.py")["code"]["git_dirty"] is False
    user.write("train.py", "# edited")
    code = user.json("run", "train.py")["code"]
    assert (code["git_commit"], code["git_dirty"]) == (git("rev-parse", "HEAD"), True)
    user("artifacts", "code", "last", "--out", user.folder / "code")
    assert {path.name: path.read_text() for path in (user.folder / "code").iterdir()} == {"train.py": "# edited"}


def test_requirements_that_are_not_met_get_a_cached_environment(user):
    user.write("train.py", '# /// script\n# dependencies = ["six==1.15.0"]\n# ///\nimport six; print(six.__version__)')
    first, second = user("run", "train.py"), user("run", "train.py")
    assert "1.15.0" in second.stdout and "installing" in first.stderr and "installing" not in second.stderr
