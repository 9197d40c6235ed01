"""Durations, sizes and money, as people type and read them."""

import re

from facejob.base.errors import FacejobError

KIB, MIB, GIB = 2**10, 2**20, 2**30
_SECONDS = {"d": 86400, "h": 3600, "m": 60, "s": 1}
_TERM = r"(\d+(?:\.\d+)?)\s*(d(?:ays?)?|h(?:ours?|rs?)?|m(?:in(?:ute)?s?)?|s(?:ec(?:ond)?s?)?)\s*"
_LONGEST = 365 * 86400


def parse_duration(text: str, name: str) -> float:
    """Seconds. A bare number is refused: minutes and seconds are equally likely."""
    typed = text.strip().lower()
    if typed == "0":
        return 0
    if not re.fullmatch(f"(?:{_TERM})+", typed):
        raise FacejobError(f"{name} is {text!r}. Give a number and a unit, such as 90s, 30m or 1h30m.")
    seconds = sum(float(number) * _SECONDS[unit[0]] for number, unit in re.findall(_TERM, typed))
    if seconds > _LONGEST:
        raise FacejobError(f"{name} is {text!r}, which is more than a year.")
    return seconds


def duration(seconds: float) -> str:
    if seconds < 59.95:
        return f"{seconds:.1f}".removesuffix(".0") + "s"
    hours, rest = divmod(round(seconds), 3600)
    parts = {"h": hours, "m": rest // 60, "s": 0 if hours else rest % 60}
    return "".join(f"{count}{unit}" for unit, count in parts.items() if count)


def size(count: float) -> str:
    for unit, scale in ("TiB", 2**40), ("GiB", GIB), ("MiB", MIB), ("KiB", KIB):
        if count >= scale:
            return f"{count / scale:.1f} {unit}"
    return f"{count:.0f} B"


def usd(amount: float) -> str:
    return f"${amount:.4f}" if 0 < amount < 0.01 else f"${amount:,.2f}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
