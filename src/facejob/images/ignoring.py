""".dockerignore, and .gitignore where there is no git to ask."""

import posixpath
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from facejob.images.installer import decode

if TYPE_CHECKING:
    from pathspec import GitIgnoreSpec


class Rules(NamedTuple):
    folder: str
    """Absolute, with a final slash."""
    patterns: "GitIgnoreSpec"
    lines: list[str]

    @property
    def is_allow_list(self) -> bool:
        return any(line in ("/*", "/**", "/**/*") for line in self.lines)

    def makes_exceptions(self, folder: str) -> bool:
        """Unlike git, Docker can bring back a file in an ignored folder."""
        first = folder.removeprefix(self.folder).partition("/")[0]
        return any(line.startswith((f"!/{first}", "!/*")) for line in self.lines)


def read_rules(folder: Path, name: str = ".gitignore") -> list[Rules]:
    if not (folder / name).is_file():
        return []
    from pathspec import GitIgnoreSpec

    lines, readable = decode((folder / name).read_bytes()).splitlines(), []
    if name == ".dockerignore":  # Its patterns all start at the root.
        kept = (line.strip() for line in lines if line.strip() and not line.startswith("#"))
        lines = [f"{'!' * line.startswith('!')}/{posixpath.normpath(line.lstrip('!')).lstrip('/')}" for line in kept]
    for line in lines:
        with suppress(ValueError):  # For git, a malformed pattern matches nothing.
            GitIgnoreSpec.from_lines([line])
            readable.append(line)
    return [Rules(f"{folder.as_posix()}/".replace("//", "/"), GitIgnoreSpec.from_lines(readable), readable)]


def is_ignored(rules: list[Rules], path: str) -> bool:
    for folder, patterns, _ in reversed(rules):
        verdict = patterns.check_file(path.removeprefix(folder)).include if path.startswith(folder) else None
        if verdict is not None:
            return verdict
    return False
