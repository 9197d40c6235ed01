from types import SimpleNamespace

import pytest

from facejob.base.errors import FacejobError
from facejob.base.units import parse_duration
from facejob.jobs.common.vision.drawn_faces import draw_person
from facejob.runner.hosts.offers import disk_for
from facejob.runner.plan.jobs.builtin import builtin
from facejob.runner.plan.request import RunRequest
from facejob.runner.plan.sizing import sized

ELSEWHERE = {"data": None}


def plan(name, gpu, inputs=ELSEWHERE, nodes=1, **params):
    job = builtin(RunRequest(job=name))
    return sized(job, [job.variant(params, inputs)], inputs, gpu, nodes)


def test_time_follows_the_data_the_model_and_the_card(tmp_path):
    for person in range(6):
        draw_person(tmp_path / str(person), person, images=12)
    few = {"data": tmp_path}
    plans = [
        plan("icartoon", "a100", few),
        plan("icartoon", "a100", few, model="vitg14"),
        plan("icartoon", "a100:4"),
        plan("icartoon", "a100"),
        plan("icartoon", "cheap"),
    ]
    seconds = [parse_duration(job.rented_timeout, "") for job, _ in plans]
    assert seconds == sorted(set(seconds)) and seconds[0] < 1800 and seconds[3] > 3 * 3600
    assert plans[0][0].working_disk_gb < 5 and plans[3][0].working_disk_gb > 412_178 * 256 * 256 * 3 / 1e9


def test_the_disk_has_room_for_the_jobs_own_files():
    spec = SimpleNamespace(inputs=[], disk_gb=None, working_disk_gb=90)
    assert disk_for(spec) > 90
    spec.disk_gb = 50
    with pytest.raises(FacejobError, match="at least 90"):
        disk_for(spec)


def test_a_large_model_asks_for_its_memory():
    assert plan("icartoon", "cheap")[1] == "cheap"
    assert plan("icartoon", "cheap:2", model="vitg14")[1] == "any-33gb:2"
    assert plan("icartoon", "a100-80gb", model="vitg14")[1] == "a100-80gb"
    with pytest.raises(FacejobError, match="33 GB of GPU memory"):
        plan("icartoon", "t4", model="vitg14")


@pytest.mark.parametrize(
    ("name", "gpu", "nodes", "params", "said"),
    [
        ("facescrub", "t4", 1, {}, "uses no GPU"),
        ("iresnet_folds", "t4", 1, {"stage": "prepare"}, "uses no GPU"),
        ("face_or_not", "a100:2", 1, {}, "can use 1 GPU"),
        ("deepid", None, 2, {}, "can use 1 GPU"),
        ("icartoon", "a100:2", 1, {"variants": "baseline"}, "can use 1 GPU"),
        ("icartoon", "a100:8", 2, {"batch_size": 16}, "can use 8 GPUs"),
    ],
)
def test_gpus_that_would_idle_are_refused(name, gpu, nodes, params, said):
    with pytest.raises(FacejobError, match=said):
        plan(name, gpu, nodes=nodes, **params)


def test_only_the_hubs_data_brings_the_datasets_package():
    hub, sample = (plan("face_or_not", None, {}, sample=sample)[0].environment for sample in (False, True))
    assert ["datasets>=3.0" in environment.requirements for environment in (hub, sample)] == [True, False]


def test_an_export_brings_its_packages():
    plain, exporting = (plan("facescrub", None, export_onnx=wanted)[0].environment for wanted in (False, True))
    assert ["onnxscript" in " ".join(environment.requirements) for environment in (plain, exporting)] == [False, True]
