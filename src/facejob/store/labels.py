"""Names and edited labels in a store. They lie outside the run's prefix, where its host can't write.

`names/HASH/INDEX_NAME` is empty, and says that a run may have the name. `labels/ID-TIME.json` is an edit. It goes to a
fresh key, so one listing shows every run whose labels have changed.
"""

import hashlib
import os
import re
import time

from facejob.records.base import RUN_ID_PATTERN
from facejob.records.labels import Labels, folded
from facejob.records.spec import Spec
from facejob.store.layout import index_name
from facejob.store.protocol import Store


def _name_prefix(name: str) -> str:
    return f"names/{hashlib.sha256(os.fsencode(folded(name))).hexdigest()[:32]}/"


def add_name(store: Store, spec: Spec, name: str | None) -> None:
    if name:
        store.put(_name_prefix(name) + index_name(spec), b"")


def ids_once_named(store: Store, name: str) -> list[str]:
    """Newest first. Only a run's labels say whether it still has the name."""
    keys = (item.key for item in store.list(_name_prefix(name)))
    return [key[-10:] for key in keys if re.fullmatch(RUN_ID_PATTERN, key[-10:])]


def edit_keys(store: Store, run_id: str = "") -> list[str]:
    """Of one run or of all, each run's oldest first."""
    keys = (item.key for item in store.list(f"labels/{run_id}"))
    return [key for key in keys if re.fullmatch(rf"labels/{RUN_ID_PATTERN}-[0-9]{{13}}\.json", key)]


def newest_edits(store: Store) -> dict[str, str]:
    """The key for each run that has one."""
    return {key.removeprefix("labels/")[:10]: key for key in edit_keys(store)}


def edited_labels(store: Store, run_id: str) -> Labels | None:
    for _ in range(3):  # Another edit may replace it between the listing and the read.
        if not (keys := edit_keys(store, run_id)):
            break
        if (data := store.find(keys[-1])) is not None:
            return Labels.parse(data, f"{keys[-1]} in {store.url}")
    return None


def write_labels(store: Store, spec: Spec, labels: Labels, before: Labels) -> None:
    older = edit_keys(store, spec.run_id)
    # Another machine's clock may be ahead of ours.
    stamp = max(int(time.time() * 1000), int(older[-1][-18:-5]) + 1 if older else 0)
    add_name(store, spec, labels.name)
    store.put(f"labels/{spec.run_id}-{stamp:013}.json", labels.to_bytes())
    renamed = before.name and folded(before.name) != folded(labels.name or "")
    store.delete([*older, *([_name_prefix(before.name) + index_name(spec)] if before.name and renamed else ())])


def erase_labels(store: Store, spec: Spec) -> None:
    keys = edit_keys(store, spec.run_id)
    edited = edited_labels(store, spec.run_id) if keys else None
    names = {name for name in (spec.name, edited and edited.name) if name}
    store.delete([*(_name_prefix(name) + index_name(spec) for name in names), *keys])
