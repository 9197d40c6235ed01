"""Which files of a project are its code."""

import os
import stat
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from facejob.base.errors import FacejobError
from facejob.base.globs import CACHES, CREDENTIALS, Globs
from facejob.base.settings import FETCHED_FOLDER, read_text
from facejob.base.units import MIB, size

if TYPE_CHECKING:
    from pathspec import GitIgnoreSpec

SIZE_LIMIT, FILE_LIMIT = 500 * MIB, 100_000
_KEY_FILES = ("*.pem", "*.key", "*.p12", "*.pfx", "id_rsa*", "id_ecdsa*", "id_ed25519*", "kaggle.json")
_NEVER = (
    *CACHES,
    *CREDENTIALS,
    *_KEY_FILES,
    "credentials.json",
    ".gnupg",
    ".hg",
    ".svn",
    ".tox",
    "*.pyc",
    FETCHED_FOLDER,
)


class CodeFile(NamedTuple):
    name: str
    location: str
    size: int
    executable: bool
    stamp: tuple[int, int]


@dataclass
class Selection:
    files: list[CodeFile] = field(default_factory=list)
    links_left_out: list[str] = field(default_factory=list)
    size: int = 0

    def add(self, name: str, location: str, found: os.stat_result) -> None:
        stamp = (found.st_mtime_ns, found.st_ctime_ns)
        self.files.append(CodeFile(name, location, found.st_size, bool(found.st_mode & 0o100), stamp))
        self.size += found.st_size


class _Rules(NamedTuple):
    folder: str
    """Absolute, with a final slash."""
    patterns: "GitIgnoreSpec"


def select_code(root: Path, leave_out: Collection[Path] = ()) -> Selection:
    """Follows .gitignore and .dockerignore. A link becomes a copy if it stays inside the project."""
    selector = _Selector(root, {str(path) for path in leave_out})
    repository = next((folder for folder in (root, *root.parents) if (folder / ".git").exists()), root)
    above = [folder for folder in reversed(root.parents) if folder.is_relative_to(repository)]
    rules = [*_read_rules(repository, ".git/info/exclude"), *(r for f in above for r in _read_rules(f))]
    # A folder that its repository ignores as a whole is still the project that was asked for.
    selector.walk(f"{root}/", [] if _ignored(rules, f"{root}/") else rules)
    return selector.finish()


class _Selector:
    def __init__(self, root: Path, leave_out: set[str]) -> None:
        self._root, self._leave_out = f"{root}/", leave_out
        self._never = Globs(_NEVER)
        self._docker_rules = list(_read_rules(root, ".dockerignore"))
        self._links: dict[str, str] = {}
        self._selection = Selection()

    def walk(self, folder: str, rules: list[_Rules]) -> None:
        try:
            entries = {entry.name: entry for entry in os.scandir(folder)}
        except OSError as error:
            raise FacejobError(f"can't read {folder}: {error.strerror}. List it in .gitignore.") from None
        if folder != self._root and ("pyvenv.cfg" in entries or "conda-meta" in entries):
            return
        if ".gitignore" in entries:
            rules = [*rules, *_read_rules(Path(folder))]
        for name, entry in entries.items():
            is_folder = entry.is_dir(follow_symlinks=False)
            path = entry.path + "/" * is_folder
            if name in self._never or entry.path in self._leave_out or _ignored(rules, path):
                continue
            if _ignored(self._docker_rules, path) and not (is_folder and self._docker_makes_exceptions(path)):
                continue
            if is_folder:
                self.walk(path, rules)
            elif entry.is_symlink():
                self._links[entry.path.removeprefix(self._root)] = os.path.realpath(entry)
            elif stat.S_ISREG((found := entry.stat()).st_mode):
                self._add(entry.path.removeprefix(self._root), entry.path, found)

    def _docker_makes_exceptions(self, folder: str) -> bool:
        """Unlike git, Docker can bring back a file in an ignored folder."""
        first = folder.removeprefix(self._root).partition("/")[0]
        exceptions = (str(getattr(p, "pattern", "")) for p in self._docker_rules[0].patterns.patterns)
        return any(text.startswith((f"!/{first}", "!/*")) for text in exceptions)

    def _add(self, name: str, location: str, found: os.stat_result) -> None:
        selection = self._selection
        selection.add(name, location, found)
        if selection.size > SIZE_LIMIT or len(selection.files) > FILE_LIMIT:
            totals: dict[str, list[int]] = {}
            for file in selection.files:
                totals.setdefault("".join(file.name.partition("/")[:2]), []).append(file.size)
            weight = sum if selection.size > SIZE_LIMIT else len
            largest = sorted(totals.items(), key=lambda item: -weight(item[1]))[:5]
            named = ", ".join(f"{path} ({size(sum(sizes))} in {len(sizes):,})" for path, sizes in largest)
            raise FacejobError(
                f"the code in {self._root} is more than {size(SIZE_LIMIT)} or {FILE_LIMIT:,} files. The "
                f"largest so far: {named}. List them in .gitignore or .dockerignore, and pass data with --input."
            )

    def finish(self) -> Selection:
        """Only what was selected can be reached through a link, so a link can't bring a secret along."""
        files = list(self._selection.files)
        for name, target in self._links.items():
            reached = [file for file in files if f"{file.location}/".startswith(f"{target}/")]
            if not reached or f"{self._root}{name}".startswith(f"{target}/"):
                self._selection.links_left_out.append(name)
                continue
            for file in reached:
                self._add(name + file.location.removeprefix(target), file.location, os.stat(file.location))
        self._selection.files.sort()
        return self._selection


def _read_rules(folder: Path, name: str = ".gitignore") -> Iterator[_Rules]:
    if not (folder / name).is_file():
        return
    from pathspec import GitIgnoreSpec

    lines = read_text(folder / name).splitlines()
    if name == ".dockerignore":  # Its patterns all start at the root.
        kept = (line.strip() for line in lines if line.strip() and not line.startswith("#"))
        lines = [f"{'!' * line.startswith('!')}/{os.path.normpath(line.lstrip('!')).lstrip('/')}" for line in kept]
    try:
        yield _Rules(f"{folder}/".replace("//", "/"), GitIgnoreSpec.from_lines(lines))
    except ValueError as error:
        raise FacejobError(f"{folder / name} has a pattern that can't be read: {error}.") from None


def _ignored(rules: list[_Rules], path: str) -> bool:
    for folder, patterns in reversed(rules):
        verdict = patterns.check_file(path.removeprefix(folder)).include
        if verdict is not None:
            return verdict
    return False
