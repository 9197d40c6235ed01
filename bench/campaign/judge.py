"""Compares what was stored, or restored, with the job's journal. A state is {path: (size, digest)}."""

import math
from itertools import pairwise

from bench.campaign.stored import is_complete

BRIDGED_GAP = 0.45
"""A first save that pauses for longer looks finished."""
SETTLED = 1.3
"""A file that the job outlived by less may count as unfinished."""


def state_of(entries):
    return {path: (entry["size"], entry["sha256"]) for path, entry in entries.items()}


def unsound(entries, truth):
    """Committed files whose bytes are wrong, and torn ones that are called complete."""
    return [
        entry["path"]
        for entry in entries
        if entry["found"] != entry["sha256"]
        or (is_complete(entry) and truth.is_torn(entry["path"], entry["size"], entry["sha256"]))
    ]


def missing(entries, truth):
    """What the job left on its disk, and no entry has."""
    there = {(entry["path"], entry["found"]) for entry in entries}
    return [path for path, digest in truth.closed.items() if (path, digest) not in there] + [
        path
        for path, size in truth.grown.items()
        if not any(e["path"] == path and e["size"] >= size and e["found"] == e["sha256"] for e in entries)
    ]


def is_true_success(stored, truth):
    current = stored.current()
    faults = missing(current.values(), truth) or unsound(stored.entries, truth) or truth.deleting & current.keys()
    return bool(stored.result and truth.finished and "model.pt" in truth.closed and not faults)


def _present(save, state):
    return [path for path in save.paths if path in state and state[path][1] == save.digests.get(path)]


def save_in(state, truth):
    """The whole save that the job would go on from, or None."""
    whole = [save for save in truth.saves if _present(save, state) == save.paths]
    if truth.pointer:
        step = truth.pointer in state and truth.pointed.get(state[truth.pointer][1])
        whole = [save for save in whole if save.step == step]
    return whole[-1] if whole else None


def never_had(state, truth):
    """Why the job never had this state, less an unfinished save."""
    faults = [f"{path} is torn" for path, found in state.items() if truth.is_torn(path, *found)]
    newest = save_in(state, truth)
    if truth.pointer in state and not newest:
        faults.append(f"{truth.pointer} names no whole folder")
    for save in truth.saves:
        present = _present(save, state)
        is_there = present or (save.folder and any(path.startswith(save.folder) for path in state))
        excused = _looked_finished(save, present) or _was_being_deleted(save, present, newest, truth)
        if is_there and present != save.paths and not excused:
            faults.append(f"step {save.step} has only {present}")
    if newest:
        gone = [path for path, at in truth.deleted_at.items() if at < newest.began]
        older = [path for path in truth.closed if truth.closed_at[path] < newest.began - SETTLED]
        faults += [f"{path} was deleted before step {newest.step}" for path in gone if path in state]
        faults += [f"{path} was there long before step {newest.step}" for path in older if path not in state][:3]
    return faults


def _looked_finished(save, present):
    if save.step > 1 or save.known_library or present != save.paths[: len(present)] or present == save.paths:
        return False
    paused_at = save.last_write.get(present[-1], save.began) if present else save.began
    return save.appeared.get(save.paths[len(present)], math.inf) - paused_at > BRIDGED_GAP


def _was_being_deleted(save, present, newest, truth):
    gone = save.paths[: len(save.paths) - len(present)]
    return newest and save.step < newest.step and truth.deleting >= set(gone) and not set(gone) & set(present)


def lapses(history, truth):
    """Where a stored point, or the checkpoint in it, was followed by having none."""
    tests = {
        "point": bool,
        "whole save": lambda state: save_in(state, truth),
        **{path: lambda state, path=path: path in state for path in truth.growing if not truth.saves},
    }
    return [
        f"no {name} in {sorted(after)[:8]}"
        for before, after in pairwise(history)
        for name, has in tests.items()
        if has(before) and not has(after)
    ]


def passed_over(state, truth):
    """A later save than the state's that lay whole on the disk when the job ended."""
    on_disk = {path: (None, digest) for path, digest in truth.closed.items()}
    settled = {path: found for path, found in on_disk.items() if truth.closed_at[path] < truth.last_seen - SETTLED}
    due, given = save_in(settled, truth), save_in(state, truth)
    return f"step {due.step} was whole" if due and (not given or given.step < due.step) else None
