"""One order on rented hosts that are kept, shared by a sweep or outbid, while its drivers are killed."""

import hashlib
import os
import random
import shutil
import subprocess
import time
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from pathlib import Path

import psutil

from bench.campaign.trial import ERRORS
from tests.rigs.clouds import RunPod, Vast
from tests.rigs.renting import RUN
from tests.rigs.s3 import FaultyProxy
from tests.rigs.user import User

HOST_FAULTS = {
    "kept": ["none", "crash", "vanish"],
    "sweep": ["none", "crash", "vanish"],
    "spot": ["outbid", "outbid", "outbid and back", "outbid and back too late", "vanish"],
}
DRIVER_KILLS = ["none", "command", "all", "all"]
SECRET, CAP = "canary-7f3a91c2", 5
STEPS = {"kept": 2, "sweep": 1, "spot": 5}


@dataclass
class OrderOutcome:
    seed: int
    order: str
    provider: str
    host_fault: str
    driver_kill: str
    detached: bool
    store_errors: bool
    hosts: int = 0
    violations: dict[str, object] = field(default_factory=dict)


class OrderTrial:
    def __init__(self, seed, s3, folder):
        self.chance = chance = random.Random(f"order {seed}")
        order = chance.choice(list(HOST_FAULTS))
        provider = "vast" if order == "spot" else chance.choice(["runpod", "vast"])
        faults = chance.choice(HOST_FAULTS[order]), chance.choice(DRIVER_KILLS)
        self.outcome = OrderOutcome(seed, order, provider, *faults, chance.random() < 0.3, chance.random() < 0.3)
        self.s3, self.folder, self.prefix = s3, folder, f"campaign/{seed}-{os.urandom(3).hex()}"
        self.names = {"kept": ["a", "b"], "sweep": ["a", "b", "c", "d"], "spot": ["a"]}[order]
        self.vanished, self.said = [], []

    def run(self):
        outcome = self.outcome
        with ExitStack() as stack:
            stack.callback(shutil.rmtree, self.folder, ignore_errors=True)
            proxy = stack.enter_context(FaultyProxy(self.s3))
            self.cloud = cloud = stack.enter_context({"runpod": RunPod, "vast": Vast}[outcome.provider](self.folder))
            store = self.s3.url(self.prefix, through=proxy)
            self.user = user = User(self.folder / "user", **cloud.env, FACEJOB_STORE=store, TOKEN=SECRET)
            stack.callback(user.clean_up)
            user.write("train.py", Path(__file__).with_name("order_job.py").read_bytes())
            cloud.machine_env, cloud.on_destroy = {"SIGNALS": str(user.signals)}, self._check_destruction
            if outcome.order == "kept":
                user(*self._command("a", "--keep", "10m"))
            proxy.rule = self._store_rule
            self._strike(user.start(*self._command(self.names[-1], *["--detach"] * outcome.detached)))
            self._finish()
            proxy.rule = lambda request: None
            self._judge()
        return outcome

    def _command(self, name, *flags):
        order = self.outcome.order
        flags = [*RUN[1:], "--max-cost", CAP, "--timeout", "5m", "--secret", "TOKEN", "--output", "model.pt", *flags]
        if order == "sweep":
            grid = ["--grid", f"name={','.join(self.names)}", "--max-parallel", 2, "--retries", 1]
            return "sweep", *flags, *grid, "--", "{name}", STEPS[order]
        return "run", *flags, "--spot" if order == "spot" else "--retries=1", "--", name, STEPS[order]

    def _store_rule(self, request):
        is_hit = self.outcome.store_errors and request.path != "/" and self.chance.random() < 0.05
        return self.chance.choice(ERRORS[:3]) if is_hit else None

    def _starts(self, name):
        path = self.user.signals / f"{name}.starts"
        return path.read_text().split() if path.exists() else []

    def _strike(self, command):
        """Either fault may come first. Most come after the job has started, and one in five may come before."""
        chance, watched = self.chance, self.names[-1 if self.outcome.order == "kept" else 0]
        is_early, deadline = chance.random() < 0.2, time.monotonic() + 120
        while time.monotonic() < deadline and not (self.cloud.billing() if is_early else self._starts(watched)):
            time.sleep(0.05)
        for fault in chance.sample([self._fail_a_host, lambda: self._kill_drivers(command)], 2):
            time.sleep(chance.uniform(0, 4))
            fault()
        with suppress(subprocess.TimeoutExpired):
            self.said.append(command.communicate(timeout=200)[1].decode())

    def _fail_a_host(self):
        fault, machines = self.outcome.host_fault, self.cloud.billing()
        if fault == "none" or not machines:
            return
        machine = self.chance.choice(machines)
        if fault == "crash":
            machine.crash()
        elif fault == "vanish":
            self.vanished.append(machine)
            machine.stop()
            machine.destroy()
        else:
            self.cloud.outbid(machine)
        if "back" in fault:
            deadline = time.monotonic() + (30 if "late" in fault else 1)
            while time.monotonic() < deadline and not self.cloud.billing():
                time.sleep(0.05)
            self.cloud.outbid_ids.clear()
            machine.start()  # Even if it was asked to stay stopped.

    def _kill_drivers(self, command):
        if self.outcome.driver_kill != "none":
            command.kill()
        for process in self.user.processes() if self.outcome.driver_kill == "all" else ():
            with suppress(psutil.Error):
                process.kill()

    def _check_destruction(self, machine):
        """A spot host's work is done again, which its final state shows."""
        marker = machine.folder / "disk/run/work/run.txt"
        if self.outcome.order == "spot" or machine in self.vanished or not marker.exists():
            return
        if not any(self.s3.keys(f"{self.prefix}/runs/{marker.read_text()}/result.json")):
            self.outcome.violations["only copy destroyed"] = marker.read_text()

    def _finish(self):
        """As a user would: give the command again, or wait for the run, and recover what is held."""
        user, name = self.user, self.names[-1]
        for _ in range(4):
            runs = user.json("runs", "list", expect=None)
            if held := [run for run in runs if run["status"] == "held"]:
                done = user("recover", held[0]["run_id"], expect=None)
            elif self.outcome.order != "sweep" and len(runs) >= len(self.names):
                done = user("runs", "wait", "last", expect=None)
                if done.returncode and not self._starts(name):  # It was killed before it had a host.
                    done = user(*self._command(name), expect=None)
            else:
                done = user(*self._command(name), expect=None)
            self.said.append(done.stdout[-600:] + done.stderr[-1500:])
            if not done.returncode and not held:
                break
        self.exit = done.returncode
        if self.outcome.order == "kept":
            user("hosts", "rm", "--idle", expect=None)

    def _judge(self):
        user, outcome, cloud = self.user, self.outcome, self.cloud
        deadline = time.monotonic() + 30
        while (
            left := [*map(str, user.processes()), *(m.state for m in cloud.existing())]
        ) and time.monotonic() < deadline:
            time.sleep(0.2)
        receipts = [user.json("runs", "receipt", run["run_id"], expect=None) for run in user.json("runs", "list")]
        succeeded = [receipt for receipt in receipts if receipt["status"] == "succeeded"]
        stored = [(r["command"][-2], a["sha256"]) for r in succeeded for a in r["artifacts"] if a["path"] == "model.pt"]
        lines = [line for receipt in receipts for line in receipt["cost"]["lines"]]
        priced = sum(line["seconds"] for line in lines if line["item"] != "parked disk")
        metered, outcome.hosts = sum(machine.billed_seconds() for machine in cloud.machines), len(cloud.machines)
        starts = sum(len(self._starts(name)) for name in self.names)
        found = {
            "it did not finish": self.exit and self.said,
            "traceback": [text[-1500:] for text in self.said if "Traceback" in text],
            "wrong results": sorted(stored) != [(name, self._final_state(name)) for name in self.names] and [stored],
            "trained beside itself": (user.signals / "beside").exists(),
            "trained again with no fault": starts > len(self.names) + (outcome.host_fault != "none") and starts,
            "leftovers": left,
            "passed the cap": cloud.meter() > CAP,
            # When a host vanished, or was outbid with nobody watching, the end of its bill can only be estimated.
            "receipts differ from the meter": not self.vanished
            and not (outcome.order == "spot" and outcome.driver_kill == "all")
            and abs(priced - metered) > max(0.1 * metered, 2 * outcome.hosts)
            and [round(priced, 1), round(metered, 1)],
            "a secret is in the bucket": [
                k for k in self.s3.keys(f"{self.prefix}/") if SECRET.encode() in self.s3.read(k)
            ],
        }
        outcome.violations |= {name: value for name, value in found.items() if value}

    def _final_state(self, state):
        for _ in range(steps := STEPS[self.outcome.order]):
            state = hashlib.sha256(state.encode()).hexdigest()
        return hashlib.sha256(f"{steps} {state}".encode()).hexdigest()
