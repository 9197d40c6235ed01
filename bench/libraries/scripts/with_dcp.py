"""A small regression that saves with torch.distributed.checkpoint, and goes on from its newest folder."""

import argparse
import shutil
import time
from pathlib import Path

import torch
import torch.distributed.checkpoint as dcp
from safetensors.torch import save_file
from torch import nn
from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict

parser = argparse.ArgumentParser()
parser.add_argument("--steps", type=int)
parser.add_argument("--pause", type=float, help="stands in for a step's time on a GPU")
args = parser.parse_args()


def folders():
    return sorted(Path("checkpoints").glob("step-*"), key=lambda folder: int(folder.name.removeprefix("step-")))


def state(step):
    weights, moments = get_state_dict(model, optimizer)
    return {"model": weights, "optimizer": moments, "rng": torch.get_rng_state(), "step": step}


torch.manual_seed(0)
model = nn.Sequential(nn.Linear(256, 1000), nn.ReLU(), nn.Dropout(0.1), nn.Linear(1000, 1))
optimizer, start = torch.optim.AdamW(model.parameters()), 0
if folders():
    dcp.load(saved := state(0), checkpoint_id=folders()[-1])
    set_state_dict(model, optimizer, model_state_dict=saved["model"], optim_state_dict=saved["optimizer"])
    torch.set_rng_state(saved["rng"])
    start = saved["step"]

print("starting from step", start)
for step in range(start + 1, args.steps + 1):
    batch = torch.randn(8, 256)
    nn.functional.mse_loss(model(batch), batch[:, :1]).backward()
    optimizer.step()
    optimizer.zero_grad()
    time.sleep(args.pause)
    print("finished step", step)
    if step % 10 == 0:
        dcp.save(state(step), storage_writer=dcp.FileSystemWriter(f"checkpoints/step-{step}", thread_count=2))
        for old in folders()[:-2]:
            shutil.rmtree(old)
Path("final").mkdir(exist_ok=True)
save_file(model.state_dict(), "final/model.safetensors")
