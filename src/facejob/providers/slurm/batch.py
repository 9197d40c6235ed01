"""A run's batch script. It holds no secret, and one script serves all the cells of a sweep."""

import math
import re
import shlex

from facejob.base.errors import FacejobError
from facejob.base.settings import Settings
from facejob.base.units import parse_duration
from facejob.providers.gpus import GpuRequest
from facejob.providers.host_folder import EXIT_INTERRUPTED
from facejob.providers.slurm.partitions import Partition
from facejob.records.launch import HOST_ENDS_AT, NODE_ADDRESS, NODE_RANK
from facejob.records.spec import SAVE_SECONDS, Spec

SCRIPT, LAUNCH, STATE, JOB, LOG = "script.sh", "launch", "state", "job", "slurm.log"
"""In the run's `HostFolder.batch`."""
_STARTING_SECONDS = 300
_OURS = {
    "--partition -p": "Set slurm_partition",
    "--time -t --time-min": "Give --timeout, or set slurm_time_limit",
    "--nodes -N": "Give --nodes",
    "--array -a": "Use `facejob sweep`",
    "--clusters -M": "Submit from that cluster's own login node",
    "--job-name -J --output -o --error -e --export --export-file --no-requeue --wrap --wait -W --test-only "
    "--ntasks -n --ntasks-per-node --ntasks-per-gpu": "Leave it out",
}
_GPU_OPTION = re.compile(r"--gpus(-per-node|-per-task)?(=|$)|--gres=(.*,)?gpu|-G")

LOAD_MODULES = """\
type module >/dev/null 2>&1 || . /etc/profile
module load {modules} || exit 2
"""
_BODY = """\
# The arguments are run ids: one for each task of an array. A run's secrets are in its private file `launch`.
runs=("$@")
run=${{runs[${{SLURM_ARRAY_TASK_ID:-0}}]}}
job=${{SLURM_ARRAY_JOB_ID:-$SLURM_JOB_ID}}${{SLURM_ARRAY_TASK_ID:+_$SLURM_ARRAY_TASK_ID}}
cd {hosts}/"$run"/.batch || exit 2
exec >>slurm.log 2>&1
note() {{ echo "$run $1 $(date +%s)" >state.new && mv state.new state; }}
trap 'rm -f launch; note over' EXIT
note running
{modules}
# The agent has the job save before the time is up.
ends=${{SLURM_JOB_END_TIME:-$(SLURM_TIME_FORMAT=%s squeue --noheader --jobs "$job" --format %e)}}
[[ $ends =~ ^[0-9]+$ ]] || ends={ends}
export {HOST_ENDS_AT}=$ends {NODE_ADDRESS}=$SLURMD_NODENAME
{address}
# A job that somebody has cancelled must stay cancelled.
stopped() {{
    trap - EXIT
    was_stopped=1
    if (($(date +%s) + 5 > ${{ends:-1 << 62}})) || scontrol show job "$job" | grep -q 'PreemptTime=[0-9]'; then
        scontrol requeue "$job"
    fi
}}
trap stopped TERM

# One agent on each node. Lightning and the like would take the variables of Slurm's tasks for their own.
srun --kill-on-bad-exit=0 --wait=0 --mpi=none ${{SLURM_CPUS_PER_TASK:+--cpus-per-task=$SLURM_CPUS_PER_TASK}} \\
    bash -c 'export {NODE_RANK}=$SLURM_NODEID
        unset SLURM_NTASKS SLURM_NPROCS SLURM_NTASKS_PER_NODE SLURM_PROCID SLURM_LOCALID
        exec "$0" -E -P -m facejob.agent --stdin "" <launch' {python} &
wait $!
code=$?
while [[ $was_stopped ]] && ! wait; do :; done
[[ -e ../ended ]] && exit

# The run is not sealed. It goes on if its agent stored a restore point and asked to, or was killed while it trained.
if [[ $was_stopped ]] || ((code == {EXIT_INTERRUPTED})) || [[ $code == 137 && ../start.json -nt state ]]; then
    trap - EXIT
    note interrupted
    [[ $was_stopped ]] || scontrol requeue "$job"
fi
exit "$code"
"""
_ADDRESS = f"""\
{NODE_ADDRESS}=$(scontrol --oneliner show node "$SLURMD_NODENAME" | sed -n 's/.* NodeAddr=\\([^ ]*\\).*/\\1/p')
"""


def minutes_for(spec: Spec, settings: Settings, partition: Partition) -> int | None:
    """What one allocation asks for. A job that needs longer is requeued."""
    limits = [partition.minutes]
    if spec.timeout:
        limits.append(math.ceil((_STARTING_SECONDS + spec.timeout + spec.grace + SAVE_SECONDS) / 60))
    if settings.slurm_time_limit:
        limits.append(max(1, parse_duration(settings.slurm_time_limit, "slurm_time_limit") // 60))
    return None if min(limits) == math.inf else int(min(limits))


def own_options(settings: Settings) -> list[str]:
    """The words of slurm_options."""
    try:
        words = shlex.split(settings.slurm_options or "")
    except ValueError as error:
        raise FacejobError(f"can't read slurm_options: {error}.") from None
    if words and not words[0].startswith("-"):
        raise FacejobError(f"slurm_options starts with {words[0]}. Write options of sbatch, such as --exclusive.")
    for word in words:
        name = word.partition("=")[0] if word.startswith("--") else word[:2]
        if advice := next((advice for names, advice in _OURS.items() if name in names.split()), None):
            raise FacejobError(f"slurm_options can't have {name}, which facejob looks after. {advice}.")
    return words


def options_for(spec: Spec, settings: Settings, partition: Partition) -> list[str]:
    """Each is one #SBATCH line."""
    own, gres, constraint = own_options(settings), None, settings.slurm_constraint
    if spec.gpu and not any(map(_GPU_OPTION.match, own)):
        gres, feature = partition.gpu_options(GpuRequest.parse(spec.gpu))
        constraint = constraint or feature
    values = {
        "nodes": spec.nodes,
        "ntasks-per-node": 1,
        "gres": gres,
        "cpus-per-task": spec.cpus,
        "mem": spec.memory_gb and f"{math.ceil(spec.memory_gb * 1024)}M",
        "time": minutes_for(spec, settings, partition),
        "partition": settings.slurm_partition,
        "account": settings.slurm_account,
        "qos": settings.slurm_qos,
        "constraint": constraint,
        "output": "/dev/null",
    }
    lines = [f"--{name}={shlex.quote(str(value))}" for name, value in values.items() if value]
    lines += ["--requeue", *[shlex.join(own)] * bool(own)]
    if broken := next((line for line in lines if not line.isprintable()), None):
        raise FacejobError(f"a Slurm setting has a line break or a control character: {broken!r}.")
    return lines


def header_for(spec: Spec, settings: Settings, partition: Partition) -> str:
    return "#!/bin/bash\n" + "".join(f"#SBATCH {line}\n" for line in options_for(spec, settings, partition))


def module_lines(settings: Settings) -> str:
    modules = (settings.slurm_modules or "").replace(",", " ").split()
    return LOAD_MODULES.format(modules=shlex.join(modules)) if modules else ""


def script_for(spec: Spec, settings: Settings, partition: Partition, *, hosts: str, python: str) -> str:
    """`hosts` is the folder of the runs' folders, and `python` has facejob."""
    minutes = minutes_for(spec, settings, partition)
    body = _BODY.format(
        hosts=shlex.quote(hosts),
        python=shlex.quote(python),
        modules=module_lines(settings),
        ends=f"$(($(date +%s) + {minutes * 60}))" if minutes else "",
        address=_ADDRESS * (spec.nodes > 1),
        HOST_ENDS_AT=HOST_ENDS_AT,
        NODE_ADDRESS=NODE_ADDRESS,
        NODE_RANK=NODE_RANK,
        EXIT_INTERRUPTED=EXIT_INTERRUPTED,
    )
    return f"{header_for(spec, settings, partition)}\n{body}"
