"""Noticing a data set among a run's outputs: a script that downloads one has it stored again with every run."""

import re
import shlex
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress

from facejob.agent.file_kinds import is_log_name, is_model_name
from facejob.base.errors import FacejobError
from facejob.base.globs import Globs
from facejob.base.units import MIB, size
from facejob.records.manifest import FileEntry
from facejob.records.outside import PREFIX
from facejob.records.spec import Spec
from facejob.runner.client import within
from facejob.runner.runs.run import Run

_SMALLEST = MIB
_FOLDER = re.compile(r"[._]?(data|datasets?|downloads?|raw|corpus)([-_](dir|cache|raw|root))?", re.IGNORECASE)
_FILE = re.compile(r"-ubyte(\.gz)?$|cifar-100?-|(^|/)datasets--|/dataset_info\.json$|\.(zip|tgz|tar\.(gz|bz2|xz))$")
_RECENT_RUNS = 10


def download_notes(run: Run, files: Sequence[FileEntry]) -> list[str]:
    groups = _groups(run.spec, files)
    unsure = any(not _looks_like_data(top, entries) for top, entries in groups.items())
    return list(notes_on(groups, _stored_before(run) if unsure else ()))


def _groups(spec: Spec, files: Sequence[FileEntry]) -> dict[str, list[FileEntry]]:
    """By the top folder or file where the job starts: what is large, and that nobody asked for."""
    if sum(entry.size for entry in files) < _SMALLEST:
        return {}
    asked, groups = Globs([*spec.outputs, *spec.checkpoints, *spec.published]), defaultdict(list)
    start = ""
    for entry in files:
        if entry.path.startswith(start) and not entry.path.startswith(PREFIX):
            groups[entry.path.removeprefix(start).partition("/")[0]].append(entry)
    return {
        top: entries
        for top, entries in groups.items()
        if sum(entry.size for entry in entries) >= _SMALLEST
        and not any(entry.name in asked for entry in entries)
        and (_FOLDER.fullmatch(top) or not any(is_model_name(entry.name) or is_log_name(top) for entry in entries))
    }


def _looks_like_data(top: str, entries: Sequence[FileEntry]) -> bool:
    return bool(_FOLDER.fullmatch(top)) or any(_FILE.search(entry.name) for entry in entries)


def notes_on(groups: dict[str, list[FileEntry]], stored_before: Collection[str]) -> Iterator[str]:
    for top, entries in groups.items():
        total = sum(entry.size for entry in entries)
        repeats = sum(entry.size for entry in entries if entry.sha256 in stored_before and not entry.inherited)
        if _looks_like_data(top, entries) or repeats > 0.9 * total:
            yield (
                f"{top} ({size(total)}) looks like a downloaded data set, which is stored again with every run. "
                f"To stop that, add --exclude {shlex.quote(f'./{top}')}."
            )


def _stored_before(run: Run) -> set[str]:
    """The hashes of the files of this machine's run of the same job before this one."""
    ledger, spec = run.client.ledger, run.spec
    names = [name[-10:] for name in ledger.newest_first()] if run.ours else []
    start = names.index(run.id) + 1 if run.id in names else len(names)
    with suppress(FacejobError):
        for entry in filter(None, map(ledger.read, names[start : start + _RECENT_RUNS])):
            if (entry.spec.job, entry.spec.store) == (spec.job, spec.store):
                manifest = within(2, "", Run.from_ledger(run.client, entry).records(spec.store).manifest)
                return {file.sha256 for file in manifest.files} if manifest else set()
    return set()
