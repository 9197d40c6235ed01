"""Check the built-in jobs on this machine's GPU, then time them."""

import argparse
import sys
import tempfile
import time
import traceback
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import torch

from bench.gpu.checks import CHECKS
from bench.gpu.data import Generated
from bench.gpu.rows import ROWS, ROWS_BY_NAME
from bench.gpu.runs import Runs
from bench.measure import HEADER
from facejob.jobs.common.cpus import usable_cpus


def main() -> int:
    parts = {part.__name__: part for part in (*CHECKS, *ROWS, *ROWS_BY_NAME)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"checks, rows, or some of: {', '.join(parts)}")
    parser.add_argument("--cpu", action="store_true", help="rehearse without a GPU, on very little data")
    args = parser.parse_args()
    if unknown := set(args.parts) - {"checks", "rows", *parts}:
        parser.error(f"there is no part {min(unknown)}.")
    if not args.cpu and not torch.cuda.is_available():
        parser.error("PyTorch sees no GPU. To rehearse without one, give --cpu.")
    checks, rows = (
        [part for part in group if not args.parts or {name, part.__name__} & set(args.parts)]
        for name, group in (("checks", CHECKS), ("rows", ROWS))
    )
    rows += [row for row in ROWS_BY_NAME if row.__name__ in args.parts]

    started, failed = time.monotonic(), []

    def attempt(part, *arguments):
        try:
            return part(*arguments)
        except Exception as error:
            failed.append(part.__name__)
            return [f"FAILED {part.__name__}: {error if isinstance(error, AssertionError) else traceback.format_exc()}"]

    device = "CPU, as a rehearsal" if args.cpu else f"{torch.cuda.device_count()} x {torch.cuda.get_device_name()}"
    lines = [f"{device}, {usable_cpus()} cores, PyTorch {torch.__version__}"]
    with tempfile.TemporaryDirectory() as folder:
        data, runs = Generated(Path(folder, "data"), small=args.cpu), Runs(Path(folder, "runs"), rehearsal=args.cpu)
        with ThreadPoolExecutor(len(CHECKS)) as pool:
            for said in pool.map(lambda check: attempt(check, runs, data), checks):
                print(*said, sep="\n", file=sys.stderr)
                lines += said
        timed = [attempt(row, data) for row in rows]
    if timed:
        lines += ["", HEADER, *(row for row, *_ in timed), "", *(note for _, *notes in timed for note in notes)]
    verdict = f"Failed: {', '.join(failed)}" if failed else "Everything holds"
    print("", *lines, "", f"{verdict}. It took {time.monotonic() - started:.0f} s.", sep="\n")
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main())
