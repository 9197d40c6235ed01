"""Scripts, functions and projects that know nothing of facejob."""

import json
import shutil
import subprocess
import sys

import pytest

from facejob.base.errors import FacejobError
from facejob.images.dependencies import find_dependencies
from facejob.images.selection import select_code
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


@pytest.mark.parametrize(
    ("files", "requirements", "constraints"),
    [
        (
            {
                "requirements.txt": "-r more.txt\n-e .\na==1 \\\n  --hash=sha256:00  # why",
                "more.txt": "b\n-c pins.txt",
                "pins.txt": "b<2",
            },
            ["b", "a==1"],
            ["b<2"],
        ),
        ({"pyproject.toml": '[project]\ndependencies = ["a"]', "requirements.txt": "b"}, ["a"], []),
        ({"pyproject.toml": "[tool.ruff]", "requirements.txt": "b"}, ["b"], []),
        (
            {
                "pyproject.toml": '[tool.poetry.dependencies]\npython = "^3"\na = "^1"',
                "poetry.lock": '[[package]]\nname = "a"\nversion = "1.2"',
            },
            ["a"],
            ["a==1.2"],
        ),
    ],
)
def test_where_dependencies_come_from(user, files, requirements, constraints):
    for name, text in files.items():
        user.write(name, text)
    found, _ = find_dependencies(user.project, user.write("sub/train.py", ""))
    assert (list(found.requirements), list(found.constraints)) == (requirements, constraints)


def test_a_uv_lock_gives_exact_versions(user):
    from uv import find_uv_bin

    user.write(
        "pyproject.toml",
        '[project]\nname = "x"\nversion = "1"\nrequires-python = ">=3.11"\ndependencies = ["six<1.16"]',
    )
    subprocess.run([find_uv_bin(), "lock", "--quiet", "--python", sys.executable], cwd=user.project, check=True)
    assert find_dependencies(user.project, None)[0].requirements == ("six==1.15.0",)


def test_code_selection(user):
    kept = [
        "train.py",
        "pkg/a.py",
        "pkg/build/kept.py",
        "logs/keep.log",
        "docs/needed.md",
        ".gitignore",
        "pkg/.gitignore",
        ".dockerignore",
    ]
    dropped = [
        ".git/config",
        ".env",
        "pkg/.env.local",
        "id_rsa",
        "x.pem",
        "env/pyvenv.cfg",
        "env/a.py",
        "a.log",
        "pkg/local",
        "build/x",
        "docs/x",
    ]
    for name in kept + dropped:
        user.write(name, "")
    user.write(".gitignore", "*.log\n!logs/keep.log\n")
    user.write("pkg/.gitignore", "/local\n")
    user.write(".dockerignore", "build\ndocs\n!docs/needed.md\n")
    links = {"alias.py": "train.py", "also": "pkg/build", "secret": ".env", "out": user.folder, "pkg/loop": "."}
    for name, target in links.items():
        (user.project / name).symlink_to(target)
    selection = select_code(user.project)
    assert sorted(file.name for file in selection.files) == sorted([*kept, "alias.py", "also/kept.py"])
    assert sorted(selection.links_left_out) == ["out", "pkg/loop", "secret"]


def test_a_huge_folder_is_refused_by_its_largest_paths(user):
    with user.write("datasets/faces.bin", "").open("wb") as file:
        file.truncate(5 * 2**30)
    with pytest.raises(FacejobError, match=r"datasets/ \(5.0 GiB.*--input"):
        select_code(user.project)
    assert select_code(user.project, [user.project / "datasets"]).files == []
