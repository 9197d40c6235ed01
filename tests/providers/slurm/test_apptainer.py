"""How Apptainer is called, seen by a program in its place. `make cluster` runs the real one."""

import os
import subprocess
from pathlib import Path

import pytest

from facejob.base.errors import FacejobError
from facejob.base.settings import Settings
from facejob.providers.slurm import apptainer
from facejob.providers.slurm.docker_image import DockerImage
from facejob.providers.slurm.preparer import runs_in_an_image
from facejob.records.spec import Environment, Input, Spec


@pytest.mark.parametrize(
    ("environment", "settings", "expected"),
    [
        ({"requirements": ("torch",)}, {}, False),
        ({"apt": ("ffmpeg",)}, {}, True),
        ({"base_image": "a.sif"}, {"slurm_runtime": "uv"}, False),
        ({"base_image": "a.sif"}, {"python": "/conda/bin/python"}, False),
        ({}, {"slurm_runtime": "apptainer"}, True),
    ],
)
def test_which_jobs_run_in_an_image(environment, settings, expected):
    assert runs_in_an_image(Environment(**environment), Settings(Path(), "", **settings)) == expected


def test_the_jobs_variables_win_and_paths_stay_text(tmp_path, monkeypatch):
    (tmp_path / "singularity").write_text('#!/bin/sh\nprintf "%s\\n" "$@"; env | grep ^SINGULARITYENV_ | sort')
    (tmp_path / "singularity").chmod(0o755)
    (data := tmp_path / 'a, "b" $(c)').mkdir()
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.defpath}")
    inputs = [Input(name=name, kind="local", source=str(path)) for name, path in (("a", data), ("b", "/elsewhere"))]
    spec = Spec.model_construct(inputs=inputs, env={"MODE": "x"}, secrets=["TOKEN"], gpu="any")
    wrapper = apptainer.wrapper_for(Path("/an image.sif"), spec, "/env/bin/python", tmp_path)
    env = {"PATH": os.defpath, "MODE": "$(x) y", "TOKEN": "hush"}
    quoted = f'{tmp_path}/a, ""b"" $(c)'
    assert subprocess.check_output([*wrapper, "python", "a b"], env=env, text=True).splitlines()[3:] == [
        "--nv",
        f'--mount=type=bind,"src={tmp_path}","dst={tmp_path}"',
        f'--mount=type=bind,"src={quoted}","dst={quoted}",ro',
        *("/an image.sif", "python", "a b"),
        *("SINGULARITYENV_MODE=$(x) y", "SINGULARITYENV_PREPEND_PATH=/env/bin", "SINGULARITYENV_TOKEN=hush"),
    ]


def test_an_image_that_cannot_be_had_is_refused(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(FacejobError, match="slurm_modules"):
        apptainer.program()
    with pytest.raises(FacejobError, match="whole path"):
        apptainer.image_file("torch.sif", tmp_path / "unused", print)
    with pytest.raises(FacejobError, match="can't be added"):
        DockerImage.if_needed(Environment(apt=("git",), base_image="/a.sif"), None, None, None, print, "")
