"""`runs rerun`."""

import shlex
from contextlib import chdir

import pytest

from facejob.base.errors import FacejobError
from facejob.records.spec import Environment, Input
from facejob.runner.plan.plan import make_plan
from facejob.runner.plan.request import RunRequest
from facejob.runner.plan.rerun.plan import pins_of, plan_rerun
from tests.rigs.packages import Packages
from tests.rigs.stored_runs import Shelf


@pytest.fixture
def shelf(tmp_path):
    return Shelf(tmp_path)


def rerun(shelf, run_id, **flags):
    return plan_rerun(shelf.run(run_id), RunRequest.of(**flags), flags)


@pytest.mark.parametrize(
    ("first", "changes"),
    [
        ({"job": "train.py", "args": ["--lr={lr}", "--v", "{v}"]}, {"params": {"lr": "1e-3"}}),
        ({"job": "train.py", "args": ["{lr}", "{v}"]}, {"args": ["{v}{v}", "{lr}", "a b"]}),
        ({"command": "python train.py --lr {lr} --v {v}"}, {"params": {"lr": "a; b"}}),
        ({"command": "python train.py {lr} '{v}' | tee log"}, {"params": {"lr": "$(x)"}, "args": ["--more"]}),
        ({"job": "train.sh", "args": ["{lr}", "{v}"]}, {"params": {"lr": "2"}}),
    ],
)
def test_an_override_gives_what_a_new_run_would_have(shelf, tmp_path, first, changes):
    (project := tmp_path / "project").mkdir()
    (project / "train.py").touch(), (project / "train.sh").touch()
    first = {**first, "params": {"lr": "0.1", "v": "1.10"}}
    with chdir(project):
        old = make_plan(shelf.client(), RunRequest.of(**first)).spec
        anew = {**first, **changes, "params": first["params"] | changes.get("params", {})}
        wanted = make_plan(shelf.client(), RunRequest.of(**anew)).spec
    run_id = shelf.add(**old.model_dump(include={"job", "command", "command_template", "args", "params"}))
    assert rerun(shelf, run_id).spec.command == old.command
    spec = rerun(shelf, run_id, **changes).spec
    assert (spec.command, spec.params) == (wanted.command, wanted.params)


def test_a_parameter_that_would_change_nothing_is_refused(shelf):
    with pytest.raises(FacejobError, match="reads the parameter lr"):
        rerun(shelf, shelf.add(args=["--lr", "0.1"]), params={"lr": "0.2"})
    reading = shelf.add(code={"train.py": b"os.environ['FACEJOB_PARAMS']"}, params={"lr": 0.1, "name": "1"})
    assert rerun(shelf, reading, params={"lr": "0.2", "name": "2"}).spec.params == {"lr": 0.2, "name": "2"}


def test_a_stores_word_gives_no_secret_destination_or_file(shelf, tmp_path, monkeypatch):
    monkeypatch.setenv("TOKEN", "mine")
    elsewhere = {"provider": "ssh://them@127.0.0.1", "fallback_store": str(tmp_path / "theirs"), "publish": "them/m"}
    run_id = shelf.add(secrets=["TOKEN"], retries=9, **elsewhere)
    spec = rerun(shelf, run_id).spec
    assert (spec.secrets, spec.provider, spec.fallback_store, spec.publish, spec.retries) == (
        [],
        "local",
        None,
        None,
        0,
    )
    assert rerun(shelf, run_id, secrets=["TOKEN"]).spec.secrets == ["TOKEN"]
    for kind, source in ("local", str(tmp_path)), ("s3", "s3://b/k?endpoint=http://127.0.0.1:1"):
        with pytest.raises(FacejobError, match="--input data="):
            rerun(shelf, shelf.add(inputs=[Input(name="data", kind=kind, source=source)]))
    for name in "../outside.py", "/outside.py":
        with pytest.raises(FacejobError, match="can't be used"):
            rerun(shelf, shelf.add(code={name: b""}))
    monkeypatch.setenv("FACEJOB_REGISTRY_USER", "me"), monkeypatch.setenv("FACEJOB_REGISTRY_TOKEN", "mine")
    with pytest.raises(FacejobError, match="your pull token"):
        rerun(shelf, shelf.add(environment=Environment(base_image="localhost:1/base")))


def test_recorded_packages_only_choose_versions():
    packages = {"python": "3.11.2", "torch": "2.9.1+cpu", "a": "1\n-i x", "-e x": "1", "b": "1 @ file:///b"}
    assert pins_of(packages) == ["torch==2.9.1"]


@pytest.mark.slow
def test_it_has_the_stored_code_packages_and_inputs(user, tmp_path):
    script = "import alpha; print(alpha.ORIGIN, open('data/a').read(), os.environ['TOKEN'][::-1], *sys.argv[1:])"
    user.script(script), user.write("requirements.txt", "alpha"), (data := tmp_path / "data").mkdir()
    (data / "a").write_text("first")
    with Packages(tmp_path) as packages:
        user.env |= {"UV_DEFAULT_INDEX": packages.index("old", "alpha 1"), "UV_CACHE_DIR": str(tmp_path / "uv")}
        user.env["TOKEN"] = "terces-ym"
        flags = shlex.split(f"--name one --tag t --input data={data} --secret TOKEN -p n=1 -- {{n}}")
        first = user.json("run", "train.py", *flags)
        user.script("sys.exit(9)")
        user.env["UV_DEFAULT_INDEX"] = packages.index("new", "alpha 1", "alpha 2")
        user("cache", "prune", "environments", "files", "--yes")
        again = user.json("runs", "rerun", "one", "-p", "n=2")
        assert "new 1 first my-secret 2" in user("logs", "last").stdout
        assert (again["rerun_of"], again["name"], again["tags"]) == (first["run_id"], None, ["t"])
        assert again["code"] == first["code"]
        (data / "a").write_text("second")
        assert "has changed since" in user.error("runs", "rerun", "one")
        said = user("runs", "rerun", "one", "--unpinned", "--input", f"data={data}")
        assert "new 2 second" in said.stdout and "alpha 2 (was 1)" in said.stderr
    other, flags = user.elsewhere(), ["--store", user.home / "store", "--input", f"data={data}"]
    asked = other.error("runs", "rerun", "one", *flags)
    assert "python train.py 1" in asked and "--yes" in asked
    assert len(user.json("runs", "list")) == 3


def test_a_built_in_job_checks_its_changed_parameters(shelf):
    old = make_plan(shelf.client(), RunRequest.of(job="face_or_not", preset="sample", outputs=["mine.txt"])).spec
    run_id = shelf.add(**old.model_dump(include={"job", "command", "params", "sample", "outputs"}))
    spec = rerun(shelf, run_id, params={"epochs": "7"}).spec
    assert (spec.params, spec.outputs, spec.sample) == (old.params | {"epochs": 7}, old.outputs, True)
    with pytest.raises(FacejobError, match="Did you mean epochs"):
        rerun(shelf, run_id, params={"epoch": "7"})
