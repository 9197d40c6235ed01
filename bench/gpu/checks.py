"""Each check gives lines for the report, or fails an assertion."""

import hashlib
import json
import re
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
import torch
from safetensors.torch import load_file

from bench.gpu.data import Generated
from bench.gpu.runs import Order, Outputs, Runs
from facejob.agent.job.gpu import gpu_use
from facejob.providers.gpus import family_of

SMOKE = ("--preset", "smoke")
_WAITING = """import os, time, torch
print("sees", torch.cuda.device_count(), "GPUs")
while not os.path.exists({go!r}):
    time.sleep(0.1)
"""


def difference(values: Sequence[float], reference: Sequence[float]) -> float:
    assert len(values) == len(reference) > 0, f"{values} can't be compared with {reference}"
    return float(np.linalg.norm(np.subtract(values, reference)) / np.linalg.norm(reference))


def against_the_cpu(
    runs: Runs, work: str, order: Order, losses: Callable[[Outputs], list[float]], **tolerances: float
) -> list[str]:
    """The same training in each precision, whose losses must be within its tolerance of the CPU's in fp32."""
    if runs.rehearsal:  # A CPU takes minutes over convolutions in half precision.
        tolerances = dict(list(tolerances.items())[:1])
    reference, *others = runs.all(order.on_cpu.but(precision="fp32"), *(order.but(precision=p) for p in tolerances))
    found = {name: difference(losses(run), losses(reference)) for name, run in zip(tolerances, others, strict=True)}
    line = f"{work}: losses differ from the CPU's by " + ", ".join(f"{d:.1e} in {name}" for name, d in found.items())
    assert all(found[name] <= tolerances[name] for name in found), f"{line}; allowed: {tolerances}"
    return [line]


def probe(runs: Runs, _: Generated) -> list[str]:
    """The agent starts a job on the card that is here, and on no other."""
    (runs.project / "nothing.py").write_text("print('the job', 'started')")

    def starts(gpu: str, *flags: str) -> bool:
        asking = runs.start(runs.new_home(), "run", "nothing.py", "--on", "local", "--gpu", gpu, *flags)
        said = "".join(asking.communicate())
        started = "the job started" in said
        assert not asking.returncode if started else re.search("GPU|asked for", said), f"--gpu {gpu} gave: {said}"
        return started

    if runs.rehearsal:
        assert not starts("any:64"), "a job started without its GPUs"
        return ["probe: GPUs that are not there are refused"]
    name, count = torch.cuda.get_device_name(), torch.cuda.device_count()
    family = family_of(name)
    assert name in [gpu.name for gpu in gpu_use()], f"the agent sees {gpu_use()}"
    assert starts(f"{family}:{count}"), f"a job that asks for {family} is refused"
    for wrong in f"{family}:{count + 1}", "t4" if family == "a100" else "a100", "999gb":
        assert not starts(wrong), f"a job that asks for {wrong} is started"
    assert not starts("any", "--env", "CUDA_VISIBLE_DEVICES="), "a job that can't reach its GPU is started"
    return [f"probe: a job starts on {name}, but not if it asks for another card or more, or can't reach it"]


def queue(runs: Runs, _: Generated) -> list[str]:
    """While one run has all the cards, the next ones wait, and one that is cancelled there never starts."""
    if runs.rehearsal:
        return []
    home, count, go = runs.new_home(), torch.cuda.device_count(), runs.root / "go"
    (runs.project / "waiting.py").write_text(_WAITING.format(go=str(go)))
    words = "run", "waiting.py", "--on", "local", "--gpu", f"any:{count}", "--timeout", "3m", "--detach", "--json"
    try:
        first, second, third = (json.loads(runs.facejob(home, *words)) for _ in range(3))
        assert second["status"] == third["status"] == "queued", f"the later runs are {second} and {third}"
        runs.facejob(home, "runs", "cancel", third["run_id"])
    finally:
        go.touch()
    for run in first, second:
        said = runs.facejob(home, "runs", "wait", run["run_id"])
        assert f"sees {count} GPUs" in said, f"a queued run gave: {said}"
    assert "sees" not in "".join(runs.start(home, "logs", third["run_id"]).communicate()), "a cancelled run started"
    return ["queue: a run waits for the card and then gets it, and one that is cancelled meanwhile never starts"]


def face_or_not(runs: Runs, data: Generated) -> list[str]:
    inputs, any_accuracy = {"data": data.face_or_not(60 if data.small else 400)}, ("--gate", "test_accuracy>=0")
    order = Order("face_or_not", {"epochs": 4, "batch_size": 24}, inputs, any_accuracy)
    tuned = replace(order, inputs={**inputs, "weights": data.resnet18()}).but(head_epochs=2)

    def losses(run: Outputs) -> list[float]:
        return run.series("train_loss")

    # Dropout draws on the device, so even fp32 differs.
    return [
        *against_the_cpu(runs, "face_or_not, ResNet18", tuned, losses, fp32=0.15, auto=0.15, fp16=0.15),
        *against_the_cpu(runs, "face_or_not, CNN", order.but(model="cnn"), losses, auto=0.15),
    ]


def _characters(data: Generated) -> Order:
    params = {"epochs": 1, "batch_size": 8, "image_size": 56, "eval_every": 3, "variants": "fine-tuned"}
    return Order("icartoon", params, {"data": data.icartoonface(12, 8), "dinov2": data.dinov2()})


def icartoon(runs: Runs, data: Generated) -> list[str]:
    def losses(run: Outputs) -> list[float]:
        return run.series("fine_tuned_loss") + run.series("identity_tracks_loss")

    return [
        *against_the_cpu(runs, "icartoon, DINOv2-S", _characters(data), losses, fp32=1e-3, auto=0.03, fp16=0.1),
        *against_the_cpu(runs, "icartoon, all variants", Order("icartoon", flags=SMOKE), losses, fp32=0.01, auto=0.05),
    ]


def team(runs: Runs, data: Generated) -> list[str]:
    """Two processes share a single GPU through gloo. Several GPUs use NCCL."""
    lines, size = [], max(2, min(4, torch.cuda.device_count()))
    orders = {"DINOv2-S": _characters(data), "batch norms": Order("icartoon", {"variants": "fine-tuned"}, flags=SMOKE)}
    for name, order in list(orders.items())[: 1 if runs.rehearsal else None]:
        one, several = runs.all(*(order.but(precision="fp32", processes=count) for count in (1, size)))
        apart = difference(several.series("fine_tuned_loss"), one.series("fine_tuned_loss"))
        lines.append(f"icartoon, {name}: the losses of {size} processes differ from those of one by {apart:.1e}")
        assert apart < 5e-3, lines[-1]
    return lines


def deepid(runs: Runs, data: Generated) -> list[str]:
    order = Order("deepid", {"epochs": 2}, {"data": data.videos(12)})
    original = order.but(recipe="original", batch_size=40, lr=1e-3)

    def losses(run: Outputs) -> list[float]:
        return run.series("train_loss")

    return [
        *against_the_cpu(runs, "deepid, small recipe", order, losses, fp32=1e-3, auto=0.02),
        *against_the_cpu(runs, "deepid, original recipe", original, losses, fp32=0.01, auto=0.1, fp16=0.3),
    ]


def iresnet_folds(runs: Runs, data: Generated) -> list[str]:
    params = {"conditions": "M0,M50", "folds": 2, "updates": 8}
    order = Order("iresnet_folds", params, flags=SMOKE)

    def losses(run: Outputs) -> list[float]:
        return run.series("loss", "cells/M50_fold1_seed42/history.jsonl")

    lines = against_the_cpu(runs, "iresnet_folds, tiny", order, losses, fp32=5e-3, bf16=0.05, fp16=0.1)
    if runs.rehearsal:
        return lines
    weights = data.iresnet50()
    digest = hashlib.sha256(weights.read_bytes()).hexdigest()
    params |= {"backbone": "iresnet50", "checkpoint_sha256": digest, "backbone_lr": 1e-7, "updates": 4, "frozen": False}
    full = Order(order.job, params, {"checkpoint": weights}, SMOKE)
    return lines + against_the_cpu(runs, "iresnet_folds, iResNet50", full, losses, fp32=5e-3, tf32=0.05)


def inference(runs: Runs, data: Generated) -> list[str]:
    """A model from the GPU, with its ONNX export, in face_eval and `predict` on both devices."""
    people = data.videos(12)
    trained = runs.run(Order("icartoon", {"variants": "fine-tuned", "export_onnx": True}, flags=SMOKE)).folder
    order = Order("face_eval", {"folds": 3}, {"model": trained, "data": people})
    exported = replace(order, inputs={**order.inputs, "model": trained / "fine_tuned/backbone_best.onnx"})
    reference, *others = (
        np.loadtxt(run.folder / "scores.csv", delimiter=",", skiprows=1, usecols=4).tolist()
        for run in runs.all(order.on_cpu, order, exported.on_cpu)
    )
    on_gpu, as_onnx = (difference(scores, reference) for scores in others)
    line = f"face_eval: scores differ from the CPU's by {on_gpu:.1e} on the GPU, and {as_onnx:.1e} as ONNX"
    assert max(on_gpu, as_onnx) < 1e-4, line
    said = runs.facejob(runs.new_home(), "predict", trained, people / "3/0/7.jpg", "--gallery", people, "--json")
    assert json.loads(said)["predictions"][0]["label"] == "3", f"predict gave {said}"
    return [line, "predict: it finds a photo in a gallery"]


def resume(runs: Runs, data: Generated) -> list[str]:
    """Stop a run with SIGTERM, as a timeout does, then go on with it."""
    params = {"variants": "fine-tuned", "epochs": 40 if runs.rehearsal else 1200, "patience": 10**6, "eval_every": 50}
    params |= {"save_every": 0, "precision": "fp32" if runs.rehearsal else "fp16", "processes": 1}
    order, home = Order("icartoon", params, flags=SMOKE), runs.new_home()
    first = runs.start(home, *runs.words(order))
    if not any(line.startswith("step 50 ") for line in first.stdout):
        raise AssertionError(f"the run to stop ended with: {first.communicate()[1]}")
    runs.start(home, "runs", "cancel", "last").communicate()
    first.communicate()
    log = runs.facejob(home, *runs.words(order), "--resume", "last")
    [step] = [int(line.split()[-1].rstrip(".")) for line in log.splitlines() if line.startswith("Resuming fine-tuned")]
    resumed, unbroken = runs.fetch(home), runs.run(order)
    steps = unbroken.series("step")[-1]
    assert 0 < step < steps, f"the run stopped at step {step} of {steps}"
    ours, theirs = (load_file(run.folder / "fine_tuned/backbone_last.safetensors") for run in (resumed, unbroken))
    assert all(torch.equal(ours[name], theirs[name]) for name in theirs), f"the weights differ after resuming at {step}"
    return [f"resume: stopped at step {step} of {steps} in {params['precision']}, it ends with the same weights"]


CHECKS = [probe, queue, face_or_not, icartoon, team, deepid, iresnet_folds, inference, resume]
