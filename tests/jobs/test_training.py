import copy
import itertools
import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

from facejob.jobs.common.device import Compute, pick_compute
from facejob.jobs.common.training.checkpoint import save_weights
from facejob.jobs.common.training.feeding import prefetched
from facejob.jobs.common.training.optimizer import AdamW, Sgd
from facejob.jobs.common.vision.augment import jitter_colours
from facejob.jobs.definition import JobError
from facejob.jobs.icartoon.synthetic import draw_inputs
from tests.rigs.processes import free_port

CPU = torch.device("cpu")


def test_each_image_has_torchvisions_jitter_in_its_own_order():
    from torchvision.transforms import functional

    orders, images = list(itertools.permutations(range(3))), torch.rand(6, 3, 5, 4, generator=torch.manual_seed(0))
    factors = 0.5 + torch.rand(6, 3)
    changes = functional.adjust_brightness, functional.adjust_contrast, functional.adjust_saturation
    for image, own, order, ours in zip(
        images, factors, orders, jitter_colours(images, factors, torch.tensor(orders)), strict=True
    ):
        for kind in order:
            image = changes[kind](image, float(own[kind]))
        torch.testing.assert_close(ours, image, atol=1e-3, rtol=0)


@pytest.mark.parametrize(("capability", "chosen"), [((7, 5), "fp16"), ((8, 0), "bf16")])
def test_a_card_without_bf16_gets_fp16(monkeypatch, capability, chosen):
    card = {"is_available": True, "device_count": 1, "set_device": None, "get_device_capability": capability}
    for name, answer in {**card, "get_device_name": "T4"}.items():
        monkeypatch.setattr(torch.cuda, name, lambda *_, answer=answer: answer)
    assert pick_compute().precision == chosen and not torch.backends.cudnn.allow_tf32
    if chosen == "fp16":
        with pytest.raises(JobError, match="T4 has no bf16"):
            pick_compute("bf16")


@pytest.mark.parametrize(
    ("ours", "theirs", "options"),
    [
        (AdamW, torch.optim.AdamW, {}),
        (Sgd, torch.optim.SGD, {"momentum": 0.9}),
        (Sgd, torch.optim.SGD, {"momentum": 0}),
    ],
)
def test_the_optimisers_step_as_pytorchs_classes_do(ours, theirs, options):
    torch.manual_seed(0)
    images, plain = torch.randn(4, 3, 5, 5), torch.nn.Conv2d(3, 4, 3)
    own = Compute(CPU).place(copy.deepcopy(plain))
    optimizer = ours([([own.weight], 0.2), ([own.bias], 0.1)], Compute(CPU), weight_decay=0.1, **options)
    optimizer.set_rate(0.5)
    reference = theirs([{"params": plain.weight}, {"params": plain.bias, "lr": 0.05}], 0.1, weight_decay=0.1, **options)
    for _ in range(3):
        optimizer.backward(own(images).square().mean())
        optimizer.step()
        reference.zero_grad()
        plain(images).square().mean().backward()
        reference.step()
    torch.testing.assert_close(own.state_dict(), plain.state_dict())


def test_fp16_skips_an_overflow_and_keeps_its_scale_across_a_resume():
    weight, compute, clipped = torch.nn.Parameter(torch.ones(1)), Compute(CPU, "fp16"), []
    optimizer = Sgd([([weight], 2**-10)], compute, momentum=0.9)
    for _ in range(3):  # The scale starts at 128, and fp16 ends at 65,504.
        optimizer.backward((weight.half() * 1024).float().sum())
        optimizer.step(lambda weights: clipped.append(weights[0].grad.item()))
    assert clipped == [np.inf, np.inf, 1024] and weight.item() == 0
    resumed = Sgd([([weight], 2**-10)], compute, momentum=0.9)
    resumed.load_state_dict(optimizer.state_dict())
    resumed.backward((weight.half() * 1024).float().sum())
    resumed.step()
    assert weight.item() == pytest.approx(-1.9)


def test_prefetched_batches_keep_their_order():
    batches = prefetched(range(9), lambda key: [np.full(2, key), np.array([-key])], CPU)
    assert [(a.tolist(), b.item()) for a, b in batches] == [([key, key], -key) for key in range(9)]


@pytest.mark.long
@pytest.mark.parametrize("across", ["processes", "nodes"])
def test_a_team_of_two_matches_one_process(run, tmp_path, across):
    """With a transformer of one block: on a CPU, batch norms are not shared."""
    from facejob.jobs.icartoon.dinov2 import DinoV2
    from facejob.jobs.icartoon.sizes import SIZES, Size

    small = "import facejob.jobs.icartoon.sizes as s; s.SIZES['vits14'] = s.Size('small', 64, 1, 64)"
    (tmp_path / "sitecustomize.py").write_text(small)
    save_weights(tmp_path / "start.safetensors", DinoV2(Size("small", 64, 1, 64), 28).state_dict())
    drawn = draw_inputs(tmp_path / "drawn")
    inputs = {"data": drawn["data"], "tracks": drawn["tracks"], "dinov2": tmp_path / "start.safetensors"}
    params = {"variants": ["fine-tuned", "identity+tracks"], "image_size": 28, "epochs": 1, "precision": "fp32"}
    params |= {"batch_size": 9, "micro_batch": 2, "triplets": 18, "lr": 1e-3, "dev_fraction": 0.25}
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(SIZES, "vits14", Size("small", 64, 1, 64))
        alone = run("icartoon", inputs=inputs, **params)

    env = os.environ | {"PYTHONPATH": str(tmp_path), "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free_port())}
    env["FACEJOB_PARAMS"] = json.dumps(params | {"processes": 2 if across == "processes" else 1})
    nodes = [tmp_path / f"node{number}" for number in range(2 if across == "nodes" else 1)]
    started = []
    for number, node in enumerate(nodes):
        (node / "work").mkdir(parents=True)
        own = {"FACEJOB_NODES": str(len(nodes)), "FACEJOB_NODE_RANK": str(number), "FACEJOB_SCRATCH": str(node)}
        started.append(
            subprocess.Popen([sys.executable, "-m", "facejob.jobs.icartoon"], cwd=node / "work", env=env | own)
        )
    assert [process.wait() for process in started] == [0] * len(nodes)
    assert json.loads((nodes[0] / "work/metrics.json").read_text())["rank1"] == alone["rank1"]
    assert not any(any((node / "work").iterdir()) for node in nodes[1:])
    ours, theirs = (
        load_file(root / "identity_tracks/backbone_last.safetensors") for root in (nodes[0] / "work", Path())
    )
    del ours["blocks.0.attn.qkv.bias"], theirs["blocks.0.attn.qkv.bias"]  # Adam magnifies the keys' zero gradient.
    torch.testing.assert_close(ours, theirs, atol=1e-4, rtol=0)
