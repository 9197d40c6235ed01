"""One run, its faults, and what came of it."""

import json
import os
import random
import shutil
import signal
import subprocess
import threading
import time
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from pathlib import Path

import psutil

from bench.campaign import judge
from bench.campaign.bill import BillTrial
from bench.campaign.stored import stored_run
from bench.campaign.truth import Truth
from bench.campaign.witness import Witness
from tests.rigs import engine as engines
from tests.rigs.clouds import RunPod, Vast
from tests.rigs.s3 import is_data_upload
from tests.rigs.user import User

ERRORS = ["503", "reset", "lost-reply", "ok-with-error"]
STORE_FAULTS = [
    "none",
    "errors",
    "errors",
    "corruption",
    "corruption",
    "unchecked corruption",
    "latency",
    "outage",
    "down",
]
KILLS = ["none", "command", "ctrl-c", "job", "job", "agent", "agent", "agent and command", "host", "host"]
STYLES = ["delete-last", "delete-first", "pairs", "shards", "pointer", "best-only", "append-only"]
SIZES = [6000] * 4 + [300_000] * 12 + [3_300_000] * 3 + [9_000_000]
"""Of one save: its files are packed, plain objects, or sent in parts."""
UPLINKS = {"unlimited": None, "fast": 4, "slow": 0.8, "very slow": 0.4}
"""In saves a second. The job makes about one."""
SCRIPTS = {"train.py": "job.py", "report.py": "report.py"}
NO_VERIFICATION = """\
import sys
if "facejob.agent" in sys.orig_argv:
    from facejob.store.backends.s3 import S3Store
    write = S3Store._write
    S3Store._write = lambda *arguments: write(*arguments) or True
"""


@dataclass
class Outcome:
    seed: int
    provider: str
    store_fault: str
    kill: str
    style: str
    files: str
    uplink: str
    exit: int | None = None
    status: str | None = None
    resumed: str = "not tried"
    points: int = 0
    faults_injected: int = 0
    bill_fault: str = "not rented"
    clock: int = 0
    cap_usd: float = 0
    metered_usd: float = 0
    priced_usd: float = 0
    violations: dict[str, object] = field(default_factory=dict)
    timeline: str = ""
    """Of a run with a violation, since timing decides most and a seed alone doesn't repeat it."""


class Trial:
    def __init__(self, seed, s3, folder, providers, *, verify=True, engine=None, facejob=None, only_bills=False):
        self.chance = chance = random.Random(seed)
        drawn = providers, STORE_FAULTS, KILLS, STYLES, ["raw", "zip"], list(UPLINKS)
        self.outcome, self.size = Outcome(seed, *map(chance.choice, drawn)), chance.choice(SIZES)
        if not verify:
            self.outcome.store_fault, self.outcome.kill = "unchecked corruption", "none"
        self.s3, self.folder, self.verify, self.engine, self.facejob = s3, folder, verify, engine, facejob
        self.prefix, self.journal = f"campaign/{seed}-{os.urandom(3).hex()}", folder / "journal"
        self.cloud, self.bill, self.disk_survived, self.down = None, None, True, False
        self.only_bills, self.size = only_bills, SIZES[0] if only_bills else self.size

    def run(self):
        outcome = self.outcome
        with ExitStack() as stack:
            stack.callback(shutil.rmtree, self.folder, ignore_errors=True)
            self.proxy = stack.enter_context(Witness(self.s3))
            self.user = user = User(self.folder, FACEJOB_STORE=self.s3.url(self.prefix, through=self.proxy))
            stack.callback(user.clean_up)
            if self.facejob:
                user.wrapper = ["sh", "-c", 'shift; exec "$0" "$@"', self.facejob]
            self._start(stack)
            self._settle()
            self._judge()
            outcome.faults_injected = sum(fault not in (None, "lax") for *_, fault in self.proxy.requests)
        return outcome

    def _start(self, stack):
        user, chance, outcome = self.user, self.chance, self.outcome
        for name, source in SCRIPTS.items():
            user.write(name, Path(__file__).with_name(source).read_bytes())
        ending = chance.choice(["succeeds"] * 6 + ["fails", "forgets"]) if self.verify else "succeeds"
        params = {"seed": outcome.seed, "ending": ending, "style": outcome.style, "files": outcome.files}
        flags = [f"--param={name}={value}" for name, value in (params | {"size": self.size}).items()]
        flags += ["--on", outcome.provider, "--hold", "2s"]
        journal = self.journal
        if outcome.provider == "docker":  # Only the run's own folder can be written from inside.
            user.env |= engines.ENV
            journal = "/facejob/journal"
        elif outcome.provider != "local":
            self.cloud = stack.enter_context({"runpod": RunPod, "vast": Vast}[outcome.provider](self.folder))
            self.cloud.trouble = [
                chance.choice([None, None, "no-capacity", "lost-reply", "failure-with-id", "broken-gpu"])
            ]
            self.cloud.habits = {chance.choice(["", "", "", "own-key-forbidden", "own-delete-forbidden", "delete-500"])}
            self.cloud.on_destroy = self._check_destruction
            self.bill = BillTrial(outcome, self.cloud)
            user.env |= self.cloud.env | self.bill.env
            flags += ["--gpu", "a100", "--yes", *self.bill.flags]
        if not self.verify:
            (self.folder / "sitecustomize.py").write_text(NO_VERIFICATION)
            user.env["PYTHONPATH"] = os.pathsep.join(filter(None, [str(self.folder), user.env.get("PYTHONPATH")]))
        self.proxy.rule = self._store_rule
        self.command = user.start(
            "run", "train.py", "--output", "model.pt", "--json", "-p", f"journal={journal}", *flags
        )
        self._inject(stack)

    def _store_rule(self, request):
        kind, draw = self.outcome.store_fault, self.chance.random()
        if request.path == "/" or "X-Amz-Signature" in request.path:  # STS, or a link, which can't be signed anew
            return None
        if self.down:
            return "503" if kind == "outage" else "reset"
        if kind == "latency":
            time.sleep(draw * 0.06)
        if kind == "unchecked corruption":
            at_risk = is_data_upload(request) or (
                self.verify and request.command == "PUT" and "probe" not in request.path
            )
            return self.chance.choice(["lax-flip", "short"]) if at_risk and draw < 0.25 else "lax"
        if kind == "corruption" and request.command == "PUT" and "probe" not in request.path and draw < 0.25:
            return "flip" if draw < 0.15 or "partNumber" in request.path else "short"
        if kind == "errors" and draw < 0.15:
            return self.chance.choice(ERRORS if request.command in ("PUT", "POST") else ERRORS[:3])
        return None

    def _job_has_started(self):
        if self.outcome.provider == "docker" and not self.journal.exists():
            for inside in self.user.home.glob("hosts/*/journal"):
                with suppress(OSError):
                    os.link(inside, self.journal)
        return self.journal.exists()

    def _inject(self, stack):
        """Most faults strike while the job runs or saves, and one in ten before it starts."""
        chance, outcome = self.chance, self.outcome
        early = chance.random() < 0.1 and outcome.provider != "docker"
        delays = chance.uniform(0, 2), chance.uniform(0, 1.5 if early else 3.5)
        while not early and not self._job_has_started() and self.command.poll() is None:
            if self.bill and self.bill.is_ready():
                break
            time.sleep(0.02)
        if saves_a_second := UPLINKS[outcome.uplink]:
            self.proxy.uplink = saves_a_second * max(self.size, 100_000)
            # By then the job is over, and a slow link would only make the trial long.
            recovery = threading.Timer(5, setattr, [self.proxy, "uplink", None])
            recovery.start()
            stack.callback(recovery.cancel)
        if outcome.store_fault in ("outage", "down"):
            timers = [threading.Timer(delays[0], setattr, [self, "down", True])]
            timers += [threading.Timer(delays[0] + 1.5, setattr, [self, "down", False])] * (
                outcome.store_fault == "outage"
            )
            for timer in timers:
                timer.start()
        else:
            timers = []
        with suppress(subprocess.TimeoutExpired):
            self.command.wait(delays[1])
        self._kill(outcome.kill)
        is_shut = self.bill and self.bill.strike(self.user)
        for timer in timers:
            timer.join()
        with suppress(subprocess.TimeoutExpired):
            self.command.wait(6 if self.down else 0)
        self.down = False
        if self.bill and (is_shut or "command" in outcome.kill):  # No command helps to end the bill.
            self.command.wait()
            deadline = time.monotonic() + 120
            while self.cloud.billing() and time.monotonic() < deadline:
                time.sleep(0.2)

    def _kill(self, kind):
        machines = self.cloud.existing() if self.cloud else []
        hosts = [path.name for path in self.user.home.glob("hosts/*")]
        with suppress(psutil.Error, StopIteration, OSError):
            if "command" in kind or (kind == "host" and not self.cloud):
                self.command.kill()
            if kind == "ctrl-c":
                self.command.send_signal(signal.SIGINT)
            elif kind == "job" and self.outcome.provider != "docker" and (pid := Truth(self.journal).pid):
                job = psutil.Process(pid)
                if job.environ().get("FACEJOB_PARAMS", "").count(str(self.journal)):
                    job.kill()
            elif kind == "host" or "agent" in kind:
                self.disk_survived = kind != "host"
                for machine in machines:
                    machine.destroy() if kind == "host" else machine.crash()
                for run_id in hosts if self.outcome.provider == "docker" else ():
                    self.engine.api.kill(f"facejob-{run_id}")
                if self.outcome.provider == "local":
                    self.user.agent().kill()
        if kind == "host" and not self.cloud:
            self.disk_survived = False
            self.user.clean_up()
            shutil.rmtree(self.user.home / "hosts", ignore_errors=True)

    def _check_destruction(self, machine):
        truth = Truth(self.journal)
        if self.disk_survived and (machine.folder / "disk/run/start.json").exists():
            lost = judge.missing(stored_run(self.s3, self.prefix).entries, truth)
            if lost:
                self.outcome.violations["only copy destroyed"] = lost

    def _settle(self):
        """Do what a user would: wait, recover what is held, and collect hosts."""
        outcome, user = self.outcome, self.user
        out, said = self.command.communicate(timeout=200)
        outcome.exit, self.receipt = self.command.returncode, json.loads(out) if out.endswith(b"}\n") else {}
        self.at_return = stored_run(self.s3, self.prefix) if outcome.exit == 0 else None
        if b"Traceback" in said and b"KeyboardInterrupt" not in said:
            outcome.violations["traceback"] = said.decode()[-1500:]
        if self.cloud and self.cloud.billing() and outcome.exit >= 0:
            told = user("jobs", "list").stderr
            if self.cloud.billing() and (outcome.exit == 0 or not ("may be billing" in told or "parked" in told)):
                outcome.violations["host billing unreported"] = told
        if self.cloud:
            self.cloud.habits = set()
        for _ in range(3):
            if self.receipt.get("teardown") == "confirmed" or not any(user.home.glob("ledger/runs/*.json")):
                break
            if self.cloud and not any(machine.name.startswith("facejob") for machine in self.cloud.machines):
                break  # No host was made. The ledger keeps asking for two minutes, in case one is listed late.
            verb = ["recover"] if self.receipt.get("status") == "held" else ["runs", "wait"]
            run_id = next(user.home.glob("ledger/runs/*.json")).stem
            self.receipt = user.json(*verb, run_id, expect=None)
        outcome.status = self.receipt.get("status", "not started")
        if "error" in self.receipt and self.journal.exists():
            outcome.violations["no receipt"] = self.receipt["error"]

    def _judge(self):
        outcome, truth = self.outcome, Truth(self.journal)
        stored = stored_run(self.s3, self.prefix)
        found = {"trained twice": truth.starts > 1, "wrong bytes committed": judge.unsound(stored.entries, truth)}
        claims = [self.at_return] * (outcome.exit == 0) + [stored] * (outcome.status == "succeeded")
        found["false success"] = not all(judge.is_true_success(claim, truth) for claim in claims)
        if self.disk_survived:
            found["lost files"] = judge.missing(stored.entries, truth)
        found["unsettled"] = outcome.status in ("held", "starting", "running", "saving") and self.receipt
        deadline = time.monotonic() + 15
        while (left := self._leftovers()) and time.monotonic() < deadline:
            time.sleep(0.2)
        found["leftovers"] = left
        found |= self.bill.judge(self.receipt) if self.bill else {}
        # The stand-in's wrong clock doesn't also shift the times of files, as a real one does.
        if not outcome.clock:
            point = judge.state_of(stored.point())
            found |= self._judge_points(point, truth)
            if truth.starts and outcome.status != "succeeded" and not found["unsettled"] and not self.only_bills:
                found |= self._judge_resume(point, truth)
        outcome.violations |= {name: value for name, value in found.items() if value}
        outcome.timeline = truth.timeline() if outcome.violations else ""

    def _judge_points(self, last, truth):
        """The host could have been lost after any commit, so each is judged as if it had been."""
        history = [judge.state_of(point) for point in self.proxy.points()]
        self.outcome.points = sum(map(bool, history))
        return {
            "stored a state the job never had": next(filter(None, (judge.never_had(p, truth) for p in history)), None),
            "a point was followed by none": judge.lapses([*history, last], truth)[:3],
            "the last point was not witnessed": last not in history and sorted(last)[:8],
        }

    def _judge_resume(self, point, truth):
        outcome, report = self.outcome, self.folder / "report"
        self.proxy.uplink = None
        self.proxy.always("lax" if outcome.store_fault == "unchecked corruption" else None)
        resume = ["--resume", self.receipt["run_id"], "--on", "local", "--json"]
        done = self.user("run", "report.py", "-p", f"report={report}", *resume, expect=None)
        if done.returncode and (point or done.returncode != 2):
            return {"could not resume": f"exit {done.returncode}: {done.stderr[-500:]}"}
        given = json.loads(report.read_text()) if done.returncode == 0 else {}
        state = {path: tuple(found) for path, found in given.items() if path not in SCRIPTS}
        outcome.resumed = "a save" if judge.save_in(state, truth) else "other files" if state else "nothing"
        differences = {path for path, _ in state.items() ^ point.items() if path in truth.whole | truth.growing}
        found = {
            "resumed from a state the job never had": judge.never_had(state, truth),
            "resumed from other than the stored point": sorted(differences)[:8],
        }
        # A new agent can't know how long the job lived.
        if self.disk_survived and "agent" not in outcome.kill + outcome.bill_fault:
            found["a finished save was passed over"] = judge.passed_over(state, truth)
        if done.returncode == 0:
            sealed = stored_run(self.s3, self.prefix, json.loads(done.stdout)["run_id"])
            borrowed = [entry["path"] for entry in sealed.entries if entry.get("origin")]
            kept = judge.state_of(sealed.current())
            dropped = [path for path in state if kept.get(path) != state[path]]
            found["the resumed run is not whole"] = judge.unsound(sealed.entries, truth) + borrowed + dropped
        return found

    def _leftovers(self):
        left = [str(process) for process in self.user.processes()]
        left += [machine.name for machine in self.cloud.existing()] if self.cloud else []
        if self.outcome.provider == "docker" and "run_id" in self.receipt:
            left += engines.containers_of(self.engine, self.receipt["run_id"])
        return left
