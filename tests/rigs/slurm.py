"""A real Slurm with two nodes, in namespaces of its own. It needs root.

This machine is the login node: its Slurm commands step into the cluster's network, which leads nowhere else. So the
compute nodes share our disk, and can reach no store and no package index.
`python -m tests.rigs.slurm FOLDER` is the cluster's first process.
"""

import os
import shlex
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

from tests.rigs import engine as engines
from tests.rigs.namespaces import adopt_orphans, descendants_with, first_process
from tests.rigs.processes import ROOT, Missing, program, until

ADDRESS, NAME = "10.79.0.1", "cluster"
_COMMANDS = ("sbatch", "srun", "squeue", "sinfo", "scancel", "scontrol", "sacct")
_CONFIG = """
ClusterName=test
SlurmctldHost={name}({address})
SlurmUser=root
AuthInfo=socket={folder}/munge,cred_expire=10
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool-%n
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd-%n.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
SlurmdParameters=config_overrides
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=batch_sched_delay=0,sched_interval=1,bf_interval=2
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
KillWait=10
MaxArraySize=20
ReturnToService=2
NodeName=n1 NodeHostname={name} NodeAddr={address} Port=6831 CPUs=4 RealMemory=8000
NodeName=n2 NodeHostname={name} NodeAddr={address} Port=6832 CPUs=4 RealMemory=8000
PartitionName=main Nodes=n1,n2 Default=YES MaxTime=1-00:00:00 GraceTime=20
PartitionName=short Nodes=n1,n2 MaxTime=1
PartitionName=urgent Nodes=n1,n2 PriorityTier=2
PartitionName=closed Nodes=n1,n2 State=DOWN
"""


class Slurm:
    def __init__(self, folder, first):
        self.folder, self.first = folder, first
        (folder / "bin").mkdir()
        for name in _COMMANDS:
            (folder / "bin" / name).write_text(
                f"#!/bin/sh\nexport SLURM_CONF={folder}/slurm.conf\n"
                f'[ "$(cat /proc/sys/kernel/hostname)" != {NAME} ] || exec {program(name)} "$@"\n'
                f"echo {name} $* >>{folder}/calls\n"
                f'exec nsenter -t {first.pid} -n -u {program(name)} "$@"\n'
            )
            (folder / "bin" / name).chmod(0o755)
        # The kernel mounts the image, as with a setuid Apptainer. conda-forge's squashfuse hangs under uv.
        apptainer = ROOT / ".tools/apptainer/bin"
        (folder / "bin/apptainer").write_text(
            f'#!/bin/sh\nPATH=$PATH:{apptainer} APPTAINER_NO_PRIVS=1 exec {apptainer}/apptainer "$@"\n'
        )
        (folder / "bin/apptainer").chmod(0o755)
        self.env = {"PATH": f"{folder}/bin:{os.environ['PATH']}"}

    def __call__(self, command):
        name, *arguments = shlex.split(command)
        return subprocess.run(
            [self.folder / "bin" / name, *arguments], check=True, capture_output=True, text=True
        ).stdout

    @property
    def calls(self):
        """The commands that were run on the login node, but for trials."""
        lines = (self.folder / "calls").read_text().splitlines() if (self.folder / "calls").exists() else []
        return [line.split()[0] for line in lines if "--test-only" not in line]

    def jobs(self):
        return self("squeue --noheader --array --format %i").split()

    def processes_on(self, node):
        return descendants_with(self.first, "SLURMD_NODENAME", node)

    def agents(self):
        return [one for node in ("n1", "n2") for one in self.processes_on(node) if "--stdin" in one.cmdline()]

    @contextmanager
    def login_node(self):
        """An SSH server before this machine. Yields the value of --on, and a PATH on which `ssh` has our keys."""
        with tempfile.TemporaryDirectory(dir=self.folder) as name:
            # The package index may be known only through these. All login nodes share one folder, so it installs once.
            kept = {
                key: value
                for key, value in os.environ.items()
                if key.startswith(("UV_", "PIP_", "SSL_CERT", "AWS_EC2"))
            }
            env = {**kept, **self.env, "FACEJOB_HOME": self.folder / "remote-home"}
            exports = " ".join(f'"{key}={value}"' for key, value in env.items())
            with engines.sshd(Path(name), SetEnv=exports, MaxSessions=10) as (url, client):
                self.sshd_log = Path(name, "log")
                yield url.replace("ssh", "slurm", 1), client["PATH"]


@contextmanager
def slurm_cluster(folder):
    for name in (*_COMMANDS, "slurmctld", "slurmd", "munged", "ip"):
        program(name)
    if os.getuid() != 0:
        raise Missing("a Slurm cluster needs root")
    with first_process(__name__, folder) as first:
        yield Slurm(folder, first)


def _run_cluster(folder):
    def start(name, *flags):
        log = (folder / f"{name}.log").open("a")
        subprocess.Popen([program(name), *map(str, flags)], env=env, stdout=log, stderr=log)

    env = {"PATH": f"{os.defpath}:/usr/sbin", "SLURM_CONF": str(folder / "slurm.conf")}
    (folder / "slurm.conf").write_text(_CONFIG.format(folder=folder, name=NAME, address=ADDRESS))
    (folder / "hosts").write_text(f"127.0.0.1 localhost\n{ADDRESS} {NAME} n1 n2\n")
    (folder / "munge.key").write_bytes(os.urandom(64))
    script = f"""
        mount --make-rprivate / && mount --bind {folder}/hosts /etc/hosts && hostname {NAME}
        ip link set lo up && ip link add node type veth peer name peer && ip addr add {ADDRESS}/24 dev node
        ip link set node up && ip link set peer up && chmod 600 {folder}/munge.key && mkdir {folder}/state
    """
    subprocess.run(["sh", "-ec", script], check=True, env=env)
    files = {"socket": "munge", "key-file": "munge.key", "pid-file": "munge.pid", "seed-file": "munge.seed"}
    start("munged", "--foreground", "--force", *(f"--{option}={folder / name}" for option, name in files.items()))
    until((folder / "munge").exists)
    start("slurmctld", "-D")
    for node in "n1", "n2":
        start("slurmd", "-D", "-N", node)
    ask = [program("sinfo"), "--noheader", "--partition=main", "--format=%D %t"]
    until(lambda: subprocess.run(ask, env=env, capture_output=True, text=True).stdout == "2 idle\n", 90, 0.2)
    (folder / "ready").touch()
    adopt_orphans()


if __name__ == "__main__":
    _run_cluster(Path(sys.argv[1]))
