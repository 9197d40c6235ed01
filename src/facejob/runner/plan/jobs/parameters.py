"""Reading a parameter's value, and what a function or a notebook takes."""

import ast
import json
import math
import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from facejob.base.errors import FacejobError
from facejob.base.settings import read_text
from facejob.base.text import nearest


def read_value(value: Any) -> Any:
    """JSON if it is, with Python's spelling of true, false and null; otherwise the text."""

    def finite(text: str) -> float:
        if not math.isfinite(number := float(text)):
            raise ValueError(text)
        return number

    if isinstance(value, str):
        spelled = {"True": "true", "False": "false", "None": "null"}.get(value, re.sub(r"^\.(?=\d)", "0.", value))
        with suppress(ValueError, RecursionError):
            return json.loads(spelled, parse_constant=finite, parse_float=finite)
    return value


class Signature:
    def __init__(self, where: str, arguments: ast.arguments) -> None:
        self._where, self._takes_any = where, arguments.kwarg is not None
        padded = [None] * (len(arguments.args) - len(arguments.defaults)) + arguments.defaults
        pairs = list(zip([*arguments.args, *arguments.kwonlyargs], [*padded, *arguments.kw_defaults], strict=False))
        self._required = {argument.arg: default is None for argument, default in pairs}
        self.text_parameters = {
            argument.arg
            for argument, default in pairs
            if getattr(argument.annotation, "id", None) == "str"
            or (isinstance(default, ast.Constant) and isinstance(default.value, str))
        }

    def check(self, params: Mapping[str, Any]) -> None:
        for name in params:
            if name not in self._required and not self._takes_any:
                raise FacejobError(f"{self._where} has no parameter {name}. {nearest(name, self._required)}")
        for name, required in self._required.items():
            if required and name not in params:
                raise FacejobError(f"{self._where} needs a value for {name}. Add -p {name}=VALUE.")


def signature_of(script: Path, function: str) -> Signature | None:
    """None where only running the script could tell: the job's Python may be newer than ours."""
    try:
        body = ast.parse(script.read_bytes()).body
    except (SyntaxError, ValueError):
        return None
    defined = {node.name: node for node in body if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef)}
    if node := defined.get(function):
        return None if node.decorator_list else Signature(f"{script.name}::{function}", node.args)
    if not function or not re.search(rf"\b{re.escape(function)}\b|import \*", "\n".join(map(ast.unparse, body))):
        raise FacejobError(f"{script.name} has no function {function}. {nearest(function, defined)}")
    return None


def notebook_parameters(path: Path) -> dict[str, bool]:
    """What its cells that are tagged `parameters` assign, and whether that is text."""
    try:
        cells = json.loads(read_text(path))["cells"]
        sources = ["".join(cell["source"]) for cell in cells if "parameters" in cell["metadata"].get("tags", ())]
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
        raise FacejobError(f"{path} is not a Jupyter notebook of version 4.") from None
    assigned = re.findall(r"""(?m)^(\w+)\s*(?::[^=\n]*)?=\s*(['"]?)""", "\n".join(sources))
    return {name: bool(quote) for name, quote in assigned}
