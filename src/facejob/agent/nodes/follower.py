"""A node other than 0. It runs its part of the job when the lead says so, and stays until the run is sealed."""

import os
import re
import signal
import socket
import tempfile
import threading
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cached_property, partial
from pathlib import Path

from facejob.agent.job.failure_reasons import explain_exit, memory_kills
from facejob.agent.job.gpu import check_gpus
from facejob.agent.job.log import Log
from facejob.agent.job.process import JobProcess, command_for
from facejob.agent.job.staging import activate, fetch_code, installing_environment, stage
from facejob.agent.nodes.disk import OwnDisk
from facejob.agent.nodes.link import Link, Message, with_secrets
from facejob.agent.nodes.merging import take_own_variants
from facejob.agent.outputs.job_tree import job_tree
from facejob.agent.outside.files import Outside
from facejob.base.errors import Exit, FacejobError
from facejob.base.units import KIB, MIB, duration
from facejob.providers.gpus import GpuRequest
from facejob.providers.host_folder import EXIT_INTERRUPTED, HostFolder
from facejob.records.launch import Launch
from facejob.records.progress import Heartbeat, Rendezvous, Result
from facejob.store.layout import Records, run_records
from facejob.store.logs import node_prefix
from facejob.store.registry import open_store

_LONGEST_LINE = 64 * KIB
_NOT_FOUND = 127
_STAGING_SECONDS = 120


class Follower:
    def __init__(self, launch: Launch, rank: int, *, in_container: bool) -> None:
        assert launch.nodes
        self._launch, self._nodes, self._rank = launch, launch.nodes, rank
        self._folder = HostFolder(os.path.realpath(launch.folder))
        self._folder.nodes.mkdir(parents=True, exist_ok=True)
        os.environ.update(launch.env)
        with tempfile.NamedTemporaryFile(dir=self._folder.nodes) as file:  # The lead keeps the log.
            self._log = Log(Path(file.name), launch.secret_values())
        self._sent, self._in_container = 0, in_container
        self._disk: OwnDisk | None = None
        self._job: JobProcess | None = None
        self._closing, self._released = False, threading.Event()
        self._is_sealed = False

    def live(self) -> int:
        for number in signal.SIGTERM, signal.SIGINT, signal.SIGHUP:
            signal.signal(number, lambda *_: setattr(self, "_closing", True))
        refusal = self._prepare()
        if link := self._find_lead():
            link.send("hello", rank=self._rank, refusal=refusal)
            self._send_log(link, to_the_end=True)
            threading.Thread(target=self._listen, args=[link], daemon=True).start()
            while not self._job and not self._closing and not self._released.wait(0.02):
                pass
            if self._job:
                self._supervise(self._job, link)
                self._released.wait()
        elif not self._closing and not self._is_sealed:
            os.write(2, f"refused node 0 did not come within {duration(self._nodes.patience)}\n".encode())
            return Exit.USAGE
        return 0 if self._is_sealed else EXIT_INTERRUPTED

    def _prepare(self) -> str | None:
        """Returns why this node can't run the job."""
        launch = self._launch
        try:
            if launch.spec.gpu:
                check_gpus(GpuRequest.parse(launch.spec.gpu))
            return self._install(launch.install) if launch.install else None
        except FacejobError as error:
            return str(error)

    def _install(self, script: str) -> str | None:
        with tempfile.TemporaryDirectory() as own:  # The lead writes the copy in the shared folder.
            env = installing_environment(self._launch, fetch_code(self._launch, self._records, HostFolder(own)))
            installer = JobProcess(["/bin/sh", "-ec", script], self._folder.root, env, self._log)
            installer.exited.wait()
        installer.end_stragglers(self._folder.nodes, 0)
        return "its dependencies could not be installed; see the log" if installer.exit_code else None

    @cached_property
    def _records(self) -> Records:
        access = self._launch.stores[0]
        return run_records(open_store(access.url, access.credentials), self._launch.spec.run_id)

    def _find_lead(self) -> Link | None:
        """Its address is in the store, which all nodes reach. That of an earlier try leads nowhere."""
        records, heard_at, last_beat = self._records, time.monotonic(), None
        while not self._closing and time.monotonic() < heard_at + self._nodes.patience:
            with suppress(FacejobError, OSError):
                if place := records.read(Rendezvous):
                    return Link(socket.create_connection((place.address, place.port), 5), self._nodes.key, leads=False)
            with suppress(FacejobError, OSError):
                ended = self._folder.ended.read_text() if self._folder.ended.exists() else ""
                if ended == "sealed" or ended.startswith("refused") or records.read(Result):
                    self._is_sealed = True
                    return None
                if (beat := records.read(Heartbeat)) != last_beat:  # It is there, and may fetch inputs for hours.
                    heard_at, last_beat = time.monotonic(), beat
            time.sleep(records.store.pace)
        return None

    def _stage(self, resume_from: str | None) -> str | None:
        """On this node's own disk. Returns why it could not be done."""
        spec, folder, in_container = self._launch.spec, self._folder, self._in_container
        try:
            self._records.store.retry_budget.reset(_STAGING_SECONDS)
            code = fetch_code(self._launch, self._records, folder)
            activate(self._launch, staged := stage(self._launch, self._records, folder, code, resume_from), folder)
            take_own_variants(folder.work, self._rank)
            outside = Outside(folder, spec, in_container=in_container)
            self._disk = OwnDisk(job_tree(spec, folder, staged, outside, lambda _: None, in_container=in_container)[0])
        except (FacejobError, OSError) as error:
            return self._log.mask(str(error))
        return None

    def _listen(self, link: Link) -> None:
        try:
            for message in link.messages():
                self._obey(message, link)
        finally:
            link.close()
            self._released.set()

    def _obey(self, message: Message, link: Link) -> None:
        fields, job = message.fields, self._job
        answer = partial(link.send, "answer", question=fields.pop("question", None))
        match message.kind:
            case "stage":
                answer(refusal=self._stage(**fields))
            case "changes" if self._disk:
                answer(**self._disk.changes(**fields)._asdict())
            case "read" if self._disk:
                data, stamp = self._disk.read(**fields)
                answer(data=data, stamp=stamp)
            case "start":
                self._start(fields["command"], fields["env"], fields["unset"], link)
            case "writers":
                files = [(path, *writer[:3]) for path, _, writer in job.written()] if job else []
                answer(files=files, living=job.living() if job else [])
            case "stop" if job and not job.exited.is_set():
                job.ask_to_stop()
            case "kill" if job and not job.exited.is_set():
                job.kill()
            case "dismiss":
                self._is_sealed = True
                link.close()

    def _start(self, command: Sequence[str], added: Mapping[str, str], unset: Sequence[str], link: Link) -> None:
        secrets = self._launch.secrets
        env = {name: value for name, value in os.environ.items() if name not in unset}
        env |= {name: with_secrets(value, secrets) for name, value in added.items()}
        words = command_for(self._launch, [with_secrets(word, secrets) for word in command])
        try:
            self._job = JobProcess(words, self._folder.work / self._launch.spec.workdir, env, self._log)
        except OSError as error:
            link.send("exited", exit_code=_NOT_FOUND, was_killed=False)
            link.send("finished", explanation=f"{words[0]} can't be run: {error.strerror}", cut_off=[])
        if self._job and self._disk:
            self._disk.writers = self._job.writers

    def _supervise(self, job: JobProcess, link: Link) -> None:
        grace, kills, kill_at = self._launch.spec.grace, memory_kills(), None
        while True:
            is_over = job.exited.wait(0.1)
            self._send_log(link)
            if kill_at is None and (self._closing or self._released.is_set()):
                link.send("closing")
                job.ask_to_stop()
                kill_at = time.monotonic() + grace
            if is_over:
                break
            if kill_at is not None and time.monotonic() > kill_at:
                job.kill()
        link.send("exited", exit_code=job.exit_code, was_killed=job.was_killed)
        open_files = [path for path, _, _ in job.written()]
        inodes = job.end_stragglers(self._folder.work, grace)
        self._send_log(link, to_the_end=True)
        for_memory = memory_kills() > kills
        link.send(
            "finished",
            explanation=explain_exit(job.exit_code, self._log.tail(), self._folder.root, killed_for_memory=for_memory),
            cut_off=[path for path in open_files if os.path.exists(path) and os.stat(path).st_ino in inodes],
        )

    def _send_log(self, link: Link, *, to_the_end: bool = False) -> None:
        """In whole lines, each with this node's number. A progress bar's redraws count as lines."""
        while text := self._log.read(self._sent, self._sent + MIB):
            whole = max(text.rfind(b"\n"), text.rfind(b"\r", 0, -1)) + 1
            if not whole and not to_the_end and len(text) < _LONGEST_LINE:
                return
            text = text[:whole] or text
            self._sent += len(text)
            lines = re.sub(rb"(?m)^", node_prefix(self._rank), text.removesuffix(b"\n").removesuffix(b"\r"))
            link.send("log", lines + b"\n")
