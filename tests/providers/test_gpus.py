from facejob.providers.gpus import GpuRequest, family_of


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
