import pytest

from facejob.providers.gpus import GpuRequest, capability_of, family_of
from facejob.providers.protocol import Need
from facejob.records.hosts import Offer


def test_one_naming_of_gpus():
    named = {"NVIDIA A100-SXM4-80GB": "a100", "A100 PCIE": "a100", "NVIDIA GeForce RTX 4090": "rtx4090", "A10G": "a10"}
    named |= {
        "Tesla T4": "t4",
        "NVIDIA L40S": "l40s",
        "NVIDIA RTX A6000": "a6000",
        "H100 NVL": "h100",
        "4090": "rtx4090",
    }
    assert {name: family_of(name) for name in named} == named
    assert [GpuRequest.parse(text) for text in ("H100:2", "cheap", "a100-80gb", "24GB:4")] == [
        GpuRequest("h100", 0, 2),
        GpuRequest(),
        GpuRequest("a100", 80),
        GpuRequest(None, 24, 4),
    ]


def offer(name, gb=80):
    card = {"gpu": family_of(name), "compute_capability": capability_of(name)}
    return Offer(provider="any", gpu_count=1, gpu_memory_gb=gb, **card)


@pytest.mark.parametrize(
    ("asked", "cuda", "pins", "name", "fits"),
    [
        ("rtxpro6000", "13.0", [], "NVIDIA RTX PRO 6000 Blackwell Server Edition", True),
        ("rtxpro6000", "13.0", [], "NVIDIA RTX PRO 6000 Blackwell Server Edition MIG 1g.24gb", False),
        ("cheap", "13.0", [], "NVIDIA A100-SXM4-80GB MIG 1g.10gb", False),
        ("a100-mig", "13.0", [], "NVIDIA A100-SXM4-80GB MIG 1g.10gb", True),
        ("cheap", "12.0", [], "Tesla V100-SXM2-16GB", False),
        ("cheap", "13.0", [], "NVIDIA GeForce GTX 1080 Ti", False),
        ("cheap", "13.0", [], "Tesla P40", False),
        ("cheap", "13.0", [], "Tesla T4", True),
        ("v100", "13.0", [], "Tesla V100-SXM2-16GB", False),
        ("v100", "12.0", [], "Tesla V100-SXM2-16GB", True),
        ("cheap", "12.0", ["nvidia-cuda-runtime-cu12==12.4.127"], "NVIDIA GeForce RTX 5090", False),
        ("cheap", "12.0", ["nvidia-cuda-runtime-cu12==12.4.127"], "NVIDIA RTX 5000 Ada Generation", True),
        ("cheap", "12.0", ["nvidia-cuda-runtime-cu12==12.8.90"], "NVIDIA B200", True),
    ],
)
def test_only_whole_cards_that_run_the_wheels_fit(asked, cuda, pins, name, fits):
    gpu = GpuRequest.parse(asked)
    assert Need(gpu, 20, cuda, gpu.capabilities(cuda, pins)).is_met_by(offer(name)) is fits
