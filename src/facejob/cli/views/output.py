"""Plain output. Whatever came from a job or a store is shown as text."""

import json
import os
import sys
from collections.abc import Iterable, Sequence
from typing import Any

from facejob.base.errors import FacejobError
from facejob.base.text import one_line

_COLOURS = {"good": 32, "bad": 31, "warn": 33, "dim": 2, "bold": 1}
STATUS_STYLES = {"succeeded": "good", "held": "warn"} | dict.fromkeys(("failed", "timed_out", "lost"), "bad")


def styled(text: str, style: str | None) -> str:
    if style and sys.stdout.isatty() and not os.environ.get("NO_COLOR"):
        return f"\x1b[{_COLOURS[style]}m{text}\x1b[0m"
    return text


def emit_json(value: Any) -> None:
    from pydantic_core import to_jsonable_python

    print(json.dumps(to_jsonable_python(value), indent=2 if sys.stdout.isatty() else None))


def tell(text: str) -> None:
    print(f"facejob: {one_line(text)}", file=sys.stderr, flush=True)


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]], right: Sequence[str] = ()) -> None:
    lines = [[one_line(cell) for cell in row] for row in (header, *rows)]
    widths = [min(60, max(map(len, column))) for column in zip(*lines, strict=True)]
    text = []
    for number, line in enumerate(lines):
        cells = (
            styled(
                cell.rjust(width) if name in right else cell.ljust(width),
                STATUS_STYLES.get(cell) if number else "bold",
            )
            for cell, width, name in zip(line, widths, header, strict=True)
        )
        text.append("  ".join(cells).rstrip())
    print("\n".join(text))


def print_fields(fields: Iterable[tuple[str, object]], file: Any = None) -> None:
    """Those with no value are left out."""
    for name, value in fields:
        if value:
            print(f"  {name:<10}{one_line(value)}", file=file)


def ask(question: str, flag: str = "--yes") -> bool:
    if not sys.stdin.isatty():
        raise FacejobError(f"there is no terminal to ask: {question} Add {flag} to go ahead.")
    print(f"{question} [y/N] ", end="", file=sys.stderr, flush=True)
    return sys.stdin.readline().strip().lower() in ("y", "yes")
