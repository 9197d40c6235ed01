"""python -m bench.hosts warm | sweep --facejob BIN [--boot 60] | spot"""

import argparse
import json
import sys
import tempfile
from pathlib import Path

from bench.hosts.outbid import outbid_trainer
from bench.hosts.sharing import sweep_bills, warm_start
from tests.rigs.s3 import minio


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["warm", "sweep", "spot"])
    parser.add_argument("--facejob", metavar="BIN", type=Path, help="the bin folder of the facejob to compare with")
    parser.add_argument("--boot", type=float, default=60, help="seconds that a sweep's host bills before it runs")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    if args.part == "sweep" and not args.facejob:
        parser.error("sweep needs --facejob")
    with tempfile.TemporaryDirectory() as name, minio(Path(name, "minio")) as s3:
        if args.part == "warm":
            figures = warm_start(Path(name), s3)
        elif args.part == "sweep":
            figures = sweep_bills(Path(name), s3, args.facejob.absolute(), args.boot)
        else:
            figures = outbid_trainer(Path(name), s3, args.seed)
    print(json.dumps(figures, indent=2))
    return 1 if figures.get("violations") else 0


if __name__ == "__main__":
    sys.exit(main())
