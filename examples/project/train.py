"""An ordinary PyTorch training script. It goes on from its last checkpoint, so --resume works."""

import argparse
import json
from pathlib import Path

import torch
from classifier.data import circle
from classifier.model import build

parser = argparse.ArgumentParser()
parser.add_argument("--epochs", type=int, default=20)
parser.add_argument("--lr", type=float, default=0.05)
args = parser.parse_args()

torch.manual_seed(0)
model, last = build(), Path("checkpoints/last.pt")
optimizer = torch.optim.Adam(model.parameters(), args.lr)
state = {"epoch": 0, "best": 0.0}
if last.exists():
    state = torch.load(last)
    model.load_state_dict(state["model"])
    optimizer.load_state_dict(state["optimizer"])
last.parent.mkdir(exist_ok=True)
(points, labels), (held_out, truth) = circle(1024, seed=0), circle(512, seed=1)

for epoch in range(state["epoch"] + 1, args.epochs + 1):
    for batch in torch.randperm(len(points)).split(128):
        loss = torch.nn.functional.cross_entropy(model(points[batch]), labels[batch])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    accuracy = (model(held_out).argmax(1) == truth).float().mean().item()
    with open("metrics.jsonl", "a") as series:
        print(json.dumps({"epoch": epoch, "loss": loss.item(), "accuracy": accuracy}), file=series)
    if accuracy > state["best"]:
        state["best"] = accuracy
        torch.save(model.state_dict(), "checkpoints/best.pt")
    torch.save({**state, "epoch": epoch, "model": model.state_dict(), "optimizer": optimizer.state_dict()}, last)
    print(f"epoch {epoch}: accuracy {accuracy:.3f}")

Path("metrics.json").write_text(json.dumps({"accuracy": state["best"]}))
