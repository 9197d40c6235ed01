"""The job gets what the project's own tool would install."""

import json
import subprocess
import sys

import pytest
from uv import find_uv_bin

from facejob.images.installer.own_packages import relocated
from facejob.images.installer.torch_build import torch_build_for_this_gpu
from tests.rigs import engine as engines
from tests.rigs.clouds import RunPod
from tests.rigs.packages import UV_BUILD, commit, write
from tests.rigs.processes import program

PASSWORD = "p4ss-of-the-index"
SHOW = "import sys\nfor name in sys.argv[1:]:\n    print(__import__(name).ORIGIN)\n"


def project(name, *needs, more=""):
    return f'[project]\nname = "{name}"\nversion = "1"\ndependencies = {json.dumps(needs)}\n{more}\n'


@pytest.fixture
def public(user, packages, tmp_path):
    url = packages.index("public", "alpha 1", "alpha 2", "alpha 3rc1", "beta 1", "gamma 1 alpha<2")
    user.env |= {"UV_DEFAULT_INDEX": url, "UV_CACHE_DIR": str(tmp_path / "uv"), "UV_PYTHON_DOWNLOADS": "never"}
    user.write("train.py", SHOW)


def origins(user, names, *flags):
    return user("run", "train.py", *flags, "--", *names.split()).stdout.split("\n")[: len(names.split())]


def test_a_workspace_member_with_its_index_extra_group_and_command(user, public, packages):
    ours = packages.index("ours", "beta 1")
    sources = "[tool.uv.sources]\nnets.workspace = true\nbeta.index = 'ours'\n"
    index = f"[[tool.uv.index]]\nname = 'ours'\nurl = '{ours}'\nexplicit = true\n"
    choices = "optional-dependencies.gpu = ['beta']\n[dependency-groups]\nplots = ['gamma']\n"
    files = {
        "pyproject.toml": f"[tool.uv.workspace]\nmembers = ['app', 'nets']\n{sources}{index}",
        "app/pyproject.toml": project("app", "nets", more=choices),
        "app/train.py": SHOW,
        "nets/pyproject.toml": project("nets", more=f"scripts.describe = 'nets:main'\n{UV_BUILD}"),
        "nets/src/nets/__init__.py": "ORIGIN = 'first'",
    }
    commit(write(user.project, files))
    user.project /= "app"
    flags = ("--extra", "gpu", "--group", "plots")
    assert origins(user, "nets beta alpha", *flags) == ["first", "ours 1", "public 1"]
    user.write("../nets/src/nets/__init__.py", "def main(): print('edited')")
    again = user("run", "--command", "describe", *flags)
    assert again.stdout.startswith("edited") and "installing" not in again.stderr


def test_a_requirements_file_means_what_it_does_to_pip(user, public, packages):
    ours = packages.index("ours", "beta 1", "alpha 1", password=PASSWORD).replace("//", "//me:${INDEX_KEY}@")
    extra = packages.index("extra", "alpha 3rc1", "alpha 2")
    user.write("requirements.txt", f"-i {ours}\r\n--extra-index-url {extra}\r\n--pre\r\nalpha\r\nbeta".encode("utf-16"))
    user.env["INDEX_KEY"] = PASSWORD
    assert "Add --secret INDEX_KEY" in user.error("run", "train.py")
    assert origins(user, "alpha beta", "--secret", "INDEX_KEY") == ["extra 3rc1", "ours 1"]
    assert not [path for path in user.home.rglob("*") if path.is_file() and PASSWORD.encode() in path.read_bytes()]


def test_a_conflict_is_refused_before_there_is_a_run(user, public):
    user.write("requirements.txt", "gamma\nalpha==2")
    assert "unsatisfiable" in user.error("run", "train.py") and not list(user.home.glob("store/runs/*/spec.json"))


@pytest.mark.long
def test_cpu_wheels_are_asked_for_and_not_insisted_on(user, packages, tmp_path):
    proxy, _ = packages.serve({})
    user.write("uv.toml", f"index-url = '{packages.index('public', 'torch 0.1')}'")
    user.write("requirements.txt", "torch==0.1\n--only-binary :all:")
    user.write("train.py", SHOW)
    user.env |= {"FACEJOB_CPU_WHEELS": "1", "HTTPS_PROXY": proxy, "UV_CACHE_DIR": str(tmp_path / "uv")}
    user.env |= {"PATH": "/nowhere", "NO_PROXY": ""}  # With no nvidia-smi, no GPU is wanted.
    assert origins(user, "torch") == ["public 0.1"] and "pytorch" in packages.tunnels[0]


@pytest.mark.parametrize(
    ("cards", "build"),
    [
        ("580.65.06, 9.0", None),
        ("550.54, 8.0", "cu126"),
        ("580.65, 8.0\n580.65, 7.0", "cu126"),
        ("570.86, 12.0", "cu128"),
        ("470.57, 7.0", "cu118"),
        ("", None),
    ],
)
def test_the_torch_build_fits_the_driver_and_the_cards(cards, build, tmp_path, monkeypatch):
    write(tmp_path, {"nvidia-smi": f"#!/bin/sh\necho '{cards}'"}).joinpath("nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    assert torch_build_for_this_gpu() == build


@pytest.mark.parametrize("text", ["/tmp/a b/code/src\n", "import sys; sys.path += ['/tmp/a b/code/src']\n"])
def test_an_editable_package_follows_the_runs_code(text, monkeypatch):
    monkeypatch.setenv("FACEJOB_PROJECT", "/run/work")
    monkeypatch.setattr(sys, "path", [])
    exec(relocated(text, "/tmp/a b/code"))
    assert sys.path == ["/run/work/src"]


@pytest.mark.long
def test_builds_see_variables_and_compiled_parts_are_kept(user, packages, tmp_path):
    program("cc")
    setup = "import os, setuptools\nopen('kernels.py', 'w').write('ORIGIN = %r' % os.environ['ARCH'])\n"
    fork = packages.repository({"setup.py": f"{setup}setuptools.setup(name='kernels', py_modules=['kernels'])"})
    extension = "ext_modules=[Extension('ops.fast', ['ops/fast.c'])]"
    files = {
        "requirements.txt": f"kernels @ git+{fork}\n./vendor",
        "vendor/setup.py": f"from setuptools import *\nsetup(name='ops', packages=['ops'], {extension})",
        "vendor/ops/fast.c": "int answer(void) { return 42; }",
        "vendor/ops/__init__.py": "import ctypes, glob\nORIGIN = ctypes.CDLL(*glob.glob(__path__[0]+'/*.so')).answer()",
        "train.py": SHOW,
    }
    write(user.project, files)
    user.env["UV_CACHE_DIR"] = str(tmp_path / "uv")
    for arch in "8.0", "9.0":
        assert origins(user, "kernels ops", "--env", f"ARCH={arch}") == [arch, "42"]
    assert user.files() == {} and not list(user.project.rglob("*.egg-info"))


@pytest.mark.long
@pytest.mark.parametrize("tool", ["poetry", "pdm", "pylock", "script"])
def test_other_tools_take_a_package_from_its_own_source(user, packages, tool):
    ours = packages.index("ours", "six 1.16.0")  # The public index has that name and version too.
    uv_source = f"[[tool.uv.index]]\nurl = '{ours}'"
    user.write("train.py", SHOW)
    if tool == "poetry":
        source = f"[[tool.poetry.source]]\nname = 'ours'\nurl = '{ours}'\npriority = 'explicit'"
        needs = "[tool.poetry.dependencies]\npython = '^3.11'\nsix = { version = '1.16.0', source = 'ours' }"
        user.write("pyproject.toml", f"[tool.poetry]\npackage-mode = false\n{needs}\n{source}")
    elif tool == "pdm":
        source = f"requires-python = '>=3.11'\n[[tool.pdm.source]]\nname = 'pypi'\nurl = '{ours}'"
        user.write("pyproject.toml", project("app", "six==1.16.0", more=source))
    elif tool == "pylock":
        command = [find_uv_bin(), "pip", "compile", "-q", "-", "-i", ours, "-o", "pylock.toml", "-p", sys.executable]
        subprocess.run(command, input=b"six", cwd=user.project, check=True)
    else:
        block = "".join(
            f"# {line}\n" for line in ["/// script", "dependencies = ['six']", *uv_source.split("\n"), "///"]
        )
        user.write("train.py", block + SHOW)
    assert origins(user, "six") == ["ours 1.16.0"]


@pytest.mark.long
def test_an_image_gets_system_libraries_and_keeps_no_secret_or_code(user, engine, packages):
    ours = packages.index("ours", "lightgbm 99", password=PASSWORD).replace("//", "//me:${INDEX_KEY}@")
    files = {
        "requirements.txt": f"-i {ours}\nlightgbm\nforked @ git+{packages.repository(library('forked'))}\n-e lib",
        "train.py": f"import ctypes; ctypes.CDLL('libgomp.so.1')\n{SHOW}",
        "facejob.toml": '[jobs.train]\nscript = "train.py"\nsecrets = "INDEX_KEY"',
        **{f"lib/{name}": text for name, text in library("own").items()},
    }
    write(user.project, files)
    user.env |= engines.ENV | {"INDEX_KEY": PASSWORD}
    assert origins(user, "lightgbm forked own", "--on", "docker", "--secret", "INDEX_KEY") == [
        "ours 99",
        "forked",
        "own",
    ]
    user.write("lib/src/own/__init__.py", "ORIGIN = 'edited'")
    built = user.json("image", "build", "train")
    image = engine.images.get(built["image"])
    search = f"grep -rlE '{PASSWORD}|ORIGIN = .own' /opt/facejob /usr/local /root /tmp /etc || true"
    assert built["built"] == ["code"] and not engine.containers.run(image, ["sh", "-c", search], remove=True)
    assert PASSWORD not in str([image.attrs, image.history()])
    engine.images.remove(built["image"])


def library(name):
    return {"pyproject.toml": project(name, more=UV_BUILD), f"src/{name}/__init__.py": f"ORIGIN = '{name}'"}


def test_a_dockerfile_may_use_buildkit(user, engine):
    steps = "ARG ARCH\nRUN --mount=type=secret,id=KEY echo $ARCH $(wc -c < /run/secrets/KEY) > /made"
    user.write("Dockerfile", f"FROM {engines.BASE_IMAGE}\n{steps}")
    user.write("facejob.toml", '[jobs.own]\ncommand = "cat /made"\ndockerfile = "Dockerfile"\nsecrets = "KEY"')
    user.env |= engines.ENV | {"KEY": PASSWORD}
    done = user("run", "own", "--on", "docker", "--env", "ARCH=9.0", expect=None)
    if "buildx plug-in" in done.stderr:
        pytest.skip("the docker command has no BuildKit")
    assert done.stdout.startswith(f"9.0 {len(PASSWORD)}\n"), done.stderr


@pytest.mark.long
def test_a_rented_host_installs_the_project_and_a_conflict_rents_none(user, engine, minio, prefix, packages, tmp_path):
    index = f"[[tool.uv.index]]\nurl = '{packages.index('ours', 'alpha 1')}'\n{UV_BUILD}"
    write(user.project, {**library("own"), "pyproject.toml": project("own", "alpha==2", more=index), "train.py": SHOW})
    with RunPod(tmp_path, engine) as cloud:
        user.env |= engines.ENV | cloud.env | {"FACEJOB_STORE": minio.url(prefix)}
        assert "alpha==2" in user.error("run", "train.py", "--gpu", "a100", "--yes") and not cloud.machines
        user.write("pyproject.toml", project("own", "alpha", more=index))
        user("run", "train.py", "--gpu", "a100", "--yes", "--", "alpha", "own")
        assert user("logs", "last").stdout.endswith("ours 1\nown\n")
