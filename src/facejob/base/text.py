"""Text from a job or a store, made safe to show."""

import os
import re
from collections.abc import Iterable
from difflib import get_close_matches

_ESCAPE_SEQUENCE = re.compile(r"\x1b\[[0-?]*[ -/]*[@-~]")
_CONTROLS = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f]")
_UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def log_text(text: str) -> str:
    """Without escape sequences, and with no control characters but tab, newline and carriage return."""
    return _CONTROLS.sub("", _ESCAPE_SEQUENCE.sub("", text))


def one_line(value: object) -> str:
    """With every control character spelled out."""
    return _UNPRINTABLE.sub(lambda found: found[0].encode("unicode_escape").decode(), str(value))


def readable_name(name: str) -> str:
    """A file name as valid Unicode: bytes that are not UTF-8 are spelled out."""
    return name if name.isascii() else os.fsencode(name).decode("utf-8", "backslashreplace")


def nearest(word: str, choices: Iterable[str]) -> str:
    """A sentence that points from a wrong word to the right ones."""
    options = list(choices)
    if close := get_close_matches(word.lower(), options, 1):
        return f"Did you mean {close[0]}?"
    return f"Choose from: {', '.join(options)}." if options else "There are none."


def some(names: Iterable[str], shown: int = 5) -> str:
    listed = list(names)
    return ", ".join(listed[:shown]) + (f" and {len(listed) - shown:,} more" if len(listed) > shown else "")
