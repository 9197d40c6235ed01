"""python -m bench [PART]... prints facejob and each peer side by side, as medians of interleaved rounds."""

import argparse
import tempfile
from pathlib import Path

from bench.runner import Bench
from tests.rigs.engine import engine_with_base
from tests.rigs.s3 import minio

PARTS = ["startup", "noop", "checkpoints", "slowdown", "transfers", "far", "lines"]

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("parts", nargs="*", help=f"of: {', '.join(PARTS)}")
parser.add_argument("--rounds", type=int, default=3)
args = parser.parse_args()
engine_with_base()
with tempfile.TemporaryDirectory() as name, minio(Path(name, "minio")) as s3:
    bench = Bench(Path(name), s3, args.rounds)
    print("| Work | Peer | Peer's time | facejob | Ratio |\n|---|---|---|---|---|")
    for part in args.parts or PARTS:
        for row in getattr(bench, part)():
            print(row, flush=True)
