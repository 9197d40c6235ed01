"""What is asked of Slurm, and how its answers are read."""

import math
import subprocess
from pathlib import Path

import pytest

from facejob.base.errors import FacejobError
from facejob.base.settings import Settings
from facejob.providers.gpus import GpuRequest
from facejob.providers.slurm.batch import options_for, script_for
from facejob.providers.slurm.partitions import Partition, minutes_in
from facejob.providers.slurm.queue import FORGOTTEN, Job, parse_queue
from facejob.providers.slurm.states import Note, live_state
from facejob.records.spec import Spec

SINFO = """Welcome to the cluster
|
cpu*|2-00:00:00|(null)|avx2
gpu|4:00:00|gpu:nvidia_a100-sxm4-40gb:4(S:0-1),gpu:a100_1g.5gb:7|ib
gpu|4:00:00|gpu:a100_80gb:8,gpu:V100:2|ib
old|infinite|gpu:4|v100-32g,ib
"""


def _options(partition="cpu", settings=None, **spec):
    settings = Settings(Path(), "", slurm_partition=partition, **{f"slurm_{k}": v for k, v in (settings or {}).items()})
    return options_for(Spec.model_construct(**spec), settings, Partition.parse(SINFO, partition))


@pytest.mark.parametrize(("limit", "minutes"), [("1:00", 1), ("4:00:00", 240), ("2-01:00:00", 2940), ("n/a", math.inf)])
def test_time_limits_are_read(limit, minutes):
    assert minutes_in(limit) == minutes


def test_the_partition_is_the_setting_or_the_sites_variable_or_the_default():
    with_variable = SINFO.replace("\n|\n", "\n|gpu\n")
    found = [(SINFO, None), (with_variable, None), (with_variable, "old"), (SINFO, "cpu,gpu")]
    assert [Partition.parse(*one).minutes for one in found] == [2880, 240, math.inf, 240]


@pytest.mark.parametrize(
    ("partition", "gpu", "options"),
    [
        ("gpu", "any:2", ("gpu:2", None)),
        ("gpu", "a100", ("gpu:nvidia_a100-sxm4-40gb:1", None)),
        ("gpu", "a100-80gb:2", ("gpu:a100_80gb:2", None)),
        ("gpu", "48gb", ("gpu:a100_80gb:1", None)),
        ("gpu", "v100", ("gpu:V100:1", None)),
        ("old", "v100:4", ("gpu:4", "v100-32g")),
        ("cpu", "h100", ("gpu:h100:1", None)),
    ],
)
def test_a_gpu_is_asked_for_by_the_sites_name(partition, gpu, options):
    assert Partition.parse(SINFO, partition).gpu_options(GpuRequest.parse(gpu)) == options


def test_flags_and_settings_become_options():
    settings = {"account": "my lab", "qos": "long", "options": "--exclusive --comment 'a #b'"}
    assert _options("gpu", settings, gpu="v100:2", nodes=3, cpus=8, memory_gb=1.5, timeout=3600) == [
        *("--nodes=3", "--ntasks-per-node=1", "--gres=gpu:V100:2", "--cpus-per-task=8", "--mem=1536M", "--time=71"),
        *("--partition=gpu", "--account='my lab'", "--qos=long", "--output=/dev/null", "--requeue"),
        "--exclusive --comment 'a #b'",
    ]
    assert "--time=240" in _options("gpu", timeout=86400) and "--time=90" in _options(settings={"time_limit": "1h30m"})
    assert not [line for line in _options("old", {"options": "--gpus-per-node=2"}, gpu="any") if "gres" in line]


@pytest.mark.parametrize(
    ("settings", "gpu", "said"),
    [
        ({"options": "--time=4:00:00"}, None, "slurm_time_limit"),
        ({"options": "-pgpu"}, None, "slurm_partition"),
        ({"options": "--export ALL"}, None, "can't have --export"),
        ({"options": "exclusive"}, None, "starts with exclusive"),
        ({"options": "--comment 'open"}, None, "can't read"),
        ({"account": "a\ntouch x"}, None, "line break"),
        ({}, "h100", "its GPUs are V100, a100_1g.5gb"),
    ],
)
def test_what_cannot_work_is_refused(settings, gpu, said):
    with pytest.raises(FacejobError, match=said):
        _options("gpu", settings, gpu=gpu)


def test_paths_and_modules_stay_text():
    settings = Settings(Path(), "", slurm_modules="cuda/12, $(x)")
    script = script_for(Spec.model_construct(nodes=2), settings, Partition(), hosts="/it's {a}", python="/a b/python")
    assert (
        "module load cuda/12 '$(x)'" in script and subprocess.run(["bash", "-n"], input=script.encode()).returncode == 0
    )


def test_only_our_jobs_are_read_from_the_queue():
    said = "Welcome\n1700\n7_2|PENDING|JobArrayTaskLimit|facejob-sweep-x\n8|RUNNING|None|a|facejob-b\n"
    assert parse_queue(said) == (1700, {"7_2": Job("PENDING", "JobArrayTaskLimit")})


@pytest.mark.parametrize(
    ("phase", "job", "state"),
    [
        ("created", None, "queued"),
        ("created", Job("PENDING", "Priority"), "queued"),
        ("created", Job("PENDING", "QOSMaxWallDurationPerJobLimit"), "failed"),
        ("created", Job("RUNNING"), "booting"),
        ("running", None, "running"),
        ("running", Job("A_STATE_OF_A_LATER_RELEASE"), "running"),
        ("running", Job("COMPLETING"), "running"),
        ("running", Job("PENDING", "BeginTime"), "queued"),
        ("running", Job("NODE_FAIL"), None),
        ("interrupted", Job("COMPLETING"), "queued"),
        ("interrupted", FORGOTTEN, None),
        ("over", None, None),
    ],
)
def test_a_hosts_state(phase, job, state):
    assert (live_state(Note("x", phase, 0), job) or [None])[0] == state
