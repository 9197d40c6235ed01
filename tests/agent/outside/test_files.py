"""What a job writes outside its folder. A folder stands in for the container's disk."""

import errno
import os
import shutil
import time

import pytest

from facejob.agent.outside import choice as outside_choice
from facejob.agent.outside import places as outside_places
from facejob.agent.outside.files import Outside
from facejob.base.errors import FacejobError
from facejob.providers.host_folder import HostFolder
from facejob.records.outside import portable_output, stored_globs
from facejob.records.spec import Input, Spec
from tests.rigs.processes import until


def write(path, size=1):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(bytes(size))
    return path


def kept(outside, final=True):
    return {name.removeprefix("_outside/") for name, *_ in outside.walk(final=final)}


class Machine:
    def __init__(self, disk):
        self.disk, self.home, self.tmp = disk, disk / "root", disk / "tmp"
        self.folder = HostFolder(disk / "facejob/hosts/abcdefghij")
        self.beside, self.inputs = self.folder.root, []
        for path in self.folder.work, self.home, self.tmp:
            path.mkdir(parents=True)

    def link_input(self, name, path):
        (self.folder.work / name).symlink_to(path)
        self.inputs.append(Input(name=name, kind="local", source=str(path)))

    def agent(self, in_container=True, **fields):
        spec = Spec.model_construct(inputs=self.inputs, store=str(self.home / "store"), **fields)
        return Outside(self.folder, spec, in_container=in_container)

    def begun(self, in_container=True, **fields):
        outside = self.agent(in_container, **fields)
        self.said = outside.put_back()
        outside.begin()
        return outside


@pytest.fixture
def machine(tmp_path, monkeypatch):
    machine = Machine(tmp_path.resolve())
    monkeypatch.setattr(outside_places, "SYSTEM_ROOT", machine.disk)
    monkeypatch.setenv("HOME", str(machine.home))
    return machine


@pytest.fixture
def small_budget(monkeypatch):
    monkeypatch.setattr(outside_choice, "BUDGET_BYTES", 1000)
    monkeypatch.setattr(outside_choice, "BUDGET_FILES", 10)


@pytest.mark.parametrize(
    ("typed", "stored"),
    [
        ("../out/*.pt", "_outside/beside/out/*.pt"),
        ("~/m.pt", "_outside/home/m.pt"),
        ("/tmp//run/", "_outside/root/tmp/run"),
        ("./data/model.pt", "_outside/inputs/data/model.pt"),
        ("../work/model.pt", "./model.pt"),
        ("database/**/*.pt", "database/**/*.pt"),
    ],
)
def test_the_names_of_outputs(typed, stored):
    assert stored_globs(typed, ["data"]) == stored == stored_globs(stored, ["data"])


@pytest.mark.parametrize(
    "typed", ["", ".", "/", "~", "..", "../../x", "a/../b", "~ann/x", "~/.ssh/id", "/dev/shm/x", "../scratch/x"]
)
def test_outputs_that_cannot_be_kept(typed):
    with pytest.raises(FacejobError, match="--output"):
        stored_globs(typed, [])


def test_an_expanded_home_is_folded_again(monkeypatch):
    monkeypatch.setenv("HOME", "/home/ann")
    assert [portable_output(path) for path in ("/home/ann/m.pt", "/home/anna/m.pt")] == ["~/m.pt", "/home/anna/m.pt"]


def test_a_container_is_searched_for_what_is_new(machine):
    write(machine.disk / "app/pretrained.pt")
    overwritten = write(machine.disk / "app/last.pt")
    outside = machine.begun()
    for path in overwritten, machine.home / "b.pt", machine.tmp / "run/log", machine.beside / "runs/experiment/a.pt":
        write(path)
    for name in "work/a.pt", "scratch/a.pt", "spool/0", "job.log", "heartbeat.json", "start.partial":
        write(machine.beside / name)
    (machine.tmp / "link.pt").symlink_to(machine.disk / "app/pretrained.pt")
    os.mkfifo(machine.tmp / "pipe")
    assert kept(outside) == {"root/app/last.pt", "home/b.pt", "root/tmp/run/log", "beside/runs/experiment/a.pt"}


def test_credentials_caches_and_packages_are_left_out(machine):
    env = {"HF_HOME": str(machine.tmp), "TORCH_HOME": "../weights", "KUBECONFIG": "~/cluster"}
    outside = machine.begun(env=env, exclude=["*.log", "../big", "tmp2"])
    unwanted = (
        "root/.ssh/a.pt root/.kaggle/kaggle.json root/.netrc root/.config/a.pt root/.unknown-token root/cluster "
        "root/.cache/torch/a.pt root/.keras/models/a.h5 root/.tool/token tmp/torchinductor_x/a.pt tmp/pip-x/a.bin "
        "tmp/hub/a.bin tmp/token tmp/env/pyvenv.cfg tmp/env/a.pth tmp/libs/x.dist-info/RECORD tmp/libs/a.pth "
        "usr/lib/a.bin opt/facejob/a.pt var/lib/apt/a.bin facejob-stores/0/a.pt run/secrets/token tmp/a.log tmp2/a.pt"
    )
    for name in unwanted.split():
        write(machine.disk / name)
    for path in machine.beside / "weights/a.pt", machine.beside / "big/a.pt":
        write(path)
    for path in machine.home / "a.pt", machine.home / ".app/a.pt", machine.tmp / "out/a.pt":
        write(path)
    assert kept(outside) == {"home/a.pt", "home/.app/a.pt", "root/tmp/out/a.pt"}


def test_output_reaches_into_a_cache_and_names_a_home_by_its_path(machine):
    outside = machine.begun(outputs=["~/.cache/mine/*.txt", "/root/m.pt", "/tmp/run"])
    for name in "root/.cache/mine/a.txt", "root/.cache/hub/a.pt", "root/m.pt", "tmp/run/__pycache__/a", "tmp/run/a":
        write(machine.disk / name)
    assert kept(outside) == {"home/.cache/mine/a.txt", "root/root/m.pt", "root/tmp/run/a"}


def test_without_a_container_only_required_paths_are_looked_at(machine):
    machine.link_input("data", write(machine.home / "set/x").parent)
    write(machine.home / "out/old.pt")
    outside = machine.begun(False, outputs=["~/out/*.pt", "/**/best.pt", "data/model.pt"])
    written = "root/out/new.pt root/out/a.txt root/a.pt tmp/a.pt tmp/x/best.pt root/set/model.pt root/set/a.pt"
    for name in written.split():
        write(machine.disk / name)
    for name in "root/store/best.pt", "facejob/hosts/other/best.pt", "b/spec.json", "b/code.tar", "b/0/best.pt":
        write(machine.disk / name)
    write(machine.beside / "best.pt")
    assert kept(outside) == {"home/out/new.pt", "root/tmp/x/best.pt", "inputs/data/model.pt", "beside/best.pt"}


def test_an_inputs_own_data_is_not_stored_again(machine):
    data = machine.folder.inputs / "data/unpacked"
    touched, renamed, _ = (write(data / name) for name in ("a.npz", "b.npz", "c.npz"))
    machine.link_input("data", data)
    machine.link_input("init", write(machine.folder.inputs / "init/fetched/w.pt"))
    outside = machine.begun(False)
    touched.chmod(0o600)
    renamed.rename(data / "d.npz")
    for name in "data/sub/model.pt", "init":
        write(machine.folder.work / name)
    assert kept(outside) == kept(machine.agent(False)) == {"inputs/data/sub/model.pt", "inputs/init/w.pt"}


def test_the_budget_spares_models_and_takes_small_folders_first(machine, small_budget):
    outside = machine.begun(outputs=["/tmp/needed"])
    always = {"run/model.pt", "run/tokenizer.json", "needed"}
    for name in *always, "huge.tar":
        write(machine.tmp / name, 5000)
    for number in range(30):
        write(machine.tmp / f"data/{number}/image.jpg", 10)
    for name in "abc":
        write(machine.tmp / "logs" / name, 100)
    names = {name.removeprefix("root/tmp/") for name in kept(outside)}
    assert names >= always | {"logs/a", "logs/b", "logs/c"} and len(names) == len(always) + 10
    [note] = outside.notes()
    assert "/tmp/huge.tar (4.9 KiB), 23 files in /tmp/data/ (230 B)" in note


def test_a_kept_file_stays_kept_unless_it_outgrows_the_budget(machine, small_budget):
    outside = machine.begun()
    write(machine.tmp / "a/first", 400)
    assert kept(outside, final=False) == {"root/tmp/a/first"}
    for number in range(20):
        write(machine.tmp / f"{number}/small")
    assert "root/tmp/a/first" in kept(machine.agent()) & kept(outside)
    write(machine.tmp / "a/first", 5000)
    assert "root/tmp/a/first" not in kept(outside, final=False) | kept(outside) and "a/first" in outside.notes()[0]


def test_live_walks_see_new_checkpoints_at_once_and_read_little(machine, monkeypatch):
    for number in range(200):
        write(machine.disk / f"app/{number}/x")
    outside = machine.begun()
    run = machine.disk / "app/7/out"
    write(run / "checkpoint-1/model.pt")
    until(lambda: kept(outside, final=False))
    for name in "checkpoint-2/model.pt", "checkpoint-2/tokenizer/vocab":
        write(run / name)
    shutil.rmtree(run / "checkpoint-1")
    assert {name.removeprefix("root/app/7/out/checkpoint-") for name in kept(outside, final=False)} == {
        "2/model.pt",
        "2/tokenizer/vocab",
    }
    listed, scandir = [], os.scandir
    monkeypatch.setattr(os, "scandir", lambda path: listed.append(path) or scandir(path))
    for _ in range(20):
        kept(outside, final=False)
        time.sleep(0.005)
    assert len(listed) < 600


@pytest.mark.parametrize("in_container", [True, False])
def test_files_are_put_back_only_where_the_run_may_write(machine, in_container):
    (machine.folder.inputs / "data").mkdir(parents=True)
    machine.link_input("data", machine.folder.inputs / "data")
    names = {"home/a.pt", "root/tmp/run/log", "beside/out/a.pt", "inputs/data/a.pt", "inputs/gone/a.pt"}
    for name in names:
        os.utime(write(machine.folder.work / "_outside" / name, 3), (5, 5))
    outside = machine.begun(in_container)
    until(lambda: kept(outside, final=False) == names)
    assert kept(outside) == kept(machine.agent(in_container)) == names
    assert {(found.st_size, found.st_mtime) for *_, found in outside.walk(final=True)} == {(3, 5)}
    assert (machine.home / "a.pt").exists() == (machine.tmp / "run/log").exists() == in_container
    assert (machine.folder.work / "../out/a.pt").exists() and (machine.folder.work / "data/a.pt").exists()
    assert ("~/a.pt" in machine.said[0]) != in_container and not (machine.folder.work / "_outside").exists()


def test_a_new_version_in_the_real_home_beats_the_inherited_one(machine):
    write(machine.folder.work / "_outside/home/a.pt")
    outside = machine.begun(False, outputs=["~/a.pt"])
    kept(outside, final=False)
    path = write(machine.home / "a.pt", 2)
    for final in False, True:
        assert [found[1] for found in outside.walk(final=final)] == [str(path)]


def test_a_restart_drops_what_the_restored_point_does_not_have(machine):
    machine.begun()
    for path in machine.tmp / "run/checkpoint-2/model.pt", machine.folder.work / "_outside/root/tmp/run/1.pt":
        write(path)
    assert kept(machine.begun()) == {"root/tmp/run/1.pt"} and os.listdir(machine.tmp / "run") == ["1.pt"]


@pytest.mark.parametrize("in_container", [True, False])
def test_rescued_files_outlive_the_container(machine, small_budget, in_container):
    outside = machine.begun(outputs=["/tmp/needed"])
    for path in machine.disk / "out/a.pt", machine.home / "b.pt", machine.beside / "c.pt", machine.tmp / "huge":
        write(path, 5000)
    before = {name: found.st_mtime_ns for name, _, found in outside.walk(final=True)}
    outside.rescue()
    for path in machine.disk / "out", machine.home, machine.tmp:
        shutil.rmtree(path)
    os.utime(write(machine.disk / "app/pretrained.pt"), (5, 5))
    if not in_container:
        write(machine.tmp / "needed")
    later = machine.agent(in_container, outputs=["/tmp/needed"])
    assert {name: found.st_mtime_ns for name, _, found in later.walk(final=True)} == before and len(before) == 3
    assert "/tmp/huge" in later.notes()[0]


def test_a_full_disk_at_parking_is_noted(machine, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    outside = machine.begun()
    write(machine.tmp / "a.pt")
    monkeypatch.setattr(shutil, "copy2", full)
    outside.rescue()
    assert "/tmp/a.pt (1 B, No space left on device)" in machine.agent(False).notes()[0]


def test_nothing_is_found_if_the_job_never_started(machine):
    write(machine.beside / "a.pt")
    outside = machine.agent()
    outside.rescue()
    assert not kept(outside) and not outside.notes()
