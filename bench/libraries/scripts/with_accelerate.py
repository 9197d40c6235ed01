"""A small regression on accelerate, which deletes the old checkpoint before it writes the next."""

import argparse
import time

import torch
from accelerate import Accelerator
from accelerate.utils import ProjectConfiguration, set_seed
from torch import nn

parser = argparse.ArgumentParser()
parser.add_argument("--steps", type=int)
parser.add_argument("--pause", type=float, help="stands in for a step's time on a GPU")
parser.add_argument("--resume", action="store_true")
args = parser.parse_args()

set_seed(0)
project = ProjectConfiguration(".", automatic_checkpoint_naming=True, total_limit=1)
accelerator = Accelerator(cpu=True, project_config=project)
model = nn.Sequential(nn.Linear(256, 1000), nn.ReLU(), nn.Dropout(0.1), nn.Linear(1000, 1))
optimizer = torch.optim.AdamW(model.parameters())
schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, args.steps)
model, optimizer, schedule = accelerator.prepare(model, optimizer, schedule)
if args.resume:
    accelerator.load_state()
start = schedule.state_dict()["last_epoch"]
project.iteration = start // 10

print("starting from step", start)
for step in range(start + 1, args.steps + 1):
    batch = torch.randn(8, 256)
    accelerator.backward(nn.functional.mse_loss(model(batch), batch[:, :1]))
    optimizer.step()
    schedule.step()
    optimizer.zero_grad()
    time.sleep(args.pause)
    print("finished step", step)
    if step % 10 == 0:
        accelerator.save_state()
accelerator.save_model(model, "final")
