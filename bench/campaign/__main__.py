"""python -m bench.campaign [--runs 1000] [--seed 0] [--without-verification] [--only-bills] [--orders]"""

import argparse
import json
import sys
import tempfile
import traceback
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from bench.campaign.orders import OrderTrial
from bench.campaign.trial import Trial
from tests.rigs.engine import engine_with_base
from tests.rigs.s3 import minio

PROVIDERS = ",".join(["local"] * 13 + ["docker"] + ["runpod", "vast"] * 3)
COUNTED = ("provider", "store_fault", "kill", "style", "files", "uplink", "status", "resumed", "bill_fault", "clock")
COUNTED_OF_ORDERS = ("order", "provider", "host_fault", "driver_kill", "detached", "store_errors")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=0, help="of the first run; each next run takes the next")
    parser.add_argument("--parallel", type=int, default=8)
    parser.add_argument("--providers", default=PROVIDERS, help="drawn from evenly, so repeat one to favour it")
    parser.add_argument("--without-verification", action="store_true", help="to see the campaign catch that")
    parser.add_argument("--facejob", metavar="BIN", type=Path, help="another facejob's bin folder; local runs only")
    parser.add_argument("--only-bills", action="store_true", help="rented runs with small files, and no resumes")
    parser.add_argument("--orders", action="store_true", help="kept hosts, sweeps and spot runs, with driver kills")
    args = parser.parse_args()
    args.providers = "runpod,vast" if args.only_bills else args.providers
    providers = ["local"] if args.facejob else args.providers.split(",")
    facejob = args.facejob and args.facejob.absolute() / "facejob"
    if facejob and not facejob.is_file():
        parser.error(f"there is no {facejob}")
    engine = engine_with_base() if "docker" in providers and not args.orders else None
    with tempfile.TemporaryDirectory() as name, minio(Path(name, "minio")) as s3:

        def run(seed: int):
            options = {"verify": not args.without_verification, "engine": engine, "facejob": facejob}
            trial = (
                OrderTrial(seed, s3, Path(name, str(seed)))
                if args.orders
                else Trial(seed, s3, Path(name, str(seed)), providers, only_bills=args.only_bills, **options)
            )
            try:
                trial.run()
            except Exception:
                trial.outcome.violations["could not be judged"] = traceback.format_exc()[-1500:]
            sys.stderr.write(json.dumps(vars(trial.outcome), default=str) + "\n")  # One write, as threads share it.
            return trial.outcome

        with ThreadPoolExecutor(args.parallel) as pool:
            outcomes = list(pool.map(run, range(args.seed, args.seed + args.runs)))
    summary = {
        "runs": len(outcomes),
        **{key: Counter(getattr(o, key) for o in outcomes) for key in (COUNTED_OF_ORDERS if args.orders else COUNTED)},
        **({} if args.orders else _totals(outcomes)),
        "runs_with_violations": sum(bool(outcome.violations) for outcome in outcomes),
        "violations": Counter(name for outcome in outcomes for name in outcome.violations),
    }
    print(json.dumps(summary, indent=2))
    return 1 if summary["violations"] else 0


def _totals(outcomes):
    return {
        "requests_tampered_with": sum(outcome.faults_injected for outcome in outcomes),
        "points_judged": sum(outcome.points for outcome in outcomes),
        "largest_share_of_cap": max((o.metered_usd / o.cap_usd for o in outcomes if o.cap_usd), default=None),
    }


if __name__ == "__main__":
    sys.exit(main())
