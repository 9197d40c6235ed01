import pytest

from facejob.base.errors import FacejobError
from facejob.images.dependencies.digest import with_digest
from facejob.images.dependencies.find import find_dependencies
from facejob.images.dependencies.indexes import index_variables
from facejob.images.dependencies.pythons import from_poetry, version_to_fetch
from facejob.images.selection import select_code
from tests.rigs.packages import UV_BUILD, write

PROJECT = '[project]\nname = "app"\nversion = "1"\n'
NEEDS_A = PROJECT + 'dependencies = ["a"]\n'
SETUP = "from setuptools import setup\nsetup(install_requires=NEEDS)"


def found(folder, files, **choices):
    script = write(folder, {"sub/train.py": "", **files}) / "sub/train.py"
    return find_dependencies([script.parent, folder], script, **choices).under(folder)


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({}, {"declares_packages": False, "is_package": False}),
        (
            {"requirements.txt": "-r more.txt\na==1 # why", "more.txt": "b\n-c pins.txt", "pins.txt": "b<2"},
            {"requirements": ("b", "a==1"), "constraints": ("b<2",), "files_digest": None},
        ),
        (
            {"requirements.txt": "-r more.txt", "more.txt": "a==1 \\\n --hash=sha256:00"},
            {"requirements": ("-r requirements.txt",), "requirement_files": ("requirements.txt", "more.txt")},
        ),
        ({"requirements.txt": "a-1-py3-none-any.whl"}, {"requirements": ("-r requirements.txt",)}),
        ({"requirements.txt": "a", "sub/requirements.txt": "b"}, {"requirements": ("b",), "folder": "sub"}),
        ({"pyproject.toml": NEEDS_A, "requirements.txt": "b"}, {"requirements": ("a",), "is_package": False}),
        ({"pyproject.toml": PROJECT + UV_BUILD, "requirements.txt": "b"}, {"requirements": ("b",), "is_package": True}),
        ({"pyproject.toml": "[tool.ruff]", "requirements.txt": "b"}, {"requirements": ("b",), "is_package": False}),
        ({"pyproject.toml": NEEDS_A + "[tool.uv.sources]\na = {git = 'x'}"}, {"tool": "uv"}),
        ({"pyproject.toml": NEEDS_A, "uv.lock": ""}, {"tool": "uv"}),
        ({"pyproject.toml": NEEDS_A, "pdm.lock": ""}, {"tool": "pdm"}),
        ({"pylock.toml": ""}, {"tool": "pylock"}),
        ({"pyproject.toml": PROJECT + 'dynamic = ["dependencies"]'}, {"tool": "pip", "file": "pyproject.toml"}),
        (
            {"pyproject.toml": "[tool.poetry.dependencies]\npython = '~3.10'\n[tool.poetry.group.lint]\n"},
            {"tool": "poetry", "groups": ("lint",), "python_versions": (">=3.10,==3.10.*",), "is_package": False},
        ),
        ({"setup.py": SETUP}, {"file": "setup.py", "is_package": True}),
        ({"setup.py": "print('downloads the data')"}, {"declares_packages": False, "is_package": False}),
        ({"environment.yml": "dependencies: [a]"}, {"tool": "conda"}),
        ({"environment.yml": "dependencies: [a]", "requirements.txt": "b"}, {"tool": "pip"}),
        (
            {"environment.yml": "dependencies:\n- pip:\n  - -r requirements.txt", "requirements.txt": "b"},
            {"tool": "conda"},
        ),
        ({"Pipfile": "", "Pipfile.lock": ""}, {"tool": "pipenv"}),
        ({"sub/train.py": "# /// script\r\n# dependencies = ['c']\r\n# ///\r\n"}, {"requirements": ("c",)}),
        ({"sub/train.py": "# /// script\n# [tool.uv]\n# exclude-newer = '2024-01-01'\n# ///"}, {"tool": "uv-script"}),
        ({"requirements.txt": "a", ".python-version": "3.10.4\r\n"}, {"python_versions": ("==3.10.4", "==3.10.*")}),
        ({"requirements.txt": "a", ".python-version": "my-environment"}, {"python_versions": ()}),
        ({"requirements.txt": "-i https://me:${TOKEN}@example.org\n# ${OLD}://x"}, {"url_variables": ("TOKEN",)}),
    ],
)
def test_which_tool_gets_which_files(tmp_path, files, expected):
    environment = found(tmp_path, files)
    assert {name: getattr(environment, name) for name in expected} == expected


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_requirements_however_they_are_saved(tmp_path, encoding, end):
    text = end.join(["# données", "", "a==1  ", "\tb >= 2\t# why"])
    assert found(tmp_path, {"requirements.txt": text.encode(encoding)}).requirements == ("a==1", "b >= 2")


@pytest.mark.parametrize(
    ("files", "choices", "said"),
    [
        ({"requirements.txt": "-i https://me:hunter2@example.org"}, {}, "URL with a password"),
        ({"pyproject.toml": NEEDS_A, "uv.lock": 'url = "https://me:hunter2@example.org"'}, {}, "URL with a password"),
        ({"requirements.txt": "a @ file:///home/me/a"}, {}, "a path on this machine"),
        ({"requirements.txt": "numpy=1.26=py311"}, {}, "not a requirement"),
        ({"requirements.txt": "-r requirements.txt"}, {}, "includes itself"),
        ({"requirements.txt": "a"}, {"extras": ["gpu"]}, "--extra gpu needs a pyproject.toml"),
        ({"pyproject.toml": NEEDS_A + "optional-dependencies.gpu = []"}, {"extras": ["gup"]}, "Did you mean gpu"),
        ({"pyproject.toml": NEEDS_A + "requires-python = '>=3.11'", ".python-version": "3.9"}, {}, "names Python 3.9"),
    ],
)
def test_what_is_refused(tmp_path, files, choices, said):
    with pytest.raises(FacejobError, match=said) as error:
        found(tmp_path, files, **choices)
    assert "hunter2" not in str(error.value)


@pytest.mark.parametrize(
    ("constraint", "fetched"),
    [("^3.9", "3.12"), ("~3.10", "3.10"), ("3.9", "3.9"), (">=3.8,<3.11", "3.10"), ("3.11.4", "3.11.4"), ("*", "3.12")],
)
def test_the_python_for_a_poetry_project(constraint, fetched):
    assert version_to_fetch(list(filter(None, [from_poetry(constraint)]))) == fetched


@pytest.mark.parametrize(
    ("name", "matters"),
    [("app/model.py", False), ("app/__init__.py", False), ("README.md", False), ("needs.txt", True), ("deps.py", True)],
)
def test_only_what_declares_dependencies_makes_a_new_environment(tmp_path, name, matters):
    files = {"setup.py": f"import app, deps\nopen('README.md'), open('needs.txt')\n{SETUP}", "deps.py": "DEPS = []"}
    files |= {"app/__init__.py": "VERSION = 1", "app/model.py": "", "README.md": "", "needs.txt": "a"}
    first = with_digest(found(tmp_path, files), select_code(tmp_path))
    edited = with_digest(found(tmp_path, {**files, name: f"{files[name]}\n# edited"}), select_code(tmp_path))
    assert (first != edited) == matters


def test_the_users_own_indexes_reach_uv_and_hosts(tmp_path, monkeypatch):
    write(tmp_path, {"pip/pip.conf": "[global]\nindex-url = http://a/%20\nextra_index_url =\n  http://b\n  http://c"})
    write(tmp_path, {"uv/uv.toml": '[[index]]\nname = "lab"\nurl = "http://d"'})
    monkeypatch.setattr("os.environ", {"XDG_CONFIG_HOME": str(tmp_path), "HOME": str(tmp_path)})
    on_a_host = index_variables("pip", elsewhere=True)
    assert (on_a_host["UV_DEFAULT_INDEX"], on_a_host["UV_INDEX"]) == ("http://a/%20", "lab=http://d http://b http://c")
    assert index_variables("uv", elsewhere=True) == {"UV_INDEX": "lab=http://d"}
