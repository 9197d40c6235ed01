"""The globs of --output and --exclude. Paths are relative, with forward slashes."""

import re
from collections.abc import Iterable
from functools import cached_property

CACHES = (
    "__pycache__",
    ".git",
    ".venv",
    ".ipynb_checkpoints",
    ".mypy_cache",
    ".pytest_cache",
    ".ruff_cache",
    ".DS_Store",
)
CREDENTIALS = (".env", ".env.*", ".envrc", ".netrc", ".pypirc", ".git-credentials", ".aws", ".ssh", ".kube")
_TOKEN = re.compile(r"\*\*/|\*\*|\*|\?|\[!?[^\]\[\\/]+\]|.", re.DOTALL)
_WILDCARDS = {"**/": "(?:.*/)?", "**": ".*", "*": "[^/]*", "?": "[^/]"}


class Globs:
    """A glob that matches a folder matches all that is in it. A name always matches itself.

    With `anywhere`, a glob without a slash matches at any depth, as in .gitignore.
    """

    def __init__(self, globs: Iterable[str], *, anywhere: bool = False) -> None:
        # Most globs are plain names. Compiling those would slow each start, and matching them each path.
        self._names: set[str] = set()
        self._starts: tuple[str, ...] = ()
        self._choices: list[str] = []
        for glob in globs:
            typed = glob.rstrip("/")
            path, at_any_depth = typed.removeprefix("./").lstrip("/"), anywhere and "/" not in typed
            if at_any_depth:
                self._names.add(path)
            else:
                self._starts += (f"{path}/",)
            if not set("*?[").isdisjoint(path):
                self._choices.append("(?:.*/)?" * at_any_depth + "".join(map(_translate, _TOKEN.findall(path))))

    @cached_property
    def _pattern(self) -> re.Pattern[str]:
        return re.compile(f"(?:{'|'.join(self._choices)})(?:/|\\Z)", re.DOTALL)

    def __contains__(self, path: str) -> bool:
        if f"{path}/".startswith(self._starts) or (self._names and not self._names.isdisjoint(path.split("/"))):
            return True
        return bool(self._choices and self._pattern.match(path))


def _translate(token: str) -> str:
    if token in _WILDCARDS:
        return _WILDCARDS[token]
    if len(token) == 1:
        return re.escape(token)
    negated = token[1] == "!" and len(token) > 3
    ranges = re.findall(r"(.)(?:-(.))?", token[1 + negated : -1], re.DOTALL)
    members = "".join("-".join(map(re.escape, sorted((first, last or first)))) for first, last in ranges)
    return f"[{'^/' if negated else ''}{members}]"
