"""Run a job from Python, wait for it, and fetch its model."""

import sys
from pathlib import Path

import facejob

started = facejob.run(Path(__file__).parent / "script/train.py", args=["--lr", 0.1], outputs="model.json", detach=True)
receipt = facejob.wait(started)
print(receipt.status, receipt.metrics)
for path in facejob.fetch(receipt, "fetched", ["model.json"]):
    print(path, path.read_text())
sys.exit(facejob.receipt(receipt.run_id).exit)
