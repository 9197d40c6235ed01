"""Jobs that save in the wrong place."""

import json
import os
import tarfile
import textwrap

import pytest

from tests.rigs import engine as engines
from tests.rigs.processes import until

SAVE = """
def save(path, data=b"w"):
    path = os.path.expanduser(path)
    os.makedirs(os.path.dirname(path), exist_ok=True)
    write(path, data)
"""
EVERYWHERE = {
    "../results/a.pt": "_outside/beside/results/a.pt",
    "~/models/b.pt": "_outside/home/models/b.pt",
    "/tmp/run/c.pt": "_outside/root/tmp/run/c.pt",
    "/var/tmp/d.pt": "_outside/root/var/tmp/d.pt",
    "data/sub/e.pt": "_outside/inputs/data/sub/e.pt",
}
SAVE_EVERYWHERE = f"for path in {list(EVERYWHERE)}: save(path)\n"
SAVED_EVERYWHERE = dict.fromkeys(EVERYWHERE.values(), b"w")


def job(user, text):
    user.script(SAVE + textwrap.dedent(text))


@pytest.fixture
def in_docker(user, engine):
    user.env |= engines.ENV | {"FACEJOB_ON": "docker"}


@pytest.fixture
def home(user):
    (user.folder / "real-home").mkdir()
    user.env["HOME"] = str(user.folder / "real-home")
    return user.folder / "real-home"


@pytest.fixture
def data(user):
    user.write("data/sub/train.npz", "original")
    return "--input", "data=data"


def overlay_volumes(engine, run_id):
    return [volume for volume in engine.volumes.list() if run_id in str(volume.attrs["Options"])]


def test_beside_the_folder(user, on):
    job(user, "save('../results/model.pt'); save('../log.txt'); save(os.environ['FACEJOB_SCRATCH'] + '/x.pt')")
    user("run", "train.py")
    assert user.files() == {"_outside/beside/results/model.pt": b"w", "_outside/beside/log.txt": b"w"}


def test_everywhere_in_a_container_but_caches_and_credentials(user, in_docker, data):
    unwanted = (
        "~/.cache/torch/hub/a.pt ~/.ssh/id ~/.kaggle/kaggle.json ~/.netrc /tmp/hf/a.bin /tmp/torchinductor_x/a.pt"
    )
    job(user, f"{SAVE_EVERYWHERE}for path in {unwanted.split()}: save(path)")
    user("run", "train.py", *data, "--env", "HF_HOME=/tmp/hf")
    assert user.files() == SAVED_EVERYWHERE


def test_what_is_over_the_budget_is_named(user):
    job(user, "save('../out/model.pt'); save('../set/images.tar'); os.truncate('../set/images.tar', 300 << 20)")
    assert "../set/images.tar (300.0 MiB)" in " ".join(user.json("run", "train.py")["notes"])
    assert user.files() == {"_outside/beside/out/model.pt": b"w"}


def test_inside_an_unpacked_input(user, on):
    with tarfile.open(user.folder / "set.tar", "w") as archive:
        archive.add(user.write("train.npz", "original"), "train.npz")
    job(user, "save('data/model.pt')")
    user("run", "train.py", "--input", f"data={user.folder / 'set.tar'}", "--output", "data/model.pt")
    assert user.files() == {"_outside/inputs/data/model.pt": b"w"}


@pytest.mark.parametrize("name", ["mounted", "copied, for its comma"])
@pytest.mark.long
def test_a_container_never_changes_the_original(user, in_docker, engine, name):
    originals = [user.write(f"{name}/{file}", "original") for file in ("changed", "deleted", "opened.npz")]
    originals.append(user.write("init.pt", "original"))
    job(
        user,
        """
        save('data/model.pt'); save('data/changed'); write('init', b'w')
        os.remove('data/deleted'); open('data/opened.npz', 'r+').close()
        print(os.path.realpath('data'))
        """,
    )
    run_id = user.json("run", "train.py", "--input", f"data={name}", "--input", "init=init.pt")["run_id"]
    assert user.files() == {
        f"_outside/inputs/{file}": b"w" for file in ("data/model.pt", "data/changed", "init/init.pt")
    }
    assert {path.read_text() for path in originals} == {"original"} and len(os.listdir(user.project / name)) == 3
    assert user("logs", "last").stdout.startswith("/facejob-inputs/") == (name == "mounted")
    assert not list((user.home / "hosts").iterdir()) and not overlay_volumes(engine, run_id)


def test_output_takes_outside_paths(user, on, home, tmp_path):
    absolute = tmp_path / "elsewhere"
    job(user, f"save('../out/a.pt'); save('~/b.pt'); save('{absolute}/c.txt')")
    flags = ("--output", "../out/*.pt", "--output", home / "b.pt", "--output", absolute)
    user("run", "train.py", *flags)
    assert set(user.files()) == {"_outside/beside/out/a.pt", "_outside/home/b.pt", f"_outside/root{absolute}/c.txt"}
    job(user, "save('../out/a.pt')")
    assert len(user.json("run", "train.py", *flags, expect=None)["missing_outputs"]) == 2
    assert "never kept" in user.error("run", "train.py", "--output", "~/.ssh/id")


def test_resume_in_a_container_puts_files_back(user, in_docker, data):
    job(user, SAVE_EVERYWHERE)
    user("run", "train.py", *data)
    job(user, f"for path in {list(EVERYWHERE)}: assert open(os.path.expanduser(path)).read() == 'w'")
    user("run", "train.py", *data, "--resume", "last")
    assert user.files() == SAVED_EVERYWHERE and os.listdir(user.project / "data/sub") == ["train.npz"]


def test_a_local_resume_never_touches_the_real_home(user, home, data):
    job(user, "save('~/b.pt'); save('../a.pt'); save('data/c.pt')")
    user("run", "train.py", *data, "--output", "~/b.pt", "--output", "data/c.pt")
    (home / "b.pt").write_text("mine")
    (user.project / "data/c.pt").unlink()
    job(user, "assert os.path.exists('../a.pt') and not os.path.exists('data/c.pt')")
    user("run", "train.py", *data, "--resume", "last")
    assert (home / "b.pt").read_text() == "mine" and "could not be put back" in user("logs", "last").stdout
    assert user.files() == {f"_outside/{name}": b"w" for name in ("home/b.pt", "beside/a.pt", "inputs/data/c.pt")}


@pytest.mark.parametrize("killed", [False, True])
@pytest.mark.long
def test_held_or_killed_then_recovered(user, in_docker, engine, proxy, data, killed):
    job(user, f"print('started'); wait_for('go')\n{SAVE_EVERYWHERE}tell('saved'); time.sleep({100 * killed})")
    process = user.start("run", "train.py", *data, "--json", "--hold", "1s", "--env", "SIGNALS=/facejob/scratch")
    until(lambda: b"started" in process.stderr.readline() or process.poll() is not None, pause=0)
    [user.signals] = user.home.glob("hosts/*/scratch")
    proxy.always("403")
    user.tell("go")
    run_id, expected = user.signals.parent.name, dict(SAVED_EVERYWHERE)
    if killed:
        user.wait_for("saved")
        engine.api.kill(engines.containers_of(engine, run_id)[0]["Id"])
        del expected["_outside/root/var/tmp/d.pt"]  # On the container's own disk, and there was no parking.
        user.finish(process, expect=None)
    else:
        assert json.loads(user.finish(process, expect=4).stdout)["status"] == "held"
    proxy.always(None)
    user("recover", run_id, expect=None if killed else 0)
    assert user.files(run_id).items() >= expected.items()
    assert not list((user.home / "hosts").iterdir()) and not overlay_volumes(engine, run_id)
