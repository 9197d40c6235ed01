"""Ordinary DDP training with sharded checkpoints. It knows nothing of facejob, and trusts its newest checkpoint."""

import argparse
import shutil
import time
from pathlib import Path

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict

parser = argparse.ArgumentParser()
parser.add_argument("--steps", type=int, default=200)
parser.add_argument("--pause", type=float, default=0)
args = parser.parse_args()

dist.init_process_group("gloo")
rank = dist.get_rank()
torch.manual_seed(0)
network = torch.nn.Sequential(torch.nn.Linear(32, 256), torch.nn.Tanh(), torch.nn.Linear(256, 1))
model = torch.nn.parallel.DistributedDataParallel(network)
optimizer = torch.optim.AdamW(model.parameters(), 1e-3)


def saves():
    return sorted(Path("ckpt").glob("step-*"))


def state():
    return dict(zip(("model", "optimizer"), get_state_dict(model, optimizer), strict=True))


first = 0
if saves():
    first, loaded = int(saves()[-1].name[5:]), state()
    dcp.load(loaded, checkpoint_id=saves()[-1])
    set_state_dict(model, optimizer, model_state_dict=loaded["model"], optim_state_dict=loaded["optimizer"])
print(f"rank {rank} starts at step {first}")

for step in range(first + 1, args.steps + 1):
    batch = torch.randn(16, 32, generator=torch.Generator().manual_seed(2 * step + rank))
    optimizer.zero_grad()
    torch.nn.functional.mse_loss(model(batch), batch.sin().sum(1, keepdim=True)).backward()
    optimizer.step()
    time.sleep(args.pause)
    if step % 10 == 0:
        dcp.save(state(), checkpoint_id=f"ckpt/step-{step:04}")
        for old in saves()[:-2]:
            shutil.rmtree(old, ignore_errors=True)
        print(f"rank {rank} saved step {step}")

if rank == 0:
    Path("weights.bin").write_bytes(b"".join(p.detach().numpy().tobytes() for p in network.parameters()))
dist.destroy_process_group()
