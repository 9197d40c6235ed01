import tomllib

import pytest

from facejob.jobs import builtin_job, builtin_names
from facejob.jobs.definition import TO_EXPORT_ONNX
from tests.rigs import engine as engines
from tests.rigs.marks import first_only
from tests.rigs.processes import ROOT

PRESETS = {name: next(iter(builtin_job(name).presets)) for name in builtin_names()}


# The other jobs run as processes in their own tests.
@pytest.mark.parametrize(
    ("name", "shorter"), first_only([("deepid", "epochs=1"), ("face_or_not", "epochs=1"), ("face_eval", "folds=2")])
)
@pytest.mark.slow
def test_the_smoke_preset_is_labelled_and_never_published(user, name, shorter):
    receipt = user.json("run", name, "--preset", PRESETS[name], "-p", shorter)
    assert receipt["sample"] and receipt["metrics"] and not receipt["gates"]
    if builtin_job(name).gates:
        assert "sample run never passes" in user("publish", "last", "me/model", "--dry-run", expect=5).stdout


@pytest.mark.long
def test_a_built_in_job_in_docker(user, engine):
    user.env |= engines.ENV
    assert user.json("run", "facescrub", "--preset", "smoke", "--on", "docker")["metrics"]["six_way_val_accuracy"] > 0.5


def test_the_jobs_extra_meets_every_jobs_requirements():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    declared = {line.split(">")[0] for line in (*project["dependencies"], *project["optional-dependencies"]["jobs"])}
    required = [*TO_EXPORT_ONNX, *(line for name in PRESETS for line in builtin_job(name).requirements)]
    assert {line.split(">")[0] for line in required} <= declared
