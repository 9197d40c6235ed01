"""Which paths outside the job's folder are required, and which are left out. Names here have no prefix."""

import itertools
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress

from facejob.agent.outside.baseline import Baseline
from facejob.base.errors import FacejobError
from facejob.base.globs import CACHES, Globs
from facejob.records.outside import HOME, NEVER_KEPT, PREFIX, ROOT, stored_globs
from facejob.records.spec import Spec

_CACHES = (
    ".cache .triton .nv .cupy .conda .mamba .npm .cargo .rustup .locks site-packages dist-packages node_modules "
    "models--*--* datasets--*--* torchinductor_* torch_extensions torchelastic_* pymp-* tmpxft_* hsperfdata_* "
    "__autograph_generated_file* _remote_module_non_scriptable.py tfhub_modules nltk_data tensorflow_datasets "
    "scikit_learn_data **/.keras/datasets **/.keras/models **/.keras/keras.json **/.local/bin **/.local/lib "
    "**/.local/share/uv **/.torch **/.insightface **/.deepface **/tmp/pip-* **/tmp/uv-* **/tmp/.tmp?????? "
    "**/tmp/tmp*wandb-* **/tmp/ray/session_* **/tmp/matplotlib-*"
)
_SYSTEM = (
    "bin sbin boot etc lib lib32 lib64 libx32 run var/backups var/cache var/lib var/log var/spool opt/conda "
    "opt/facejob opt/nvidia opt/rocm* usr/*bin usr/lib* usr/include usr/share usr/local/*bin usr/local/lib* "
    "usr/local/include usr/local/share usr/local/etc usr/local/cuda* usr/local/nvidia"
)
_CACHE_VARIABLE = re.compile(r"\w*_CACHE(_?(DIR|PATH|HOME))?|(HF|TORCH|KERAS)_HOME|TORCH_EXTENSIONS_DIR|PYTHONUSERBASE")
_CACHES_WITHIN = ("hub", "datasets", "xet", "modules", "huggingface", "torch", "pip", "uv")
_SHARED_FOLDERS = re.compile(r"[^/]+|inputs/[^/]+|root/(tmp|var/tmp|workspace|data|mnt)")
_CREDENTIAL_VARIABLE = re.compile(
    r"\w*_(TOKEN|CREDENTIALS)_(PATH|FILE)|AWS_CONFIG_FILE|GOOGLE_APPLICATION_CREDENTIALS|KUBECONFIG|NETRC"
    r"|(DOCKER|CLOUDSDK)_CONFIG|(KAGGLE|WANDB)_CONFIG_DIR|XDG_CONFIG_HOME"
)
_RUN_MARKS = ({"heartbeat.json", "job.log", "work"}, {"spec.json", "code.tar"})
"""What a host folder has, and a run in a store."""
_ENVIRONMENT_MARKS = ("pyvenv.cfg", "conda-meta", "CACHEDIR.TAG")


def moves_something(variable: str) -> bool:
    return bool(_CACHE_VARIABLE.fullmatch(variable) or _CREDENTIAL_VARIABLE.fullmatch(variable))


def note_moved(baseline: Baseline, names: Mapping[str, str]) -> None:
    """`names` says where each variable points. With HF_HOME=/tmp, the rest of /tmp is still the job's."""
    for variable, name in names.items():
        shared = _SHARED_FOLDERS.fullmatch(name)
        if _CACHE_VARIABLE.fullmatch(variable):
            baseline.caches += [f"{name}/{within}" for within in _CACHES_WITHIN] if shared else [name]
        elif not shared:
            baseline.credentials.append(name)
        if variable == "HF_HOME":
            baseline.credentials += [f"{name}/token", f"{name}/stored_tokens"]


class Rules:
    def __init__(self, spec: Spec, baseline: Baseline) -> None:
        self.globs = _outside_globs(spec.outputs, spec)
        self.required = Globs(self.globs)
        self._excluded = Globs(_outside_globs((glob for glob in spec.exclude if "/" in glob.rstrip("/")), spec))
        by_name = (glob for glob in spec.exclude if "/" not in glob.rstrip("/"))
        self._excluded_names = Globs([".partial-*", *by_name], anywhere=True)
        self._credentials = Globs(baseline.credentials)
        system = (ROOT + path for path in _SYSTEM.split())
        self._caches = Globs([*CACHES, *_CACHES.split(), *system, *baseline.caches], anywhere=True)
        self._into_caches = [glob for glob in self.globs if literal_start(glob) in self._caches]
        self.spelled_out = {name for glob in self.globs for name in _with_parents(literal_start(glob))}
        """What --output names without a wildcard, and the folders on the way."""
        self._inherited = {name for file in baseline.inherited for name in _with_parents(file)}

    def leaves_out(self, name: str) -> bool:
        if name in NEVER_KEPT or name in self._credentials:
            return True
        if name in self._excluded or name.partition("/")[2] in self._excluded_names:
            return True
        return name in self._caches and name not in self._inherited and not _leads_to(name, self._into_caches)

    def leads_to_required(self, name: str) -> bool:
        return _leads_to(name, self.globs)

    def is_foreign(self, folder: str, entries: set[str]) -> bool:
        """Whether it is another run's, an environment, a cache, or the target of `pip install -t`."""
        if any(marks <= entries for marks in _RUN_MARKS):
            return True
        if folder in self.spelled_out or folder in self._inherited or _SHARED_FOLDERS.fullmatch(folder):
            return False
        return any(entry in _ENVIRONMENT_MARKS or entry.endswith(".dist-info") for entry in entries)


def may_be_private(name: str) -> bool:
    """Tools keep their tokens in a home's hidden files, under more names than we can list."""
    return name.startswith(f"{HOME}.")


def literal_start(glob: str) -> str:
    return "/".join(itertools.takewhile(lambda part: not re.search(r"[*?[]", part), glob.split("/")))


def _outside_globs(typed: Iterable[str], spec: Spec) -> list[str]:
    globs = []
    for text in typed:
        with suppress(FacejobError):
            globs.append(stored_globs(text, [given.name for given in spec.inputs]))
    return [glob.removeprefix(PREFIX).rstrip("/") for glob in globs if glob.startswith(PREFIX)]


def _with_parents(name: str) -> Iterator[str]:
    return itertools.accumulate(name.split("/"), lambda above, part: f"{above}/{part}")


def _leads_to(name: str, globs: Iterable[str]) -> bool:
    """Whether it matches one of the globs, or something in it could."""
    for glob in globs:
        parts = itertools.takewhile(lambda part: "**" not in part, glob.split("/")[: name.count("/") + 1])
        if name in Globs(["/".join(parts) or "*"]):
            return True
    return False
