# /// script
# dependencies = []
# ///
"""A script that knows nothing of facejob: `facejob run train.py --output model.json -- --lr 0.1`."""

import argparse
import json
from pathlib import Path

parser = argparse.ArgumentParser()
parser.add_argument("--lr", type=float, default=0.05)
lr = parser.parse_args().lr

points = [(x / 10, 3 * x / 10) for x in range(20)]
slope = 0.0
with open("metrics.jsonl", "w") as series:
    for step in range(50):
        slope -= lr * sum(2 * (slope * x - y) * x for x, y in points) / len(points)
        loss = sum((slope * x - y) ** 2 for x, y in points) / len(points)
        print(json.dumps({"step": step, "loss": loss}), file=series)
print(f"slope {slope:.4f}")
Path("model.json").write_text(json.dumps({"slope": slope}))
Path("metrics.json").write_text(json.dumps({"loss": loss}))
