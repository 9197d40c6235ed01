"""python -m bench.libraries [--losses 10] [--library NAME] [--seed 0]"""

import argparse
import json
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from bench.libraries.catalog import LIBRARIES
from bench.libraries.environment import libraries_python
from bench.libraries.training import Training
from tests.rigs.s3 import minio


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--losses", type=int, default=10, help="of the host, in each library's training")
    parser.add_argument("--library", choices=LIBRARIES, action="append", help="all of them by default")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--parallel", type=int, default=2)
    args = parser.parse_args()
    if args.losses < 1:
        parser.error("--losses must be at least 1")
    python = libraries_python()
    with tempfile.TemporaryDirectory() as name, minio(Path(name, "minio")) as s3:

        def run(library: str):
            outcome = Training(library, args.seed, args.losses, s3, Path(name, library), python).run()
            print(json.dumps(vars(outcome)), flush=True)
            return outcome

        with ThreadPoolExecutor(args.parallel) as pool:
            outcomes = list(pool.map(run, dict.fromkeys(args.library or LIBRARIES)))
    return 1 if any(outcome.violation for outcome in outcomes) else 0


if __name__ == "__main__":
    sys.exit(main())
