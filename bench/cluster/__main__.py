"""python -m bench.cluster [CHECK]... starts real clusters on this machine, which needs root."""

import argparse
import tempfile
from pathlib import Path

from bench.cluster.checks import Checks

CHECKS = ["ddp_slurm", "ddp_kubernetes", "array", "apptainer", "noop"]

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("checks", nargs="*", help=f"of: {', '.join(CHECKS)}")
parser.add_argument("--rounds", type=int, default=7, help="of the no-op job")
args = parser.parse_args()
if unknown := [name for name in args.checks if name not in CHECKS]:
    parser.error(f"there is no check {unknown[0]}. Choose from: {', '.join(CHECKS)}.")

with tempfile.TemporaryDirectory() as folder:
    checks = Checks(Path(folder), args.rounds)
    for name in args.checks or CHECKS:
        print(f"{name}: {getattr(checks, name)()}", flush=True)
