"""SQLite files, which are whole only together with their journal, and only between transactions."""

import os
import time
from contextlib import closing, suppress
from urllib.parse import quote

SIDE_FILES = ("-wal", "-shm", "-journal")
_PAGES_AT_ONCE = 65536  # Its writers may have to wait for that many to be copied.
_LONGEST_BACKUP_SECONDS = 20


def back_up(path: str, copy: str) -> bool:
    """While the job has it open."""
    import sqlite3

    deadline, busy_until = time.monotonic() + _LONGEST_BACKUP_SECONDS, time.monotonic() + 1

    def give_up_in_time(status: int, *_: int) -> None:
        if time.monotonic() > (busy_until if status in (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED) else deadline):
            raise TimeoutError

    try:
        with (
            closing(sqlite3.connect(f"file:{quote(os.fsencode(path))}?mode=ro", uri=True, timeout=0.2)) as database,
            closing(sqlite3.connect(copy)) as backup,
        ):
            backup.execute("pragma synchronous=off")
            database.backup(backup, pages=_PAGES_AT_ONCE, progress=give_up_in_time, sleep=0.02)
    except (sqlite3.Error, TimeoutError):
        with suppress(OSError):
            os.unlink(copy)
        return False
    return True


def fold_in_journal(path: str) -> None:
    """Once the job has ended. Opening it replays or undoes the journal, and closing it removes that."""
    import sqlite3

    with suppress(sqlite3.Error), closing(sqlite3.connect(path, timeout=1)) as database:
        database.execute("select count(*) from sqlite_master").fetchall()
