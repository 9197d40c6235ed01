"""The command with which a plain base image becomes a host."""

import ast
import base64
import re
import threading
import zlib
from functools import cache
from importlib.resources import files

from facejob.base.errors import FacejobError
from facejob.store.retry import RetryBudget, ServiceError, TransientError

_PARSING = threading.Lock()
"""A sweep boots its hosts in threads, and Python 3.11 can't parse in two at once."""
_LOADER = (
    "import base64,sys,zlib;"
    "BOOTSTRAP,WATCHDOG=zlib.decompress(base64.b64decode(sys.argv[1])).decode().split(chr(0));"
    "exec(BOOTSTRAP)"
)


@cache
def bootstrap_command() -> list[str]:
    """Vast.ai takes 4,096 characters."""
    with _PARSING:
        text = "\0".join(_bare(path) for path in ("images/bootstrap.py", "agent/watchdog.py"))
    return ["python3", "-c", _LOADER, base64.b64encode(zlib.compress(text.encode(), 9)).decode()]


def _bare(path: str) -> str:
    """Without comments, docstrings and annotations."""
    tree = ast.parse(files("facejob").joinpath(path).read_text(encoding="utf-8"))
    for node in ast.walk(tree):
        if isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef) and ast.get_docstring(node):
            del node.body[0]
        if isinstance(node, ast.FunctionDef):
            node.returns = None
        if isinstance(node, ast.arg):
            node.annotation = None
    return ast.unparse(tree)


def check_link(url: str, headers: dict[str, str]) -> None:
    """A store may take our requests, and still refuse a link that we signed."""
    import httpx

    def fetch() -> None:
        try:
            reply = httpx.get(url, headers=headers | {"Range": "bytes=0-0"}, follow_redirects=True, timeout=30)
        except httpx.HTTPError as error:
            raise TransientError(type(error).__name__) from None
        if not reply.is_success:
            code = re.search(r"<Code>(\w+)</Code>", reply.text)
            kind = TransientError if reply.is_server_error or reply.status_code == 429 else ServiceError
            raise kind(f"{reply.status_code} {code[1] if code else reply.reason_phrase}")

    try:
        RetryBudget(10).call(fetch)
    except ServiceError as error:
        raise FacejobError(
            f"a host could not fetch its agent from {url.partition('?')[0]} ({error}), so none was rented. "
            "Check the store's region and endpoint, and that its policy allows signed links."
        ) from None
