"""Run ids: ten characters of base 32. A retry takes the next id, so any client can find it."""

import secrets

_DIGITS = "abcdefghijklmnopqrstuvwxyz234567"
SWEEP_START = 5
"""How many characters the runs of a sweep have in common."""


def spell(number: int, length: int) -> str:
    return "".join(_DIGITS[number >> 5 * place & 31] for place in reversed(range(length)))


def new_run_id() -> str:
    return spell(secrets.randbits(50), 10)


def next_run_id(run_id: str) -> str:
    return spell(sum(_DIGITS.index(digit) << 5 * place for place, digit in enumerate(run_id[::-1])) + 1, 10)


def first_id_of_cell(sweep_id: str, cell: int) -> str:
    """It leaves room for 1,024 tries."""
    return sweep_id[:SWEEP_START] + spell(cell, 3) + spell(0, 2)
