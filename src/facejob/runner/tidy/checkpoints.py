"""Which of a run's files are old checkpoints. Where a name leaves doubt, the file is not one."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from facejob.agent.file_kinds import is_best_name, is_log_name, is_media_name, is_model_name
from facejob.metrics.names import lower_is_better
from facejob.records.manifest import FileEntry

# Other numbers, such as a fold's or a seed's, tell different models apart.
_STEP = re.compile(
    r"((?:checkpoint|ckpt|chkpt|step|epoch|iter|iteration|snapshot|(?<![a-z])ep)s?[-_=.]?)(\d+)", re.IGNORECASE
)
_SCORE = re.compile(r"([a-z]*(?:loss|acc|accuracy|f1|auc|score|err|error|wer|ppl|map|iou|dice)[-_=]?)(\d*\.\d+)", re.I)
_FINAL = re.compile(r"(^|[/_.-])(final|last|latest)", re.IGNORECASE)
_ARRAYS, _OF_A_MODEL = (".npz", ".pkl", ".pickle", ".h5", ".hdf5"), re.compile("model|weights|ckpt|checkpoint", re.I)


@dataclass
class _Save:
    path: str
    """Of the numbered file or folder."""
    files: list[FileEntry] = field(default_factory=list)

    @property
    def steps(self) -> list[int]:
        return [int(step[2]) for step in _STEP.finditer(self.path.rpartition("/")[2])]


def old_checkpoints(files: Sequence[FileEntry], keep: int, wanted: Iterable[str] = ()) -> list[FileEntry]:
    """Each series keeps its newest whole saves, its best, and any with a `wanted` path in or around it."""
    saves: dict[str, _Save] = {}
    for entry in files:
        parts = entry.name.split("/")
        if (depth := next((n for n, part in enumerate(parts) if _STEP.search(part)), None)) is not None:
            path = "/".join(parts[: depth + 1])
            saves.setdefault(path, _Save(path)).files.append(entry)
    series = defaultdict(list)
    for save in saves.values():
        if any(_holds_weights(entry.name) for entry in save.files):
            folder, _, name = save.path.rpartition("/")
            series[folder, _SCORE.sub(r"\1#", _STEP.sub(r"\1#", name))].append(save)
    paths = [f"{path.rstrip('/')}/" for path in wanted]
    return [
        entry
        for members in series.values()
        for save in _superseded(members, keep)
        if not any(path.startswith(f"{save.path}/") for path in paths)
        for entry in save.files
        if not (is_media_name(entry.name) or is_log_name(entry.name))
    ]


def _holds_weights(name: str) -> bool:
    return is_model_name(name) and (not name.endswith(_ARRAYS) or _OF_A_MODEL.search(name) is not None)


def _superseded(series: list[_Save], keep: int) -> Iterator[_Save]:
    series = sorted(series, key=lambda save: save.steps)
    whole = [save for save in series if all(entry.complete for entry in save.files)]
    scored = [(score, save) for save in whole if (score := _SCORE.search(save.path.rpartition("/")[2]))]
    choose = min if scored and lower_is_better(scored[0][0][1]) else max
    best = choose(scored, key=lambda pair: float(pair[0][2]))[1] if scored else None
    oldest_kept = whole[-keep:][0].steps if whole else []
    for save in series:
        is_named = any(is_best_name(name) or _FINAL.search(name) for name in _own_names(save))
        if save.steps < oldest_kept and save is not best and not is_named:
            yield save


def _own_names(save: _Save) -> Iterator[str]:
    start = save.path.rfind("/") + 1
    return (entry.name[start:] for entry in save.files)
