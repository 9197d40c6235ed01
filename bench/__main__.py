"""python -m bench [PART]... prints facejob and each peer side by side, as medians of interleaved rounds."""

import argparse
import os
import tempfile
from pathlib import Path

from bench.boot import Boot
from bench.deltas import Deltas
from bench.jobs.rows import Jobs
from bench.measure import HEADER
from tests.rigs.engine import engine_with_base
from tests.rigs.s3 import minio

RUNNER = ["startup", "noop", "checkpoints", "slowdown", "transfers", "far", "lines"]
RUNNER += ["frozen_bytes", "frozen_time", "changed_input", "boot"]
ON_REAL_IMAGES = ["face_or_not", "icartoon", "deepid", "facescrub"]
JOBS = [*ON_REAL_IMAGES, "bootstrap"]

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("parts", nargs="*", help=f"of: {', '.join(RUNNER + JOBS)}")
parser.add_argument("--rounds", type=int, default=3)
args = parser.parse_args()
parts, data = args.parts or RUNNER + JOBS, os.environ.get("FACEJOB_TEST_DATA", "")
if unknown := [part for part in parts if part not in RUNNER + JOBS]:
    parser.error(f"there is no part {unknown[0]}. Choose from: {', '.join(RUNNER + JOBS)}.")

print(HEADER)
with tempfile.TemporaryDirectory() as name:
    if chosen := [part for part in parts if part in RUNNER]:
        engine_with_base()
        with minio(Path(name, "minio")) as s3:
            bench = Deltas(Path(name), s3, args.rounds)
            own = {"boot": Boot(Path(name), s3, args.rounds)}
            for row in (row for part in chosen for row in getattr(own.get(part, bench), part)()):
                print(row, flush=True)
    jobs = Jobs(Path(name), Path(data).resolve(), args.rounds)
    for part in (part for part in parts if part in JOBS):
        if part in ON_REAL_IMAGES and not data:
            jobs.notes.append(f"{part} was not measured: it needs the images in FACEJOB_TEST_DATA.")
            continue
        for row in getattr(jobs, part)():
            print(row, flush=True)
print("", *jobs.notes, sep="\n")
