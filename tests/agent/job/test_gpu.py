"""A stand-in nvidia-smi, and stand-in libraries in a real Python."""

import os
import sys

import pytest

from facejob.agent.job.failure_reasons import explain_exit
from facejob.agent.job.gpu import UnfitHost, check_gpus, run_kernel
from facejob.providers.gpus import GpuRequest
from tests.rigs.machines import NVIDIA_SMI, fake_torch


@pytest.mark.parametrize(
    ("asked", "card", "fault"),
    [
        ("a100", {"GPU_NAME": "NVIDIA A100-SXM4-80GB"}, None),
        ("h100", {"GPU_NAME": "NVIDIA H100 80GB HBM3", "GPU_MIG": "[N/A]"}, None),
        ("a100", {"GPU_NAME": "NVIDIA Graphics Device"}, None),
        ("a100", {"GPU_NAME": "Tesla T4"}, "Tesla T4, and a100 was asked for"),
        ("a100", {"GPU_NAME": "NVIDIA A100-SXM4-80GB", "GPU_MIG": "Enabled"}, "a MIG slice"),
        ("a100-mig", {"GPU_NAME": "NVIDIA A100-SXM4-80GB", "GPU_MIG": "Enabled"}, None),
        ("40gb", {"GPU_NAME": "NVIDIA A100-SXM4-80GB", "GPU_MIG": "Enabled"}, "with 10 GB"),
        ("a100-80gb", {"GPU_NAME": "NVIDIA A100-SXM4-40GB", "GPU_MB": "40960"}, "with 40 GB"),
        ("any:2", {}, "1 of the 2"),
    ],
)
def test_the_card_is_the_one_that_was_named(tmp_path, monkeypatch, asked, card, fault):
    (tmp_path / "nvidia-smi").write_text(NVIDIA_SMI)
    (tmp_path / "nvidia-smi").chmod(0o755)
    for name, value in {"PATH": f"{tmp_path}:{os.defpath}", **card}.items():
        monkeypatch.setenv(name, value)
    if fault:
        with pytest.raises(UnfitHost, match=fault):
            check_gpus(GpuRequest.parse(asked))
    else:
        check_gpus(GpuRequest.parse(asked))


def test_a_kernel_runs_in_the_jobs_python(tmp_path):
    env = fake_torch(tmp_path)
    run_kernel(sys.executable, 1, env)
    with pytest.raises(UnfitHost, match=r"torch 9\.9: no kernel image"):
        run_kernel(sys.executable, 1, env | {"KERNEL_ERROR": "no kernel image"})
    with pytest.raises(UnfitHost, match="invalid device"):
        run_kernel(sys.executable, 2, env)
    run_kernel(sys.executable, 2, env | {"FACEJOB_GPU_CHECK": "off"})


@pytest.mark.slow
def test_real_torch_with_no_gpu_is_refused():
    pytest.importorskip("torch")
    with pytest.raises(UnfitHost, match="would train on the CPU"):
        run_kernel(sys.executable, 1, os.environ | {"CUDA_VISIBLE_DEVICES": ""})


@pytest.mark.parametrize(
    ("log", "advice"),
    [
        ("ImportError: libGL.so.1: cannot open shared object file", "opencv-python-headless"),
        ("RuntimeError: Failed to find C compiler. Please specify via CC environment variable.", "g++"),
        ("FileNotFoundError: [Errno 2] No such file or directory: 'git'", 'apt = ["git"]'),
    ],
)
def test_what_a_slim_image_lacks_is_explained(tmp_path, log, advice):
    assert advice in explain_exit(1, log, tmp_path, killed_for_memory=False)
