"""Images, registries, hosts that set themselves up, and SSH."""

import json
import os
import subprocess
import sys

import pytest

from tests.rigs import engine as engines
from tests.rigs.clouds import RunPod, Vast
from tests.rigs.processes import ROOT, program, until

# The user `puller` with the password `pull-token`.
PASSWORDS = "puller:$2b$04$UTHFJM49UdZze7buRibPhuy1fda83h7DP.RW7zF6.HJS361olIO7G\n"


@pytest.fixture
def builder(user, engine):
    user.env |= engines.ENV
    return user


def test_an_edit_rebuilds_only_the_code_layer(builder):
    builder.write("train.py", f"# {os.urandom(8).hex()}")
    first = builder.json("image", "build", "train.py")
    os.utime(builder.project / "train.py")
    assert first["built"] == ["code"] and builder.json("image", "build", "train.py") == {**first, "built": []}
    builder.write("train.py", f"# {os.urandom(8).hex()}")
    edited = builder.json("image", "build", "train.py")
    assert edited["built"] == ["code"] and edited["image"] != first["image"]


@pytest.mark.long
def test_the_jobs_packages_are_apart_from_the_agents(builder):
    builder.write("requirements.txt", "six==1.16.0\n")
    builder.write("train.py", "import importlib.util, six\nassert not importlib.util.find_spec('botocore')")
    assert builder.json("run", "train.py", "--on", "docker")["packages"]["six"] == "1.16.0"


@pytest.mark.long
def test_an_own_dockerfile_and_a_failing_one(builder):
    builder.write("facejob.toml", '[jobs.own]\ncommand = "cp /made-by-me out"\ndockerfile = "Dockerfile"\n')
    builder.write("Dockerfile", f"FROM {engines.BASE_IMAGE}\nRUN echo the reason && false\n")
    assert "the reason" in builder.error("run", "own", "--on", "docker")
    builder.write("Dockerfile", f"FROM {engines.BASE_IMAGE}\nRUN echo mine > /made-by-me\n")
    builder("run", "own", "--on", "docker")
    assert builder.files() == {"out": b"mine\n"}


@pytest.mark.long
def test_a_private_registry(builder, engine, minio, prefix, tmp_path):
    builder.script("write('model.pt', b'w')")
    with engines.registry(tmp_path, PASSWORDS) as server, RunPod(tmp_path, engine) as cloud:
        builder.env |= cloud.env | {
            "FACEJOB_REGISTRY": server,
            "DOCKER_CONFIG": str(tmp_path),
            "FACEJOB_STORE": minio.url(prefix),
        }
        run = ("run", "train.py", "--gpu", "a100", "--yes")
        assert "could not push" in builder.error(*run)
        (tmp_path / "config.json").write_text(json.dumps({"auths": {server: {"auth": "cHVsbGVyOnB1bGwtdG9rZW4="}}}))
        assert "FACEJOB_REGISTRY_TOKEN" in builder.error(*run) and not cloud.machines
        builder.env |= {"FACEJOB_REGISTRY_USER": "puller", "FACEJOB_REGISTRY_TOKEN": "pull-token"}
        assert builder.json(*run)["image"].startswith(f"{server}/facejob@sha256:")
        assert "registry" in cloud.machines[0].request and not cloud.registries
        assert builder.json("image", "push", "train.py")["image"].startswith(f"{server}/facejob@sha256:")


def test_with_no_registry_and_no_docker_the_host_sets_itself_up(builder, engine, minio, prefix, tmp_path):
    builder.write("requirements.txt", "six==1.16.0")
    builder.script("import six; write('model.pt', six.__version__.encode())")
    with Vast(tmp_path, engine) as cloud:
        builder.env |= cloud.env | {"FACEJOB_STORE": minio.url(prefix), "DOCKER_HOST": f"unix://{tmp_path}/none"}
        process = builder.start("run", "train.py", "--gpu", "a100", "--yes")
        until(lambda: cloud.machines or process.poll() is not None)
        assert cloud.machines, process.communicate()
        process.kill()
        until(lambda: not cloud.existing(), 200)
        assert cloud.machines[0].image == engines.BASE_IMAGE and builder.files() == {"model.pt": b"1.16.0"}


@pytest.mark.long
def test_a_host_refuses_a_changed_agent_and_is_released(builder, engine, minio, prefix, tmp_path):
    builder.script("")
    with RunPod(tmp_path, engine) as cloud:
        rent = cloud.rent

        def tamper_then_rent(*arguments):
            minio.write(next(key for key in minio.keys(prefix) if key.endswith("agent.zip")), b"not the agent")
            return rent(*arguments)

        cloud.rent, cloud.gpus = tamper_then_rent, cloud.gpus[:1]
        builder.env |= cloud.env | {"FACEJOB_STORE": minio.url(prefix)}
        builder("run", "train.py", "--gpu", "a100", "--yes", expect=6)
        assert b"fails its SHA-256" in (cloud.machines[0].folder / "console").read_bytes()
        assert not cloud.existing()


def test_ssh_checks_host_keys_and_brings_files_home(builder, engine, tmp_path):
    builder.write("data/x", "input")
    builder.script("write('model.pt', open('data/x', 'rb').read() * 4_000_000); print('trained')")
    with engines.sshd(tmp_path) as (host, env):
        builder.env |= env | {"KNOWN_HOSTS": "/dev/null"}
        assert "Host key verification failed" in builder.error("run", "train.py", "--on", host)
        del builder.env["KNOWN_HOSTS"]
        receipt = builder.json("run", "train.py", "--on", host, "--input", "data=data")
        builder.script("assert os.path.getsize('model.pt') == 20_000_000")
        builder("run", "train.py", "--on", host, "--resume", receipt["run_id"])
        assert not list(tmp_path.glob("remote-home/remote/*/runs/*")) and not list(
            tmp_path.glob("remote-home/remote/hosts/*")
        )
    assert receipt["store"] == str(builder.home / "store") and not engines.containers_of(engine, receipt["run_id"])
    assert builder.files(receipt["run_id"]) == {"model.pt": b"input" * 4_000_000}
    assert builder("logs", receipt["run_id"]).stdout == "trained\n"


@pytest.mark.long
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_copy_runs_the_sample(user, tmp_path, source):
    from uv import find_uv_bin

    def uv(*arguments):
        subprocess.run([find_uv_bin(), "--quiet", *map(str, arguments)], check=True, cwd=tmp_path)

    if source == "wheel":
        uv("build", "--wheel", "--out-dir", tmp_path, ROOT)
    elif not (ROOT / ".git").exists() or not program("git"):
        pytest.skip("this is no git checkout")
    uv("venv", "--python", sys.executable, "env")
    uv("pip", "install", "--python", "env", next(tmp_path.glob("*.whl")) if source == "wheel" else f"git+file://{ROOT}")
    assert not list(tmp_path.glob("env/lib/*/site-packages/torch"))
    command = [tmp_path / "env/bin/facejob", "run", "face_or_not", "--preset", "sample", "-p", "epochs=2", "--json"]
    done = subprocess.run(command, cwd=user.project, env=user.env, capture_output=True, text=True)
    assert done.returncode == 0 and "installing the job's dependencies" in done.stderr, done.stderr
    assert json.loads(done.stdout)["sample"]
