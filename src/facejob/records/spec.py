"""What a run was asked to do. The client writes it before there is a host."""

from typing import Any

from facejob.records.base import Model, Record, RunId, Sha256

SAVE_SECONDS = 300
"""Reserved in every quote for storing the last outputs."""


class Code(Model):
    sha256: Sha256
    """Of the run's code.tar."""
    files: int
    size: int
    git_commit: str | None = None
    git_dirty: bool | None = None


class Environment(Model):
    """What a job needs besides its code."""

    tool: str = "pip"
    """Whose files declare its packages: pip, uv, uv-script, poetry, pdm, pipenv, pylock or conda."""
    requirements: tuple[str, ...] = ()
    """Lines of a requirements file."""
    constraints: tuple[str, ...] = ()
    folder: str = ""
    """Where in the code the tool runs."""
    file: str | None = None
    """What it reads there."""
    requirement_files: tuple[str, ...] = ()
    files_digest: str | None = None
    """Of the code's files that it is made from. None if it needs none."""
    extras: tuple[str, ...] = ()
    groups: tuple[str, ...] = ()
    is_package: bool = False
    """The project itself is installed too."""
    compiles: bool = False
    """The project's own packages have compiled parts."""
    python_versions: tuple[str, ...] = ()
    """Specifiers, the best first."""
    url_variables: tuple[str, ...] = ()
    helpers: tuple[str, ...] = ()
    """Packages that we need to start the job."""
    needs_compiler: bool = False
    apt: tuple[str, ...] = ()
    base_image: str | None = None
    dockerfile: str | None = None
    """Its path within the code."""
    cuda: str = "12.0"

    @property
    def declares_packages(self) -> bool:
        return bool(self.requirements or self.file or self.groups or self.tool != "pip")


class Input(Model):
    name: str
    kind: str
    """`local` is mounted, and `stored` is an upload or other runs' outputs. Otherwise `s3`, `hf` or `https`."""
    source: str
    digest: str | None = None
    version: str | None = None
    """It changes with the content, where the digest is known only once the host has fetched it."""
    size: int = 0
    prefixes: dict[str, str] = {}
    """For `stored`: where in the run's store the files of each subfolder are."""
    member: str = ""
    """The path of the input within what is fetched; empty for all of it."""


class Spec(Record):
    run_id: RunId
    created_at: float
    job: str
    command: list[str]
    args: list[str] | None = None
    """As typed, with their placeholders. The command ends with them, filled in."""
    command_template: list[str] | None = None
    """A command that the user wrote, with its placeholders."""
    name: str | None = None
    tags: list[str] = []
    note: str | None = None
    """Name, tags and note are as the run started. `labels_of` has the edits."""
    user: str | None = None
    params: dict[str, Any] = {}
    env: dict[str, str] = {}
    secrets: list[str] = []
    """Names only."""
    inputs: list[Input] = []
    outputs: list[str] = []
    exclude: list[str] = []
    checkpoints: list[str] = []
    """Globs of files that the job saves as one."""
    code: Code
    environment: Environment
    python_path: list[str] = []
    workdir: str = ""
    """Where in the code the job starts."""
    image: str | None = None
    image_digest: str | None = None
    provider: str
    gpu: str | None = None
    disk_gb: int | None = None
    working_disk_gb: int = 0
    """What a built-in job says that its caches and outputs take."""
    memory_gb: float | None = None
    cpus: int | None = None
    nodes: int = 1
    """GPUs, memory and CPUs count for each."""
    store: str
    fallback_store: str | None = None

    timeout: float | None = None
    grace: float = 60
    hold: float = 600
    max_cost: float | None = None
    max_usd_per_hour: float | None = None
    """The dearest offer in the confirmed quote."""

    resume: RunId | None = None
    resume_prefix: str | None = None
    """Where in the run's store the files of `resume` are."""
    resume_origins: list[str] = []
    """Where those of them are that `resume` had itself inherited."""
    resume_args: list[str] = []
    """Added to the command when a restore point was restored."""
    earlier_folders: list[str] = []
    """The paths that the job's folder had in the runs that this one goes on from."""
    retries: int = 0
    earlier_tries: dict[RunId, float] = {}
    """The runs that this one repeats, and what each cost."""
    accept_loss: bool = False
    keep: float = 0
    """How long its host waits for another run."""
    spot: bool = False
    trained_seconds: float = 0
    """Of a spot run: the training that earlier tries have stored."""
    restarts: dict[str, Any] = {}
    """Of a spot run: whether its earlier tries made progress."""
    sweep: str | None = None
    rerun_of: RunId | None = None

    metric_files: list[str] = []
    """Globs of the files with the final metrics, where no library's own are meant."""
    gates: list[str] = []
    """From the command line."""
    job_gates: list[str] = []
    """Declared by the job, for when there are no others. A sample run never passes them."""
    sample: bool = False
    published: list[str] = []
    """What `publish` sends by default."""
    publish: str | None = None

    @property
    def given_args(self) -> list[str]:
        """As the job got them. A spec that doesn't record them has them after its script."""
        if self.args is not None:
            return self.command[len(self.command) - len(self.args) :]
        return self.command[2:] if len(self.command) > 1 and self.command[1].endswith(self.job) else []

    def in_workdir(self, name: str) -> str:
        return f"{self.workdir}/{name}" if self.workdir else name

    @property
    def read_prefixes(self) -> list[str]:
        """What the host reads in the store besides its own run."""
        prefixes = [prefix for given in self.inputs for prefix in given.prefixes.values()]
        return [*prefixes, *filter(None, [self.resume_prefix]), *self.resume_origins]

    @property
    def reserved_seconds(self) -> float:
        """How long a host may bill after the job is told to stop."""
        return self.grace + SAVE_SECONDS + self.hold


class RunControl(Record):
    """The client's wishes for a live run. The agent polls it."""

    cancel: bool = False
    moved: bool = False
    """Its spot host was given up, and must not train again."""
    timeout: float | None = None
    revision: int = 0
    """Of the timeout. The store and the host's own folder may each hold one, and the later one counts."""

    @property
    def precedence(self) -> tuple[int, float]:
        return self.revision, self.timeout or 0
