"""Which files of a project are its code."""

import os
import posixpath
import re
import stat
import zlib
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from facejob.base.errors import FacejobError
from facejob.base.globs import CACHES
from facejob.base.settings import FETCHED_FOLDER
from facejob.base.text import some
from facejob.base.units import MIB, size
from facejob.images.git_files import Listing, list_files, repository_of
from facejob.images.ignoring import Rules, is_ignored, read_rules

SIZE_LIMIT, FILE_LIMIT = 500 * MIB, 100_000
OUR_FOLDER = ".facejob"
"""In the job's folder: what we add to start it."""
CODE_ENDINGS = (".py", ".sh", ".ipynb", ".yaml", ".yml", ".toml", ".json", ".cfg", ".ini", ".gin")
ASIDE = re.compile(r"(^|/)(tests?|testing|docs?|\.github|\.vscode)/|(^|/)test_[^/]*$")
"""Files that no job runs."""
_NEVER = {*CACHES, ".hg", ".svn", ".tox", FETCHED_FOLDER, OUR_FOLDER}
_CREDENTIAL_FOLDERS = {".aws", ".ssh", ".kube", ".gnupg", ".azure", ".kaggle", ".huggingface"}
_HOLDS_DATA = re.compile(r"(?i)data|corpus|cache|pretrained")


class CodeFile(NamedTuple):
    name: str
    location: str
    size: int
    executable: bool
    stamp: int
    """Differs after any change."""
    changed_ns: int = 0
    link: str | None = None
    content: bytes | None = None
    """If it is not a file here."""

    def read(self) -> bytes:
        try:
            return Path(self.location).read_bytes() if self.content is None else self.content
        except OSError as error:
            raise FacejobError(f"can't read {self.location}: {error.strerror}. List it in .gitignore.") from None


@dataclass
class Selection:
    files: list[CodeFile] = field(default_factory=list)
    empty_folders: list[str] = field(default_factory=list)
    size: int = 0
    notes: list[str] = field(default_factory=list)
    """What was left out that the user may miss."""
    reads_params: bool = False
    compiles_kernels: bool = False

    def add(self, name: str, location: str, found: os.stat_result) -> None:
        stamp = hash((found.st_ino, found.st_size, found.st_mtime_ns, changed := found.st_ctime_ns, found.st_mode))
        self.files.append(CodeFile(name, location, found.st_size, bool(found.st_mode & 0o100), stamp, changed))
        self.size += found.st_size

    def add_made(self, name: str, content: bytes = b"", *, link: str | None = None) -> None:
        stamp = zlib.crc32(os.fsencode(link) if link else content)
        self.files.append(CodeFile(name, "", len(content), False, stamp, link=link, content=content))
        self.size += len(content)

    def drop(self, paths: Collection[str]) -> list[CodeFile]:
        """Those files, and all that is in those folders. Returns them."""
        starts = tuple(f"{path}/" for path in paths)
        dropped = [file for file in self.files if f"{file.name}/".startswith(starts)] if paths else []
        if dropped:
            self.files = [file for file in self.files if not f"{file.name}/".startswith(starts)]
            self.size -= sum(file.size for file in dropped)
        self.empty_folders = [name for name in self.empty_folders if not f"{name}/".startswith(starts)]
        return dropped


def select_code(
    top: Path,
    leave_out: Collection[Path] = (),
    *,
    also: Sequence[Path] = (),
    dockerignore: bool | None = None,
) -> Selection:
    """What git would add, and the files `also`. Unless `dockerignore` is given, an allow-list there is refused."""
    selector = _Selector(top, leave_out, [] if dockerignore is False else read_rules(top, ".dockerignore"))
    selector.enter(top, "")
    selector.add_others(also)
    selector.follow_links()
    return selector.finish(may_be_allow_list=bool(dockerignore))


class _Selector:
    def __init__(self, top: Path, leave_out: Collection[Path], docker_rules: list[Rules]) -> None:
        self._top, self._repository, self._docker_rules = top, repository_of(top), docker_rules
        self._leave_out = {path.as_posix() for path in leave_out}
        self._links: list[tuple[str, str]] = []
        self._selection = Selection()
        self._not_for_docker: list[str] = []
        self._left_out: dict[str, list[str]] = {}

    def enter(self, folder: Path, prefix: str) -> None:
        start, repository = f"{folder.as_posix()}/", repository_of(folder)
        listing, rules = list_files(start) if repository else None, []
        if repository and not listing:
            above = [parent for parent in reversed(folder.parents) if parent.is_relative_to(repository)]
            rules = [*read_rules(repository, ".git/info/exclude"), *(r for f in above for r in read_rules(f))]
        # A folder that its repository ignores as a whole is still the project that was asked for.
        self._walk(start, prefix, listing, [] if is_ignored(rules, start) else rules, is_first=True)

    def _walk(
        self, folder: str, prefix: str, listing: Listing | None, rules: list[Rules], *, is_first: bool = False
    ) -> None:
        try:
            entries = {entry.name: entry for entry in os.scandir(folder)}
        except OSError as error:
            raise FacejobError(f"can't read {folder}: {error.strerror}. List it in .gitignore.") from None
        if prefix and ("pyvenv.cfg" in entries or "conda-meta" in entries):
            return
        if ".git" in entries and not is_first and (own := list_files(folder)):
            listing, rules = own, []
        known = listing.get(folder) if listing else None
        if known is None and ".gitignore" in entries:
            rules = [*rules, *read_rules(Path(folder))]
        selection, docker_rules = self._selection, self._docker_rules
        if prefix and not entries:
            selection.empty_folders.append(prefix[:-1])
        for name, entry in entries.items():
            path, is_folder = folder + name, entry.is_dir(follow_symlinks=False)
            if name in _NEVER or path in self._leave_out or name.endswith(".pyc"):
                continue
            if is_ignored(rules, path + "/" * is_folder) if known is None else name not in known:
                self._keep_if_empty(path, prefix + name, entry)
            elif docker_rules and self._docker_drops(path + "/" * is_folder):
                self._note_dropped(path, prefix + name, listing, known is None or known[name])
            elif is_folder and name in _CREDENTIAL_FOLDERS:
                self._note("credentials are not shipped", prefix + name)
            elif is_folder:
                if known and known[name] and not os.listdir(path):
                    self._note("submodules that are not checked out are shipped empty", prefix + name)
                self._walk(f"{path}/", f"{prefix}{name}/", listing, rules)
            elif entry.is_symlink():
                self._links.append((prefix + name, path))
            elif stat.S_ISREG((found := entry.stat()).st_mode):
                selection.add(prefix + name, path, found)
                if selection.size > SIZE_LIMIT or len(selection.files) > FILE_LIMIT:
                    raise self._too_large()

    def _keep_if_empty(self, path: str, name: str, entry: os.DirEntry[str]) -> None:
        """git knows no empty folders, but scripts save into them."""
        if entry.is_symlink():
            if entry.is_dir() and not _HOLDS_DATA.search(entry.name) and not os.path.exists(f"{path}/pyvenv.cfg"):
                self._selection.empty_folders.append(name)
        elif entry.is_dir():
            folders = []
            for parent, _, files in os.walk(path):
                if files:
                    return
                folders.append(name + parent.removeprefix(path).replace(os.sep, "/"))
            self._selection.empty_folders += folders

    def _docker_drops(self, path: str) -> bool:
        rules = self._docker_rules
        return is_ignored(rules, path) and not (path.endswith("/") and rules[0].makes_exceptions(path))

    def _note_dropped(self, path: str, name: str, listing: Listing | None, is_tracked: bool) -> None:
        names = [name] * is_tracked
        if listing:
            within = ((folder, files) for folder, files in listing.items() if folder.startswith(f"{path}/"))
            names += [name + (folder + f).removeprefix(path) for folder, files in within for f in files if files[f]]
        elif os.path.isdir(path):
            with suppress(OSError):
                names += [f"{name}/{file}" for file in os.listdir(path)]
        self._not_for_docker += [name for name in names if name.endswith(CODE_ENDINGS)]

    def _note(self, why: str, name: str) -> None:
        self._left_out.setdefault(why, []).append(name)

    def _too_large(self) -> FacejobError:
        totals: dict[str, list[int]] = {}
        for file in self._selection.files:
            totals.setdefault("".join(file.name.partition("/")[:2]), []).append(file.size)
        weight = sum if self._selection.size > SIZE_LIMIT else len
        largest = sorted(totals.items(), key=lambda item: -weight(item[1]))[:5]
        named = ", ".join(f"{path} ({size(sum(sizes))} in {len(sizes):,})" for path, sizes in largest)
        return FacejobError(
            f"the code in {self._top} is more than {size(SIZE_LIMIT)} or {FILE_LIMIT:,} files. The largest so far: "
            f"{named}. List them in .dockerignore or, if git doesn't track them, .gitignore. Pass data with --input."
        )

    def add_others(self, paths: Sequence[Path]) -> None:
        selection = self._selection
        taken = {file.name for file in selection.files} | dict(self._links).keys() if paths else set()
        for path in dict.fromkeys(paths):
            if path.is_relative_to(self._top) and (name := path.relative_to(self._top).as_posix()) not in taken:
                selection.add(name, path.as_posix(), path.stat())
                self._not_for_docker = [other for other in self._not_for_docker if other != name]
        if selection.size > SIZE_LIMIT:
            raise self._too_large()

    def follow_links(self) -> None:
        """Only what belongs to the repository can be reached through a link, so a link can't bring a secret along."""
        if not self._links:
            return
        selection = self._selection
        shipped = {*selection.empty_folders, *(file.name for file in selection.files)}
        for name in list(shipped):
            while (name := posixpath.dirname(name)) and name not in shipped:
                shipped.add(name)
        for name, path in self._links:  # It grows as linked folders are entered.
            target = Path(os.path.realpath(path))
            inside = target.relative_to(self._top).as_posix() if target.is_relative_to(self._top) else None
            is_loop = Path(path).parent.resolve().is_relative_to(target) or name.count("/") > 30
            if inside in shipped and not is_loop:
                selection.add_made(name, link=posixpath.relpath(f"/{inside}", f"/{posixpath.dirname(name)}"))
            elif not inside and not is_loop and self._is_in_the_repository(target):
                if target.is_dir():
                    self.enter(target, f"{name}/")
                else:
                    selection.add(name, target.as_posix(), target.stat())
            elif target.is_dir() and not is_loop and not _HOLDS_DATA.search(posixpath.basename(name)):
                selection.empty_folders.append(name)
                self._note("links to folders outside the code arrive as empty folders, to save into", name)
            else:
                self._note("links that lead out of the code are not shipped", name)

    def _is_in_the_repository(self, path: Path) -> bool:
        if not (self._repository and path.is_relative_to(self._repository) and path.exists()):
            return False
        parent = f"{path.parent.as_posix()}/"
        is_barred = {*_NEVER, *_CREDENTIAL_FOLDERS} & set(path.relative_to(self._repository).parts)
        return not is_barred and path.name in (list_files(parent) or {}).get(parent, ())

    def finish(self, *, may_be_allow_list: bool) -> Selection:
        selection = self._selection
        dropped = sorted(self._not_for_docker, key=lambda name: (bool(ASIDE.search(name)), name[-3:] != ".py", name))
        needed = [name for name in dropped if not ASIDE.search(name) and name != "facejob.toml" and name[0] != "."]
        if needed and self._docker_rules[0].is_allow_list and not may_be_allow_list:
            raise FacejobError(
                f"{self._top / '.dockerignore'} allows only a few paths, and would drop {some(needed)}. If it is for "
                "another image, add --no-dockerignore, or dockerignore = false to the job in facejob.toml. If it is "
                "for this job, set dockerignore = true."
            )
        if dropped:
            selection.notes.append(f".dockerignore drops {some(dropped)}. To ship them, add --no-dockerignore.")
        for why, names in self._left_out.items():
            advice = " Pass data with --input." * why.startswith("links")
            selection.notes.append(f"{why}: {some(sorted(names))}.{advice}")
        selection.files.sort()
        selection.empty_folders.sort()
        return selection
