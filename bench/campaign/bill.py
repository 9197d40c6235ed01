"""The faults that threaten a rented run's cap, and the judging of its bill by the stand-in's own meter."""

import random
from contextlib import suppress

import psutil

FAULTS = ["none", "none", "hung agent", "hung agent, laptop shut", "stuck boot", "stuck boot", "traffic"]
CLOCKS = [0, 0, 0, -600, -45, 45, 600]
"""Seconds by which the host's clock is ahead. S3 refuses more than 15 minutes."""
RATE, BOOT_SECONDS, TICK_SECONDS = 1.2, 12, 1


class BillTrial:
    def __init__(self, outcome, cloud):
        self.chance = chance = random.Random(f"bill {outcome.seed}")
        self.outcome, self.cloud = outcome, cloud
        outcome.bill_fault, outcome.clock = chance.choice(FAULTS), chance.choice(CLOCKS)
        if outcome.kill == "none" or (outcome.bill_fault == "stuck boot" and chance.random() < 0.5):
            outcome.kill = chance.choice(["none", "command", "command"])
        if outcome.bill_fault == "traffic" and cloud.name != "vast":
            outcome.bill_fault = "none"
        cloud.clock_ahead = outcome.clock
        cloud.gpus = [(f"NVIDIA A100 {kind}", 80, RATE, "HIGH") for kind in ("PCIe", "SXM4", "NVL")]
        cloud.asks = [(number, "A100 PCIE", RATE) for number in (1, 2, 3)]
        if outcome.bill_fault == "stuck boot":
            cloud.trouble.insert(0, "stuck")
        if "shut" in outcome.bill_fault:  # With no client and no key of its own, nothing could end a host.
            cloud.habits -= {"own-key-forbidden"}
        # It pays for about a minute.
        self.cap = round(RATE * (chance.uniform(56, 66) + BOOT_SECONDS * (cloud.trouble[0] is not None)) / 3600, 5)
        self.env = {"FACEJOB_BOOT_TIMEOUT": f"{BOOT_SECONDS}s"}
        self.flags = ["--max-cost", self.cap, "--timeout", "10s", "--grace", "1s"]

    def is_ready(self):
        """A stuck boot's command is killed while the host is stuck."""
        return self.outcome.bill_fault == "stuck boot" and "command" in self.outcome.kill and self.cloud.billing()

    def strike(self, user):
        fault = self.outcome.bill_fault
        for machine in self.cloud.billing():
            if "hung" in fault and machine.state == "running":
                machine.hang()
            # A host with no process moves no bytes. Once the job is over only the agent does, and it counts them.
            if fault == "traffic" and machine.starts and not (machine.folder / "disk/run/ending.json").exists():
                machine.move(round(self.cap / machine.usd_per_gb * self.chance.uniform(0.2, 0.5), 2))
        # A host that is stuck or vanishes with nobody watching leaves no trace of when its bill ended.
        if "shut" in fault and self.outcome.kill != "host" and any(m.starts for m in self.cloud.billing()):
            for process in user.processes():
                with suppress(psutil.Error):
                    process.kill()
            return True
        return False

    def judge(self, receipt):
        self.outcome.metered_usd = metered = round(self.cloud.meter(), 6)
        lines = receipt.get("cost", {}).get("lines", [])
        self.outcome.priced_usd = priced = round(sum(line["usd"] for line in lines if line["item"] != "parked disk"), 6)
        self.outcome.cap_usd = self.cap
        histories = [[(state, round(at - m.created_at, 1)) for state, at in m.history] for m in self.cloud.machines]
        is_off = abs(priced - metered) > max(0.05 * metered, RATE * TICK_SECONDS / 3600)
        return {
            "passed the cap": metered > self.cap and histories,
            "receipt differs from the meter": is_off and [histories, [(e["item"], e["seconds"]) for e in lines]],
        }
