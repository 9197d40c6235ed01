"""Whether one version of a file is whole, from what is known of its format and of its writer."""

from dataclasses import dataclass

from facejob.agent.file_kinds import Kind, is_log_name, is_media_name, is_model_name
from facejob.agent.job.process import Writer
from facejob.agent.outputs.versions import Verdict, Version

LIVES_ON_SECONDS = 1
_OPEN_LOG_SECONDS, _OPEN_STATE_SECONDS, _OPEN_ARRAY_SECONDS = 1, 10, 30


@dataclass(frozen=True)
class JobEnd:
    at: float
    succeeded: bool = False
    """It exited 0 without having been told to stop."""
    exit_code: int | None = None
    cut_off: frozenset[int] = frozenset()
    """The inodes that were still being written when we ended what was left of the job."""


@dataclass(frozen=True)
class Circumstances:
    """Of a file that was closed at about the time that its writer went."""

    earlier_size: int | None
    writer: Writer | None = None
    """If it was seen open."""
    written_since_seen: bool = True
    begun_after_sigterm: bool = False
    exit_code: int | None = None


def after_writer_went(size: int, how: Circumstances) -> Verdict:
    """A kill closes files too, and so does an exception in the middle of a save."""
    not_smaller = how.earlier_size is None or size >= how.earlier_size
    if not how.written_since_seen or how.exit_code == 137:
        whole = False
    elif how.begun_after_sigterm:  # A handler's save.
        whole = not_smaller or how.exit_code == 0
    elif how.writer:
        whole = size == how.earlier_size and not how.writer.reads
    else:
        whole = not_smaller and how.exit_code is not None and how.exit_code < 128
    return Verdict.WHOLE if whole else Verdict.SUSPECT


def on_a_full_disk(size: int, earlier_size: int | None) -> Verdict | None:
    if size == earlier_size:
        return None
    return Verdict.TORN if size < (earlier_size or 0) else Verdict.SUSPECT


def stays_open(version: Version, writer: Writer, now: float, *, has_whole_version: bool) -> bool:
    """Whether an open file is one that the job keeps open, and not a save that is under way."""
    open_for = now - version.began
    if writer.appends or is_log_name(version.name):
        return open_for >= _OPEN_LOG_SECONDS
    if has_whole_version or is_media_name(version.name) or (version.place.is_step and version.kind > Kind.PLAIN):
        return False
    if writer.reads:
        return open_for >= _OPEN_ARRAY_SECONDS
    return open_for >= _OPEN_STATE_SECONDS and version.first and not version.format and not is_model_name(version.name)
