"""The globs of --output and --exclude. Paths are relative, with forward slashes."""

import re
from collections.abc import Iterable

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
        choices = []
        for glob in globs:
            typed = glob.rstrip("/")
            depth = "(?:.*/)?" if anywhere and "/" not in typed else ""
            path = typed.removeprefix("./").lstrip("/")
            choices.append(f"{depth}(?:{re.escape(path)}|{''.join(map(_translate, _TOKEN.findall(path)))})")
        self._pattern = re.compile(f"(?:{'|'.join(choices) or '(?!)'})(?:/|\\Z)", re.DOTALL)

    def __contains__(self, path: str) -> bool:
        return self._pattern.match(path) is not None


def _translate(token: str) -> str:
    if token in _WILDCARDS:
        return _WILDCARDS[token]
    if len(token) == 1:
        return re.escape(token)
    negated = token[1] == "!" and len(token) > 3
    ranges = re.findall(r"(.)(?:-(.))?", token[1 + negated : -1], re.DOTALL)
    members = "".join("-".join(map(re.escape, sorted((first, last or first)))) for first, last in ranges)
    return f"[{'^/' if negated else ''}{members}]"
