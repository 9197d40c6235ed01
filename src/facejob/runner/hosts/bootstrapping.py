"""The command with which a plain base image becomes a host."""

import ast
import base64
import zlib
from functools import cache
from importlib.resources import files

_LOADER = (
    "import base64,sys,zlib;"
    "BOOTSTRAP,WATCHDOG=zlib.decompress(base64.b64decode(sys.argv[1])).decode().split(chr(0));"
    "exec(BOOTSTRAP)"
)


@cache
def bootstrap_command() -> list[str]:
    """Vast.ai takes 4,096 characters."""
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
