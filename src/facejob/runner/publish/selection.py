"""Which of a run's files are its model, and where each goes in the repository. It goes by names alone."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from posixpath import dirname, join

from facejob.base.errors import FacejobError
from facejob.base.globs import Globs
from facejob.base.text import some
from facejob.metrics.downloads import downloaded_among
from facejob.metrics.files import METRICS_FILE
from facejob.runner.publish import model_files as kinds
from facejob.runner.publish.model_files import base_of

CARD = "README.md"
_PIPELINES = ("model_index.json", "modules.json")
_WHOLE_FOLDERS = ("saved_model.pb", "MLmodel")
_STEP = r"(checkpoint|ckpt|chkpt|step|epoch|iter|iteration|snapshot)s?[-_=]?\d+"
_NUMBERED = re.compile(rf"{_STEP}|(?<!-of)[-_]\d{{3,}}\.[a-z.]+$|(checkpoint|ckpt)s?/(\w+\.)?\d+[-_.]", re.IGNORECASE)
_LAST = re.compile(r"(?<![a-z])(last|latest|ckpt(?=\.)|checkpoint)(?![a-z])", re.IGNORECASE)
_PRETRAINED = re.compile(r"(yolo|rtdetr)[\w-]*\.pt")


@dataclass(frozen=True)
class Model:
    name: str
    """Its folder if a library saved one, and else its first file."""
    folder: str
    files: tuple[str, ...]

    @property
    def is_folder(self) -> bool:
        return self.name == self.folder

    @property
    def is_checkpoint(self) -> bool:
        """Saved on the way, to go on from."""
        base = base_of(self.name)
        return "best" not in base.lower() and bool(_NUMBERED.search(self.name) or _LAST.search(base))


class Outputs:
    def __init__(self, names: Iterable[str], inherited: Collection[str] = ()) -> None:
        self.names, self._inherited = sorted(names), inherited
        self._in: defaultdict[str, list[str]] = defaultdict(list)
        self._folders_in: defaultdict[str, list[str]] = defaultdict(list)
        for name in self.names:
            self._in[dirname(name)].append(name)
        for folder in filter(None, self._in):
            self._folders_in[dirname(folder)].append(folder)
        self._is_downloaded = downloaded_among(self.names)

    def place(
        self,
        *,
        declared: Sequence[str] = (),
        required: Sequence[str] = (),
        named: Sequence[str] = (),
        also: Sequence[str] = (),
    ) -> dict[str, str]:
        """For each path in the repository, the run's file. The lists are globs, but `also` has names."""
        if named:
            models = [model for path in named for model in self._named(path)]
            chosen = [name for model in models for name in model.files]
        elif declared:
            wanted = Globs(declared)
            chosen = [name for name in self.names if name in wanted]
            folders = [model for model in Outputs(chosen)._models() if not model.is_checkpoint]
            models = folders if len(folders) == 1 and folders[0].is_folder else []
        else:
            models = self._best_guess(required, also)
            chosen = [name for model in models for name in model.files]
            exact = (name for name in required if name in self._in[dirname(name)])
            chosen += [name for name in exact if not kinds.is_data(name) and not kinds.is_training_state(name)]
        borrowed = self._borrowed(models) if named or not declared else {}
        placed = _placed([*chosen, *also], _common_folder(model.folder for model in models), borrowed)
        if not (models or declared or also) or placed.keys() <= {CARD, METRICS_FILE}:
            raise FacejobError(f"nothing looks like a model, so nothing was published. {self._choices([])}")
        return placed

    def _models(self) -> list[Model]:
        models = [model for folder in list(self._in) if (model := self._library_folder(folder))]
        parts = {name for model in models for name in model.files if dirname(name) != model.folder}
        models = [model for model in models if model.files[0] not in parts]
        taken = {name for model in models for name in model.files}
        loose = defaultdict(list)  # The same model in several formats, or in shards.
        for name in self.names:
            if name not in taken and kinds.is_weights(name):
                loose[re.sub(r"(-\d+-of-\d+)?(\.weights|\.pth?)?\.\w+$", "", name)].append(name)
        return models + [Model(files[0], dirname(files[0]), tuple(files)) for files in loose.values()]

    def _library_folder(self, folder: str) -> Model | None:
        own = self._in[folder]
        bases = set(map(base_of, own))
        if not bases.isdisjoint(_WHOLE_FOLDERS):
            below = self._below(folder) if folder else [*own, *self._below("variables"), *self._below("assets")]
            return Model(folder, folder, tuple(name for name in below if not kinds.is_record(name)))
        is_pipeline = not bases.isdisjoint(_PIPELINES)
        has_config = not bases.isdisjoint(("config.json", "adapter_config.json"))
        if not is_pipeline and not (has_config and any(map(kinds.is_library_weights, own))):
            return None
        files = [
            name
            for name in own
            if kinds.is_companion(name)
            or name.endswith(".py")
            or (kinds.is_weights(base_of(name)) and not Model(base_of(name), "", ()).is_checkpoint)
        ]
        return Model(folder, folder, (*files, *self._parts(folder, with_weights=is_pipeline)))

    def _parts(self, folder: str, *, with_weights: bool) -> list[str]:
        """The subfolders that hold a tokenizer, or a component of a pipeline."""
        parts = []
        for inner in self._folders_in[folder]:
            own, base = self._in[inner], base_of(inner)
            if with_weights:
                is_part = any(map(kinds.is_companion, own)) and not any(base_of(name) in _PIPELINES for name in own)
            else:
                is_part = bool(re.search("tokenizer|processor|chat_template", base)) and any(
                    map(kinds.is_companion, own)
                )
            if is_part and not _NUMBERED.search(base) and not _LAST.search(base) and not kinds.is_data(f"{base}/"):
                parts += [name for name in own if not kinds.is_record(name) and not kinds.is_training_state(name)]
        return parts

    def _below(self, folder: str) -> list[str]:
        return [name for name in self.names if name.startswith(f"{folder}/")]

    def _named(self, path: str) -> list[Model]:
        path = re.sub(r"^(\./)+|^\.$|/+$", "", path)
        if path in self._in[dirname(path)]:
            model = self._library_folder(dirname(path)) if kinds.is_library_weights(path) else None
            return [model or Model(path, dirname(path), (path,))]
        if model := self._library_folder(path):
            return [model]
        if files := self._below(path):  # No library's, so its owner says what belongs in it.
            return [
                Model(path, path, tuple(n for n in files if not kinds.is_record(n) and not kinds.is_training_state(n)))
            ]
        raise FacejobError(f"the run has no file or folder {path}. {self._choices(self._models())}")

    def _best_guess(self, required: Sequence[str], also: Collection[str]) -> list[Model]:
        exact = [name for name in required if name in self._in[dirname(name)] and kinds.may_be_weights(name)]
        if sure := [name for name in exact if kinds.is_weights(name) or not kinds.is_data(name)]:
            return [model for name in sure for model in self._named(name)]
        models = [model for model in self._models() if not all(map(self._is_downloaded, model.files))]
        wanted = Globs(required)
        for is_preferred in (
            lambda model: any(name in wanted for name in model.files),
            lambda model: not _PRETRAINED.fullmatch(model.name),
            lambda model: not model.is_checkpoint,
            lambda model: any(name not in self._inherited for name in model.files),
        ):
            models = list(filter(is_preferred, models)) or models
        models = _of_checkpoints(models) if all(model.is_checkpoint for model in models) else models
        if len(models) == 1:
            return models
        included = set(filter(kinds.may_be_weights, also))
        if models and not included:
            raise FacejobError(f"it is unclear which is the model, so nothing was published. {self._choices(models)}")
        return [model for model in models if not included.isdisjoint(model.files)]

    def _choices(self, models: Sequence[Model]) -> str:
        names = [model.name or "." for model in models] or list(filter(kinds.may_be_weights, self.names))
        found = f"Candidates: {some(names, 12)}" if names else f"The run has {some(self.names) or 'no files'}"
        return f"{found}. Name it with `facejob publish --model PATH`, or with publish_files in facejob.toml."

    def _borrowed(self, models: Sequence[Model]) -> dict[str, str]:
        """The run's card and metrics, and configs and tokenizers beside the model or above it. The nearest counts."""
        borrowed: dict[str, str] = {}
        root = _common_folder(model.folder for model in models)
        for model in models:
            folders = [model.folder]
            while folders[-1]:
                folders.append(dirname(folders[-1]))
            for folder in folders:
                is_other_model = folder != model.folder and any(map(kinds.is_library_weights, self._in[folder]))
                for name in [*self._in[folder], *self._parts(folder, with_weights=False)]:
                    path = name.removeprefix(join(min(folder, root, key=len), ""))
                    is_tokenizer = re.search("token|vocab|merges|piece|processor|template", path)
                    is_wanted = kinds.is_companion(name) and (is_tokenizer or not (model.is_folder or is_other_model))
                    if is_wanted or path == METRICS_FILE or (path == CARD and not is_other_model):
                        borrowed.setdefault(path, name)
        return borrowed | {name: name for name in (CARD, METRICS_FILE) if name in self._in[""]}


def _of_checkpoints(models: list[Model]) -> list[Model]:
    """The one that stands for a training that saved nothing else, if there is one."""
    if len({dirname(model.name) for model in models}) != 1:
        return models
    if all(model.is_folder and re.fullmatch(r"checkpoint-\d{1,18}", base_of(model.name)) for model in models):
        return [max(models, key=lambda model: int(model.name.rpartition("-")[2]))]
    numbered = [model for model in models if _NUMBERED.search(base_of(model.name))]
    if len(numbered) == 1 and numbered[0].name.endswith(".ckpt"):
        return numbered  # Lightning keeps its best one beside last.ckpt.
    return [model for model in models if model not in numbered] or models


def _common_folder(folders: Iterable[str]) -> str:
    first, *others = [*folders] or [""]
    while not all(f"{other}/".startswith(join(first, "")) for other in others):
        first = dirname(first)
    return first


def _placed(names: Iterable[str], root: str, borrowed: dict[str, str]) -> dict[str, str]:
    placed: dict[str, str] = {}
    for name in names:
        path = name.removeprefix(join(root, ""))
        if placed.setdefault(path, name) != name and path not in (CARD, METRICS_FILE):
            raise FacejobError(f"{name} and {placed[path]} would both be {path} in the repository. Leave one out.")
    return dict(sorted((borrowed | placed).items()))
